//! The memory that a card can reach, by bus address.

#![expect(unsafe_code, reason = "every access is checked against a mapping")]

use std::collections::BTreeMap;
use std::ptr::{self, NonNull};

#[derive(Default)]
pub(crate) struct Bus {
    /// The CPU's address and the length of each mapping, by its first bus address.
    mappings: BTreeMap<u64, (usize, usize)>,
}

impl Bus {
    /// # Safety
    ///
    /// `memory` stays valid until it is unmapped. Only what the driver has handed to the card is
    /// read or written through this.
    pub(crate) unsafe fn map(&mut self, address: u64, memory: NonNull<[u8]>) {
        let start = memory.as_ptr().expose_provenance();
        self.mappings.insert(address, (start, memory.len()));
    }

    pub(crate) fn unmap(&mut self, address: u64) {
        self.mappings.remove(&address);
    }

    fn locate(&self, address: u64, len: usize) -> Option<*mut u8> {
        let (first, &(start, mapped)) = self.mappings.range(..=address).next_back()?;
        let offset = usize::try_from(address - first).ok()?;
        (offset.checked_add(len)? <= mapped)
            .then(|| ptr::with_exposed_provenance_mut(start + offset))
    }

    pub(crate) fn read(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        let start = self.locate(address, len)?;
        // SAFETY: the range is mapped. The reads are volatile, since a real card writes it.
        let byte = |at| unsafe { start.add(at).read_volatile() };
        Some((0..len).map(byte).collect())
    }

    pub(crate) fn write(&self, address: u64, bytes: &[u8]) -> Option<()> {
        let start = self.locate(address, bytes.len())?;
        // SAFETY: the range is mapped, and the driver is waiting for the card to write it.
        unsafe { start.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Some(())
    }
}
