//! Runs cargo on this workspace.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::process::command;
use crate::setup::targets;

/// The workspace's folder.
pub(crate) fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().expect("xtask is in the workspace")
}

/// `cargo SUBCOMMAND`, for the host.
pub(crate) fn host(subcommand: &str) -> Command {
    let mut cargo = command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root()).arg(subcommand);
    cargo
}

/// `cargo SUBCOMMAND --target TARGET`, with that target set up first.
pub(crate) fn cross(subcommand: &str, target: &str) -> Result<Command> {
    let mut cargo = host(subcommand);
    cargo.args(["--target", target]);
    targets::provide(target, &mut cargo)?;
    Ok(cargo)
}

/// A bare-metal program of this workspace.
#[derive(Clone, Copy)]
pub(crate) struct Program {
    pub(crate) package: &'static str,
    pub(crate) target: &'static str,
}

pub(crate) const LOADER: Program = Program {
    package: "bluebell-loader",
    target: "x86_64-unknown-uefi",
};

pub(crate) const FIRMWARE: Program = Program {
    package: "bluebell-firmware",
    target: "x86_64-unknown-none",
};

impl Program {
    /// `cargo SUBCOMMAND` on this program.
    pub(crate) fn cargo(self, subcommand: &str) -> Result<Command> {
        let mut cargo = cross(subcommand, self.target)?;
        cargo.args(["--package", self.package, "--features", "image"]);
        Ok(cargo)
    }
}
