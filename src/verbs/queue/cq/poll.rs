//! The poll's fast path, and the delivery of what its slow path finds.
//!
//! A request's memory is released here, and only once a CQ entry or a stopped pair has shown that
//! the card is done with it.

#![expect(
    unsafe_code,
    reason = "a request is released once, and only when the card is done with it"
)]

use core::ptr::NonNull;

use super::UntypedCq;
use super::table::TableView;
use crate::locals::Finally;
use crate::platform::{Barrier, Registers};
use crate::verbs::backend::{CqEntry, CqFormat, Driver, RingCounter};
use crate::verbs::memory::Held;
use crate::verbs::queue::shadow::ShadowRing;
use crate::verbs::queue::{Completion, PairTracker};
use crate::verbs::types::{CqError, Kind, Outcome, Status};

/// The CQ entries that the fast path takes. Each kind has a loop of its own, so that the caller's
/// closure is compiled knowing which it has.
#[derive(Clone, Copy, PartialEq)]
enum Plain {
    Sends,
    Receives,
    /// Receives whose message is in the CQ entry.
    ScatteredReceives,
}

/// Requests of one ring that end the same way, up to the counter `until` or else the newest.
pub(super) struct Run<'a> {
    pub(super) tracker: &'a PairTracker,
    pub(super) shadow: &'a ShadowRing,
    pub(super) until: RingCounter,
    pub(super) outcome: Outcome,
    /// The tags that each must have. The run ends at one without them.
    pub(super) tags: usize,
}

impl<D: Driver> UntypedCq<D> {
    /// `N` is the size of buffer that the CQ was made for.
    #[inline(always)]
    pub(super) fn poll<const N: usize>(
        &mut self,
        most: usize,
        mut each: impl FnMut(Completion<N>),
    ) -> Result<usize, CqError> {
        // So that its bytes of ring cannot overflow.
        let most = most.min(u32::MAX as usize);
        let mut left = most;
        loop {
            let budget = self.ring.allow(left);
            let stop = budget.stop;
            loop {
                let (ownership, lap) = (self.ring.ownership(), self.ring.cursor.lap);
                if self.format.is_received(ownership, lap) {
                    self.read_plain(Plain::Receives, ownership, stop, &mut each);
                } else if self.format.is_sent(ownership, lap) {
                    self.read_plain(Plain::Sends, ownership, stop, &mut each);
                } else if self.format.is_scattered(ownership, lap) {
                    self.read_plain(Plain::ScatteredReceives, ownership, stop, &mut each);
                }
                if self.ring.has_spent(budget) {
                    return Ok(most);
                }
                // Only another kind of entry is worth another try.
                if self.ring.ownership() == ownership || self.ring.cursor.next == stop {
                    break;
                }
            }
            left = self.ring.left(budget);
            match self.next_run() {
                Ok(Some(run)) => left -= run.deliver(left, &mut each),
                Err(error) if left == most => return Err(error),
                Ok(None) | Err(_) => return Ok(most - left),
            }
        }
    }

    /// Takes the entries that have this ownership byte, as the next one has. It ends at `stop`, or at
    /// a request that holds more than a plain buffer.
    #[inline(always)]
    fn read_plain<const N: usize>(
        &mut self,
        kind: Plain,
        ownership: u8,
        stop: NonNull<u8>,
        each: &mut impl FnMut(Completion<N>),
    ) {
        // What can be an operand in memory is left there, which leaves `each` more registers.
        let (trackers, low_byte) = (self.table.trackers, self.record.low_byte());
        let (next, stride) = (&mut self.ring.cursor.next, &self.ring.stride);
        // Counted up to zero, so that the step to the next entry is also the test for the stop.
        // SAFETY: both are inside the ring.
        let offset = unsafe { next.offset_from(stop) };
        if offset == 0 {
            return;
        }
        // SAFETY: the offset stays from the cursor's to the stop's.
        let owner = |offset| unsafe { stop.offset(offset) };
        let mut offset = Finally::new(offset, |offset| *next = owner(*offset));
        loop {
            self.doorbells.barrier(Barrier::Read);
            // SAFETY: the card has written the entry, and we are the poll.
            let (entry, tracker) = unsafe {
                let entry = self.format.entry(owner(*offset));
                let table = TableView {
                    trackers,
                    ..self.table
                };
                (entry, table.get(entry.pair_index()))
            };
            let (shadow, outcome) = match kind {
                Plain::Sends => (&tracker.send, Outcome::new(Kind::Send, Status::Success)),
                _ => (&tracker.recv, entry.received()),
            };
            let tail = shadow.tail();
            let is_this_pairs = entry.pair_tag().matches(tracker.pair_tag);
            if !is_this_pairs || outcome.len > N || kind == Plain::Sends && !entry.starts_at(tail) {
                break;
            }
            let recorded = shadow.entry(tail);
            let held = recorded.held();
            let is_ready = match entry
                .scattered()
                .filter(|_| kind == Plain::ScatteredReceives)
            {
                // SAFETY: if a request is there, the card is done with it.
                Some(message) => unsafe { held.fill(N, message, outcome.len) },
                None => held.is_plain(),
            };
            if !is_ready {
                break;
            }

            self.doorbells.barrier(Barrier::Read);
            // The card learns of the free entry before `each` can post into its room.
            // SAFETY: the cursor stays before its end, so only the record's lowest byte changes.
            unsafe { low_byte.write_volatile(low_byte.read_volatile().wrapping_add(1)) };
            let step = Finally::new(&mut *offset, |offset| **offset += stride.cast_signed());
            // SAFETY: the request is in flight, and the card is done with it.
            let (id, memory) = unsafe { (shadow.consume(recorded, 1), held.release_plain()) };
            each(Completion {
                id,
                pair: tracker.number,
                context: tracker.context,
                outcome,
                memory,
            });
            step.run();
            // SAFETY: it is inside the ring.
            if *offset == 0 || unsafe { owner(*offset).read_volatile() } != ownership {
                break;
            }
        }
        offset.run();
    }
}

impl<'a> Run<'a> {
    /// The oldest request of `shadow`.
    #[inline]
    pub(super) fn of_one(
        tracker: &'a PairTracker,
        shadow: &'a ShadowRing,
        outcome: Outcome,
    ) -> Self {
        Self {
            tracker,
            shadow,
            until: shadow.tail().plus(1),
            outcome,
            tags: 0,
        }
    }

    /// The unsignalled sends before the one at `until`, which has ended. They have succeeded: the card
    /// writes an entry for a send that fails, whether or not it asked for one.
    #[inline(always)]
    pub(super) fn before(tracker: &'a PairTracker, until: RingCounter) -> Option<Self> {
        let tail = tracker.send.tail();
        (until != tail && tracker.send.is_unsignalled(tail)).then_some(Self {
            tracker,
            shadow: &tracker.send,
            until,
            outcome: Outcome::new(Kind::Send, Status::Success),
            tags: Held::UNSIGNALLED,
        })
    }

    #[inline(always)]
    fn deliver<const N: usize>(self, most: usize, each: &mut impl FnMut(Completion<N>)) -> usize {
        let Self {
            tracker,
            shadow,
            until,
            outcome,
            tags,
        } = self;
        let complete = |(id, memory)| Completion {
            id,
            pair: tracker.number,
            context: tracker.context,
            outcome,
            memory,
        };
        for delivered in 0..most {
            let tail = shadow.tail();
            if until.since(tail) <= 0 {
                return delivered;
            }
            let recorded = shadow.entry(tail);
            let held = recorded.held();
            // SAFETY: the card is done with every request of a run, and the tail passes each as it
            // is released.
            unsafe {
                let untagged = held.without(tags);
                if untagged.is_plain() {
                    each(complete((
                        shadow.consume(recorded, 1),
                        untagged.release_plain(),
                    )));
                } else if held == Held::VACANT || tags != 0 && !held.has(tags) {
                    return delivered;
                } else {
                    each(complete(
                        shadow.reap(tail, outcome.status == Status::Success),
                    ));
                }
            }
        }
        most
    }
}
