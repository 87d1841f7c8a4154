//! Builds what a machine boots: a FAT volume, holding the loader, holding the firmware.

mod fat;
mod pe;

use std::fs;

use anyhow::{Context, Result, ensure};
use bluebell_handoff::FIRMWARE_SECTION;
use object::{Object, ObjectSection};

use crate::cargo::{self, FIRMWARE, LOADER, Program};

/// The firmware's configuration block, as the linker script names it.
const CONFIG_SECTION: &str = ".config";

pub(crate) struct Image {
    /// The firmware, which also holds the strings of its log.
    pub(crate) elf: Vec<u8>,
    loader: Vec<u8>,
}

impl Image {
    pub(crate) fn build() -> Result<Self> {
        Ok(Self {
            elf: compile(FIRMWARE)?,
            loader: compile(LOADER)?,
        })
    }

    /// Replaces the firmware's configuration block.
    pub(crate) fn configure(&mut self, block: &[u8]) -> Result<()> {
        let (offset, len) = object::File::parse(&*self.elf)?
            .section_by_name(CONFIG_SECTION)
            .and_then(|section| section.file_range())
            .context("the firmware has no configuration block")?;
        ensure!(
            len == block.len() as u64,
            "the firmware's configuration block has {len} bytes, not {}",
            block.len()
        );
        self.elf[offset as usize..][..block.len()].copy_from_slice(block);
        Ok(())
    }

    /// The bytes of a disk that boots the firmware.
    pub(crate) fn disk(&self) -> Result<Vec<u8>> {
        let program = pe::add_section(&self.loader, FIRMWARE_SECTION, &self.elf)
            .context("cannot put the firmware into the loader")?;
        Ok(fat::boot_volume("BOOTX64.EFI", &program)?)
    }
}

/// Builds `program` and returns its file.
fn compile(program: Program) -> Result<Vec<u8>> {
    let mut build = program.cargo("build")?;
    let file = cargo::executable(build.args(["--profile", "firmware"]), program.package)?;
    Ok(fs::read(file)?)
}
