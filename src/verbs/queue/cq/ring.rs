//! A CQ's ring of entries, the poll's window on it, and its doorbell record.
//!
//! Every pointer here is into pages that the same value owns, or just past them.

#![expect(unsafe_code, reason = "the window stays inside the ring")]

use core::hint::assert_unchecked;
use core::ptr::NonNull;

use crate::dma::{Lent, Mapping, MemoryError};
use crate::sizing::CqGeometry;

/// Entries of the usual size are scanned this many at a time, which takes far fewer instructions.
const GROUP: usize = 8;
const USUAL_STRIDE: usize = 64;
/// The first entry and whole groups, and few enough that the first does not wait long for the scan.
const LONGEST_WINDOW: u32 = 1 + 32 * GROUP as u32;

pub(in crate::verbs) struct CqRing {
    pub(in crate::verbs) pages: Lent,
    /// The ownership byte of the first entry, which is that entry's last byte.
    first_owner: NonNull<u8>,
    pub(super) stride: usize,
    pub(super) entries: u32,
    pub(super) window: Window,
    /// The address at which the poll will have taken all that it may. Here it takes no register.
    spent_at: usize,
}

/// Entries that the card has written and the poll has not consumed. They have the same ownership
/// byte, and do not wrap the ring. Each is named by the address of that byte.
pub(super) struct Window {
    pub(super) next: *mut u8,
    end: *mut u8,
    counter_at_end: u32,
}

// SAFETY: the pointers are into `pages`, which we own.
unsafe impl Send for CqRing {}
// SAFETY: a shared ring is only read.
unsafe impl Sync for CqRing {}

impl Window {
    fn empty_at(counter: u32) -> Self {
        Self {
            next: core::ptr::null_mut(),
            end: core::ptr::null_mut(),
            counter_at_end: counter,
        }
    }

    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.next == self.end
    }
}

impl CqRing {
    /// A ring in which every entry has the ownership byte `blank`.
    pub(in crate::verbs) fn new(
        mapping: Mapping,
        shape: CqGeometry,
        blank: u8,
    ) -> Result<Self, MemoryError> {
        let (stride, entries) = (shape.entry_size.bytes() as usize, shape.ring_entries);
        let pages = mapping.lend(entries as usize * stride)?;
        let ring = Self {
            first_owner: pages.at(stride - 1, 1),
            pages,
            stride,
            entries,
            window: Window::empty_at(0),
            spent_at: 0,
        };
        // SAFETY: the card does not know of the ring yet.
        (0..entries).for_each(|counter| unsafe { ring.owner(counter).write(blank) });
        Ok(ring)
    }

    /// The ownership byte of the entry at `counter`.
    #[inline(always)]
    fn owner(&self, counter: u32) -> NonNull<u8> {
        let index = (counter & (self.entries - 1)) as usize;
        // SAFETY: the mask keeps it inside the ring.
        unsafe { self.first_owner.add(index * self.stride) }
    }

    /// Empties the window, and has the next one start at `counter`.
    pub(super) fn seek(&mut self, counter: u32) {
        self.window = Window::empty_at(counter);
    }

    /// The ownership byte of the entry after the window, and the parity of the trips around the ring.
    #[inline(always)]
    pub(super) fn peek(&self) -> (u8, u8) {
        let counter = self.window.counter_at_end;
        // SAFETY: it is inside the ring.
        let ownership = unsafe { self.owner(counter).read_volatile() };
        (ownership, u8::from(counter & self.entries != 0))
    }

    /// Moves an empty window over the next entry, which has this `ownership`, and over those that
    /// follow with the same. It returns the counter at the window's end.
    #[inline(always)]
    pub(super) fn scan(&mut self, ownership: u8) -> u32 {
        let (counter, stride) = (self.window.counter_at_end, self.stride);
        let next = self.owner(counter).as_ptr();
        let until_wrap = self.entries - (counter & (self.entries - 1));
        // SAFETY: it is asked only of entries before the ring's end.
        let is_alike = |owner: *mut u8| unsafe { owner.read_volatile() } == ownership;

        let mut end = next.wrapping_add(stride);
        if until_wrap == 1 || !is_alike(end) {
            let counter_at_end = counter.wrapping_add(1);
            self.window = Window {
                next,
                end,
                counter_at_end,
            };
            return counter_at_end;
        }
        let limit = next.wrapping_add(until_wrap.min(LONGEST_WINDOW) as usize * stride);
        if stride == USUAL_STRIDE {
            let last_group = limit.wrapping_sub(GROUP * USUAL_STRIDE);
            while end <= last_group
                && (0..GROUP).all(|nth| is_alike(end.wrapping_add(nth * USUAL_STRIDE)))
            {
                end = end.wrapping_add(GROUP * USUAL_STRIDE);
            }
        }
        while end != limit && is_alike(end) {
            end = end.wrapping_add(stride);
        }
        (self.window.next, self.window.end) = (next, end);
        self.window.counter_at_end = counter.wrapping_add(self.entries_until(end.addr()) as u32);
        self.window.counter_at_end
    }

    /// Passes the window's first entry.
    #[inline(always)]
    pub(super) fn consume(&mut self) {
        self.window.next = self.window.next.wrapping_add(self.stride);
    }

    /// Lets the fast path take that many entries. It returns where they or the window end.
    #[inline(always)]
    pub(super) fn allow(&mut self, entries: usize) -> *mut u8 {
        let (next, bytes) = (self.window.next, entries * self.stride);
        // Near the top of the address space this wraps, so it is distances that are compared.
        self.spent_at = next.addr().wrapping_add(bytes);
        next.wrapping_add(bytes.min(self.window.end.addr() - next.addr()))
    }

    /// What is left of them.
    #[inline(always)]
    pub(super) fn left(&self) -> usize {
        self.entries_until(self.spent_at)
    }

    #[inline(always)]
    pub(super) fn has_spent(&self) -> bool {
        self.window.next.addr() == self.spent_at
    }

    /// The entries consumed so far.
    pub(super) fn consumed(&self) -> u32 {
        let unread = self.entries_until(self.window.end.addr()) as u32;
        self.window.counter_at_end.wrapping_sub(unread)
    }

    #[inline(always)]
    fn entries_until(&self, address: usize) -> usize {
        // SAFETY: no entry size is zero.
        unsafe { assert_unchecked(self.stride != 0) };
        address.wrapping_sub(self.window.next.addr()) >> self.stride.trailing_zeros()
    }
}

/// The doorbell record, which tells the card how many entries we have seen: 24 bits, big-endian.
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

    #[inline]
    fn encode(consumed: u32) -> u32 {
        (consumed & 0xff_ffff).to_be()
    }

    #[inline]
    pub(super) fn update(&mut self, consumed: u32) {
        // SAFETY: the word is ours.
        unsafe { self.word.write_volatile(Self::encode(consumed)) };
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
