//! A user's cargo project, which builds a firmware.

pub(crate) mod new;

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bluebell_plan::BadFlags;
use cargo_metadata::{Metadata, Package};
use clap::Args;

use crate::arch::Arch;
use crate::cargo;
use crate::image::{FirmwareFlags, Image};
use crate::sources::Sources;

const BOARD_SUPPORT: &str = "bluebell-firmware";
/// What the template's binary needs, so that `cargo test` does not build it for the host.
const FEATURE: &str = "firmware";

/// Which of a project's firmwares to build.
#[derive(Args, Default)]
#[command(about = None, next_help_heading = "The project")]
pub(crate) struct ProjectFlags {
    /// The binary to build, if the project has several firmwares
    #[arg(long, value_name = "NAME")]
    bin: Option<String>,
    /// Features to turn on, beside those that the binary requires
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    features: Vec<String>,
}

impl ProjectFlags {
    /// Builds the firmware of the current folder's project, and returns its ELF file.
    pub(crate) fn build(&self, arch: Arch) -> Result<PathBuf> {
        let project = Project::find()?.ok_or_else(|| {
            BadFlags(format!(
                "this folder is in no project that depends on {BOARD_SUPPORT}. \
                 `cargo bluebell new NAME` makes one, and --elf takes a firmware that is built"
            ))
        })?;
        let binary = choose(project.binaries(), self.bin.as_deref())?;
        let target = format!("{}-unknown-none", arch.name());
        let mut build = cargo::cross(&project.folder, "build", &target)?;
        build.arg("--release");
        build.args(["--package", binary.package, "--bin", binary.name]);
        let features = binary.features.iter().chain(&self.features);
        build.args(features.map(|feature| format!("--features={feature}")));
        cargo::executable(&mut build, binary.name)
    }

    /// The firmware that `--elf` names, or else the project's.
    pub(crate) fn image(&self, firmware: &FirmwareFlags) -> Result<Image> {
        Ok(match firmware.given(Sources::Nearest)? {
            Some(image) => image,
            None => Image::read(&self.build(firmware.arch())?, Sources::Nearest)?,
        })
    }
}

/// A workspace in which some package depends on the board support.
pub(crate) struct Project {
    folder: PathBuf,
    workspace: Metadata,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Binary<'a> {
    package: &'a str,
    name: &'a str,
    features: &'a [String],
}

impl Project {
    /// The one that the current folder is in.
    pub(crate) fn find() -> Result<Option<Self>> {
        let folder = env::current_dir().context("cannot find the current folder")?;
        if !folder.ancestors().any(|it| it.join("Cargo.toml").is_file()) {
            return Ok(None);
        }
        let workspace = cargo::metadata(&folder, &["--no-deps"])?;
        let project = Self { folder, workspace };
        let has_firmware = project.packages().next().is_some();
        Ok(has_firmware.then_some(project))
    }

    pub(crate) fn target_folder(&self) -> &Path {
        self.workspace.target_directory.as_std_path()
    }

    /// The board support's manifest. Its `links` key lets a project have only one.
    pub(crate) fn board_support(&self) -> Result<PathBuf> {
        let options = [
            "--all-features",
            "--filter-platform=x86_64-unknown-none",
            "--filter-platform=aarch64-unknown-none",
        ];
        let mut packages = cargo::metadata(&self.folder, &options)?
            .packages
            .into_iter();
        let package = (packages.find(|package| *package.name == BOARD_SUPPORT))
            .with_context(|| format!("no bare-metal build of this project has {BOARD_SUPPORT}"))?;
        Ok(package.manifest_path.into())
    }

    fn packages(&self) -> impl Iterator<Item = &Package> {
        (self.workspace.packages.iter()).filter(|package| {
            package
                .dependencies
                .iter()
                .any(|it| it.name == BOARD_SUPPORT)
        })
    }

    fn binaries(&self) -> Vec<Binary<'_>> {
        Vec::from_iter(self.packages().flat_map(|package| {
            (package.targets.iter().filter(|target| target.is_bin())).map(|target| Binary {
                package: &package.id.repr,
                name: &target.name,
                features: &target.required_features,
            })
        }))
    }
}

/// The binary that is named, or else the only one, or else the only one that needs [`FEATURE`].
fn choose<'a>(all: Vec<Binary<'a>>, name: Option<&str>) -> Result<Binary<'a>, BadFlags> {
    let is_meant = |binary: &&Binary| match name {
        Some(name) => binary.name == name,
        None => all.len() == 1 || binary.features.iter().any(|feature| feature == FEATURE),
    };
    if let [&only] = Vec::from_iter(all.iter().filter(is_meant))[..] {
        return Ok(only);
    }
    let names = Vec::from_iter(all.iter().map(|binary| binary.name)).join(", ");
    Err(BadFlags(match all.is_empty() {
        true => format!("no package that depends on {BOARD_SUPPORT} has a binary"),
        false => format!("--bin must name one of this project's binaries: {names}"),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_firmware_is_found_among_a_projects_binaries_and_never_guessed() {
        let needs = [FEATURE.to_owned()];
        let binary = |name, features| Binary {
            package: "service",
            name,
            features,
        };
        let [host, first, second] = [
            binary("host", &[]),
            binary("a", &needs),
            binary("b", &needs),
        ];
        assert_eq!(choose(vec![host], None).unwrap(), host);
        assert_eq!(choose(vec![host, first], None).unwrap(), first);
        assert_eq!(choose(vec![first, second], Some("b")).unwrap(), second);
        for name in [None, Some("c")] {
            let BadFlags(error) = choose(vec![first, second], name).unwrap_err();
            assert!(error.ends_with("binaries: a, b"), "{error}");
        }
        assert!(choose(vec![], None).is_err());
    }
}
