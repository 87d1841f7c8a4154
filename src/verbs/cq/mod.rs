//! Completion queues, and the fast path of a poll.

mod examine;
mod places;
mod ring;
mod state;

use core::fmt;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Acquire;

use examine::Sweep;
use ring::Cursor;
pub(super) use ring::Ring;
use state::Table;
pub(super) use state::{Claim, CqState, CqUse, Stoppage};

use super::backend::{CqEntry, CqFormat};
use super::books::Books;
use super::completion::Outcome;
use super::counter::Counter;
use super::held::Held;
use super::ledger::Ledger;
use super::public::{Completion, CqError, Driver, Kind, Status};
use crate::dma::{Lent, Shared};
use crate::locals::Finally;
use crate::platform::{Barrier, Registers};
use crate::sizing::CqGeometry;

/// A CQ's number on its card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, defmt::Format)]
pub struct CqNumber(pub(crate) u32);

impl CqNumber {
    /// The number.
    pub const fn get(self) -> u32 {
        self.0
    }
}

/// The word that tells the card how many entries we have consumed: 24 bits, big-endian.
#[derive(Clone, Copy)]
struct Record(NonNull<u32>);

// SAFETY: it points into a page that the CQ owns.
unsafe impl Send for Record {}
// SAFETY: only a poll writes through it, and that has the CQ to itself.
unsafe impl Sync for Record {}

impl Record {
    fn word(consumed: u32) -> u32 {
        (consumed & 0xff_ffff).to_be()
    }
}

/// A completion queue, whose pairs post buffers of `N` bytes.
///
/// It has a doorbell page of its own, and with its pairs it makes a unit that can be sent to a core
/// and used there without a lock. It cannot overrun: each pair has reserved its room.
#[repr(C)]
pub struct Cq<D: Driver, const N: usize> {
    ring: Ring,
    cursor: Cursor,
    table: Table,
    record: Record,
    doorbells: D::Doorbells,
    format: D::CqFormat,
    record_page: Lent,
    sweep: Sweep,
    fault: Option<CqError>,
    pub(super) state: Shared<CqState>,
    inbox: D::Collector,
    /// The card has destroyed the queue, though perhaps not yet its doorbell page.
    pub(super) destroyed: bool,
    /// `N`, for the code that all sizes share.
    pub(super) buffer_bytes: usize,
}

/// Requests of one ring that end the same way, up to the counter `until` or else the newest.
struct Run<'a> {
    books: &'a Books,
    ledger: &'a Ledger,
    until: Counter,
    outcome: Outcome,
    /// The tags that each must have. The run ends at one without them.
    tags: usize,
}

impl<D: Driver, const N: usize> Cq<D, N> {
    pub(super) fn new(
        ring: Ring,
        record_page: Lent,
        doorbells: D::Doorbells,
        state: Shared<CqState>,
        driver: &D,
    ) -> Self {
        Self {
            cursor: ring.cursor(0),
            ring,
            table: state.table,
            record: Record(record_page.start().cast()),
            doorbells,
            format: driver.cq_format(),
            record_page,
            sweep: Sweep::Idle,
            fault: None,
            state,
            inbox: driver.collector(),
            destroyed: false,
            buffer_bytes: N,
        }
    }

    /// Its number, as events give it.
    pub fn number(&self) -> CqNumber {
        self.state.number
    }

    /// Its size.
    pub fn geometry(&self) -> CqGeometry {
        self.state.room.lock().geometry
    }

    /// The entries that no pair has reserved. A destroyed pair keeps its own until it is polled out.
    pub fn unreserved(&self) -> u32 {
        let room = self.state.room.lock();
        room.limit - room.reserved
    }

    /// Calls `each` for the requests that have ended, at most a ring's worth, and returns how many.
    ///
    /// `each` may post, on any pair. An error comes only after every completion before it, and is
    /// final.
    #[inline(always)]
    pub fn poll(&mut self, each: impl FnMut(Completion<N>)) -> Result<usize, CqError> {
        self.poll_at_most(self.ring.entries as usize, each)
    }

    /// Like [`Self::poll`], but stops after `most` completions.
    #[inline(always)]
    pub fn poll_at_most(
        &mut self,
        most: usize,
        mut each: impl FnMut(Completion<N>),
    ) -> Result<usize, CqError> {
        // So that its bytes of ring cannot overflow.
        let most = most.min(u32::MAX as usize);
        let mut left = most;
        loop {
            let allowance = self.cursor.allow(left, &self.ring);
            let stop = allowance.stop;
            loop {
                let Cursor { next, lap, .. } = self.cursor;
                // SAFETY: the cursor is inside the ring.
                let ownership = unsafe { next.read_volatile() };
                if self.format.is_received(ownership, lap) {
                    self.read_plain::<false, false>(ownership, stop, &mut each);
                } else if self.format.is_sent(ownership, lap) {
                    self.read_plain::<true, false>(ownership, stop, &mut each);
                } else if D::SPECIALISES && self.format.is_scattered(ownership, lap) {
                    self.read_plain::<false, true>(ownership, stop, &mut each);
                }
                if self.cursor.has_spent(allowance) {
                    return Ok(most);
                }
                // SAFETY: as above.
                let is_same_kind = unsafe { self.cursor.next.read_volatile() } == ownership;
                // Only another kind of entry is worth another try.
                if is_same_kind || self.cursor.next == stop {
                    break;
                }
            }
            left = self.cursor.left(allowance, &self.ring);
            match self.next_run() {
                Ok(Some(run)) => left -= run.deliver(left, &mut each),
                Err(error) if left == most => return Err(error),
                Ok(None) | Err(_) => return Ok(most - left),
            }
        }
    }

    /// Takes the successful sends, or else receives, whose entries have this ownership byte, as the
    /// next one has. It ends at `stop`, or at a request that holds more than a plain buffer.
    ///
    /// Each kind has a loop of its own, so that `each` is compiled knowing which it has.
    #[inline(always)]
    fn read_plain<const SENDS: bool, const SCATTERED: bool>(
        &mut self,
        ownership: u8,
        stop: NonNull<u8>,
        each: &mut impl FnMut(Completion<N>),
    ) {
        // What can be an operand in memory is left there, which leaves `each` more registers.
        let places = self.table.places;
        // SAFETY: the record has four bytes.
        let low_byte = unsafe { self.record.0.cast::<u8>().add(3) };
        let (next, stride) = (&mut self.cursor.next, &self.ring.stride);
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
            let (entry, books) = unsafe {
                let entry = self.format.entry(owner(*offset));
                (
                    entry,
                    Table {
                        places,
                        ..self.table
                    }
                    .books(entry.pair_index()),
                )
            };
            let (ledger, outcome) = match SENDS {
                true => (&books.send, Outcome::new(Kind::Send, Status::Success)),
                false => (&books.recv, entry.received()),
            };
            let tail = ledger.tail();
            let is_pairs = entry.fingerprint().matches(books.fingerprint);
            if !is_pairs || outcome.len > N || SENDS && !entry.starts_at(tail) {
                break;
            }
            let slot = ledger.slot(tail);
            let held = slot.held();
            let is_ready = match entry.scattered().filter(|_| SCATTERED) {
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
            let (id, memory) = unsafe { (ledger.pass(slot, 1), held.release_plain()) };
            each(Completion {
                id,
                pair: books.number,
                context: books.context,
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

    /// Like [`Self::poll`], by the slow path alone, which takes far less code.
    pub(super) fn poll_slowly(
        &mut self,
        mut each: impl FnMut(Completion<N>),
    ) -> Result<usize, CqError> {
        let (most, mut taken) = (self.ring.entries as usize, 0);
        while taken < most {
            match self.next_run() {
                Ok(Some(run)) => taken += run.deliver(most - taken, &mut each),
                Err(error) if taken == 0 => return Err(error),
                Ok(None) | Err(_) => break,
            }
        }
        Ok(taken)
    }

    /// Whether a pair or a control operation still relies on the CQ.
    pub(super) fn is_in_use(&mut self) -> bool {
        // SAFETY: `&mut self` makes us the poll.
        let is_live = |index| !unsafe { self.table.books(index) }.destroyed.load(Acquire);
        self.state.has_users()
            || (0..self.table.len()).any(|index| self.state.holds_pair(index) && is_live(index))
    }

    /// # Safety
    ///
    /// The card has destroyed the CQ.
    pub(super) unsafe fn free(self) {
        let unused = self.state.room.lock().next_ring.take();
        for pages in [self.ring.pages, self.record_page]
            .into_iter()
            .chain(unused.map(|r| r.pages))
        {
            // SAFETY: the caller's promise.
            drop(unsafe { pages.reclaim() });
        }
    }
}

impl<'a> Run<'a> {
    /// The oldest request of `ledger`.
    #[inline]
    fn of_one(books: &'a Books, ledger: &'a Ledger, outcome: Outcome) -> Self {
        Self {
            books,
            ledger,
            until: ledger.tail().plus(1),
            outcome,
            tags: 0,
        }
    }

    /// The sends before one that has ended, as far as they asked for no entry, if any did not. They
    /// would have got one had they failed.
    #[inline(always)]
    fn before(books: &'a Books, until: Counter) -> Option<Self> {
        let tail = books.send.tail();
        (until != tail && books.send.is_unsignalled(tail)).then_some(Self {
            books,
            ledger: &books.send,
            until,
            outcome: Outcome::new(Kind::Send, Status::Success),
            tags: Held::UNSIGNALLED,
        })
    }

    #[inline(always)]
    fn deliver<const N: usize>(self, most: usize, each: &mut impl FnMut(Completion<N>)) -> usize {
        let Self {
            books,
            ledger,
            until,
            outcome,
            tags,
        } = self;
        let complete = |(id, memory)| Completion {
            id,
            pair: books.number,
            context: books.context,
            outcome,
            memory,
        };
        for delivered in 0..most {
            let tail = ledger.tail();
            if until.since(tail) <= 0 {
                return delivered;
            }
            let slot = ledger.slot(tail);
            let held = slot.held();
            // SAFETY: the card is done with every request of a run, and the tail passes each as it
            // is released.
            unsafe {
                let untagged = held.without(tags);
                if untagged.is_plain() {
                    each(complete((ledger.pass(slot, 1), untagged.release_plain())));
                } else if held == Held::VACANT || tags != 0 && !held.has(tags) {
                    return delivered;
                } else {
                    each(complete(
                        ledger.reap(tail, outcome.status == Status::Success),
                    ));
                }
            }
        }
        most
    }
}

impl<D: Driver, const N: usize> fmt::Debug for Cq<D, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cq").field(&self.number().0).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_wraps_at_24_bits() {
        assert_eq!(Record::word(0x0102_0304).to_ne_bytes(), [0, 2, 3, 4]);
    }
}
