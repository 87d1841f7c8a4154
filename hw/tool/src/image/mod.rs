//! Builds what a machine boots: a disk, holding the loader, holding the firmware.

mod command;
mod disk;
mod elf;
mod pe;
mod settings;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bluebell_handoff::{BOARD_SECTION, BoardSettings, FIRMWARE_SECTION, HANDOFF_SECTION};
use bluebell_plan::BadFlags;
use clap::Args;
use object::{Object, ObjectSection, ObjectSegment, SectionKind};

pub use self::command::Flags;
pub(crate) use self::disk::File;
use crate::arch::Arch;
use crate::cargo::{LOADER, QUIRKS};
use crate::sources::Sources;

/// The firmware's configuration block, as the linker script names it.
const CONFIG_SECTION: &str = ".config";
const OTHER_RELEASE: &str = "the firmware's settings are another release's: install the tool from the Bluebell that it uses";

/// Which firmware a command is to take.
#[derive(Args)]
#[command(about = None)]
pub struct FirmwareFlags {
    /// Take this firmware, which is built on Bluebell's board support, and build none
    #[arg(long, value_name = "FILE")]
    pub elf: Option<PathBuf>,
    /// The firmware's architecture. A BlueField's is aarch64 [default: the file's, or x86_64]
    #[arg(long, value_enum, ignore_case = true)]
    pub arch: Option<Arch>,
}

impl FirmwareFlags {
    /// The architecture to build for.
    pub fn arch(&self) -> Arch {
        self.arch.unwrap_or_default()
    }

    /// The firmware that `--elf` names.
    pub fn given(&self, sources: Sources) -> Result<Option<Image>, BadFlags> {
        let read = |path| self.admit(path, Image::read(path, sources)?);
        self.elf.as_deref().map(read).transpose()
    }

    /// Refuses a file that is not for the architecture that was asked for.
    pub(crate) fn admit(&self, path: &Path, image: Image) -> Result<Image, BadFlags> {
        match self.arch {
            Some(asked) if asked != image.arch => Err(BadFlags(format!(
                "{} is for {}, and --arch is {}",
                path.display(),
                image.arch.name(),
                asked.name()
            ))),
            _ => Ok(image),
        }
    }
}

/// A firmware on our board support.
pub struct Image {
    /// What it runs on.
    pub arch: Arch,
    /// Its file, which also holds the strings of its log.
    pub elf: Vec<u8>,
    /// What its files are called, before the architecture.
    pub name: String,
    pub(crate) sources: Sources,
}

impl Image {
    /// Fails unless `elf` is a Bluebell firmware.
    pub fn of(name: &str, elf: Vec<u8>, sources: Sources) -> Result<Self> {
        Ok(Self {
            arch: elf::check(&elf)?,
            elf,
            name: name.into(),
            sources,
        })
    }

    /// The firmware in a user's ELF file.
    pub fn read(path: &Path, sources: Sources) -> Result<Self, BadFlags> {
        read(path, |name, elf| Self::of(name, elf, sources))
    }

    /// The firmware that a user's disk image boots, and the disk.
    pub(crate) fn read_disk(path: &Path, sources: Sources) -> Result<(Self, Vec<u8>), BadFlags> {
        read(path, |name, disk| {
            let elf = pe::section(&disk::program_in(&disk)?, FIRMWARE_SECTION)?;
            Ok((Self::of(name, elf, sources)?, disk))
        })
    }

    /// Replaces the firmware's configuration block.
    pub fn configure(&mut self, block: &[u8]) -> Result<()> {
        elf::overwrite(&mut self.elf, CONFIG_SECTION, block)
    }

    /// Its choice of a card and a console.
    pub(crate) fn board(&self) -> Result<BoardSettings> {
        let block = elf::section(&self.elf, BOARD_SECTION).map(|bytes| bytes.as_chunks().0);
        let block = block.and_then(|words| words.try_into().ok());
        Ok(BoardSettings::decode(block.context(OTHER_RELEASE)?))
    }

    /// Replaces that choice.
    pub fn configure_board(&mut self, settings: BoardSettings) -> Result<()> {
        elf::overwrite(
            &mut self.elf,
            BOARD_SECTION,
            settings.encode().as_flattened(),
        )
    }

    /// Gives the firmware static memory, which the loader sets aside with the rest of it.
    pub fn add_memory(&mut self, bytes: u64) -> Result<()> {
        elf::lengthen(&mut self.elf, bytes)
    }

    /// The bytes that the loader sets aside for it.
    pub fn memory(&self) -> Result<u64> {
        let file = object::File::parse(&*self.elf)?;
        Ok(file
            .segments()
            .map(|segment| segment.address().saturating_add(segment.size()))
            .max()
            .unwrap_or(0))
    }

    /// The bytes of its machine code.
    pub fn code(&self) -> Result<u64> {
        let file = object::File::parse(&*self.elf)?;
        let code = file
            .sections()
            .filter(|section| section.kind() == SectionKind::Text);
        Ok(code.map(|section| section.size()).sum())
    }

    /// The UEFI program: the loader, with the firmware inside.
    pub fn program(&self) -> Result<Vec<u8>> {
        let loader = (self.sources).compile(LOADER, self.arch, LOADER.package, "firmware")?;
        // A handoff only grows, so a loader serves the firmware of its own release and of earlier ones.
        ensure!(
            handoff_bytes(&self.elf) <= handoff_bytes(&loader),
            "the firmware is from a newer Bluebell than the loader's sources are: run this in the \
             firmware's project, or install the tool from the Bluebell that it uses"
        );
        pe::add_section(&loader, FIRMWARE_SECTION, &self.elf)
            .context("cannot put the firmware into the loader")
    }

    /// The bytes of a disk that boots the firmware.
    pub fn disk(&self) -> Result<Vec<u8>> {
        disk::around(&self.program()?, &[], self.arch)
    }
}

/// A disk that gives the machine the quirks which `files` name, and then boots the next disk.
pub(crate) fn quirks_disk(files: &[File], arch: Arch, sources: Sources) -> Result<Vec<u8>> {
    let program = sources.compile(QUIRKS, arch, QUIRKS.package, "firmware")?;
    disk::around(&program, files, arch)
}

/// How large a firmware or a loader takes the handoff to be.
fn handoff_bytes(file: &[u8]) -> Option<u64> {
    let bytes = elf::section(file, HANDOFF_SECTION)?.first_chunk()?;
    Some(u64::from_le_bytes(*bytes))
}

/// Gives `parse` a file's name, with no extension, and its bytes.
fn read<T>(path: &Path, parse: impl FnOnce(&str, Vec<u8>) -> Result<T>) -> Result<T, BadFlags> {
    let name = path.file_stem().unwrap_or_default().to_string_lossy();
    let parsed = fs::read(path)
        .map_err(Into::into)
        .and_then(|bytes| parse(&name, bytes));
    parsed.map_err(|error| BadFlags(format!("cannot use {}: {error:#}", path.display())))
}
