//! The slow path of a poll: every other kind of entry, stopped pairs, events and faults.

#![expect(
    unsafe_code,
    reason = "an entry is checked against the tracker before it is believed"
)]

use core::mem;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use super::UntypedCq;
use super::run::Run;
use crate::counters::Incident;
use crate::verbs::backend::{CqEntry, CqFormat, Decoded, Driver, RingCounter};
use crate::verbs::memory::Held;
use crate::verbs::queue::shadow::ShadowRing;
use crate::verbs::queue::{PairTracker, Phase};
use crate::verbs::types::{CqError, Kind, Outcome, Status};

/// How far the poll has got with the pairs that were reset or destroyed. It first reads every entry
/// that the card wrote for them, and only then flushes the rest of their requests.
#[derive(Clone, Copy)]
pub(super) enum Sweep {
    Idle,
    /// Their last entries are all before the counter `until`, or before the ring is found empty.
    Reading {
        until: u32,
        /// The CQ's own failure, which comes after those entries too.
        fault: Option<CqError>,
    },
    /// What they still have in flight is being flushed.
    Flushing,
}

impl<D: Driver> UntypedCq<D> {
    /// Whether a pair or a control operation still relies on the CQ.
    pub(in crate::verbs) fn is_in_use(&mut self) -> bool {
        let table = &self.state.table;
        // SAFETY: `&mut self` makes us the poll.
        let is_live = |index| !unsafe { self.table.get(index) }.destroyed.load(Acquire);
        self.state.users.any()
            || (0..table.len()).any(|index| table.is_used(index) && is_live(index))
    }

    /// The window's first entry.
    ///
    /// # Safety
    ///
    /// The window is not empty, and the entry is not used once its request has been reaped.
    #[inline(always)]
    pub(super) unsafe fn next_entry<'a>(&self) -> <D::CqFormat as CqFormat>::Entry<'a> {
        // SAFETY: the caller's promise.
        unsafe { (self.format).entry(NonNull::new_unchecked(self.ring.window.next)) }
    }

    /// Looks everywhere: at the pairs that have stopped, the next entry, and the card's events.
    #[inline(never)]
    pub(super) fn search(&mut self) -> Result<Option<Run<'_>>, CqError> {
        // Read first: a ring found empty after this is empty for good.
        let stale = self.state.epoch.is_over();
        loop {
            match self.sweep {
                Sweep::Flushing => match self.flush() {
                    Some(run) => return Ok(Some(run)),
                    None => self.sweep = Sweep::Idle,
                },
                Sweep::Reading { until, fault }
                    if until.wrapping_sub(self.ring.consumed()).cast_signed() <= 0 =>
                {
                    self.end_reading(fault);
                    continue;
                }
                Sweep::Reading { .. } | Sweep::Idle => {}
            }
            self.start_sweep();
            if self.fault.is_none() {
                match self.read_entry() {
                    Ok(None) => {}
                    Ok(run) => return Ok(run),
                    Err(fault) => {
                        self.state.fail(fault);
                        self.fail(fault);
                    }
                }
            }

            if let Sweep::Reading { fault, .. } = self.sweep {
                self.end_reading(fault);
            } else if stale {
                self.sweep_busy_pairs()?;
            } else {
                // A CQ's own errors arrive as events, so a program that polls nothing else must
                // still come to see them.
                self.events.collect();
                if !self.state.attention.load(Relaxed) {
                    return self.fault.map_or(Ok(None), Err);
                }
            }
        }
    }

    fn fail(&mut self, fault: CqError) {
        self.fault = Some(fault);
        self.ring.seek(self.ring.consumed());
    }

    fn end_reading(&mut self, fault: Option<CqError>) {
        self.sweep = Sweep::Flushing;
        if let Some(fault) = self.fault.or(fault) {
            self.fail(fault);
        }
    }

    /// Starts a sweep if the control path has asked for one.
    fn start_sweep(&mut self) {
        let attention = &self.state.attention;
        let is_idle = matches!(self.sweep, Sweep::Idle);
        if !(is_idle && attention.load(Relaxed) && attention.swap(false, Acquire)) {
            return;
        }
        let mut control = self.state.control.lock();
        while let Some(index) = control.stopped.pop() {
            // SAFETY: we are the poll.
            let tracker = unsafe { self.table.get(index.into()) };
            tracker.is_reported.store(false, Relaxed);
            tracker.enter(match tracker.destroyed.load(Acquire) {
                true => Phase::Leaving,
                false => Phase::Draining,
            });
            control.sweeping.push(index);
        }
        let (reserved, fault) = (control.reserved, control.fault);
        drop(control);
        // The ring holds no more than is reserved, and perhaps the mark of a resize.
        self.sweep = Sweep::Reading {
            until: self.ring.consumed().wrapping_add(reserved + 1),
            fault,
        };
    }

    /// Starts to flush a closed card's pairs, and fails if none has anything left.
    fn sweep_busy_pairs(&mut self) -> Result<(), CqError> {
        let mut control = self.state.control.lock();
        for index in (0..self.state.table.len()).rev() {
            // SAFETY: we are the poll.
            if unsafe { self.table.get(index) }.is_busy() {
                control.sweeping.push(index as u16);
            }
        }
        control.sweeping.top().ok_or(CqError::Stale)?;
        self.sweep = Sweep::Flushing;
        Ok(())
    }

    /// The next requests that the card will never complete. Pairs with none left are let go.
    fn flush<'a>(&mut self) -> Option<Run<'a>> {
        loop {
            let index = self.state.control.lock().sweeping.top()?.into();
            // SAFETY: we are the poll, and a run does not outlive the next search.
            let tracker = unsafe { self.table.get(index) };
            // SAFETY: each run is delivered, and the card has stopped the pair, destroyed the shared
            // queue or been reset.
            if let Some((shadow, kind)) = unsafe { tracker.unfinished() } {
                return Some(Run {
                    until: shadow.tail().plus(shadow.entries.mask.entries()),
                    ..Run::of_one(tracker, shadow, Outcome::new(kind, Status::Flushed))
                });
            }
            self.state.control.lock().sweeping.pop();
            // One destroyed since the sweep began may have entries left, for shared receives.
            if tracker.is_in(Phase::Leaving) {
                // SAFETY: `tracker` is not used again.
                if let Some(tracker) = unsafe { self.state.table.remove(index) } {
                    self.state.release(tracker);
                }
            } else if tracker.is_in(Phase::Draining) {
                tracker.restart();
            }
        }
    }

    /// What the ring's next entry completes, if the card has written it.
    fn read_entry<'a>(&mut self) -> Result<Option<Run<'a>>, CqError> {
        loop {
            if self.ring.window.is_empty() && !self.open_window() {
                return Ok(None);
            }
            // SAFETY: just checked, and it is read before it is consumed.
            let entry = unsafe { self.next_entry() };
            match entry.decode() {
                Decoded::Completion(outcome) => {
                    // SAFETY: as in `flush`.
                    let tracker = unsafe { self.table.get(entry.pair_index()) };
                    return self.match_entry(tracker, entry, outcome).map(Some);
                }
                Decoded::Resized => self.change_ring()?,
                Decoded::Unknown => return Err(CqError::BadEntry),
            }
        }
    }

    /// Checks an entry against the pair's tracker, and consumes it when its own request is next.
    fn match_entry<'a>(
        &mut self,
        tracker: &'a PairTracker,
        entry: impl CqEntry,
        outcome: Outcome,
    ) -> Result<Run<'a>, CqError> {
        if !(entry.pair_tag().matches(tracker.pair_tag) || tracker.is_anonymous) || tracker.is_srq {
            return Err(CqError::BadEntry);
        }
        let shadow = match (outcome.kind, &tracker.srq) {
            (Kind::Send, _) => {
                let sends = &tracker.send;
                let own = sends.in_flight(entry.counter()).ok_or(CqError::BadEntry)?;
                if outcome.status == Status::Success && sends.is_unsignalled(own) {
                    return Err(CqError::BadEntry);
                }
                if own != sends.tail() {
                    // One that asked for an entry of its own cannot be passed over.
                    return Run::before(tracker, own).ok_or(CqError::BadEntry);
                }
                sends
            }
            (_, Some(srq)) => {
                let index = entry.counter();
                self.check_message(srq.find(index).ok_or(CqError::BadEntry)?, entry, outcome)?;
                self.count_and_consume(outcome);
                // SAFETY: we are the poll, each run is delivered, and the card has ended the receive.
                return Ok(Run::of_one(tracker, unsafe { srq.take(index) }, outcome));
            }
            (_, None) => {
                let oldest = tracker.recv.oldest().ok_or(CqError::BadEntry)?;
                self.check_message((&tracker.recv, oldest), entry, outcome)?;
                &tracker.recv
            }
        };
        self.count_and_consume(outcome);
        Ok(Run::of_one(tracker, shadow, outcome))
    }

    /// Consumes a request's own entry.
    fn count_and_consume(&mut self, Outcome { status, .. }: Outcome) {
        let tally = self.state.epoch.tally();
        if !matches!(status, Status::Success | Status::Flushed) {
            tally.count(Incident::PairFailure);
        }
        if status == Status::RetriesExceeded {
            tally.count(Incident::LostPeer);
        }
        self.ring.consume();
    }

    /// A message must fit the receive at `at`. One that came in the entry is copied there.
    fn check_message(
        &self,
        (receives, at): (&ShadowRing, RingCounter),
        entry: impl CqEntry,
        outcome: Outcome,
    ) -> Result<(), CqError> {
        let (held, buffer_bytes) = (receives.entry(at).held(), self.state.buffer_bytes);
        // SAFETY: the card is done with it, on a pair whose buffers have at least our size.
        let fits = outcome.kind != Kind::Recv
            || unsafe {
                let posted = receives.posted_bytes(at, buffer_bytes);
                match entry.scattered() {
                    Some(message) if posted > buffer_bytes => {
                        (held.without(Held::HAS_LENGTH)).fill(buffer_bytes, message, outcome.len)
                    }
                    Some(message) => held.fill(buffer_bytes, message, outcome.len),
                    None => outcome.len <= posted,
                }
            };
        fits.then_some(()).ok_or(CqError::BadEntry)
    }

    /// The counter runs on from the old ring into the new one.
    fn change_ring(&mut self) -> Result<(), CqError> {
        let mut ring = self
            .state
            .control
            .lock()
            .next_ring
            .take()
            .ok_or(CqError::BadEntry)?;
        ring.seek(self.ring.consumed().wrapping_add(1));
        // SAFETY: the mark is the last thing that the card writes to the old ring.
        drop(unsafe { mem::replace(&mut self.ring, ring).pages.reclaim() });
        Ok(())
    }
}
