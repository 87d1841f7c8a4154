//! Runs cargo on this workspace.

use std::env;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cargo_metadata::Message;

use crate::arch::Arch;
use crate::process::{Run, command};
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

/// Runs a command that builds one program, called `name` in errors, and returns its file.
pub(crate) fn executable(build: &mut Command, name: &str) -> Result<PathBuf> {
    let mut cargo = build
        .arg("--message-format=json-render-diagnostics")
        .stdout(Stdio::piped())
        .start()?;
    let messages = BufReader::new(cargo.0.stdout.take().expect("stdout is piped"));
    let mut executable = None;
    for message in Message::parse_stream(messages) {
        if let Message::CompilerArtifact(artifact) = message? {
            executable = artifact.executable.or(executable);
        }
    }
    ensure!(cargo.0.wait()?.success(), "cannot build {name}");
    Ok(executable.context("cargo built no executable")?.into())
}

/// A bare-metal program of this workspace.
#[derive(Clone, Copy)]
pub(crate) struct Program {
    pub(crate) package: &'static str,
    system: &'static str,
}

pub(crate) const LOADER: Program = Program {
    package: "bluebell-loader",
    system: "uefi",
};

pub(crate) const QUIRKS: Program = Program {
    package: "bluebell-quirks",
    system: "uefi",
};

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

impl Program {
    /// `cargo SUBCOMMAND` on this program.
    pub(crate) fn cargo(self, subcommand: &str, arch: Arch) -> Result<Command> {
        let mut cargo = cross(
            subcommand,
            &format!("{}-unknown-{}", arch.name(), self.system),
        )?;
        cargo.args(["--package", self.package, "--features", "image"]);
        Ok(cargo)
    }
}
