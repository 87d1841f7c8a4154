//! `cargo xtask log`, on what a machine really wrote to its serial port.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::UdpSocket;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bluebell_handoff::FIRMWARE_FAILED;
use bluebell_model::Profile;
use bluebell_selftest::settings::Settings;

use super::boot::Xtask;
use crate::arch::Arch;
use crate::card::Card;
use crate::image;
use crate::process::Run;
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

    let frames = &serial[ends[0] + 1..=middle];
    let expected = decode(&[b"\0", frames].concat())?;
    by_udp(xtask, &elf_file, frames, &noise, &expected)
}

/// Each frame goes in a datagram of its own, after one that has noise and a frame's first half.
fn by_udp(
    xtask: &Xtask,
    elf: &Path,
    frames: &[u8],
    noise: &[u8],
    expected: &[String],
) -> Result<()> {
    const LAST: &str = "firmware failed: \x1b[2J";
    let mut log = xtask.command("log --udp 127.0.0.1:0 --elf");
    let mut log = (log.arg(elf).stdout(Stdio::piped()).stderr(Stdio::piped())).start()?;
    let mut listening = String::new();
    BufReader::new(log.0.stderr.as_mut().context("no stderr")?).read_line(&mut listening)?;
    let address = listening.trim_end().strip_prefix("Listening on ");
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    socket.connect(address.with_context(|| listening.clone())?)?;
    for frame in frames.split_inclusive(|&byte| byte == 0) {
        socket.send(&[&noise[..40], &frame[..frame.len() / 2]].concat())?;
        socket.send(frame)?;
    }
    socket.send(format!("{LAST}\r\n").as_bytes())?;

    let mut shown = Vec::new();
    for line in BufReader::new(log.0.stdout.as_mut().context("no stdout")?).lines() {
        let line = line?;
        ensure!(!line.contains('\x1b'), "a sender can drive the terminal");
        match line
            .strip_prefix("127.0.0.1 ")
            .context("a line lacks its sender")?
        {
            text if text.starts_with(FIRMWARE_FAILED) => break,
            text if text.starts_with("(noise") => {}
            text => shown.push(text.to_owned()),
        }
    }
    ensure!(
        expected.len() > 3 && shown == expected,
        "by UDP {shown:#?}, and not {expected:#?}"
    );
    Ok(())
}
