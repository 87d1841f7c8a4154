//! Delivering requests of one ring that have ended the same way.

#![expect(
    unsafe_code,
    reason = "a request is released once, and only when the card is done with it"
)]

use crate::verbs::backend::RingCounter;
use crate::verbs::memory::{Held, Returned};
use crate::verbs::queue::shadow::ShadowRing;
use crate::verbs::queue::{Completion, PairTracker};
use crate::verbs::types::{Kind, Outcome, Status};

/// Requests of one ring that end the same way, up to the counter `until` or else the newest.
pub(super) struct Run<'a> {
    pub(super) tracker: &'a PairTracker,
    pub(super) shadow: &'a ShadowRing,
    pub(super) until: RingCounter,
    pub(super) outcome: Outcome,
    /// The tags that each must have. The run ends at one without them.
    pub(super) tags: usize,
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
    pub(super) fn unsignalled(tracker: &'a PairTracker, until: RingCounter) -> Self {
        Self {
            tracker,
            shadow: &tracker.send,
            until,
            outcome: Outcome::new(Kind::Send, Status::Success),
            tags: Held::UNSIGNALLED,
        }
    }

    /// The same, unless there are none.
    #[inline(always)]
    pub(super) fn before(tracker: &'a PairTracker, until: RingCounter) -> Option<Self> {
        let tail = tracker.send.tail();
        (until != tail && tracker.send.is_unsignalled(tail))
            .then(|| Self::unsignalled(tracker, until))
    }

    #[inline(always)]
    fn completion<const N: usize>(
        &self,
        held: Held,
        (id, memory): (u64, Returned<N>),
    ) -> Completion<N> {
        Completion {
            id,
            pair: self.tracker.number,
            context: self.tracker.context,
            outcome: self.outcome,
            operation: held.operation(),
            memory,
        }
    }

    /// Delivers requests for as long as they are plain, and returns how many. `until` is not behind
    /// the tail.
    #[inline(always)]
    pub(super) fn deliver_plain<const N: usize>(
        &self,
        most: usize,
        each: &mut impl FnMut(Completion<N>),
    ) -> usize {
        let (shadow, entries, start) = (self.shadow, self.shadow.entries, self.shadow.tail());
        // Plain requests take one entry each, so one comparison counts them and finds the end.
        let end = start.plus(most.min(self.until.since(start) as usize) as u32);
        let mut tail = start;
        while tail != end {
            // SAFETY: the tracker keeps them alive, and the mask keeps it among them.
            let recorded = unsafe { entries.at(tail.position(entries.mask)) };
            let held = recorded.held();
            let untagged = held.without(self.tags).without_operation();
            if !untagged.is_plain() {
                break;
            }
            tail = tail.plus(1);
            // SAFETY: the card is done with every request of a run, and the tail passes each as it
            // is released.
            each(self.completion(held, unsafe {
                (shadow.consume(recorded, tail), untagged.release_plain())
            }));
        }
        tail.since(start) as usize
    }

    /// Delivers requests whatever they hold, and returns how many.
    #[inline(always)]
    pub(super) fn deliver<const N: usize>(
        self,
        most: usize,
        each: &mut impl FnMut(Completion<N>),
    ) -> usize {
        let succeeded = self.outcome.status == Status::Success;
        for delivered in 0..most {
            let tail = self.shadow.tail();
            let held = self.shadow.entry(tail).held();
            let lacks_tags = self.tags != 0 && !held.has(self.tags);
            if self.until.since(tail) <= 0 || held == Held::VACANT || lacks_tags {
                return delivered;
            }
            // SAFETY: as in `deliver_plain`.
            each(self.completion(held, unsafe { self.shadow.reap(tail, succeeded) }));
        }
        most
    }
}
