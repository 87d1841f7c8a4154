//! Finds the firmware among the sections of the running program.

use core::slice;

use bluebell_handoff::FIRMWARE_SECTION;
use uefi::boot;
use uefi::proto::loaded_image::LoadedImage;

use crate::error::Error;

// Offsets in a PE file, under the format's own names.
const E_LFANEW: usize = 0x3c;
const NUMBER_OF_SECTIONS: usize = 6;
const SIZE_OF_OPTIONAL_HEADER: usize = 20;
const OPTIONAL_HEADER: usize = 24;
const SECTION_HEADER_BYTES: usize = 40;
const VIRTUAL_SIZE: usize = 8;
const VIRTUAL_ADDRESS: usize = 12;

/// The headers never reach past the first page, where the first section starts.
const HEADER_BYTES: usize = 4096;

/// Returns the firmware's ELF file.
pub(crate) fn firmware_file() -> Result<&'static [u8], Error> {
    let (base, size) = boot::open_protocol_exclusive::<LoadedImage>(boot::image_handle())?.info();
    let base = base.cast::<u8>();
    // SAFETY: UEFI keeps the image, headers included, in place while it runs, and nothing writes
    // to the headers.
    let headers = unsafe { slice::from_raw_parts(base, HEADER_BYTES) };
    let (offset, len) = find_section(headers)
        .filter(|(offset, len)| (offset + len) as u64 <= size)
        .ok_or(Error::NoFirmware)?;
    // SAFETY: the section lies inside the image, and is read-only.
    Ok(unsafe { slice::from_raw_parts(base.add(offset), len) })
}

fn find_section(headers: &[u8]) -> Option<(usize, usize)> {
    let pe = headers.get(read_u32(headers, E_LFANEW)?..)?;
    let sections = pe.get(OPTIONAL_HEADER + read_u16(pe, SIZE_OF_OPTIONAL_HEADER)?..)?;
    let section = sections
        .chunks_exact(SECTION_HEADER_BYTES)
        .take(read_u16(pe, NUMBER_OF_SECTIONS)?)
        .find(|section| section.starts_with(&FIRMWARE_SECTION))?;
    Some((
        read_u32(section, VIRTUAL_ADDRESS)?,
        read_u32(section, VIRTUAL_SIZE)?,
    ))
}

fn read_u16(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u16::from_le_bytes(*bytes.get(at..)?.first_chunk()?).into())
}

fn read_u32(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}
