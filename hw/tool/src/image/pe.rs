//! Adds a section to a linked UEFI program, and finds it again.

use anyhow::{Context, Result, anyhow, ensure};
use object::pe::{
    IMAGE_SCN_CNT_INITIALIZED_DATA, IMAGE_SCN_MEM_READ, ImageNtHeaders64, ImageSectionHeader,
};
use object::read::pe::{ImageNtHeaders, ImageOptionalHeader, PeFile64};
use object::{LittleEndian as LE, U32, pod};

/// Returns `program` with `data` as its last section, read-only.
pub(super) fn add_section(program: &[u8], name: [u8; 8], data: &[u8]) -> Result<Vec<u8>> {
    let parsed = PeFile64::parse(program)?;
    let headers_at = parsed.dos_header().nt_headers_offset() as usize;
    let mut headers = *parsed.nt_headers();
    let optional = headers.optional_header();
    let sections = parsed.section_table().len();
    let entry_at = headers_at + size_of::<ImageNtHeaders64>() - size_of_val(optional)
        + usize::from(headers.file_header.size_of_optional_header.get(LE))
        + sections * size_of::<ImageSectionHeader>();
    ensure!(
        entry_at + size_of::<ImageSectionHeader>() <= optional.size_of_headers() as usize,
        "its headers have no room for another section"
    );

    let len = u32::try_from(data.len())?;
    let stored_at = u32::try_from(program.len())?.next_multiple_of(optional.file_alignment());
    let stored_len = len.next_multiple_of(optional.file_alignment());
    let loaded_at = optional.size_of_image();
    let loaded_end = (loaded_at + len).next_multiple_of(optional.section_alignment());
    let entry = ImageSectionHeader {
        name,
        virtual_size: U32::new(LE, len),
        virtual_address: U32::new(LE, loaded_at),
        size_of_raw_data: U32::new(LE, stored_len),
        pointer_to_raw_data: U32::new(LE, stored_at),
        characteristics: U32::new(LE, IMAGE_SCN_CNT_INITIALIZED_DATA | IMAGE_SCN_MEM_READ),
        ..Default::default()
    };
    let count = u16::try_from(sections + 1).map_err(|_| anyhow!("it has too many sections"))?;
    headers.file_header.number_of_sections.set(LE, count);
    headers.optional_header.size_of_image.set(LE, loaded_end);

    let mut file = program.to_vec();
    file.resize((stored_at + stored_len) as usize, 0);
    for (at, bytes) in [
        (headers_at, pod::bytes_of(&headers)),
        (entry_at, pod::bytes_of(&entry)),
        (stored_at as usize, data),
    ] {
        file[at..][..bytes.len()].copy_from_slice(bytes);
    }
    Ok(file)
}

pub(super) fn section(program: &[u8], name: [u8; 8]) -> Result<Vec<u8>> {
    let sections = PeFile64::parse(program)?.section_table();
    let section = sections.iter().find(|section| section.name == name);
    Ok(section
        .context("its program carries no firmware")?
        .pe_data(program)?
        .to_vec())
}
