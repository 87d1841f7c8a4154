//! The flags that choose the machine, and what it boots.

use std::path::PathBuf;

use anyhow::Result;
use bluebell_handoff::{BoardSettings, Sbdf};
use bluebell_plan::BadFlags;
use clap::{Args, value_parser};

use super::board::Board;
use super::layout::{Layout, MOST_CORES};
use crate::arch::Arch;
use crate::image::{FirmwareFlags, Image};
use crate::sources::Sources;
use crate::ssd::Ssd;

/// The machine, and what it boots.
#[derive(Args)]
#[command(about = None, next_help_heading = "The machine")]
pub struct HostFlags {
    /// The firmware, unless it is on a disk already.
    #[command(flatten)]
    pub firmware: FirmwareFlags,
    /// Boot this disk image unchanged, as `image` wrote it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["elf", "use_card"])]
    image: Option<PathBuf>,
    /// Give the machine the faults of this real board
    #[arg(long, value_enum, value_name = "NAME", ignore_case = true)]
    board: Option<Board>,
    /// The machine's RAM [default: what the firmware needs]
    #[arg(long, value_name = "SIZE", value_parser = bluebell_plan::flags::size)]
    ram: Option<u64>,
    /// How many cores it has
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=MOST_CORES))]
    cores: u16,
    /// How many cards there are, on buses 1, 2 and so on
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u8).range(1..=8))]
    cards: u8,
    /// Configure the firmware to use the card at this PCI address. The others are then dead
    #[arg(long, value_name = "ADDRESS")]
    use_card: Option<Sbdf>,
    /// Add an NVMe SSD that is backed by this file (repeatable)
    #[arg(long = "ssd", value_name = "FILE")]
    ssds: Vec<PathBuf>,
    /// On aarch64, start at EL2 and not at EL1
    #[arg(long)]
    el2: bool,
    /// Add an IOMMU that blocks all DMA until it is switched off
    #[arg(long)]
    iommu: bool,
    /// Add a watchdog, which takes QEMU 11.1 or later
    #[arg(long)]
    watchdog: bool,
    /// Have UEFI give out no memory that can be run, as a strict one does
    #[arg(long)]
    nx: bool,
    /// On x86_64, raise a non-maskable interrupt at each of the first 20 lines of the log
    #[arg(long)]
    nmi: bool,
}

impl HostFlags {
    /// Whether the firmware comes in a file, and so none is built.
    pub fn names_a_file(&self) -> bool {
        self.image.is_some() || self.firmware.elf.is_some()
    }

    /// The firmware and the disk that boots it: those of `--image`, or else of what `get` gives.
    pub fn disk(
        &self,
        sources: Sources,
        get: impl FnOnce(&FirmwareFlags) -> Result<Image>,
    ) -> Result<(Image, Vec<u8>)> {
        if let Some(path) = &self.image {
            let (image, disk) = Image::read_disk(path, sources)?;
            self.check(image.arch)?;
            return Ok((self.firmware.admit(path, image)?, disk));
        }
        if !self.names_a_file() {
            // Before the build, which takes a while.
            self.check(self.firmware.arch())?;
        }
        let mut image = get(&self.firmware)?;
        self.check(image.arch)?;
        // A real machine's card and console are not this one's.
        image.configure_board(BoardSettings {
            card: self.use_card,
            console: None,
        })?;
        let disk = image.disk()?;
        Ok((image, disk))
    }

    /// For each card, whether the firmware may use it.
    pub(super) fn cards(&self) -> impl Iterator<Item = bool> {
        let address = |bus: u8| Sbdf {
            segment: 0,
            routing_id: u16::from(bus) << 8,
        };
        (1..=self.cards).map(move |bus| self.use_card.is_none_or(|card| card == address(bus)))
    }

    /// Refuses what a machine of this architecture cannot have.
    fn check(&self, arch: Arch) -> Result<(), BadFlags> {
        for (is_given, flag, needed) in [
            (self.board.is_some(), "--board bluefield2", Arch::Aarch64),
            (self.el2, "--el2", Arch::Aarch64),
            (self.nmi, "--nmi", Arch::X86_64),
        ] {
            if is_given && arch != needed {
                let (needed, arch) = (needed.name(), arch.name());
                return Err(BadFlags(match self.names_a_file() {
                    false => format!("{flag} is for {needed}: give --arch {needed}"),
                    true => format!("{flag} is for {needed}, and this firmware is for {arch}"),
                }));
            }
        }
        Ok(())
    }

    pub(super) fn layout(&self, image: &Image, card_sockets: Vec<String>) -> Result<Layout> {
        let plain = Layout::around(image, card_sockets)?;
        Ok(Layout {
            ram_mib: self
                .ram
                .map_or(plain.ram_mib, |bytes| bytes.div_ceil(1 << 20)),
            ssds: Ssd::open_all(&self.ssds)?,
            cores: self.cores,
            board: self.board,
            nx: self.nx,
            nmi: self.nmi,
            el2: self.el2 || self.board.is_some(),
            iommu: self.iommu,
            watchdog: self.watchdog,
            ..plain
        })
    }
}
