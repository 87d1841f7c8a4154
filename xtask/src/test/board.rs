//! Machines of other shapes, and the images that are flashed onto them.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bluebell_handoff::LOADER_FAILED;
use bluebell_model::Profile;
use pcap_file::pcap::PcapReader;

use super::boot::{Xtask, report_and_log};
use super::scenarios::Scenario;
use crate::arch::Arch;
use crate::card::Card;
use crate::cargo;
use crate::image;
use crate::qemu::layout::Layout;
use crate::qemu::machine::Machine;
use crate::qemu::watch;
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
    (
        "a BlueField-2 with its faults passes, on new keys each boot",
        bluefield2,
    ),
    (
        "aarch64 passes at EL2, on mlx4, with an SMMU and a strict UEFI",
        |xtask| {
            let flags = format!("--arch aarch64 --el2 --iommu --nx --device connectx3-pro {SHORT}");
            logs(xtask, &flags, &["EL2", "IOMMU"])
        },
    ),
    (
        "x86_64 passes in 512 MiB, with an IOMMU, NMIs and a strict UEFI",
        |xtask| {
            let flags = format!("--iommu --nmi --nx --ram 512M {SHORT}");
            logs(xtask, &flags, &["IOMMU", "non-maskable interrupts"])
        },
    ),
    ("the second of two cards is chosen, in 8 GiB", |xtask| {
        Arch::ALL.into_iter().try_for_each(|arch| {
            let flags = format!(
                "--arch {} --ram 8G --cards 2 --use-card 02:00.0 {SHORT}",
                arch.name()
            );
            let mode = match arch {
                Arch::X86_64 => "x86_64",
                Arch::Aarch64 => "at EL1",
            };
            logs(
                xtask,
                &flags,
                &[mode, "at 0000:01:00.0", "using the card at 0000:02:00.0"],
            )
        })
    }),
    (
        "two cards share one memory, and each is reopened while the other goes on",
        |_| two_cards(),
    ),
    (
        "a card that is not there is named, by the loader",
        |xtask| {
            xtask
                .fails("--use-card 05:00.0", &[LOADER_FAILED, "0000:05:00.0"])
                .map(drop)
        },
    ),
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
        "a serial log is decoded through noise, from its middle, and by UDP",
        super::log::decodes,
    ),
    ("the x86_64 image is repeatable, and boots", |xtask| {
        image(xtask, Arch::X86_64, "--device connectx3")
    }),
    ("the aarch64 image is repeatable, and boots", |xtask| {
        image(
            xtask,
            Arch::Aarch64,
            "--device bluefield3 --board bluefield2",
        )
    }),
];

fn logs(xtask: &Xtask, flags: &str, words: &[&str]) -> Result<()> {
    passes_with(&mut xtask.command(&format!("qemu {flags}")), words)
}

fn passes_with(qemu: &mut Command, words: &[&str]) -> Result<()> {
    let (_, log) = report_and_log(qemu, 0)?;
    let missing = words.iter().find(|word| !log.contains(**word));
    ensure!(missing.is_none(), "the log lacks {missing:?}:\n{log}");
    Ok(())
}

/// The cards are of different families, so that each kind of reset happens beside an open card.
fn two_cards() -> Result<()> {
    let image = image::two_cards(Arch::X86_64)?;
    let serve = |device| Card::serve(&Profile::load(device)?, &[], None);
    let cards = [serve("connectx5")?, serve("connectx3-pro")?];
    let layout = Layout::around(&image, cards.iter().map(Card::socket).collect())?;
    let mut machine = Machine::boot(Emulator::provide(image.arch)?, &image.disk()?, &layout)?;
    let mut log = Vec::new();
    let outcome = watch::until_the_end(&mut machine, &image.elf, &mut log, &mut Default::default());
    drop(machine);
    let log = String::from_utf8(log)?;
    let stopped = cards.into_iter().try_for_each(Card::stop);
    outcome.and(stopped).with_context(|| log.clone())?;
    ensure!(!log.contains(" warn "), "the firmware warned:\n{log}");
    for words in [
        "0000:01:00.0 is 15b3:1017, of class 020000",
        "0000:02:00.0 is 15b3:1007, of class 020000",
        "0000:01:00.0 was reopened, while 0000:02:00.0 passed",
        "0000:02:00.0 was reopened, while 0000:01:00.0 passed",
    ] {
        ensure!(log.contains(words), "the log lacks {words:?}:\n{log}");
    }
    Ok(())
}

/// Only its sequence number, which is drawn as keys are, can set a boot's first frame apart.
fn bluefield2(xtask: &Xtask) -> Result<()> {
    let first_frame = || -> Result<Vec<u8>> {
        let capture = tempfile::NamedTempFile::new()?;
        let mut qemu = xtask.command("qemu --arch aarch64 --board bluefield2 --device bluefield2");
        let words = [
            "enumerate PCI",
            "EL2",
            "entropy is poor",
            "bring-up: initialise the card",
            "the card is up",
        ];
        passes_with(qemu.arg("--pcap").arg(capture.path()), &words)?;
        let mut frames = PcapReader::new(capture.reopen()?)?;
        Ok(frames
            .next_packet()
            .context("nothing was sent")??
            .data
            .into())
    };
    ensure!(
        first_frame()? != first_frame()?,
        "two boots drew the same numbers"
    );
    Ok(())
}

fn image(xtask: &Xtask, arch: Arch, flags: &str) -> Result<()> {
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

    let mut qemu = xtask.command(&format!("qemu {flags} --image"));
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
