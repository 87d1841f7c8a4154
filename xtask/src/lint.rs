//! `cargo xtask lint`: format, clippy and rustdoc, on every crate and for every target.

use std::fs;
use std::process::Command;

use anyhow::Result;
use cargo_metadata::MetadataCommand;

use crate::arch::Arch;
use crate::cargo::{self, BENCH, FIRMWARE, LOADER, PROBES, QUIRKS};
use crate::process::Run;
use crate::test::outside::Example;

const LIBRARY_TARGETS: [&str; 2] = ["x86_64-unknown-none", "aarch64-unknown-none"];
const ARM_LINUX: &str = "aarch64-unknown-linux-gnu";

pub(crate) fn run() -> Result<()> {
    cargo::host("fmt").args(["--all", "--check"]).run()?;

    clippy(cargo::host("clippy").args(["--workspace", "--all-targets"]))?;
    clippy(cargo::host("clippy").args(["--workspace", "--test", "on_a_card"]))?;
    for target in LIBRARY_TARGETS {
        clippy(cargo::cross("clippy", target)?.args(["--package", "bluebell", "--all-features"]))?;
    }
    clippy(cargo::cross("clippy", ARM_LINUX)?.args(["--package", "bluebell-cli"]))?;
    // A firmware may name any one of these, and must find nothing missing.
    for feature in ["", "mlx4", "mlx5", "net", "cm", "ssd", "srp", "nvmf"] {
        let mut library = cargo::cross("clippy", LIBRARY_TARGETS[0])?;
        library.args(["--package", "bluebell", "--no-default-features"]);
        clippy(library.args(["--features", feature]))?;
    }
    for program in [LOADER, QUIRKS, FIRMWARE] {
        for arch in Arch::ALL {
            clippy(&mut program.cargo(cargo::root(), "clippy", arch)?)?;
        }
    }

    clippy(&mut PROBES.cargo(cargo::root(), "clippy", Arch::Aarch64)?)?;
    clippy(
        BENCH
            .cargo(cargo::root(), "clippy", Arch::default())?
            .args(["--bin=bench-firmware", "--bin=bench-storage-firmware"]),
    )?;
    project("examples/key-value", &["--features=process"])?;
    project("hw/tool/template", &[])?;
    fuzz_targets()?;

    document(cargo::host("doc").arg("--workspace"))?;
    document(&mut LOADER.cargo(cargo::root(), "doc", Arch::default())?)?;
    let mut firmware = FIRMWARE.cargo(cargo::root(), "doc", Arch::default())?;
    document(firmware.args(["--package", "bluebell-firmware"]))
}

/// A workspace of its own, with no lock file. `on_host` are the flags for its host's build.
fn project(folder: &str, on_host: &[&str]) -> Result<()> {
    const DENY: [&str; 3] = ["--", "--deny", "warnings"];
    let example = Example::by_path(folder)?;
    example.cargo("fmt", None)?.arg("--check").run()?;
    let mut host = example.cargo("clippy", None)?;
    host.arg("--all-targets").args(on_host).args(DENY).run()?;
    let mut firmware = example.cargo("clippy", Some("x86_64-unknown-none"))?;
    firmware.arg("--features=firmware").args(DENY).run()
}

/// The fuzz targets are a workspace of their own too. With our versions they share our checked
/// dependencies, and without their default feature they compile no libFuzzer.
fn fuzz_targets() -> Result<()> {
    const MANIFEST: &str = "--manifest-path=fuzz/Cargo.toml";
    let root = cargo::root();
    let ours = MetadataCommand::new().current_dir(root).no_deps().exec()?;
    fs::copy(root.join("Cargo.lock"), root.join("fuzz/Cargo.lock"))?;
    cargo::host("fmt").args([MANIFEST, "--check"]).run()?;
    cargo::host("clippy")
        .env("CARGO_TARGET_DIR", ours.target_directory)
        .args([MANIFEST, "--no-default-features"])
        .args(["--", "--deny", "warnings"])
        .run()
}

/// Clippy does all that `cargo check` does.
fn clippy(cargo: &mut Command) -> Result<()> {
    cargo.args(["--locked", "--", "--deny", "warnings"]).run()
}

fn document(cargo: &mut Command) -> Result<()> {
    cargo.env("RUSTDOCFLAGS", "--deny warnings");
    cargo.args(["--locked", "--no-deps"]).run()
}
