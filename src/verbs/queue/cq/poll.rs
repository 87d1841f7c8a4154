//! The poll's fast path, and the delivery of what its slow path finds.
//!
//! A request's memory is released here, and only once a CQ entry or a stopped pair has shown that
//! the card is done with it.

#![expect(
    unsafe_code,
    reason = "a request is released once, and only when the card is done with it"
)]

use core::hint::cold_path;
use core::ptr::NonNull;

use super::UntypedCq;
use super::window::Ahead;
use crate::locals::{Finally, in_register};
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
        while left > 0 {
            let is_open = !self.ring.window.is_empty()
                || match self.look_ahead(left == most) {
                    Ahead::Nothing => break,
                    Ahead::Window => true,
                    Ahead::Search => false,
                };
            if is_open {
                let stop = self.ring.allow(left);
                if self.contents.are_received {
                    self.read_plain(Plain::Receives, stop, &mut each);
                } else if self.contents.are_sent {
                    self.read_plain(Plain::Sends, stop, &mut each);
                } else if self.contents.are_scattered {
                    self.read_plain(Plain::ScatteredReceives, stop, &mut each);
                }
                if self.ring.has_spent() {
                    return Ok(most);
                }
                left = self.ring.left();
                if self.ring.window.is_empty() {
                    continue;
                }
            }
            match self.next_run() {
                Ok(Some(run)) => left -= run.deliver(left, &mut each),
                Err(error) if left == most => return Err(error),
                Ok(None) | Err(_) => break,
            }
        }
        Ok(most - left)
    }

    /// Takes the window's entries, which are of this `kind`. It ends at `stop`, which is past the
    /// first of them, or at a request that holds more than a plain buffer.
    #[inline(always)]
    fn read_plain<const N: usize>(
        &mut self,
        kind: Plain,
        stop: *mut u8,
        each: &mut impl FnMut(Completion<N>),
    ) {
        // What can be an operand in memory is left there, which leaves `each` more registers.
        let (next, stride, format) = (&mut self.ring.window.next, &self.ring.stride, self.format);
        // Counted up to zero, so that the step to the next entry is also the test for the stop.
        let offset = next.addr().wrapping_sub(stop.addr());
        let mut offset = Finally::new(offset, |offset| *next = stop.wrapping_add(*offset));
        // SAFETY: an offset below zero is that of an entry in the window.
        let entry_at =
            |offset| unsafe { format.entry(NonNull::new_unchecked(stop.wrapping_add(offset))) };
        'window: loop {
            // Read afresh, so that the loop below compares names in memory and keeps no copy.
            let first = entry_at(in_register(*offset));
            // SAFETY: we are the poll.
            let tracker = unsafe { self.table.get(first.pair_index()) };
            if !first.pair_tag().matches(tracker.pair_tag) {
                break;
            }
            let shadow = match kind {
                Plain::Sends => &tracker.send,
                _ => &tracker.recv,
            };
            // While the entries name the same pair, its tracker and its tail stay in registers.
            let (name, mut tail) = (first.pair_name(), shadow.tail());
            let entries = shadow.entries;
            loop {
                let entry = entry_at(*offset);
                let outcome = match kind {
                    Plain::Sends => Outcome::new(Kind::Send, Status::Success),
                    _ => entry.received(),
                };
                if outcome.len > N || kind == Plain::Sends && !entry.starts_at(tail) {
                    cold_path();
                    break 'window;
                }
                // SAFETY: the tracker keeps them alive, and the mask keeps it among them.
                let recorded = unsafe { entries.at(tail.position(shadow.entries.mask)) };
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
                    cold_path();
                    break 'window;
                }

                tail = tail.plus(1);
                let step = Finally::new(&mut *offset, |at| **at = at.wrapping_add(*stride));
                // SAFETY: the request is in flight, and the card is done with it.
                let (id, memory) =
                    unsafe { (shadow.consume(recorded, tail), held.release_plain()) };
                each(Completion {
                    id,
                    pair: tracker.number,
                    context: tracker.context,
                    outcome,
                    memory,
                });
                step.run();
                if *offset == 0 {
                    break 'window;
                }
                if entry_at(*offset).pair_name() != name {
                    cold_path();
                    break;
                }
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
        let (mut tail, mut left) = (shadow.tail(), most);
        while left > 0 && until.since(tail) > 0 {
            // Plain requests take one entry each, so one comparison counts them and finds the end.
            let plain = left.min(until.since(tail) as usize);
            let (start, end) = (tail, tail.plus(plain as u32));
            while tail != end {
                let recorded = shadow.entry(tail);
                let untagged = recorded.held().without(tags);
                if !untagged.is_plain() {
                    break;
                }
                tail = tail.plus(1);
                // SAFETY: the card is done with every request of a run, and the tail passes each
                // as it is released.
                each(complete(unsafe {
                    (shadow.consume(recorded, tail), untagged.release_plain())
                }));
            }
            left -= tail.since(start) as usize;
            if tail == end {
                break;
            }
            cold_path();
            let held = shadow.entry(tail).held();
            if held == Held::VACANT || tags != 0 && !held.has(tags) {
                break;
            }
            // SAFETY: as above.
            each(complete(unsafe {
                shadow.reap(tail, outcome.status == Status::Success)
            }));
            (tail, left) = (shadow.tail(), left - 1);
        }
        most - left
    }
}
