//! `cargo xtask log`, on what a machine really wrote to its serial port.

use std::fs;
use std::time::Duration;

use anyhow::{Result, ensure};
use bluebell_handoff::FIRMWARE_FAILED;
use bluebell_model::Profile;
use bluebell_selftest::settings::Settings;

use super::boot::Xtask;
use crate::arch::Arch;
use crate::card::Card;
use crate::image;
use crate::qemu::layout::Layout;
use crate::qemu::machine::Machine;
use crate::setup::emulator::Emulator;

const FAULT: &str = "fail-command=CREATE_EQ:3:0x1234";

/// The firmware, and all that it says on a card that fails late in bring-up.
fn record() -> Result<(Vec<u8>, Vec<u8>)> {
    let mut image = image::self_test(Arch::X86_64)?;
    image.configure(Settings::DEFAULT.encode().as_flattened())?;
    let card = Card::serve(&Profile::load(Profile::DEFAULT)?, &[FAULT.parse()?], None)?;
    let layout = Layout::around(&image, vec![card.socket()])?;
    let machine = Machine::boot(Emulator::provide(image.arch)?, &image.disk()?, &layout)?;
    let next = || machine.serial.recv_timeout(Duration::from_secs(60)).ok();
    let serial = std::iter::from_fn(next).flatten().collect();
    Ok((image.elf, serial))
}

pub(super) fn decodes(xtask: &Xtask) -> Result<()> {
    let (elf, serial) = record()?;
    let plain = String::from_utf8_lossy(&serial);
    let failure = plain.lines().find(|line| line.starts_with(FIRMWARE_FAILED));
    let is_readable = |line: &str| {
        ["CREATE_EQ", "0x03", "1234"]
            .iter()
            .all(|word| line.contains(word))
    };
    ensure!(
        failure.is_some_and(is_readable),
        "a plain terminal shows {failure:?}"
    );

    let folder = tempfile::tempdir()?;
    let [elf_file, log_file] = ["firmware.elf", "serial log"].map(|name| folder.path().join(name));
    fs::write(&elf_file, elf)?;
    let decode = |bytes: &[u8]| {
        fs::write(&log_file, bytes)?;
        let output = xtask
            .command("log --elf")
            .args([&elf_file, &log_file])
            .output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let text = String::from_utf8(output.stdout)?;
        Ok(Vec::from_iter(
            text.lines()
                .filter(|line| !line.starts_with("(noise"))
                .map(str::to_owned),
        ))
    };
    let whole = decode(&serial)?;
    let step = "bring-up cannot create the event queue";
    ensure!(whole.iter().any(|line| line.contains(step)), "{whole:#?}");

    let ends = Vec::from_iter((0..serial.len()).filter(|&at| serial[at] == 0));
    let middle = ends[ends.len() / 2];
    let noise = Vec::from_iter((0..5000u32).map(|n| (n.wrapping_mul(0x9e37_79b9) >> 24) as u8 | 1));
    for at in middle..middle + 12 {
        // What is shown was said, and at most the frame that was hit is missing.
        let late = decode(&serial[at..])?;
        ensure!(
            late.len() > 3 && whole.ends_with(&late),
            "joining at byte {at} gave {late:#?}"
        );
        let noisy = decode(&[&serial[..at], &noise, &serial[at..]].concat())?;
        let lost = whole.iter().filter(|line| !noisy.contains(line)).count();
        ensure!(lost <= 1, "noise at byte {at} lost {lost} lines");
    }
    Ok(())
}
