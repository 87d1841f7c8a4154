//! The slow path of a poll: every other kind of entry, stopped pairs, events and faults.

use core::mem;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use super::ring::Cursor;
use super::{Cq, Record, Run};
use crate::counters::Incident;
use crate::platform::{Barrier, Registers};
use crate::verbs::backend::{Collector, CqEntry, CqFormat, Decoded};
use crate::verbs::books::{Books, Phase};
use crate::verbs::completion::Outcome;
use crate::verbs::counter::Counter;
use crate::verbs::ledger::Ledger;
use crate::{CqError, Driver, Kind, Status};

/// How far the poll is with the pairs that have stopped.
#[derive(Clone, Copy)]
pub(super) enum Sweep {
    Idle,
    /// Their last entries are all before the counter `until`, or before the ring is found empty.
    Reading {
        until: u32,
    },
    /// What they still have in flight is being flushed.
    Flushing,
}

impl<D: Driver, const N: usize> Cq<D, N> {
    /// Finds the next requests that have ended, whatever the reason.
    #[inline(never)]
    pub(super) fn next_run(&mut self) -> Result<Option<Run<'_>>, CqError> {
        match self.unsignalled() {
            Some(run) => Ok(Some(run)),
            None => self.untyped().examine(),
        }
    }

    /// The sends that the next entry completes besides its own, unless the slow path is due.
    #[inline(always)]
    fn unsignalled<'a>(&self) -> Option<Run<'a>> {
        let Cursor { next, end, lap, .. } = self.cursor;
        // SAFETY: the cursor is inside the ring.
        if next == end || !self.format.is_sent(unsafe { next.read_volatile() }, lap) {
            return None;
        }
        self.doorbells.barrier(Barrier::Read);
        // SAFETY: the card has written the entry. We are the poll, and a run does not outlive the
        // next `examine`.
        let (entry, books) = unsafe {
            let entry = self.format.entry(next);
            (entry, self.table.books(entry.pair_index()))
        };
        let until = books.send.in_flight(entry.counter())?;
        let is_sound =
            entry.fingerprint().matches(books.fingerprint) && !books.send.is_unsignalled(until);
        Run::before(books, until).filter(|_| is_sound)
    }
}

// All buffer sizes share the rest, which finds the real one in `buffer_bytes`.
impl<D: Driver> Cq<D, 0> {
    #[inline(never)]
    fn examine(&mut self) -> Result<Option<Run<'_>>, CqError> {
        // Read first: a ring found empty after this is empty for good.
        let stale = self.state.epoch.is_over();
        loop {
            match self.sweep {
                Sweep::Flushing => match self.flush() {
                    Some(run) => return Ok(Some(run)),
                    None => self.sweep = Sweep::Idle,
                },
                Sweep::Reading { until }
                    if until.wrapping_sub(self.consumed()).cast_signed() <= 0 =>
                {
                    self.sweep = Sweep::Flushing;
                    continue;
                }
                Sweep::Reading { .. } | Sweep::Idle => {}
            }
            self.take_notice();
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

            if let Sweep::Reading { .. } = self.sweep {
                self.sweep = Sweep::Flushing;
            } else if stale {
                self.sweep_busy_pairs()?;
            } else {
                // A CQ's own errors arrive as events, so a program that polls nothing else must
                // still come to see them.
                self.inbox.collect();
                if !self.state.attention.load(Relaxed) {
                    return self.fault.map_or(Ok(None), Err);
                }
            }
        }
    }

    fn consumed(&self) -> u32 {
        self.cursor.counter(&self.ring)
    }

    fn fail(&mut self, fault: CqError) {
        self.fault = Some(fault);
        self.cursor.halt(&self.ring);
    }

    /// Starts a sweep if the control path has asked for one.
    fn take_notice(&mut self) {
        let attention = &self.state.attention;
        let is_idle = matches!(self.sweep, Sweep::Idle);
        if !(is_idle && attention.load(Relaxed) && attention.swap(false, Acquire)) {
            return;
        }
        let mut room = self.state.room.lock();
        while let Some(index) = room.stopped.pop() {
            // SAFETY: we are the poll.
            let books = unsafe { self.table.books(index.into()) };
            books.is_reported.store(false, Relaxed);
            books.enter(match books.destroyed.load(Acquire) {
                true => Phase::Leaving,
                false => Phase::Draining,
            });
            room.sweeping.push(index);
        }
        let (reserved, fault) = (room.reserved, room.fault);
        drop(room);
        // The ring holds no more than is reserved, and perhaps the mark of a resize.
        self.sweep = Sweep::Reading {
            until: self.consumed().wrapping_add(reserved + 1),
        };
        if let Some(fault) = fault {
            self.fail(fault);
        }
    }

    /// Starts to flush a closed card's pairs, and fails if none has anything left.
    fn sweep_busy_pairs(&mut self) -> Result<(), CqError> {
        let mut room = self.state.room.lock();
        for index in (0..self.table.len()).rev() {
            // SAFETY: we are the poll.
            if unsafe { self.table.books(index) }.is_busy() {
                room.sweeping.push(index as u16);
            }
        }
        room.sweeping.top().ok_or(CqError::Stale)?;
        self.sweep = Sweep::Flushing;
        Ok(())
    }

    /// The next requests that the card will never complete. Pairs with none left are let go.
    fn flush<'a>(&mut self) -> Option<Run<'a>> {
        loop {
            let index = self.state.room.lock().sweeping.top()?.into();
            // SAFETY: we are the poll, and a run does not outlive the next `examine`.
            let books = unsafe { self.table.books(index) };
            // SAFETY: each run is delivered, and the card has stopped the pair, destroyed the shared
            // queue or been reset.
            if let Some((ledger, kind)) = unsafe { books.unfinished() } {
                return Some(Run {
                    until: ledger.tail().plus(ledger.slots.mask.entries()),
                    ..Run::of_one(books, ledger, Outcome::new(kind, Status::Flushed))
                });
            }
            self.state.room.lock().sweeping.pop();
            // One destroyed since the sweep began may have entries left, for shared receives.
            if books.is_in(Phase::Leaving) {
                // SAFETY: only a real pair is ever destroyed, and `books` is not used again.
                unsafe { self.state.detach(index) };
            } else if books.is_in(Phase::Draining) {
                books.restart();
            }
        }
    }

    /// What the ring's next entry completes, if the card has written it.
    fn read_entry<'a>(&mut self) -> Result<Option<Run<'a>>, CqError> {
        loop {
            let owner = self.cursor.next;
            // SAFETY: it is inside the ring.
            let ownership = unsafe { owner.read_volatile() };
            if !self.format.is_written(ownership, self.cursor.lap) {
                return Ok(None);
            }
            self.doorbells.barrier(Barrier::Read);
            // SAFETY: just checked, and it is read before it is consumed.
            let entry = unsafe { self.format.entry(owner) };
            match entry.decode() {
                Decoded::Completion(outcome) => {
                    // SAFETY: as in `flush`.
                    let books = unsafe { self.table.books(entry.pair_index()) };
                    return self.locate(books, entry, outcome).map(Some);
                }
                Decoded::Resized => self.change_ring()?,
                Decoded::Unknown => return Err(CqError::BadEntry),
            }
        }
    }

    /// Checks an entry against the books, and consumes it when its own request is next.
    fn locate<'a>(
        &mut self,
        books: &'a Books,
        entry: impl CqEntry,
        outcome: Outcome,
    ) -> Result<Run<'a>, CqError> {
        if !(entry.fingerprint().matches(books.fingerprint) || books.is_anonymous) || books.is_srq {
            return Err(CqError::BadEntry);
        }
        let ledger = match (outcome.kind, &books.srq) {
            (Kind::Send, _) => {
                let sends = &books.send;
                let own = sends.in_flight(entry.counter()).ok_or(CqError::BadEntry)?;
                if outcome.status == Status::Success && sends.is_unsignalled(own) {
                    return Err(CqError::BadEntry);
                }
                if own != sends.tail() {
                    // One that asked for an entry of its own cannot be passed over.
                    return Run::before(books, own).ok_or(CqError::BadEntry);
                }
                sends
            }
            (_, Some(srq)) => {
                let index = entry.counter();
                self.check_message(srq.find(index).ok_or(CqError::BadEntry)?, entry, outcome)?;
                // Consumed first: the entry can be posted again as soon as it is taken.
                self.end(outcome);
                // SAFETY: we are the poll, each run is delivered, and the card has ended the receive.
                return Ok(Run::of_one(books, unsafe { srq.take(index) }, outcome));
            }
            (_, None) => {
                let oldest = books.recv.oldest().ok_or(CqError::BadEntry)?;
                self.check_message((&books.recv, oldest), entry, outcome)?;
                &books.recv
            }
        };
        self.end(outcome);
        Ok(Run::of_one(books, ledger, outcome))
    }

    /// Consumes a request's own entry.
    fn end(&mut self, Outcome { status, .. }: Outcome) {
        let tally = self.state.epoch.tally();
        if !matches!(status, Status::Success | Status::Flushed) {
            tally.count(Incident::PairFailure);
        }
        if status == Status::RetriesExceeded {
            tally.count(Incident::LostPeer);
        }
        self.consume();
    }

    /// A message must fit the receive at `at`. One that came in the entry is copied there.
    fn check_message(
        &self,
        (receives, at): (&Ledger, Counter),
        entry: impl CqEntry,
        outcome: Outcome,
    ) -> Result<(), CqError> {
        let held = receives.slot(at).held();
        // SAFETY: the card is done with it, on a pair whose buffers have our size.
        let fits = outcome.kind != Kind::Recv
            || unsafe {
                match entry.scattered() {
                    Some(message) => held.fill(self.buffer_bytes, message, outcome.len),
                    None => outcome.len <= receives.posted_bytes(at, self.buffer_bytes),
                }
            };
        fits.then_some(()).ok_or(CqError::BadEntry)
    }

    /// Returns the entries consumed so far.
    fn consume(&mut self) -> u32 {
        let consumed = self.consumed().wrapping_add(1);
        self.cursor = self.ring.cursor(consumed);
        self.doorbells.barrier(Barrier::Read);
        // SAFETY: the record is ours.
        unsafe { self.record.0.write_volatile(Record::word(consumed)) };
        consumed
    }

    /// The counter runs on from the old ring into the new one.
    fn change_ring(&mut self) -> Result<(), CqError> {
        let ring = self
            .state
            .room
            .lock()
            .next_ring
            .take()
            .ok_or(CqError::BadEntry)?;
        self.cursor = ring.cursor(self.consume());
        // SAFETY: the mark is the last thing that the card writes to the old ring.
        drop(unsafe { mem::replace(&mut self.ring, ring).pages.reclaim() });
        Ok(())
    }
}
