//! What is in flight on a shared receive queue.
//!
//! Its entries end in any order. So the poll puts the index of each that it frees into a ring, and
//! the post takes its entries from there.

use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU16, AtomicU32};

use crate::dma::Shared;
use crate::sizing::footprint::RECV_SLOT;
use crate::verbs::counter::{Counter, Position};
use crate::verbs::data::Data;
use crate::verbs::held::Held;
use crate::verbs::ledger::{Ledger, Slot, Slots};
use crate::{Memory, MemoryError};

pub(in crate::verbs) struct SrqBooks {
    /// Its tail is unused: a slot is found by the index that the card gives.
    entries: Ledger,
    /// One slot, through which each receive that has ended is delivered as a pair's own is.
    hatch: Ledger,
    /// The entries, in the order in which they are posted.
    order: NonNull<AtomicU16>,
    reaped: AtomicU32,
    /// The pairs that the card has on it, or is being given, and each [`SrqUse`].
    pub(in crate::verbs) users: AtomicU32,
}

// SAFETY: `order` stands for a shared slice of atomics.
unsafe impl Send for SrqBooks {}
// SAFETY: as for `Send`.
unsafe impl Sync for SrqBooks {}

fn counter(index: u16) -> Counter {
    Counter::ZERO.plus(index.into())
}

impl SrqBooks {
    /// `entries` is a power of two, up to 65536.
    pub(in crate::verbs) fn new(memory: Memory, entries: u32) -> Result<Shared<Self>, MemoryError> {
        let count = entries as usize;
        let bytes = size_of::<Slot>() + count * (RECV_SLOT + size_of::<AtomicU16>());
        // SAFETY: the table has room for the hatch's slot, the entries', and then the order.
        Shared::with_table(memory, bytes, |table| unsafe {
            let (hatch, slots) = (table.cast::<Slot>(), table.cast::<Slot>().add(1));
            let order = slots.byte_add(count * RECV_SLOT).cast::<AtomicU16>();
            (0..count).for_each(|index| order.add(index).write(AtomicU16::new(index as u16)));
            Self {
                entries: Ledger::new(Slots::new(slots, entries)),
                hatch: Ledger::new(Slots::new(hatch, 1)),
                order,
                reaped: AtomicU32::new(0),
                users: AtomicU32::new(0),
            }
        })
    }

    fn len(&self) -> u32 {
        self.entries.slots.mask.entries()
    }

    fn order(&self, turn: u32) -> &AtomicU16 {
        // SAFETY: the mask keeps it inside the table, which lives as long as we do.
        unsafe { self.order.add((turn & (self.len() - 1)) as usize).as_ref() }
    }

    /// For the producer: the entry for the next receive, and the one that will follow it, unless
    /// `depth` are in flight. One entry is always spare, so the second is free too.
    #[inline(always)]
    pub(super) fn next_two(&self, posted: u32, depth: u32) -> Option<[u16; 2]> {
        let has_room = posted.wrapping_sub(self.reaped.load(Acquire)) < depth;
        has_room
            .then(|| [posted, posted.wrapping_add(1)].map(|turn| self.order(turn).load(Relaxed)))
    }

    /// # Safety
    ///
    /// The caller is the producer, and has `at` from [`Self::next_two`].
    #[inline(always)]
    pub(super) unsafe fn fill<const N: usize>(&self, at: Position, id: u64, data: Data<'_, N>) {
        // SAFETY: the caller's promise.
        unsafe { self.entries.slots.fill_recv(at, id, data) }
    }

    /// Where the receive with this index is recorded, if it is in flight.
    pub(in crate::verbs) fn find(&self, index: u16) -> Option<(&Ledger, Counter)> {
        let is_filled = self.entries.slot(counter(index)).held() != Held::VACANT;
        (u32::from(index) < self.len() && is_filled).then_some((&self.entries, counter(index)))
    }

    /// For the consumer: any receive that is in flight. Searching on from the last one that was
    /// taken keeps a flush linear.
    pub(in crate::verbs) fn any(&self) -> Option<u16> {
        let last = self
            .order(self.reaped.load(Relaxed).wrapping_sub(1))
            .load(Relaxed);
        let mut indices =
            (0..self.len()).map(|step| ((u32::from(last) + step) & (self.len() - 1)) as u16);
        indices.find(|&index| self.find(index).is_some())
    }

    /// Frees an entry, and returns a ledger whose one request is the receive that it had.
    ///
    /// # Safety
    ///
    /// The caller is the consumer, and has emptied that ledger since the last call. The receive is
    /// in flight, and the card is done with it.
    pub(in crate::verbs) unsafe fn take(&self, index: u16) -> &Ledger {
        let (slot, reaped) = (self.entries.slot(counter(index)), self.reaped.load(Relaxed));
        // SAFETY: the caller's promise. The consumer alone fills the hatch.
        unsafe {
            let held = slot.held();
            self.hatch
                .slots
                .fill(Position::FIRST, self.entries.pass(slot, 0), held);
        }
        self.order(reaped).store(index, Relaxed);
        self.reaped.store(reaped.wrapping_add(1), Release);
        &self.hatch
    }
}

/// Keeps a shared queue from being destroyed under a control operation, which does not borrow it.
pub(in crate::verbs) struct SrqUse(pub(in crate::verbs) Shared<SrqBooks>);

impl SrqUse {
    pub(in crate::verbs) fn new(books: &Shared<SrqBooks>) -> Self {
        books.users.fetch_add(1, Relaxed);
        Self(books.clone())
    }
}

impl Drop for SrqUse {
    fn drop(&mut self) {
        self.0.users.fetch_sub(1, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_past_the_ring_names_no_receive() {
        let memory = Memory::new(std::vec![0; 1 << 14].leak()).unwrap();
        let books = SrqBooks::new(memory, 4).unwrap();
        // SAFETY: we are the producer, and the queue is empty.
        unsafe { books.fill(Position::FIRST, 7, Data::<1>::none()) };
        assert_eq!(
            [0, 1, 4].map(|index| books.find(index).is_some()),
            [true, false, false]
        );
    }
}
