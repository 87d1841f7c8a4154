//! What runs under Linux: the installed command, and the example as a process.

use anyhow::{Result, ensure};

use super::example::Example;
use super::install::prepare_install;
use super::snapshot::Snapshot;
use super::{EXAMPLE_PASSED, prints};
use crate::cargo;
use crate::process::{Run, command};
use crate::test::boot::Xtask;

/// In a guest, since this machine may have a card or an IOMMU.
const WITH_NO_IOMMU_AND_THEN_NO_CARD: &str = "./bluebell list
    echo 1 >/sys/bus/pci/devices/0000:01:00.0/remove
    ./bluebell list";

pub(super) fn command_installs(snapshot: &Snapshot, xtask: &Xtask) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut install = cargo::host("install");
    prepare_install(&mut install, snapshot, folder.path())?;
    install.args(["--locked", "--git", &snapshot.url, "bluebell-cli"]);
    install.current_dir(&folder).read()?;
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

pub(super) fn example_runs(snapshot: &Snapshot, xtask: &Xtask) -> Result<()> {
    let example = Example::by_git(snapshot)?;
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
