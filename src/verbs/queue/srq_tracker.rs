//! What is in flight on a shared receive queue.
//!
//! Its entries end in any order. So the poll puts the index of each that it frees into a ring, and
//! the post takes its entries from there.

#![expect(
    unsafe_code,
    reason = "an index is in `order` only while its entry is free"
)]

use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU16, AtomicU32};

use super::in_use::Users;
use super::shadow::{ShadowEntries, ShadowEntry, ShadowRing};
use crate::dma::{Memory, MemoryError, Shared};
use crate::sizing::footprint::RECV_SHADOW_ENTRY;
use crate::verbs::backend::{Position, RingCounter};
use crate::verbs::memory::{Data, Held};

pub(in crate::verbs) struct SrqTracker {
    /// Its tail is unused: an entry is found by the index that the card gives.
    posted: ShadowRing,
    /// A ring of one entry. A receive that has ended is moved here, so that the poll can deliver it
    /// as it does a pair's own.
    ended: ShadowRing,
    /// The entries, in the order in which they are posted.
    order: NonNull<AtomicU16>,
    reaped: AtomicU32,
    /// The pairs that the card has on it, or is being given, and each control operation.
    pub(in crate::verbs) users: Users,
}

// SAFETY: `order` stands for a shared slice of atomics.
unsafe impl Send for SrqTracker {}
// SAFETY: as for `Send`.
unsafe impl Sync for SrqTracker {}

fn counter(index: u16) -> RingCounter {
    RingCounter::ZERO.plus(index.into())
}

impl SrqTracker {
    /// `entries` is a power of two, up to 65536.
    pub(in crate::verbs) fn new(memory: Memory, entries: u32) -> Result<Shared<Self>, MemoryError> {
        let count = entries as usize;
        let bytes = size_of::<ShadowEntry>() + count * (RECV_SHADOW_ENTRY + size_of::<AtomicU16>());
        // SAFETY: the table has room for both shadow rings, and then the order.
        Shared::with_table(memory, bytes, |table| unsafe {
            let (ended, table) = (
                table.cast::<ShadowEntry>(),
                table.cast::<ShadowEntry>().add(1),
            );
            let order = table
                .byte_add(count * RECV_SHADOW_ENTRY)
                .cast::<AtomicU16>();
            (0..count).for_each(|index| order.add(index).write(AtomicU16::new(index as u16)));
            Self {
                posted: ShadowRing::new(ShadowEntries::new(table, entries)),
                ended: ShadowRing::new(ShadowEntries::new(ended, 1)),
                order,
                reaped: AtomicU32::new(0),
                users: Users::default(),
            }
        })
    }

    fn len(&self) -> u32 {
        self.posted.entries.mask.entries()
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
        unsafe { self.posted.entries.fill_recv(at, id, data) }
    }

    /// Where the receive with this index is recorded, if it is in flight.
    pub(super) fn find(&self, index: u16) -> Option<(&ShadowRing, RingCounter)> {
        let is_filled = self.posted.entry(counter(index)).held() != Held::VACANT;
        (u32::from(index) < self.len() && is_filled).then_some((&self.posted, counter(index)))
    }

    /// For the consumer: any receive that is in flight. Searching on from the last one that was
    /// taken keeps a flush linear.
    pub(super) fn any(&self) -> Option<u16> {
        let last = self
            .order(self.reaped.load(Relaxed).wrapping_sub(1))
            .load(Relaxed);
        let mut indices =
            (0..self.len()).map(|step| ((u32::from(last) + step) & (self.len() - 1)) as u16);
        indices.find(|&index| self.find(index).is_some())
    }

    /// Frees an entry, and returns a shadow ring whose one request is the receive that it had.
    ///
    /// # Safety
    ///
    /// The caller is the consumer, and has emptied that ring since the last call. The receive is
    /// in flight, and the card is done with it.
    pub(super) unsafe fn take(&self, index: u16) -> &ShadowRing {
        let (entry, reaped) = (self.posted.entry(counter(index)), self.reaped.load(Relaxed));
        // SAFETY: the caller's promise. The consumer alone fills `ended`.
        unsafe {
            let held = entry.held();
            self.ended.entries.fill(
                Position::FIRST,
                self.posted.consume(entry, RingCounter::ZERO),
                held,
            );
        }
        self.order(reaped).store(index, Relaxed);
        self.reaped.store(reaped.wrapping_add(1), Release);
        &self.ended
    }
}

impl AsRef<Users> for SrqTracker {
    fn as_ref(&self) -> &Users {
        &self.users
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_index_past_the_ring_names_no_receive() {
        let memory = Memory::new(std::vec![0; 1 << 14].leak()).unwrap();
        let tracker = SrqTracker::new(memory, 4).unwrap();
        // SAFETY: we are the producer, and the queue is empty.
        unsafe { tracker.fill(Position::FIRST, 7, Data::<1>::none()) };
        assert_eq!(
            [0, 1, 4].map(|index| tracker.find(index).is_some()),
            [true, false, false]
        );
    }
}
