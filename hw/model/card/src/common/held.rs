//! The host pages that the firmware holds.

use std::collections::BTreeSet;

use super::buffer::PAGE_SIZE;
use crate::machine::Machine;
use crate::violation::{Violation, require, violation};

/// Written at the start of a page, to find out a driver that goes on using it.
const MARK: [u8; 8] = *b"firmware";

#[derive(Default)]
pub(crate) struct FirmwarePages(BTreeSet<u64>);

impl FirmwarePages {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn check_free(&self, address: u64) -> Result<(), Violation> {
        let held = self.0.contains(&(address - address % PAGE_SIZE));
        require!(!held, FirmwarePage, "the firmware holds {address:#x}");
        Ok(())
    }

    /// Checks the address of doorbell records that fill `len` bytes.
    pub(crate) fn check_records(
        &self,
        machine: &mut Machine,
        address: u64,
        alignment: u64,
        len: usize,
    ) -> Result<(), Violation> {
        require!(
            address.is_multiple_of(alignment),
            BadField,
            "the doorbell record at {address:#x} is not aligned to {alignment}"
        );
        self.check_free(address)?;
        machine.read(address, &mut vec![0; len])
    }

    /// Takes all of the pages or none. Those that the driver may not write are `marked`.
    pub(crate) fn give(
        &mut self,
        machine: &mut Machine,
        pages: impl Iterator<Item = u64>,
        marked: bool,
    ) -> Result<(), Violation> {
        let mut given = BTreeSet::new();
        for page in pages {
            let aligned = page.is_multiple_of(PAGE_SIZE);
            require!(aligned, BadField, "page {page:#x} is not aligned to 4096");
            self.check_free(page)?;
            require!(given.insert(page), FirmwarePage, "{page:#x} is given twice");
            match marked {
                true => machine.write(page, &MARK)?,
                false => machine.read(page, &mut [0])?,
            }
        }
        self.0.extend(given);
        Ok(())
    }

    pub(crate) fn release(&mut self, machine: &mut Machine, page: u64, marked: bool) {
        self.0.remove(&page);
        let mut found = MARK;
        let read = machine.read(page, &mut found);
        machine.note(read);
        if marked && found != MARK {
            let detail = "was written while the firmware held it";
            machine.report(violation!(FirmwarePage, "{page:#x} {detail}"));
        }
    }
}
