//! Asks UEFI and ACPI what the firmware cannot find out once they are gone.

use core::{ptr, slice};

use bluebell_handoff::{Handoff, dsdt_address};
use uefi::system;
use uefi::table::cfg::ConfigTableEntry;

use crate::error::Error;

/// Where the root pointer has the address of the table of tables.
const XSDT_ADDRESS: usize = 24;
const LENGTH: usize = 4;
const HEADER_BYTES: usize = 36;

pub(crate) fn describe(handoff: &mut Handoff) -> Result<(), Error> {
    let root = system::with_config_table(|entries| {
        let acpi = entries
            .iter()
            .find(|entry| entry.guid == ConfigTableEntry::ACPI2_GUID);
        acpi.map(|entry| entry.address).ok_or(Error::NoAcpi)
    })?;
    // SAFETY: UEFI maps ACPI's tables where they are, and each names only other tables.
    unsafe {
        let list = table(root.byte_add(XSDT_ADDRESS).cast::<u64>().read_unaligned());
        for &address in list.get(HEADER_BYTES..).unwrap_or_default().as_chunks().0 {
            let listed = table(u64::from_le_bytes(address));
            handoff.read_table(listed);
            handoff.read_table(table(dsdt_address(listed).unwrap_or(0)));
        }
    }
    if handoff.pci_windows[0].base == 0 {
        return Err(Error::NoAcpi);
    }
    Ok(())
}

/// # Safety
///
/// `address` is a table's, or zero.
unsafe fn table(address: u64) -> &'static [u8] {
    let start = ptr::with_exposed_provenance::<u8>(address as usize);
    match address {
        0 => &[],
        // SAFETY: the caller's promise. A table starts with its own length.
        _ => unsafe {
            slice::from_raw_parts(
                start,
                start.add(LENGTH).cast::<u32>().read_unaligned() as usize,
            )
        },
    }
}
