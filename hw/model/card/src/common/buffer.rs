//! Memory that a command describes with a list of pages.

use std::ops::Range;

use super::held::FirmwarePages;
use crate::machine::Machine;
use crate::transport::Denied;
use crate::violation::{Violation, require};

/// The card's page is 4 KiB, whatever the host's is.
pub(crate) const PAGE_SHIFT: u32 = 12;
pub(crate) const PAGE_SIZE: u64 = 1 << PAGE_SHIFT;

/// Reads a list of big-endian addresses.
pub(crate) fn addresses(list: &[u8]) -> impl Iterator<Item = u64> {
    list.as_chunks().0.iter().copied().map(u64::from_be_bytes)
}

/// A run of bytes spread over pages of one size.
pub(crate) struct Buffer {
    pages: Vec<u64>,
    page_shift: u32,
    /// Where the run starts in the first page.
    start: u64,
}

impl Buffer {
    pub(crate) fn new(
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

    /// Checks that the first `len` bytes are mapped, and that none is the firmware's.
    pub(crate) fn check_ring(
        &self,
        machine: &mut Machine,
        firmware: &FirmwarePages,
        len: u64,
    ) -> Result<(), Violation> {
        let page_starts = (PAGE_SIZE - self.start % PAGE_SIZE..len).step_by(PAGE_SIZE as usize);
        for offset in page_starts.chain((len > 0).then_some(0)) {
            firmware.check_free(self.address(offset))?;
            self.read(machine, offset, &mut [0])?;
        }
        Ok(())
    }

    pub(crate) fn page_count(&self) -> usize {
        self.pages.len()
    }

    pub(crate) fn address(&self, offset: u64) -> u64 {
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

    pub(crate) fn read(
        &self,
        machine: &mut Machine,
        offset: u64,
        bytes: &mut [u8],
    ) -> Result<(), Violation> {
        self.each_piece(offset, bytes.len(), |address, range| {
            machine.read(address, &mut bytes[range])
        })
    }

    /// Reads from `offset` into a part of the buffer that is a ring, wrapping at its end.
    pub(crate) fn read_around(
        &self,
        machine: &mut Machine,
        ring: Range<u64>,
        offset: u64,
        mut bytes: &mut [u8],
    ) -> Result<(), Violation> {
        let mut at = ring.start + offset % (ring.end - ring.start);
        while !bytes.is_empty() {
            let (piece, rest) = bytes.split_at_mut(bytes.len().min((ring.end - at) as usize));
            self.read(machine, at, piece)?;
            (bytes, at) = (rest, ring.start);
        }
        Ok(())
    }

    pub(crate) fn write(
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

/// Who asks for an access.
#[derive(Clone, Copy)]
pub(crate) struct Domain {
    pub(crate) pd: u32,
    pub(crate) reserved_lkey: bool,
}

/// Where a memory key leads.
pub(crate) enum Place<'a> {
    Bus(u64),
    Paged(&'a Buffer, u64),
}

impl Place<'_> {
    pub(crate) fn read(self, machine: &mut Machine, bytes: &mut [u8]) -> Result<(), Denied> {
        let read = match self {
            Self::Bus(address) => machine.read(address, bytes),
            Self::Paged(pages, offset) => pages.read(machine, offset, bytes),
        };
        machine.note(read).ok_or(Denied)
    }

    pub(crate) fn write(self, machine: &mut Machine, bytes: &[u8]) -> Result<(), Denied> {
        let written = match self {
            Self::Bus(address) => machine.write(address, bytes),
            Self::Paged(pages, offset) => pages.write(machine, offset, bytes),
        };
        machine.note(written).ok_or(Denied)
    }
}
