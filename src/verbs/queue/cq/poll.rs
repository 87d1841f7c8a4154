//! The poll and its fast path.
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
use super::run::Run;
use super::window::Ahead;
use crate::locals::{Finally, in_register};
use crate::verbs::backend::{CqEntry, CqFormat, Driver};
use crate::verbs::memory::Held;
use crate::verbs::queue::Completion;
use crate::verbs::types::{CqError, Kind, Operation, Outcome, Status};

/// The CQ entries that the fast path takes. Each kind has a loop of its own, so that the caller's
/// closure is compiled knowing which it has.
#[derive(Clone, Copy, PartialEq)]
enum Plain {
    Sends,
    Receives,
    /// Receives whose message is in the CQ entry.
    ScatteredReceives,
}

impl<D: Driver> UntypedCq<D> {
    /// `N` is the size of buffer that the CQ was made for.
    #[cfg_attr(not(debug_assertions), inline(always))]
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
                if self.contents.are_received {
                    let stop = self.ring.allow(left);
                    self.read_plain(Plain::Receives, stop, &mut each);
                } else if self.contents.are_sent {
                    self.read_sends(left, &mut each);
                } else {
                    let stop = self.ring.allow(left);
                    if self.contents.are_scattered {
                        self.read_plain(Plain::ScatteredReceives, stop, &mut each);
                    }
                }
                if self.ring.has_spent() {
                    return Ok(most);
                }
                left = self.ring.left();
                if self.ring.window.is_empty() {
                    continue;
                }
            }
            match self.search() {
                Ok(Some(run)) => left -= run.deliver(left, &mut each),
                Err(error) if left == most => return Err(error),
                Ok(None) | Err(_) => break,
            }
        }
        Ok(most - left)
    }

    /// Takes a window of sends, each entry after the unsignalled sends that it completes too.
    #[inline(always)]
    fn read_sends<const N: usize>(
        &mut self,
        mut left: usize,
        each: &mut impl FnMut(Completion<N>),
    ) {
        loop {
            if let Some(run) = self.unsignalled_sends() {
                left -= run.deliver_plain(left, each);
            }
            let stop = self.ring.allow(left);
            if left == 0 {
                return;
            }
            self.read_plain(Plain::Sends, stop, each);
            if self.ring.window.is_empty() || self.ring.has_spent() || self.ring.left() == left {
                return;
            }
            left = self.ring.left();
        }
    }

    /// The sends that the first entry of a window of sends completes besides its own.
    #[inline(always)]
    fn unsignalled_sends<'a>(&self) -> Option<Run<'a>> {
        // SAFETY: the window is not empty. We are the poll, and the run is delivered at once.
        let (entry, tracker) = unsafe {
            let entry = self.next_entry();
            (entry, self.table.get(entry.pair_index()))
        };
        if entry.starts_at(tracker.send.tail()) || !entry.pair_tag().matches(tracker.pair_tag) {
            return None;
        }
        let until = tracker.send.in_flight(entry.counter())?;
        (!tracker.send.is_unsignalled(until)).then(|| Run::unsignalled(tracker, until))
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
                if kind == Plain::Sends && !entry.starts_at(tail) {
                    cold_path();
                    break 'window;
                }
                // SAFETY: the tracker keeps them alive, and the mask keeps it among them.
                let recorded = unsafe { entries.at(tail.position(shadow.entries.mask)) };
                let (held, operation) = match kind {
                    Plain::Sends => {
                        let held = recorded.held();
                        (held.without_operation(), held.operation())
                    }
                    _ if outcome.len <= N
                        && let held = recorded.held()
                        && held.is_plain() =>
                    {
                        (held, Operation::Send)
                    }
                    _ => {
                        cold_path();
                        // A larger buffer, or part of one, has only its length to be looked up.
                        let held = recorded.held().without(Held::HAS_LENGTH);
                        if !held.is_plain() {
                            break 'window;
                        }
                        // SAFETY: it shadows a receive ring.
                        let posted = unsafe { shadow.entries.recorded_length(tail) };
                        if outcome.len > posted || kind == Plain::ScatteredReceives && posted < N {
                            break 'window;
                        }
                        (held, Operation::Send)
                    }
                };
                let is_ready = match entry
                    .scattered()
                    .filter(|_| kind == Plain::ScatteredReceives)
                {
                    // SAFETY: a request is there, and the card is done with it.
                    Some(message) => unsafe { held.fill(N, message, outcome.len) },
                    None => kind != Plain::Sends || held.is_plain(),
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
                    operation,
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
