//! The `bluebell` command, for the guest.

use std::path::PathBuf;

use anyhow::Result;

use crate::cargo;

/// The guest runs what this host builds for itself only if both are x86_64.
pub(crate) const CAN_BUILD: bool = cfg!(target_arch = "x86_64");
pub(crate) const OTHER_HOST: &str = "it needs an x86_64 host";

/// Builds it as `cargo install` does.
pub(crate) fn build() -> Result<PathBuf> {
    let mut build = cargo::host("build");
    build.args(["--release", "--package", "bluebell-cli"]);
    cargo::executable(&mut build, "the bluebell command")
}
