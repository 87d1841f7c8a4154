//! Completion queues, and the fast path of a poll.

mod examine;
mod ring;
mod state;

use core::fmt;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use examine::Sweep;
pub(super) use ring::Ring;
use state::Table;
pub(super) use state::{CqState, CqUse};

use super::backend::{CqEntry, Glance};
use super::books::{Books, Ledger};
use super::completion::Outcome;
use super::event::Inbox;
use super::public::{Completion, CqError, Driver, Kind, Status};
use crate::dma::{Lent, Shared};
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

/// A completion queue, whose pairs post buffers of `N` bytes.
///
/// It has a doorbell page of its own, and with its pairs it makes a unit that can be sent to a core
/// and used there without a lock. It cannot overrun: each pair has reserved its room.
pub struct Cq<D: Driver, const N: usize> {
    ring: Ring,
    consumed: u32,
    /// The fast path stops short of a counter that has all these bits set. So it never wraps the
    /// ring, and changes only the record's lowest byte. Zero turns it off.
    run_mask: u32,
    table: Table,
    record: Record,
    doorbells: D::Doorbells,
    record_page: Lent,
    sweep: Sweep,
    fault: Option<CqError>,
    pub(super) state: Shared<CqState>,
    inbox: Shared<Inbox<D::EventRing>>,
    /// The card has destroyed the queue, though perhaps not yet its doorbell page.
    pub(super) destroyed: bool,
}

/// Requests of one ring that end the same way, up to the counter `until`.
struct Run<'a> {
    books: &'a Books,
    ledger: &'a Ledger,
    until: u32,
    outcome: Outcome,
}

impl<D: Driver, const N: usize> Cq<D, N> {
    pub(super) fn new(
        ring: Ring,
        record_page: Lent,
        doorbells: D::Doorbells,
        state: Shared<CqState>,
        inbox: Shared<Inbox<D::EventRing>>,
    ) -> Self {
        Self {
            run_mask: Self::run_mask(&ring),
            ring,
            consumed: 0,
            table: state.table,
            record: Record(record_page.start().cast()),
            doorbells,
            record_page,
            sweep: Sweep::Idle,
            fault: None,
            state,
            inbox,
            destroyed: false,
        }
    }

    fn run_mask(ring: &Ring) -> u32 {
        (ring.entries - 1).min(u8::MAX.into())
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
        let mut left = most;
        loop {
            left -= self.read_plain(left, &mut each);
            if left == 0 {
                return Ok(most);
            }
            match self.examine() {
                Ok(Some(run)) => left -= run.deliver(left, &mut each),
                Err(error) if left == most => return Err(error),
                Ok(None) | Err(_) => return Ok(most - left),
            }
        }
    }

    /// Takes successful sends and receives of one plain buffer each, and stops at anything else.
    #[inline(always)]
    fn read_plain(&mut self, most: usize, each: &mut impl FnMut(Completion<N>)) -> usize {
        let start = self.consumed;
        let end = start + most.min((!start & self.run_mask) as usize) as u32;
        let (table, record, stride) = (self.table, self.record, self.ring.stride);
        let (mut owner, lap) = (self.ring.owner(start), self.ring.lap(start));

        let mut consumed = start;
        while consumed != end {
            // SAFETY: the run does not pass the end of the ring.
            let glance = D::CqEntry::glance(unsafe { owner.read_volatile() }, lap);
            // Expanded once for each kind, so that `each` is compiled knowing which it has.
            macro_rules! take {
                ($ledger:ident, |$entry:ident, $tail:ident| $check:expr, $outcome:expr) => {{
                    self.doorbells.barrier(Barrier::Read);
                    // SAFETY: the card has written the entry, and we are the poll.
                    let ($entry, books) = unsafe {
                        let entry = ring::entry::<D::CqEntry>(owner);
                        (entry, table.books(entry.pair_index()))
                    };
                    let Some($tail) = books.$ledger.oldest() else {
                        break;
                    };
                    // SAFETY: the slot is in flight, so the post has written it.
                    let slot = unsafe { books.$ledger.slots.at($tail).read() };
                    let outcome = $outcome;
                    if !($check && outcome.len as usize <= N && slot.held.is_plain()) {
                        break;
                    }
                    consumed += 1;
                    self.consumed = consumed;
                    self.doorbells.barrier(Barrier::Read);
                    // The card learns of the free entry before `each` can post into its room.
                    // SAFETY: this is the record's lowest byte.
                    unsafe { record.0.cast::<u8>().add(3).write_volatile(consumed as u8) };
                    books.$ledger.pass($tail);
                    // SAFETY: the card is done with the request, and the tail has passed it.
                    let memory = unsafe { slot.held.release_plain() };
                    each(Completion {
                        id: slot.id,
                        pair: books.number,
                        outcome,
                        memory,
                    });
                }};
            }
            match glance {
                Glance::Received => take!(recv, |entry, tail| true, entry.received()),
                Glance::Sent => take!(
                    send,
                    |entry, tail| entry.counter() == tail as u16,
                    Outcome::new(Kind::Send, Status::Success)
                ),
                Glance::Other => break,
            }
            // SAFETY: a run ends before the ring's last entry.
            owner = unsafe { owner.add(stride) };
        }
        (consumed - start) as usize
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

impl Run<'_> {
    #[inline(always)]
    fn deliver<const N: usize>(self, most: usize, each: &mut impl FnMut(Completion<N>)) -> usize {
        let Self {
            books,
            ledger,
            until,
            outcome,
        } = self;
        for delivered in 0..most {
            let tail = ledger.tail.load(Relaxed);
            if until.wrapping_sub(tail).cast_signed() <= 0 {
                return delivered;
            }
            // SAFETY: a run holds only requests that are in flight and that the card is done with,
            // and the tail passes each as it is released.
            let (id, memory) = unsafe {
                let slot = ledger.slots.at(tail).read();
                if slot.held.is_plain() {
                    ledger.pass(tail);
                    (slot.id, slot.held.release_plain())
                } else {
                    (
                        slot.id,
                        ledger.reap(tail, outcome.status == Status::Success),
                    )
                }
            };
            each(Completion {
                id,
                pair: books.number,
                outcome,
                memory,
            });
        }
        most
    }
}

impl<D: Driver, const N: usize> fmt::Debug for Cq<D, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cq").field(&self.number().0).finish()
    }
}
