//! `cargo install`, kept out of the user's own folders and made quick.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use walkdir::WalkDir;

use super::example;
use super::snapshot::Snapshot;

/// Has a `cargo install` put its programs in `root/bin`. Every install shares the builds of other
/// people's crates, and optimises nothing, which would take most of its time.
pub(super) fn prepare_install(cargo: &mut Command, from: &Snapshot, root: &Path) -> Result<()> {
    cargo
        .env("CARGO_INSTALL_ROOT", root)
        .env("CARGO_TARGET_DIR", builds_of(&from.commit)?)
        .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0")
        .env_remove("DEFMT_LOG");
    Ok(())
}

/// A target folder in which nothing of ours is from another commit than `head`, which
/// `cargo install` would take to be up to date. Other people's crates stay built.
fn builds_of(head: &str) -> Result<PathBuf> {
    let folder = example::kept()?.join("install");
    let built = folder.join("commit");
    if fs::read_to_string(&built).is_ok_and(|built| built == head) {
        return Ok(folder);
    }
    fs::create_dir_all(&folder)?;
    for entry in WalkDir::new(&folder).min_depth(1).contents_first(true) {
        let entry = entry?;
        let path = entry.path().strip_prefix(&folder)?;
        if path.to_string_lossy().contains("bluebell") {
            match entry.file_type().is_dir() {
                true => fs::remove_dir(entry.path())?,
                false => fs::remove_file(entry.path())?,
            }
        }
    }
    fs::write(built, head)?;
    Ok(folder)
}
