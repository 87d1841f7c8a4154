//! Machines of other shapes, and the images that are flashed onto them.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::boot::{Xtask, report_and_log};
use super::scenarios::Scenario;
use crate::arch::Arch;
use crate::cargo;
use crate::rows::Rows;
use crate::setup::emulator::{Emulator, NO_WATCHDOG};

/// The machine is what these rows are about, so the self-test is a short one.
const SHORT: &str = "--type ud --depth 16";

/// The two kinds of watchdog each end a hang.
pub(super) fn watchdog_rows(rows: &mut Rows, xtask: &Xtask) -> Result<()> {
    for arch in Arch::ALL {
        let name = &format!("the watchdog restarts {} when it hangs", arch.name());
        if !rows.wants(name) {
            continue;
        } else if !Emulator::provide(arch)?.has_watchdog()? {
            rows.skip(name, NO_WATCHDOG)?;
            continue;
        }
        let flags = format!("--arch {} --watchdog --fault hang", arch.name());
        let words = ["hang: the machine restarted", "the watchdog is set to"];
        rows.record(name, Instant::now(), &xtask.fails(&flags, &words).map(drop))?;
    }
    Ok(())
}

pub(super) const SCENARIOS: &[(&str, Scenario)] = &[
    ("aarch64 passes on a BlueField-3, at EL1", |xtask| {
        logs(
            xtask,
            "--arch aarch64 --device bluefield3",
            &["EL1", "bring-up: initialise the card", "the card is up"],
        )
    }),
    (
        "aarch64 passes at EL2, on mlx4, and opens an SMMU",
        |xtask| {
            let flags = format!("--arch aarch64 --el2 --iommu --device connectx3-pro {SHORT}");
            logs(xtask, &flags, &["EL2", "IOMMU"])
        },
    ),
    ("x86_64 passes behind an IOMMU, in 512 MiB", |xtask| {
        logs(xtask, &format!("--iommu --ram 512M {SHORT}"), &["IOMMU"])
    }),
    ("the second of two cards is chosen, in 8 GiB", |xtask| {
        Arch::ALL.into_iter().try_for_each(|arch| {
            let flags = format!(
                "--arch {} --ram 8G --cards 2 --use-card 02:00.0 {SHORT}",
                arch.name()
            );
            logs(
                xtask,
                &flags,
                &["at 0000:01:00.0", "using the card at 0000:02:00.0"],
            )
        })
    }),
    ("a card that is not there is named", |xtask| {
        xtask
            .fails("--use-card 05:00.0", &["0000:05:00.0"])
            .map(drop)
    }),
    (
        "an exception on aarch64 is reported, and restarts it",
        |xtask| {
            let words = ["CPU exception", "restarted"];
            xtask
                .fails("--arch aarch64 --fault exception", &words)
                .map(drop)
        },
    ),
    (
        "a serial log is decoded through noise, and from its middle",
        super::log::decodes,
    ),
    ("the x86_64 image is repeatable, and boots", |xtask| {
        image(xtask, Arch::X86_64, "connectx3")
    }),
    ("the aarch64 image is repeatable, and boots", |xtask| {
        image(xtask, Arch::Aarch64, "bluefield3")
    }),
];

fn logs(xtask: &Xtask, flags: &str, words: &[&str]) -> Result<()> {
    let (_, log) = report_and_log(&mut xtask.command(&format!("qemu {flags}")), 0)?;
    let missing = words.iter().find(|word| !log.contains(**word));
    ensure!(missing.is_none(), "the log lacks {missing:?}:\n{log}");
    Ok(())
}

fn image(xtask: &Xtask, arch: Arch, device: &str) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = |out: &Path, extension| out.join(format!("bluebell-{}.{extension}", arch.name()));
    let build = |out: &Path| {
        let output = xtask
            .command(&format!("image --arch {} --out", arch.name()))
            .arg(out)
            .output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(["img", "efi", "elf"]
            .map(|extension| fs::read(file(out, extension)).unwrap_or_default()))
    };
    let out = folder.path().join("a, \"folder\"");
    let files = build(&out)?;

    let mut qemu = xtask.command(&format!("qemu --device {device} --image"));
    let (report, _) = report_and_log(qemu.arg(file(&out, "img")), 0)?;
    let checked = report["self_test"]
        .as_str()
        .context("no self-test was reported")?;
    ensure!(
        checked.contains("READ"),
        "the self-test checked only {checked}"
    );
    ensure!(
        fs::read(file(&out, "img"))? == files[0],
        "booting the disk changed it"
    );

    // The boot has let seconds pass, which a time stamp would show.
    ensure!(
        build(&folder.path().join("again"))? == files,
        "a second build differs"
    );
    for place in [cargo::root().to_owned(), home::cargo_home()?] {
        let text = place.as_os_str().as_bytes();
        let is_named = files[1].windows(text.len()).any(|window| window == text);
        ensure!(
            !is_named,
            "the image names {}, so another machine's would differ",
            place.display()
        );
    }
    Ok(())
}
