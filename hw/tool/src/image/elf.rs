//! Checks a linked firmware, and changes it.

use anyhow::{Context, Result, ensure};
use bluebell_handoff::BOARD_SECTION;
use object::elf::{ELFMAG, PT_LOAD, ProgramHeader64};
use object::read::elf::{ElfFile64, FileHeader};
use object::{LittleEndian as LE, Object, ObjectSection, pod};

use crate::arch::Arch;

/// The architecture of a firmware. Fails on any other file.
pub(super) fn check(elf: &[u8]) -> Result<Arch> {
    ensure!(elf.starts_with(&ELFMAG), "it is not an ELF file");
    let arch = Arch::of(elf)?;
    ensure!(
        section(elf, BOARD_SECTION).is_some(),
        "it is not a Bluebell firmware, which is built for {}-unknown-none on bluebell-firmware, \
         with that crate's link arguments",
        arch.name()
    );
    Ok(arch)
}

/// The content of a section, in an ELF file or a PE file.
pub(super) fn section<'a>(file: &'a [u8], name: &str) -> Option<&'a [u8]> {
    object::File::parse(file)
        .ok()?
        .section_by_name(name)?
        .data()
        .ok()
}

/// Replaces the content of a section with as many other bytes.
pub(super) fn overwrite(elf: &mut [u8], section: &str, bytes: &[u8]) -> Result<()> {
    let (offset, len) = (ElfFile64::<LE>::parse(&*elf)?.section_by_name(section))
        .and_then(|section| section.file_range())
        .with_context(|| format!("the firmware has no section {section}"))?;
    ensure!(
        len == bytes.len() as u64,
        "the firmware's section {section} has {len} bytes, not {}",
        bytes.len()
    );
    (elf.get_mut(offset as usize..)
        .and_then(|rest| rest.get_mut(..bytes.len())))
    .context("the firmware's file is cut short")?
    .copy_from_slice(bytes);
    Ok(())
}

/// Makes the last segment longer in memory. The file stays as large as it is.
pub(super) fn lengthen(elf: &mut [u8], by: u64) -> Result<()> {
    let parsed = ElfFile64::<LE>::parse(&*elf)?;
    let (index, mut last) = (parsed.elf_program_headers().iter().copied().enumerate())
        .filter(|(_, segment)| segment.p_type.get(LE) == PT_LOAD)
        .max_by_key(|(_, segment)| segment.p_vaddr.get(LE))
        .context("the firmware has no segment")?;
    last.p_memsz.set(LE, last.p_memsz.get(LE) + by);
    let len = size_of::<ProgramHeader64<LE>>();
    let at = parsed.elf_header().e_phoff(LE) as usize + index * len;
    elf[at..][..len].copy_from_slice(pod::bytes_of(&last));
    Ok(())
}
