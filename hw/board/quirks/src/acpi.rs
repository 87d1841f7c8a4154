//! Puts other tables in the place of some of QEMU's.

use core::{iter, ptr, slice};

use uefi::system;
use uefi::table::cfg::ConfigTableEntry;

const REPLACED: [&[u8]; 4] = [b"SSDT", b"IORT", b"SPCR", b"DBG2"];

const HEADER_BYTES: usize = 36;
const LENGTH: usize = 4;
const CHECKSUM: usize = 9;
const ROOT_BYTES: usize = 36;
const ROOT_XSDT: usize = 24;
const ROOT_CHECKSUM: usize = 32;
const FADT_DSDT: usize = 140;

pub(crate) fn replace_tables(mut tables: &'static [u8]) -> uefi::Result {
    let root = system::with_config_table(|entries| {
        let is_acpi = |entry: &&ConfigTableEntry| entry.guid == ConfigTableEntry::ACPI2_GUID;
        entries.iter().find(is_acpi).expect("QEMU has ACPI").address
    });
    // SAFETY: QEMU's tables are in memory that can be written, and nothing else is using them.
    let root = unsafe { slice::from_raw_parts_mut(root.cast_mut().cast::<u8>(), ROOT_BYTES) };
    // SAFETY: as above.
    let old = unsafe { table(&root[ROOT_XSDT..]) };

    // Each new table is longer than its entry.
    let list = crate::allocate(old.len() + tables.len())?;
    list[..HEADER_BYTES].copy_from_slice(&old[..HEADER_BYTES]);
    let mut len = HEADER_BYTES;
    let mut add = |table: &[u8]| {
        list[len..][..size_of::<u64>()].copy_from_slice(&address(table));
        len += size_of::<u64>();
    };
    let mut dsdt = None;
    for table in iter::from_fn(|| {
        let len = u32::from_le_bytes(*tables.get(LENGTH..)?.first_chunk()?);
        tables.split_off(..len as usize)
    }) {
        match table.starts_with(b"DSDT") {
            true => dsdt = Some(table),
            false => add(table),
        }
    }
    for entry in old[HEADER_BYTES..].chunks(size_of::<u64>()) {
        // SAFETY: as above. Each table is listed once.
        let table = unsafe { table(entry) };
        if let Some(dsdt) = dsdt.filter(|_| table.starts_with(b"FACP")) {
            change(table, FADT_DSDT, &address(dsdt), CHECKSUM);
        }
        if !REPLACED.iter().any(|name| table.starts_with(name)) {
            add(table);
        }
    }
    let list = &mut list[..len];
    change(list, LENGTH, &(len as u32).to_le_bytes(), CHECKSUM);
    change(root, ROOT_XSDT, &address(list), ROOT_CHECKSUM);
    Ok(())
}

fn address(table: &[u8]) -> [u8; 8] {
    (table.as_ptr().expose_provenance() as u64).to_le_bytes()
}

fn change(table: &mut [u8], at: usize, bytes: &[u8], checksum: usize) {
    table[at..][..bytes.len()].copy_from_slice(bytes);
    let excess = table.iter().copied().fold(0, u8::wrapping_add);
    table[checksum] = table[checksum].wrapping_sub(excess);
}

/// # Safety
///
/// `pointer` starts with the address of a table that can be written, and that is not in use.
unsafe fn table(pointer: &[u8]) -> &'static mut [u8] {
    let address = usize::from_le_bytes(*pointer.first_chunk().expect("an address is whole"));
    let start = ptr::with_exposed_provenance_mut::<u8>(address);
    // SAFETY: the caller's promise.
    unsafe {
        let len = start.add(LENGTH).cast::<u32>().read_unaligned();
        slice::from_raw_parts_mut(start, len as usize)
    }
}
