//! A CQ's ring of entries.

use core::hint::assert_unchecked;
use core::ptr::NonNull;

use crate::dma::Lent;
use crate::sizing::CqGeometry;

use crate::{Memory, MemoryError};

pub(in crate::verbs) struct Ring {
    pub(in crate::verbs) pages: Lent,
    /// The ownership byte of the first entry, which is that entry's last byte.
    first_owner: NonNull<u8>,
    pub(super) stride: usize,
    pub(super) entries: u32,
}

// SAFETY: the pointer is into `pages`, which we own.
unsafe impl Send for Ring {}
// SAFETY: a shared ring gives out only addresses.
unsafe impl Sync for Ring {}

impl Ring {
    pub(in crate::verbs) fn new(
        memory: Memory,
        shape: CqGeometry,
        blank: u8,
    ) -> Result<Self, MemoryError> {
        let pages = Lent::new(memory, shape.ring_bytes as usize)?;
        let stride = shape.entry_size.bytes() as usize;
        // SAFETY: the ring has at least one entry.
        let first_owner = unsafe { pages.start().add(stride - 1) };
        let ring = Self {
            pages,
            first_owner,
            stride,
            entries: shape.ring_entries,
        };
        // SAFETY: the card does not know of the ring yet.
        (0..ring.entries).for_each(|counter| unsafe { ring.owner(counter).write(blank) });
        Ok(ring)
    }

    /// The ownership byte of the entry at `counter`.
    #[inline]
    fn owner(&self, counter: u32) -> NonNull<u8> {
        // SAFETY: the mask keeps it inside the ring.
        unsafe {
            self.first_owner
                .add((counter & (self.entries - 1)) as usize * self.stride)
        }
    }

    /// A cursor at `counter`. The fast path stops short of the ring's last entry, and of every
    /// 256th. So it never wraps the ring, and changes only the record's lowest byte.
    #[inline]
    pub(super) fn cursor(&self, counter: u32) -> Cursor {
        let last = counter | (self.entries - 1).min(u8::MAX.into());
        Cursor {
            next: self.owner(counter),
            end: self.owner(last),
            counter_at_end: last,
            lap: u8::from(counter & self.entries != 0),
        }
    }

    #[inline(always)]
    fn entries_in(&self, bytes: usize) -> usize {
        // SAFETY: no entry size is zero.
        unsafe { assert_unchecked(self.stride != 0) };
        bytes >> self.stride.trailing_zeros()
    }
}

/// How far one poll may go.
#[derive(Clone, Copy)]
pub(super) struct Allowance {
    /// The address at which it will have taken all that it may.
    budget: usize,
    /// The nearer of that and the cursor's end.
    pub(super) stop: NonNull<u8>,
}

/// The poll's place in a ring.
pub(super) struct Cursor {
    /// The ownership byte of the first entry that is not consumed.
    pub(super) next: NonNull<u8>,
    /// That of the entry at which the fast path stops.
    pub(super) end: NonNull<u8>,
    counter_at_end: u32,
    /// The parity of the trips around the ring.
    pub(super) lap: u8,
}

// SAFETY: it points into the ring of the CQ that it is part of.
unsafe impl Send for Cursor {}
// SAFETY: a shared cursor gives out only addresses.
unsafe impl Sync for Cursor {}

impl Cursor {
    /// Lets the fast path take that many entries, up to its end.
    #[inline(always)]
    pub(super) fn allow(&self, entries: usize, ring: &Ring) -> Allowance {
        let budget = self.next.as_ptr().wrapping_add(entries * ring.stride);
        Allowance {
            budget: budget.addr(),
            // SAFETY: it is from `next` to `end`.
            stop: unsafe { NonNull::new_unchecked(budget.min(self.end.as_ptr())) },
        }
    }

    /// What is left of them.
    #[inline(always)]
    pub(super) fn left(&self, allowance: Allowance, ring: &Ring) -> usize {
        ring.entries_in(allowance.budget - self.next.addr().get())
    }

    #[inline(always)]
    pub(super) fn has_spent(&self, allowance: Allowance) -> bool {
        self.next.addr().get() == allowance.budget
    }

    /// The entries consumed so far.
    pub(super) fn counter(&self, ring: &Ring) -> u32 {
        self.counter_at_end - ring.entries_in(self.end.addr().get() - self.next.addr().get()) as u32
    }

    /// Turns the fast path off.
    pub(super) fn halt(&mut self, ring: &Ring) {
        (self.counter_at_end, self.end) = (self.counter(ring), self.next);
    }
}
