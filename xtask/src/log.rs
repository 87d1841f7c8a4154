//! `cargo xtask log`: decodes what a machine writes to its serial port.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use bluebell_plan::Verdict;
use clap::Args;
use defmt_decoder::Table;
use rustix::fs::{Mode, OFlags};
use rustix::termios::{self, ControlModes, OptionalActions};

use crate::qemu::serial::{Decoder, Line};

#[derive(Args)]
pub(crate) struct Flags {
    /// The firmware that the machine runs, as `cargo xtask image` wrote it
    #[arg(long, value_name = "FILE")]
    elf: PathBuf,
    /// The port's speed
    #[arg(long, default_value_t = 115_200)]
    baud: u32,
    /// A serial port, or a file that holds its bytes unchanged; `-` is stdin
    #[arg(value_name = "PORT|FILE")]
    source: PathBuf,
}

pub(crate) fn run(flags: &Flags) -> Result<Verdict> {
    let cannot_read = |path: &Path| format!("cannot read {}", path.display());
    let elf = fs::read(&flags.elf).with_context(|| cannot_read(&flags.elf))?;
    let table = (Table::parse(&elf).ok().flatten())
        .with_context(|| format!("{} is not a firmware's ELF file", flags.elf.display()))?;
    let mut source: Box<dyn Read> = match flags.source == Path::new("-") {
        true => Box::new(io::stdin()),
        false => {
            Box::new(open(&flags.source, flags.baud).with_context(|| cannot_read(&flags.source))?)
        }
    };

    let (mut decoder, mut buffer, mut out) = (Decoder::new(&table), [0; 4096], io::stdout());
    while let len @ 1.. = source
        .read(&mut buffer)
        .with_context(|| cannot_read(&flags.source))?
    {
        for line in decoder.feed(&buffer[..len]) {
            match line {
                Line::Console(text) if text.is_empty() => {}
                Line::Console(shown) | Line::Log { shown, .. } => writeln!(out, "{shown}")?,
                Line::Garbled => writeln!(out, "(noise, or a frame from another firmware)")?,
            }
        }
    }
    Ok(Verdict::Passed)
}

/// A terminal is made to pass every byte as it is.
fn open(path: &Path, baud: u32) -> io::Result<File> {
    // Otherwise it would wait for a modem's carrier, which a cable of three wires never shows.
    let flags = OFlags::RDONLY | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    if file.is_terminal() {
        let mut settings = termios::tcgetattr(&file)?;
        settings.make_raw();
        settings.set_speed(baud)?;
        settings.control_modes |= ControlModes::CLOCAL | ControlModes::CREAD;
        termios::tcsetattr(&file, OptionalActions::Now, &settings)?;
    }
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    Ok(file)
}
