//! Runs cargo on this workspace.

use std::process::Command;

use anyhow::Result;
use bluebell_tool::cargo;
pub(crate) use bluebell_tool::cargo::{LOADER, Program, QUIRKS, executable};
pub(crate) use bluebell_tool::sources::own as root;

pub(crate) const FIRMWARE: Program = Program {
    package: "bluebell-images",
    system: "none",
};

pub(crate) const PROBES: Program = Program {
    package: "bluebell-probe",
    system: "none",
};

pub(crate) const BENCH: Program = Program {
    package: "bluebell-bench",
    system: "none",
};

/// `cargo SUBCOMMAND`, for the host.
pub(crate) fn host(subcommand: &str) -> Command {
    cargo::host(root(), subcommand)
}

/// `cargo SUBCOMMAND --target TARGET`, with that target set up first.
pub(crate) fn cross(subcommand: &str, target: &str) -> Result<Command> {
    cargo::cross(root(), subcommand, target)
}
