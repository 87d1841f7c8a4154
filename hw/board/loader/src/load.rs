//! Copies a position-independent ELF file into fresh memory and relocates it.

use core::ops::Range;
use core::slice;

use bluebell_handoff::{
    BOARD_SECTION, BoardSettings, CARDS_SECTION, CORES_SECTION, CardIds, LOAD_ALIGNMENT,
};
use elf::ElfBytes;
use elf::abi::{ET_DYN, PF_X, PT_LOAD, SHT_RELA};
use elf::endian::LittleEndian;
use uefi::boot::{self, AllocateType, MemoryAttribute, MemoryType, PAGE_SIZE};
use uefi::proto::security::MemoryProtection;

use crate::arch;
use crate::error::Error;

/// A firmware that is ready to start.
pub(crate) struct Firmware<'a> {
    pub(crate) entry: *const u8,
    /// Its size in memory.
    pub(crate) bytes: u64,
    pub(crate) settings: BoardSettings,
    /// None, if it takes no card.
    pub(crate) card_ids: Option<&'a CardIds>,
    /// What each other core needs. None, if it starts no core.
    pub(crate) bytes_a_core: Option<usize>,
}

/// Loads `file` wherever UEFI has room.
pub(crate) fn load(file: &[u8]) -> Result<Firmware<'_>, Error> {
    let elf = ElfBytes::<LittleEndian>::minimal_parse(file)?;
    if elf.ehdr.e_type != ET_DYN || elf.ehdr.e_machine != arch::MACHINE {
        return Err(Error::WrongKind);
    }
    let segments = || (elf.segments().into_iter().flatten()).filter(|s| s.p_type == PT_LOAD);
    let end = segments()
        .map(|s| s.p_vaddr.saturating_add(s.p_memsz))
        .max();
    let image = allocate_zeroed(end.ok_or(Error::WrongKind)? as usize)?;
    for segment in segments() {
        write(image, segment.p_vaddr, elf.segment_data(&segment)?)?;
    }
    relocate(&elf, image)?;
    let filled = segments()
        .map(|s| s.p_vaddr + s.p_filesz)
        .max()
        .unwrap_or(0);
    arch::publish_code(&image[..filled as usize]);
    for code in segments().filter(|s| s.p_flags & PF_X != 0) {
        let start = image.as_ptr() as u64 + code.p_vaddr;
        make_executable(start..start + code.p_memsz).map_err(Error::NotExecutable)?;
    }
    let entry = image.get(elf.ehdr.e_entry as usize);
    Ok(Firmware {
        entry: entry.ok_or(Error::OutOfBounds)?,
        bytes: image.len() as u64,
        settings: (words(&elf, BOARD_SECTION).map(BoardSettings::decode)).unwrap_or_default(),
        card_ids: words(&elf, CARDS_SECTION),
        bytes_a_core: words(&elf, CORES_SECTION).map(|&[bytes]| usize::from_le_bytes(bytes)),
    })
}

fn words<'a, const WIDTH: usize, const COUNT: usize>(
    elf: &ElfBytes<'a, LittleEndian>,
    section: &str,
) -> Option<&'a [[u8; WIDTH]; COUNT]> {
    let header = elf.section_header_by_name(section).ok()??;
    elf.section_data(&header)
        .ok()?
        .0
        .as_chunks()
        .0
        .first_chunk()
}

/// A strict UEFI gives out no memory that can be run, and lets none be both written and run.
fn make_executable(code: Range<u64>) -> uefi::Result {
    let Ok(handle) = boot::get_handle_for_protocol::<MemoryProtection>() else {
        return Ok(());
    };
    let protection = crate::protocol::share::<MemoryProtection>(handle)?;
    let page = PAGE_SIZE as u64;
    let pages = || code.start / page * page..code.end.next_multiple_of(page);
    let attributes = protection.get_memory_attributes(pages());
    if attributes.is_ok_and(|now| !now.contains(MemoryAttribute::EXECUTE_PROTECT)) {
        return Ok(());
    }
    protection.set_memory_attributes(pages(), MemoryAttribute::READ_ONLY)?;
    protection.clear_memory_attributes(pages(), MemoryAttribute::EXECUTE_PROTECT)
}

fn relocate(elf: &ElfBytes<'_, LittleEndian>, image: &mut [u8]) -> Result<(), Error> {
    let base = image.as_ptr() as u64;
    let sections = elf.section_headers().ok_or(Error::WrongKind)?;
    for section in sections.iter().filter(|s| s.sh_type == SHT_RELA) {
        for relocation in elf.section_data_as_relas(&section)? {
            let kind = relocation.r_type;
            if kind != arch::RELATIVE_RELOCATION {
                return Err(Error::Relocation { kind });
            }
            let address = base.wrapping_add_signed(relocation.r_addend);
            write(image, relocation.r_offset, &address.to_le_bytes())?;
        }
    }
    Ok(())
}

fn write(image: &mut [u8], offset: u64, bytes: &[u8]) -> Result<(), Error> {
    (image.get_mut(offset as usize..))
        .and_then(|rest| rest.get_mut(..bytes.len()))
        .ok_or(Error::OutOfBounds)?
        .copy_from_slice(bytes);
    Ok(())
}

fn allocate_zeroed(len: usize) -> Result<&'static mut [u8], Error> {
    let bytes = len.saturating_add(LOAD_ALIGNMENT);
    // UEFI may map data as not executable, and the firmware starts on UEFI's page tables.
    let kind = MemoryType::LOADER_CODE;
    let pages = boot::allocate_pages(AllocateType::AnyPages, kind, bytes.div_ceil(PAGE_SIZE))
        .map_err(|_| Error::NoMemory { bytes })?;
    let padding = pages.addr().get().wrapping_neg() % LOAD_ALIGNMENT;
    // SAFETY: the pages are ours for good, and have room for the padding and `len` more bytes.
    unsafe {
        let start = pages.add(padding).as_ptr();
        start.write_bytes(0, len);
        Ok(slice::from_raw_parts_mut(start, len))
    }
}
