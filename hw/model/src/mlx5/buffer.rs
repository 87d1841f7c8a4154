//! Memory that a command describes with a list of pages.

use std::ops::Range;

use super::field::Field;
use super::pages::Pages;
use crate::Violation;
use crate::machine::Machine;
use crate::violation::require;

/// The card's page is 4 KiB, whatever the host's is.
pub(super) const PAGE_SHIFT: u32 = 12;
pub(super) const PAGE_SIZE: u64 = 1 << PAGE_SHIFT;

/// Reads a list of big-endian addresses.
pub(super) fn addresses(list: &[u8]) -> impl Iterator<Item = u64> {
    list.as_chunks().0.iter().copied().map(u64::from_be_bytes)
}

/// A run of bytes spread over pages of one size.
pub(super) struct Buffer {
    pages: Vec<u64>,
    page_shift: u32,
    /// Where the run starts in the first page.
    start: u64,
}

impl Buffer {
    pub(super) fn new(
        pages: impl Iterator<Item = u64>,
        page_shift: u32,
        start: u64,
        len: u64,
    ) -> Result<Self, Violation> {
        let size = 1 << page_shift;
        let needed = start.saturating_add(len).div_ceil(size) as usize;
        let pages: Vec<_> = pages.take(needed).collect();
        let given = pages.len();
        require!(
            given == needed,
            BadCommand,
            "{len} bytes need {needed} pages of {size} bytes, and {given} are listed"
        );
        for page in &pages {
            let aligned = page.is_multiple_of(size);
            require!(aligned, BadField, "page {page:#x} is not aligned to {size}");
        }
        Ok(Self {
            pages,
            page_shift,
            start,
        })
    }

    /// A ring of `len` bytes, all of it mapped and none of it the firmware's.
    pub(super) fn ring(
        machine: &mut Machine,
        firmware: &Pages,
        (context, log_page_size, page_offset): (&[u8], Field, Field),
        list: &[u8],
        len: u64,
    ) -> Result<Self, Violation> {
        let shift = PAGE_SHIFT + log_page_size.get(context);
        // The offset counts sixty-fourths of a page.
        let start = page_offset.get64(context) << (shift - 6);
        let ring = Self::new(addresses(list), shift, start, len)?;
        let page_starts = (PAGE_SIZE - start % PAGE_SIZE..len).step_by(PAGE_SIZE as usize);
        for offset in page_starts.chain((len > 0).then_some(0)) {
            firmware.check_not_held(ring.address(offset))?;
            ring.read(machine, offset, &mut [0])?;
        }
        Ok(ring)
    }

    pub(super) fn page_count(&self) -> usize {
        self.pages.len()
    }

    pub(super) fn address(&self, offset: u64) -> u64 {
        let position = self.start + offset;
        self.pages[(position >> self.page_shift) as usize] + position % (1 << self.page_shift)
    }

    /// Calls `access` with the address and range of each piece of `len` bytes at `offset`.
    fn each_piece(
        &self,
        offset: u64,
        len: usize,
        mut access: impl FnMut(u64, Range<usize>) -> Result<(), Violation>,
    ) -> Result<(), Violation> {
        let (size, mut done) = (1 << self.page_shift, 0);
        while done < len {
            let address = self.address(offset + done as u64);
            let end = len.min(done + (size - address % size) as usize);
            access(address, done..end)?;
            done = end;
        }
        Ok(())
    }

    pub(super) fn read(
        &self,
        machine: &mut Machine,
        offset: u64,
        bytes: &mut [u8],
    ) -> Result<(), Violation> {
        self.each_piece(offset, bytes.len(), |address, range| {
            machine.read(address, &mut bytes[range])
        })
    }

    pub(super) fn write(
        &self,
        machine: &mut Machine,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Violation> {
        self.each_piece(offset, bytes.len(), |address, range| {
            machine.write(address, &bytes[range])
        })
    }
}
