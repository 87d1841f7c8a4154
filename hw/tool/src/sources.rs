//! Bluebell's own sources, from which the loader is built.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::arch::Arch;
use crate::cargo::{self, Program};
use crate::project::Project;
use crate::setup::cache::Cache;

const LOADER_MANIFEST: &str = "hw/board/loader/Cargo.toml";

/// Which copy of the sources to build from.
#[derive(Clone, Copy)]
pub enum Sources {
    /// The clone that this program runs in, with its own target folder.
    Workspace,
    /// The copy that the current folder's project depends on. Outside a project, the one that this
    /// program was installed from.
    Nearest,
}

/// Where the sources were when this program was built.
pub fn own() -> &'static Path {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    folders.nth(2).expect("this crate is hw/tool")
}

impl Sources {
    /// Builds one of the binaries of `program`, and returns its file.
    pub fn compile(
        self,
        program: Program,
        arch: Arch,
        binary: &str,
        profile: &str,
    ) -> Result<Vec<u8>> {
        let mut build = match self {
            Self::Workspace => program.cargo(own(), "build", arch)?,
            Self::Nearest => {
                let (root, builds) = nearest()?;
                let mut build = program.cargo(&root, "build", arch)?;
                // Nothing may be written among the sources, which are cargo's or someone else's.
                build.args(["--locked", "--target-dir"]);
                build.arg(builds.join(folder_for(&root)));
                build
            }
        };
        build.args(["--profile", profile, "--bin", binary]);
        // A dependency's panics name its files, and where those are is no input of the image's.
        let remap = format!(
            "--remap-path-prefix={}=cargo",
            home::cargo_home()?.display()
        );
        build.args([
            "--config",
            &format!("build.rustflags={}", serde_json::json!([remap])),
        ]);
        Ok(fs::read(cargo::executable(&mut build, binary)?)?)
    }
}

/// The workspace's folder, and a folder to build in.
fn nearest() -> Result<(PathBuf, PathBuf)> {
    let has_loader = |folder: &&Path| folder.join(LOADER_MANIFEST).is_file();
    let Some(project) = Project::find()? else {
        let root = Some(own()).filter(has_loader).with_context(|| {
            format!(
                "the loader's sources are no longer in {}: run this in the firmware's project, or \
                 install bluebell-tool again with --force",
                own().display()
            )
        })?;
        return Ok((root.into(), Cache::of_user()?.path("loaders")));
    };
    let board_support = project.board_support()?;
    let root = board_support.ancestors().find(has_loader).with_context(|| {
        format!(
            "the loader's sources are not beside {}: depend on Bluebell by its git URL, or by a \
             path into a whole clone",
            board_support.display()
        )
    })?;
    Ok((root.into(), project.target_folder().join("bluebell")))
}

/// Cargo goes by the files' times, and so could take one copy's build for that of another.
fn folder_for(root: &Path) -> String {
    format!("{:.16x}", Sha256::digest(root.as_os_str().as_bytes()))
}
