//! The translation table, whose entries the driver writes straight into ICM.
//!
//! The card reads an object's entries once, when the object is made.

use super::Resources;
use super::layout::init_hca::MTT_BASE;
use super::tables::{MTT_LEN, overlap};
use crate::common::buffer::{Buffer, PAGE_SHIFT, addresses};
use crate::common::field::Field;
use crate::machine::Machine;
use crate::violation::{Violation, require, violation};

const MTT_PRESENT: u64 = 1;
const MAX_PAGE_SHIFT: u32 = 31;

impl Resources {
    /// The `len` bytes that start `start` into the pages which the MTT lists from `offset` on.
    pub(super) fn translate(
        &self,
        machine: &mut Machine,
        (offset, shift): (u64, u32),
        start: u64,
        len: u64,
    ) -> Result<Buffer, Violation> {
        let (first, count) = (offset / MTT_LEN, page_count(shift, start, len)?);
        let range = self.tables.extent(MTT_BASE, MTT_LEN, first..first + count);
        require!(
            offset.is_multiple_of(MTT_LEN) && range.start >= self.reserved_mtts().end,
            BadField,
            "MTT offset {offset:#x} is misaligned, or among the firmware's entries"
        );
        if let Some((table, _)) = (self.whole_tables().iter()).find(|t| overlap(&t.1, &range)) {
            return Err(violation!(
                BadIcm,
                "MTT offset {offset:#x} runs into the {table}"
            ));
        }
        paged(
            &self.memory.read(machine, "an MTT entry", range)?,
            shift,
            start,
            len,
        )
    }

    /// A ring of `len` bytes, all of it mapped and none of it the firmware's.
    pub(super) fn ring(
        &self,
        machine: &mut Machine,
        (context, mtt_base_addr, log_page_size): (&[u8], Field, Field),
        len: u64,
    ) -> Result<Buffer, Violation> {
        let shift = PAGE_SHIFT + log_page_size.get(context);
        let ring = self.translate(machine, (mtt_base_addr.get64(context), shift), 0, len)?;
        ring.check_ring(machine, &self.memory.held, len)?;
        Ok(ring)
    }
}

pub(super) fn page_count(shift: u32, start: u64, len: u64) -> Result<u64, Violation> {
    let known = (PAGE_SHIFT..=MAX_PAGE_SHIFT).contains(&shift);
    require!(known, BadField, "pages of 2^{shift} bytes");
    Ok(start.saturating_add(len).div_ceil(1 << shift))
}

/// The buffer that a list of MTT entries describes.
pub(super) fn paged(list: &[u8], shift: u32, start: u64, len: u64) -> Result<Buffer, Violation> {
    if let Some(index) = addresses(list).position(|entry| entry & MTT_PRESENT == 0) {
        return Err(violation!(
            BadField,
            "its MTT entry {index} lacks the present bit"
        ));
    }
    let pages = addresses(list).map(|entry| entry & !MTT_PRESENT);
    Buffer::new(pages, shift, start, len)
}
