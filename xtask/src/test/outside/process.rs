//! What runs under Linux: the installed command, and the example as a process.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use super::example::{self, Example};
use super::{EXAMPLE_PASSED, prints};
use crate::cargo;
use crate::process::{Run, command};
use crate::test::boot::Xtask;

/// In a guest, since this machine may have a card or an IOMMU.
const WITH_NO_IOMMU_AND_THEN_NO_CARD: &str = "./bluebell list
    echo 1 >/sys/bus/pci/devices/0000:01:00.0/remove
    ./bluebell list";

pub(super) fn command_installs(url: &str, xtask: &Xtask) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut install = cargo::host("install");
    install.current_dir(&folder).env_remove("DEFMT_LOG");
    install.args(["--locked", "--git", url, "bluebell-cli", "--root", "."]);
    install.arg("--target-dir").arg(builds_of(url)?).read()?;
    let installed = folder.path().join("bin/bluebell");

    for flags in [
        "size --depth 16384 --send-sge 16",
        "size --device connectx3 --json",
    ] {
        let mut size = command(&installed);
        let answer = size.current_dir(&folder).args(flags.split(' ')).read()?;
        let expected = xtask.command(flags).read()?;
        ensure!(
            answer == expected,
            "`{flags}` gives:\n{answer}\nand not:\n{expected}"
        );
    }
    let mut linux = xtask.command("linux --no-driver --run");
    linux
        .args([WITH_NO_IOMMU_AND_THEN_NO_CARD, "--copy"])
        .arg(installed);
    prints(
        &mut linux,
        &["is behind no IOMMU: turn on", "There is no ConnectX card"],
    )
}

/// A target folder in which nothing of ours is from another commit than that at `url`, which
/// `cargo install` would take to be up to date. Other people's crates stay built.
fn builds_of(url: &str) -> Result<PathBuf> {
    let head = command("git").args(["ls-remote", url, "HEAD"]).read()?;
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

pub(super) fn example_runs(example: &Example, xtask: &Xtask) -> Result<()> {
    let mut build = example.cargo("build", None)?;
    build.args(["--quiet", "--release", "--features", "process"]);
    let program = cargo::executable(&mut build, "the example's process")?;
    let mut linux = xtask.command("linux --vfio --run");
    linux.args(["RUST_LOG=info as-user ./key-value-process $CARD", "--copy"]);
    prints(
        linux.arg(program),
        &["bring-up: reset the card", EXAMPLE_PASSED],
    )
}
