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
use crate::verbs::data::Held;
use crate::{CqError, Driver, Kind, Status};

/// How far the poll is with the pairs that have stopped.
#[derive(Clone, Copy)]
pub(super) enum Sweep {
    Idle,
    /// Their last entries are all before the counter `until`, or before the ring is found empty.
    Reading {
        until: u32,
    },
    /// What they still have in flight is being flushed, from this place of the table on.
    Flushing {
        index: usize,
    },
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
        Run::before(books, books.send.in_flight(entry.counter())?)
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
                Sweep::Flushing { index } => match self.flush_from(index, false) {
                    Some(run) => return Ok(Some(run)),
                    None => self.sweep = Sweep::Idle,
                },
                Sweep::Reading { until }
                    if until.wrapping_sub(self.consumed()).cast_signed() <= 0 =>
                {
                    self.sweep = Sweep::Flushing { index: 0 };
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
                self.sweep = Sweep::Flushing { index: 0 };
            } else if stale {
                return self.flush_from(0, true).map(Some).ok_or(CqError::Stale);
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
        for index in 0..self.table.len() {
            // SAFETY: we are the poll.
            let books = unsafe { self.table.books(index) };
            if books.destroyed.load(Acquire) {
                books.enter(Phase::Leaving);
            } else if books.is_in(Phase::Stopped) {
                books.enter(Phase::Draining);
            }
        }
        let room = self.state.room.lock();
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

    /// The next requests that the card will never complete. Pairs with none left are let go.
    fn flush_from<'a>(&mut self, first: usize, stale: bool) -> Option<Run<'a>> {
        for index in first..self.table.len() {
            // SAFETY: we are the poll, and a run does not outlive the next `examine`.
            let books = unsafe { self.table.books(index) };
            let (draining, leaving) = (books.is_in(Phase::Draining), books.is_in(Phase::Leaving));
            if !(draining || leaving || stale) {
                continue;
            }
            // SAFETY: we are the poll, each run is delivered, and the card has stopped the pair,
            // destroyed the queue or been reset.
            if let Some((ledger, kind)) = unsafe { books.unfinished() } {
                self.sweep = Sweep::Flushing { index };
                return Some(Run {
                    books,
                    ledger,
                    until: ledger.tail().plus(ledger.slots.mask.entries()),
                    outcome: Outcome::new(kind, Status::Flushed),
                });
            }
            // One destroyed since the sweep began may have entries left, for shared receives.
            if leaving {
                // SAFETY: only a real pair is ever destroyed, and `books` is not used again.
                unsafe { self.state.detach(index) };
            } else if draining {
                books.restart();
            }
        }
        None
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
                    // SAFETY: as in `flush_from`.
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
        if let (Some(srq), false) = (&books.srq, outcome.kind == Kind::Send) {
            let counter = entry.counter();
            let held = srq
                .held(counter)
                .filter(|_| !books.is_srq)
                .ok_or(CqError::BadEntry)?;
            self.check_message(held, entry, outcome)?;
            // Consumed first: the entry can be posted again as soon as it is taken.
            self.end(outcome);
            // SAFETY: we are the poll, each run is delivered, and the card has ended the receive.
            return Ok(Run::of_one(books, unsafe { srq.take(counter) }, outcome));
        }
        let ledger = if outcome.kind == Kind::Send {
            &books.send
        } else {
            &books.recv
        };
        let tail = ledger.oldest().ok_or(CqError::BadEntry)?;
        if outcome.kind == Kind::Send {
            let until = ledger.in_flight(entry.counter()).ok_or(CqError::BadEntry)?;
            if let Some(run) = Run::before(books, until) {
                return Ok(run);
            }
        }
        self.check_message(ledger.slot(tail).held(), entry, outcome)?;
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

    /// A message must fit its receive, `held`. One that came in the entry is copied there.
    fn check_message(
        &self,
        held: Held,
        entry: impl CqEntry,
        outcome: Outcome,
    ) -> Result<(), CqError> {
        // SAFETY: the card is done with it, on a pair whose buffers have our size.
        let fits = outcome.kind != Kind::Recv
            || unsafe {
                match entry.scattered() {
                    Some(message) => held.fill(self.buffer_bytes, message, outcome.len),
                    None => outcome.len <= held.capacity(self.buffer_bytes),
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
