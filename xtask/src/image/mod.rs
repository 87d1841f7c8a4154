//! Builds what a machine boots: a disk, holding the loader, holding the firmware.

pub(crate) mod command;
mod disk;
mod elf;
mod pe;

use std::fs;

use anyhow::{Context, Result};
use bluebell_handoff::{BOARD_SECTION, BoardSettings, FIRMWARE_SECTION};

use object::{Object, ObjectSection, ObjectSegment, SectionKind};

pub(crate) use self::disk::File;
use crate::arch::Arch;
use crate::cargo::{self, BENCH, FIRMWARE, LOADER, Program, QUIRKS};

/// The firmware's configuration block, as the linker script names it.
const CONFIG_SECTION: &str = ".config";

pub(crate) struct Image {
    pub(crate) arch: Arch,
    /// The firmware, which also holds the strings of its log.
    pub(crate) elf: Vec<u8>,
}

impl Image {
    pub(crate) fn self_test(arch: Arch) -> Result<Self> {
        Self::of(compile(FIRMWARE, arch, "firmware", "firmware")?)
    }

    pub(crate) fn appliance(arch: Arch) -> Result<Self> {
        Self::of(compile(FIRMWARE, arch, "appliance", "appliance")?)
    }

    pub(crate) fn benchmark(arch: Arch) -> Result<Self> {
        Self::of(compile(BENCH, arch, "bench-firmware", "firmware")?)
    }

    pub(crate) fn storage_benchmark(arch: Arch) -> Result<Self> {
        Self::of(compile(BENCH, arch, "bench-storage-firmware", "appliance")?)
    }

    /// The test firmware that keeps two cards open at once.
    pub(crate) fn two_cards(arch: Arch) -> Result<Self> {
        Self::of(compile(FIRMWARE, arch, "two-cards", "firmware")?)
    }

    /// Any firmware on our board support.
    pub(crate) fn of(elf: Vec<u8>) -> Result<Self> {
        Ok(Self {
            arch: Arch::of(&elf)?,
            elf,
        })
    }

    /// The firmware that a disk boots.
    pub(crate) fn on(disk: &[u8]) -> Result<Self> {
        Self::of(pe::section(&disk::program_in(disk)?, FIRMWARE_SECTION)?)
    }

    /// Replaces the firmware's configuration block.
    pub(crate) fn configure(&mut self, block: &[u8]) -> Result<()> {
        elf::overwrite(&mut self.elf, CONFIG_SECTION, block)
    }

    pub(crate) fn configure_board(&mut self, settings: BoardSettings) -> Result<()> {
        elf::overwrite(
            &mut self.elf,
            BOARD_SECTION,
            settings.encode().as_flattened(),
        )
    }

    /// Gives the firmware static memory, which the loader sets aside with the rest of it.
    pub(crate) fn add_memory(&mut self, bytes: u64) -> Result<()> {
        elf::lengthen(&mut self.elf, bytes)
    }

    /// The bytes that the loader sets aside for it.
    pub(crate) fn memory(&self) -> Result<u64> {
        let file = object::File::parse(&*self.elf)?;
        Ok(file
            .segments()
            .map(|segment| segment.address().saturating_add(segment.size()))
            .max()
            .unwrap_or(0))
    }

    /// The bytes of its machine code.
    pub(crate) fn code(&self) -> Result<u64> {
        let file = object::File::parse(&*self.elf)?;
        let code = file
            .sections()
            .filter(|section| section.kind() == SectionKind::Text);
        Ok(code.map(|section| section.size()).sum())
    }

    /// The UEFI program: the loader, with the firmware inside.
    pub(crate) fn program(&self) -> Result<Vec<u8>> {
        let loader = compile(LOADER, self.arch, LOADER.package, "firmware")?;
        pe::add_section(&loader, FIRMWARE_SECTION, &self.elf)
            .context("cannot put the firmware into the loader")
    }

    /// The bytes of a disk that boots the firmware.
    pub(crate) fn disk(&self) -> Result<Vec<u8>> {
        disk::around(&self.program()?, &[], self.arch)
    }
}

/// A disk that gives the machine the quirks which `files` name, and then boots the next disk.
pub(crate) fn quirks_disk(files: &[File], arch: Arch) -> Result<Vec<u8>> {
    let program = compile(QUIRKS, arch, QUIRKS.package, "firmware")?;
    disk::around(&program, files, arch)
}

/// Builds one of the binaries of `program`, and returns its file.
fn compile(program: Program, arch: Arch, binary: &str, profile: &str) -> Result<Vec<u8>> {
    let mut build = program.cargo("build", arch)?;
    build.args(["--profile", profile, "--bin", binary]);
    // A dependency's panics name its files, and where those are is no input of the image's.
    let remap = format!(
        "--remap-path-prefix={}=cargo",
        home::cargo_home()?.display()
    );
    build.args([
        "--config",
        &format!("build.rustflags={}", serde_json::json!([remap])),
    ]);
    Ok(fs::read(cargo::executable(&mut build, binary)?)?)
}
