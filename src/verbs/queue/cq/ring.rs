//! A CQ's ring of entries, the poll's place in it, and its doorbell record.
//!
//! Every pointer here is into pages that the same value owns.

#![expect(unsafe_code, reason = "the cursor stays inside the ring")]

use core::hint::assert_unchecked;
use core::ptr::NonNull;

use crate::dma::{Lent, Mapping, MemoryError};
use crate::sizing::CqGeometry;

pub(in crate::verbs) struct CqRing {
    pub(in crate::verbs) pages: Lent,
    /// The ownership byte of the first entry, which is that entry's last byte.
    first_owner: NonNull<u8>,
    pub(super) stride: usize,
    pub(super) entries: u32,
    pub(super) cursor: Cursor,
}

/// The poll's place in a ring.
pub(super) struct Cursor {
    /// The ownership byte of the first entry that is not consumed.
    pub(super) next: NonNull<u8>,
    /// That of the entry at which the fast path stops.
    end: NonNull<u8>,
    counter_at_end: u32,
    /// The parity of the trips around the ring.
    pub(super) lap: u8,
}

/// How far one poll may go.
#[derive(Clone, Copy)]
pub(super) struct PollBudget {
    /// The address at which it will have taken all that it may.
    spent_at: usize,
    /// The nearer of that and the cursor's end.
    pub(super) stop: NonNull<u8>,
}

// SAFETY: the pointers are into `pages`, which we own.
unsafe impl Send for CqRing {}
// SAFETY: a shared ring is only read.
unsafe impl Sync for CqRing {}

impl CqRing {
    /// A ring in which every entry has the ownership byte `blank`.
    pub(in crate::verbs) fn new(
        mapping: Mapping,
        shape: CqGeometry,
        blank: u8,
    ) -> Result<Self, MemoryError> {
        let (stride, entries) = (shape.entry_size.bytes() as usize, shape.ring_entries);
        let pages = mapping.lend(entries as usize * stride)?;
        let first_owner = pages.at(stride - 1, 1);
        let cursor = Cursor {
            next: first_owner,
            end: first_owner,
            counter_at_end: 0,
            lap: 0,
        };
        let mut ring = Self {
            pages,
            first_owner,
            stride,
            entries,
            cursor,
        };
        // SAFETY: the card does not know of the ring yet.
        (0..entries).for_each(|counter| unsafe { ring.owner(counter).write(blank) });
        ring.seek(0);
        Ok(ring)
    }

    /// The ownership byte of the entry at `counter`.
    #[inline]
    fn owner(&self, counter: u32) -> NonNull<u8> {
        let index = (counter & (self.entries - 1)) as usize;
        // SAFETY: the mask keeps it inside the ring.
        unsafe { self.first_owner.add(index * self.stride) }
    }

    /// Moves the cursor to `counter`. The fast path stops short of the ring's last entry, and of every
    /// 256th. So it never wraps the ring, and changes only the record's lowest byte.
    #[inline]
    pub(super) fn seek(&mut self, counter: u32) {
        let last = counter | (self.entries - 1).min(u8::MAX.into());
        self.cursor = Cursor {
            next: self.owner(counter),
            end: self.owner(last),
            counter_at_end: last,
            lap: u8::from(counter & self.entries != 0),
        };
    }

    /// The ownership byte of the entry at the cursor.
    #[inline(always)]
    pub(super) fn ownership(&self) -> u8 {
        // SAFETY: the cursor is inside the ring.
        unsafe { self.cursor.next.read_volatile() }
    }

    /// Whether the fast path has to leave the next entry to the slow one.
    #[inline(always)]
    pub(super) fn is_at_end(&self) -> bool {
        self.cursor.next == self.cursor.end
    }

    /// Lets the fast path take that many entries, up to its end.
    #[inline(always)]
    pub(super) fn allow(&self, entries: usize) -> PollBudget {
        let Cursor { next, end, .. } = self.cursor;
        let budget = next.as_ptr().wrapping_add(entries * self.stride);
        PollBudget {
            spent_at: budget.addr(),
            // SAFETY: it is from `next` to `end`.
            stop: unsafe { NonNull::new_unchecked(budget.min(end.as_ptr())) },
        }
    }

    /// What is left of them.
    #[inline(always)]
    pub(super) fn left(&self, budget: PollBudget) -> usize {
        self.entries_until(budget.spent_at)
    }

    #[inline(always)]
    pub(super) fn has_spent(&self, budget: PollBudget) -> bool {
        self.cursor.next.addr().get() == budget.spent_at
    }

    /// The entries consumed so far.
    pub(super) fn consumed(&self) -> u32 {
        self.cursor.counter_at_end - self.entries_until(self.cursor.end.addr().get()) as u32
    }

    /// Turns the fast path off.
    pub(super) fn halt(&mut self) {
        (self.cursor.counter_at_end, self.cursor.end) = (self.consumed(), self.cursor.next);
    }

    #[inline(always)]
    fn entries_until(&self, address: usize) -> usize {
        // SAFETY: no entry size is zero.
        unsafe { assert_unchecked(self.stride != 0) };
        (address - self.cursor.next.addr().get()) >> self.stride.trailing_zeros()
    }
}

/// The doorbell record, which tells the card how many entries we have consumed: 24 bits, big-endian.
pub(super) struct DoorbellRecord {
    pub(super) page: Lent,
    word: NonNull<u32>,
}

// SAFETY: the pointer is into `page`, which we own.
unsafe impl Send for DoorbellRecord {}
// SAFETY: a shared record gives out only an address.
unsafe impl Sync for DoorbellRecord {}

impl DoorbellRecord {
    pub(super) fn new(page: Lent) -> Self {
        let word = page.at(0, size_of::<u32>()).cast();
        Self { page, word }
    }

    fn encode(consumed: u32) -> u32 {
        (consumed & 0xff_ffff).to_be()
    }

    #[inline]
    pub(super) fn update(&mut self, consumed: u32) {
        // SAFETY: the word is ours.
        unsafe { self.word.write_volatile(Self::encode(consumed)) };
    }

    /// All that the fast path has to change.
    #[inline(always)]
    pub(super) fn low_byte(&self) -> NonNull<u8> {
        // SAFETY: the word has four bytes.
        unsafe { self.word.cast::<u8>().add(3) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_wraps_at_24_bits() {
        assert_eq!(
            DoorbellRecord::encode(0x0102_0304).to_ne_bytes(),
            [0, 2, 3, 4]
        );
    }
}
