//! What `--elf` promises. The self-test stands in for a user's firmware, so that nothing more is built.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use bluebell_handoff::HANDOFF_SECTION;
use object::{Object, ObjectSection};
use tempfile::TempDir;

use super::boot::{Xtask, report_and_log};
use super::linux::ends;
use super::scenarios::Scenario;
use crate::arch::Arch;
use crate::image;

pub(super) const SCENARIOS: &[(&str, Scenario)] = &[
    ("image --elf writes the settings that it is given", packs),
    ("image --elf refuses what would not boot", refuses),
    (
        "linux --elf shows the log, and fails with the firmware",
        |xtask| {
            let folder = Folder::new(xtask)?;
            let mut linux =
                folder.command("linux --elf mine --fault fail-command=INIT_HCA:1 --run true");
            ends(
                &mut linux,
                1,
                &["firmware: ", "firmware loaded at", "firmware failed: "],
            )
            .map(drop)
        },
    ),
];

/// A folder that holds the firmware `mine`.
struct Folder<'a>(TempDir, &'a Xtask);

impl<'a> Folder<'a> {
    fn new(xtask: &'a Xtask) -> Result<Self> {
        let folder = Self(tempfile::tempdir()?, xtask);
        folder.write("mine", &image::self_test(Arch::X86_64)?.elf)?;
        Ok(folder)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        Ok(fs::write(self.0.path().join(name), bytes)?)
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        fs::read(self.0.path().join(name)).with_context(|| format!("cannot read {name}"))
    }

    fn command(&self, args: &str) -> Command {
        let mut command = self.1.command(args);
        command.current_dir(&self.0);
        command
    }
}

fn packs(xtask: &Xtask) -> Result<()> {
    const CHOSEN: &str = "using the card at 0000:02:00.0";
    let folder = Folder::new(xtask)?;
    folder.write(
        "board.toml",
        b"[board]\ncard = '01:00.0'\nconsole = 'io:0x3f8'",
    )?;
    let pack = |flags: &str, out: &str| {
        ends(
            &mut folder.command(&format!("image {flags} --out {out}")),
            0,
            &[],
        )?;
        folder.read(&format!("{out}/mine-x86_64.efi"))
    };
    let by_flags = pack("--elf mine --card 02:00.0 --console io:0x3f8", "a")?;
    ensure!(
        by_flags == pack("--elf mine --card 02:00.0 --config board.toml", "b")?
            && by_flags == pack("--elf a/mine-x86_64.elf", "c")?
            && by_flags != pack("--elf mine --card 02:00.0", "d")?,
        "the flags, the file and the kept ELF do not give the same settings"
    );
    let mut qemu = folder.command("qemu --cards 2 --image a/mine-x86_64.img --until");
    let (_, log) = report_and_log(qemu.arg(CHOSEN), 0)?;
    ensure!(
        log.lines().last().is_some_and(|last| last.contains(CHOSEN)),
        "the log is:\n{log}"
    );
    Ok(())
}

fn refuses(xtask: &Xtask) -> Result<()> {
    let folder = Folder::new(xtask)?;
    let mut newer = folder.read("mine")?;
    folder.write("half", &newer[..newer.len() / 2])?;
    let (handoff, _) = (object::File::parse(&*newer)?.section_by_name(HANDOFF_SECTION))
        .and_then(|section| section.file_range())
        .context("the firmware does not say which handoff it expects")?;
    newer[usize::try_from(handoff)? + 1] += 1;
    folder.write("newer", &newer)?;
    folder.write("text", b"#!/bin/sh")?;
    for (flags, status, cause) in [
        ("text", 2, "not an ELF file"),
        ("half", 2, "cannot use half"),
        ("/proc/self/exe", 2, "not a Bluebell firmware"),
        ("mine --arch aarch64", 2, "mine is for x86_64"),
        ("newer", 1, "from a newer Bluebell"),
    ] {
        let mut image = folder.command(&format!("image --out out --elf {flags}"));
        ends(&mut image, status, &[cause])?;
    }
    ensure!(
        !folder.0.path().join("out").exists(),
        "something was written"
    );
    Ok(())
}
