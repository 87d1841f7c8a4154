//! Debian 13's packages, unpacked in a folder with no change to the machine.

use std::env;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::{Signal, geteuid};

use super::apt;
use super::cache::Cache;
use crate::process::{Run, command, command_ended_by};

/// Unpacks `packages` and what they depend on into `folder`. `options` are mmdebstrap's.
pub(super) fn unpack(folder: &Path, packages: &[&str], options: &[&str]) -> Result<()> {
    let root = geteuid().is_root();
    if which::which("mmdebstrap").is_err() {
        apt::install(&["mmdebstrap", "debian-archive-keyring"])?;
    }
    command("mmdebstrap")
        .args((!root).then_some("--mode=chrootless"))
        .args(["--variant=extract", "--format=directory"])
        .args(options)
        .arg(format!("--include={}", packages.join(",")))
        .arg("trixie")
        .arg(folder)
        .read()
        .map(drop)
}

/// The machine's own `program`, or else the one in Debian's `package`.
pub fn tool(program: &str, package: &str) -> Result<Command> {
    if let Ok(installed) = which::which(program) {
        return Ok(command(installed));
    }
    let fetch = |folder: &Path| {
        eprintln!("Fetching {package} from Debian 13 (once)");
        unpack(folder, &[package], &[])
    };
    let usr = (Cache::of_user()?.get_or_fetch(package, fetch))
        .with_context(|| format!("no {program}: install {package}, or mmdebstrap to fetch it"))?
        .join("usr");
    program_under(&usr, program, Signal::TERM)
}

/// Runs a program of the packages unpacked at `usr`. It gets `signal` when we end.
pub(super) fn program_under(usr: &Path, program: &str, signal: Signal) -> Result<Command> {
    let (multiarch, interpreter) = match env::consts::ARCH {
        "aarch64" => ("aarch64-linux-gnu", "ld-linux-aarch64.so.1"),
        _ => ("x86_64-linux-gnu", "ld-linux-x86-64.so.2"),
    };
    // It is newer than this machine's C library may be, so it runs on the one that came with it.
    let libraries = usr.join("lib").join(multiarch);
    let mut tool = command_ended_by(libraries.join(interpreter), signal);
    tool.env("QEMU_MODULE_DIR", libraries.join("qemu"));
    let places = ["bin", "sbin"].map(|folder| usr.join(folder).join(program));
    let file = (places.into_iter().find(|file| file.exists()))
        .with_context(|| format!("{} has no {program}", usr.display()))?;
    tool.arg("--library-path").arg(libraries).arg(file);
    Ok(tool)
}
