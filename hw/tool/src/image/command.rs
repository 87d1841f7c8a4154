//! `image`: writes a firmware as files to flash.

use std::fs;
use std::io;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bluebell_handoff::{BoardSettings, Console, Sbdf};
use bluebell_plan::answer::row;
use bluebell_plan::{BadFlags, Verdict};
use bytesize::ByteSize;
use clap::Args;

use super::{FirmwareFlags, Image, disk, settings};
use crate::arch::Arch;

/// The flags of `image`.
#[derive(Args)]
#[command(about = None)]
#[group(id = "image-flags")]
pub struct Flags {
    /// What to write.
    #[command(flatten)]
    pub firmware: FirmwareFlags,
    /// The folder to write to. It is made if it is missing
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The PCI address of the card that the firmware is to use [default: the first card]
    #[arg(long, value_name = "ADDRESS")]
    card: Option<Sbdf>,
    /// The serial port for its log, such as io:0x2f8 or pl011:0x1000000 [default: ACPI's]
    #[arg(long, value_name = "KIND:ADDRESS")]
    console: Option<Console>,
    /// Take the card and the console from this file's `[board]` section
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl Flags {
    /// `board`, with what the flags change.
    pub fn board(&self, board: BoardSettings) -> BoardSettings {
        BoardSettings {
            card: self.card.or(board.card),
            console: self.console.or(board.console),
        }
    }

    /// Writes the three files, and lists them.
    pub fn write(&self, image: &Image) -> Result<()> {
        let program = image.program()?;
        fs::create_dir_all(&self.out)
            .with_context(|| format!("cannot make {}", self.out.display()))?;
        let suffix = format!("-{}", image.arch.name());
        let name = image.name.strip_suffix(&suffix).unwrap_or(&image.name);
        for (extension, purpose, bytes) in [
            (
                "img",
                "a disk, for a USB stick or eMMC",
                &disk::around(&program, &[], image.arch)?,
            ),
            ("efi", "the same program, for network boot", &program),
            ("elf", "decodes the log: keep it", &image.elf),
        ] {
            let path = self.out.join(format!("{name}{suffix}.{extension}"));
            fs::write(&path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
            let size = ByteSize(bytes.len() as u64).to_string();
            row(
                &mut io::stdout(),
                &size,
                format!("{}: {purpose}", path.display()),
            )?;
        }
        Ok(())
    }

    /// Gives a user's firmware its settings, and writes it.
    pub fn pack(&self, mut image: Image) -> Result<Verdict> {
        let from_file = self.config.as_deref().map(settings::load).transpose()?;
        let board = self.board(from_file.unwrap_or(image.board()?));
        if let (Some(Console::Port(_)), Arch::Aarch64) = (board.console, image.arch) {
            let cause = "the console is an I/O port, and aarch64 has none";
            return Err(BadFlags(cause.into()).into());
        }
        image.configure_board(board)?;
        self.write(&image)?;

        let out = &mut io::stdout();
        let memory = ByteSize(image.memory()?);
        row(
            out,
            "Memory",
            format!("{memory}, which the machine needs in one piece"),
        )?;
        row(
            out,
            "Card",
            board
                .card
                .map_or("the first".into(), |card| card.to_string()),
        )?;
        let console = board.console.map(|console| console.to_string());
        row(
            out,
            "Console",
            console.as_deref().unwrap_or("the one that ACPI names"),
        )?;
        Ok(Verdict::Passed)
    }
}
