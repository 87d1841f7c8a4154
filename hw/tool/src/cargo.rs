//! Runs cargo.

use std::env;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use cargo_metadata::{Message, Metadata, MetadataCommand};

use crate::arch::Arch;
use crate::process::{Run, command};
use crate::setup::targets;

/// `cargo SUBCOMMAND` in `folder`, for the host.
pub fn host(folder: &Path, subcommand: &str) -> Command {
    let mut cargo = command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(folder).arg(subcommand);
    cargo
}

/// `cargo SUBCOMMAND --target TARGET` in `folder`, with that target set up first.
pub fn cross(folder: &Path, subcommand: &str, target: &str) -> Result<Command> {
    let mut cargo = host(folder, subcommand);
    cargo.args(["--target", target]);
    targets::provide(target, &mut cargo)?;
    Ok(cargo)
}

/// What `cargo metadata` says in `folder`, given these options.
pub(crate) fn metadata(folder: &Path, options: &[&str]) -> Result<Metadata> {
    let mut cargo = host(folder, "metadata");
    let json = cargo.arg("--format-version=1").args(options).read()?;
    Ok(MetadataCommand::parse(json)?)
}

/// Runs a command that builds one program, called `name` in errors, and returns its file.
pub fn executable(build: &mut Command, name: &str) -> Result<PathBuf> {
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

/// A bare-metal package of Bluebell's workspace.
#[derive(Clone, Copy)]
pub struct Program {
    /// Its name.
    pub package: &'static str,
    /// The last word of its targets' names.
    pub system: &'static str,
}

/// The UEFI program that starts a firmware.
pub const LOADER: Program = Program {
    package: "bluebell-loader",
    system: "uefi",
};

/// The UEFI program that gives QEMU the faults of a real board.
pub const QUIRKS: Program = Program {
    package: "bluebell-quirks",
    system: "uefi",
};

impl Program {
    /// `cargo SUBCOMMAND` on this program, in the workspace at `root`.
    pub fn cargo(self, root: &Path, subcommand: &str, arch: Arch) -> Result<Command> {
        let target = format!("{}-unknown-{}", arch.name(), self.system);
        let mut cargo = cross(root, subcommand, &target)?;
        cargo.args(["--package", self.package, "--features", "image"]);
        Ok(cargo)
    }
}
