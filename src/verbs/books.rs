//! What is in flight on a pair. The pair writes it, and its CQ reads it.
//!
//! Each ring is a single-producer, single-consumer queue of slots: the post alone fills one, and
//! the poll alone empties it and moves `tail`. So neither takes a lock, and a poll's callback may
//! post.

use core::cell::UnsafeCell;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32};

use super::backend::Fingerprint;
use super::counter::{AtomicCounter, Counter, Mask, Position};
use super::data::{Data, Held};
use super::gate::Gate;
use super::public::{Kind, PairNumber, Returned};
use super::srq::SrqBooks;
use crate::dma::{Epoch, Links, Member, Shared};
use crate::locals::settled;
use crate::sizing::{Grant, footprint};
use crate::{Memory, MemoryError};

/// The bookkeeping of one ring entry.
pub(super) struct Slot {
    id: UnsafeCell<u64>,
    /// Vacant unless a request in flight starts here.
    held: AtomicPtr<u8>,
}

const _: () = assert!(size_of::<Slot>() == footprint::SLOT);

// SAFETY: `id` is the producer's until it stores `held`, and then the consumer's until the tail
// passes it. What the slot holds is `Send`.
unsafe impl Sync for Slot {}

/// The table of a ring without entries.
static NO_SLOTS: Slot = Slot::vacant();

impl Slot {
    const fn vacant() -> Self {
        Self {
            id: UnsafeCell::new(0),
            held: AtomicPtr::new(Held::VACANT.0),
        }
    }

    #[inline(always)]
    pub(super) fn held(&self) -> Held {
        Held(self.held.load(Acquire))
    }

    /// # Safety
    ///
    /// The caller is the consumer, and the slot is part of a request in flight.
    #[inline(always)]
    unsafe fn id(&self) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { self.id.get().read() }
    }
}

/// The slots of one ring.
#[derive(Clone, Copy)]
pub(super) struct Slots {
    first: NonNull<Slot>,
    pub(super) mask: Mask,
}

// SAFETY: it stands for a shared slice of slots.
unsafe impl Send for Slots {}
// SAFETY: as for `Send`.
unsafe impl Sync for Slots {}

impl Slots {
    const NONE: Self = Self {
        first: NonNull::from_ref(&NO_SLOTS),
        mask: Mask::new(0),
    };

    /// # Safety
    ///
    /// `first` has room for that many, and outlives them.
    pub(super) unsafe fn new(first: NonNull<Slot>, entries: u32) -> Self {
        if entries == 0 {
            return Self::NONE;
        }
        // SAFETY: the caller's promise.
        (0..entries as usize).for_each(|index| unsafe { first.add(index).write(Slot::vacant()) });
        let mask = Mask::new(entries);
        Self { first, mask }
    }

    /// # Safety
    ///
    /// The books are alive, and `at` is inside the ring.
    #[inline(always)]
    unsafe fn at<'a>(self, at: Position) -> &'a Slot {
        // SAFETY: the caller's promise.
        unsafe { self.first.byte_add(at.offset()).as_ref() }
    }

    /// Puts a request in flight.
    ///
    /// # Safety
    ///
    /// The caller is the producer, and the entry at `at` is free.
    #[inline(always)]
    pub(super) unsafe fn fill(self, at: Position, id: u64, held: Held) {
        // SAFETY: the caller's promise.
        unsafe {
            self.at(at).id.get().write(id);
            self.at(at).held.store(held.0, Release);
        }
    }

    /// Like [`Self::fill`], for a request of several `entries`.
    ///
    /// # Safety
    ///
    /// As there, for each of them.
    #[inline(always)]
    pub(super) unsafe fn fill_long(self, at: Position, entries: u32, id: u64, held: Held) {
        let second = at.plus(1).wrapped(self.mask);
        // SAFETY: the caller's promise.
        unsafe {
            self.at(second).id.get().write(entries.into());
            self.fill(at, id, held.with(Held::LONG));
        }
    }

    /// Like [`Self::fill`], for a receive.
    ///
    /// # Safety
    ///
    /// As there, and the table has [`footprint::RECV_SLOT`] bytes for each entry.
    #[inline(always)]
    pub(super) unsafe fn fill_recv<const N: usize>(self, at: Position, id: u64, data: Data<'_, N>) {
        // SAFETY: the caller's promise.
        unsafe {
            let mut tags = 0;
            if data.len != N {
                self.length(at).store(data.len as u32, Relaxed);
                tags = Held::MEASURED;
            }
            self.fill(at, id, data.into_held().with(tags));
        }
    }

    /// # Safety
    ///
    /// As for [`Self::at`], and they are a receive ring's, whose lengths follow them.
    #[inline(always)]
    unsafe fn length<'a>(self, at: Position) -> &'a AtomicU32 {
        // SAFETY: the caller's promise.
        unsafe {
            let lengths = self.first.add(self.mask.entries() as usize);
            lengths.cast().add(at.offset() / Counter::STEP).as_ref()
        }
    }

    /// Records that a send asks for a CQ entry after all.
    ///
    /// # Safety
    ///
    /// The caller is the producer, and has not yet handed the card the send at `at`.
    #[inline(always)]
    pub(super) unsafe fn signal(self, at: Position) {
        // SAFETY: the caller's promise.
        let held = unsafe { &self.at(at).held };
        let signalled = (held.load(Relaxed)).map_addr(|held| held & !Held::UNSIGNALLED);
        held.store(signalled, Release);
    }
}

/// One ring's books.
pub(super) struct Ledger {
    tail: AtomicCounter,
    /// The entries behind `tail` that were not the first of their request.
    extra_reaped: AtomicU32,
    pub(super) slots: Slots,
}

impl Ledger {
    pub(super) const fn new(slots: Slots) -> Self {
        Self {
            tail: AtomicCounter::zero(),
            extra_reaped: AtomicU32::new(0),
            slots,
        }
    }

    /// The requests reaped so far. While a poll is under way on another core it may be too low.
    #[inline(always)]
    pub(super) fn reaped(&self) -> Counter {
        let tail = self.tail.load(Acquire);
        tail.plus(self.extra_reaped.load(Relaxed).wrapping_neg())
    }

    /// For the consumer: where the oldest request starts, if there is one.
    #[inline(always)]
    pub(super) fn tail(&self) -> Counter {
        self.tail.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn slot(&self, counter: Counter) -> &Slot {
        // SAFETY: we are the books, and the mask keeps it inside the table.
        unsafe {
            let slot = ptr::from_ref(self.slots.at(counter.position(self.slots.mask)));
            &*ptr::with_exposed_provenance(settled(slot.expose_provenance()))
        }
    }

    /// For the consumer: the tail, if anything is in flight.
    #[inline]
    pub(super) fn oldest(&self) -> Option<Counter> {
        Some(self.tail()).filter(|&tail| self.slot(tail).held() != Held::VACANT)
    }

    /// For the consumer: the full counter whose low bits the card gave, if a request in flight
    /// starts there. The distance is taken forwards in the card's 16 bits, so one just behind the
    /// tail is far outside.
    #[inline]
    pub(super) fn in_flight(&self, low_bits: u16) -> Option<Counter> {
        let tail = self.tail();
        let ahead = u32::from(low_bits.wrapping_sub(tail.low_bits()));
        let is_filled = self.slot(tail.plus(ahead)).held() != Held::VACANT;
        (ahead < self.slots.mask.entries() && is_filled).then(|| tail.plus(ahead))
    }

    #[inline(always)]
    pub(super) fn is_unsignalled(&self, send: Counter) -> bool {
        self.slot(send).held().has(Held::UNSIGNALLED)
    }

    /// The bytes that the receive at `counter` was posted with.
    ///
    /// # Safety
    ///
    /// It is a receive ring's ledger.
    #[inline]
    pub(super) unsafe fn posted_bytes(&self, counter: Counter, buffer_bytes: usize) -> usize {
        if !self.slot(counter).held().has(Held::MEASURED) {
            return buffer_bytes;
        }
        // SAFETY: the caller's promise.
        unsafe { self.slots.length(counter.position(self.slots.mask)) }.load(Relaxed) as usize
    }

    /// Frees the `slot` at the tail, whose request takes `entries`, and returns its id.
    ///
    /// # Safety
    ///
    /// The caller is the consumer, and the request is in flight.
    #[inline(always)]
    pub(super) unsafe fn pass(&self, slot: &Slot, entries: u32) -> u64 {
        slot.held.store(Held::VACANT.0, Relaxed);
        // SAFETY: the caller's promise, and the tail has not moved yet.
        let id = unsafe { slot.id() };
        self.tail.store(self.tail().plus(entries), Release);
        id
    }

    /// Frees the request at `tail`, whatever it holds, and returns its id and its memory.
    ///
    /// # Safety
    ///
    /// The caller is the consumer, the request is in flight with a `Data<N>`, and the card is done
    /// with it.
    #[inline(never)]
    pub(super) unsafe fn reap<const N: usize>(
        &self,
        tail: Counter,
        succeeded: bool,
    ) -> (u64, Returned<N>) {
        let slot = self.slot(tail);
        let held = slot.held();
        let entries = match held.has(Held::LONG) {
            // SAFETY: that slot is the request's too.
            true => unsafe { self.slot(tail.plus(1)).id() as u32 },
            false => 1,
        };
        // SAFETY: the caller's promise, and emptying the slot makes this the only release.
        let mut memory = unsafe { held.release::<N>() };
        if let Returned::Buffer(buffer) = &mut memory
            && let Some(result) = buffer.first_chunk_mut()
            && held.has(Held::BIG_ENDIAN)
            && succeeded
        {
            *result = u64::from_be_bytes(*result).to_ne_bytes();
        }
        self.extra_reaped.store(
            self.extra_reaped.load(Relaxed).wrapping_add(entries - 1),
            Relaxed,
        );
        // SAFETY: the caller's promise.
        (unsafe { self.pass(slot, entries) }, memory)
    }
}

/// Where a pair is on its way out, or back to the start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Live,
    /// The card has reset the pair, and has written its last CQ entry.
    Stopped,
    /// The poll has seen that. It reads the entries written before, and then flushes the rest.
    Draining,
    /// The same, for a pair that was already destroyed then. Its place is freed afterwards.
    Leaving,
}

pub(super) struct Books {
    pub(super) send: Ledger,
    pub(super) recv: Ledger,
    /// The shared queue that it takes its receives from, or with `is_srq` that it stands for.
    pub(super) srq: Option<Shared<SrqBooks>>,
    pub(super) is_srq: bool,
    pub(super) number: PairNumber,
    pub(super) context: u64,
    /// That of the pair's CQ entries.
    pub(super) fingerprint: Fingerprint,
    /// A raw pair on mlx5 has none to check, and a number that an ordinary pair may have too.
    pub(super) is_anonymous: bool,
    /// Its place in its CQ's table.
    pub(super) place: u16,
    /// The CQ entries that the pair has reserved.
    pub(super) reserved: u32,
    phase: AtomicU8,
    /// Like `Phase::Stopped`, but for good. It may be set in any phase.
    pub(super) destroyed: AtomicBool,
    /// It is among the pairs that its CQ's poll has yet to notice.
    pub(super) is_reported: AtomicBool,
    pub(super) gate: Gate,
    /// For the card's registry.
    links: Links<Self>,
    /// Absent for the books that mark a place without a pair.
    epoch: Option<Epoch>,
}

impl Books {
    /// Books in which nothing is ever in flight.
    pub(super) const fn empty() -> Self {
        Self::with(None, Slots::NONE, Slots::NONE, 0)
    }

    const fn with(epoch: Option<Epoch>, send: Slots, recv: Slots, reserved: u32) -> Self {
        Self {
            send: Ledger::new(send),
            recv: Ledger::new(recv),
            srq: None,
            is_srq: false,
            number: PairNumber::new(0),
            context: 0,
            fingerprint: Fingerprint(0),
            is_anonymous: false,
            place: 0,
            reserved,
            phase: AtomicU8::new(Phase::Live as u8),
            destroyed: AtomicBool::new(false),
            is_reported: AtomicBool::new(false),
            gate: Gate::new(),
            links: Links::new(),
            epoch,
        }
    }

    #[inline(never)]
    pub(super) fn new(memory: Memory, grant: &Grant) -> Result<Shared<Self>, MemoryError> {
        let (sends, recvs) = (grant.send.ring_entries, grant.recv.ring_entries);
        Shared::with_table(
            memory,
            footprint::pair_book_bytes(&grant.send, &grant.recv),
            |table| {
                // SAFETY: the table has a slot for each entry of both rings.
                let (send, recv) = unsafe {
                    let recv = table.cast::<Slot>().add(sends as usize);
                    (Slots::new(table.cast(), sends), Slots::new(recv, recvs))
                };
                Self::with(Some(memory.epoch()), send, recv, grant.reserved.total())
            },
        )
    }

    /// Gives a shared receive queue a place on its CQ, where it is flushed as a pair is.
    pub(super) fn of_srq(
        memory: Memory,
        srq: Shared<SrqBooks>,
        depth: u32,
        place: u16,
    ) -> Result<Shared<Self>, MemoryError> {
        let mut books = Self::with(Some(memory.epoch()), Slots::NONE, Slots::NONE, depth);
        (books.srq, books.is_srq, books.place) = (Some(srq), true, place);
        Shared::new(memory, books)
    }

    #[inline]
    pub(super) fn is_in(&self, phase: Phase) -> bool {
        self.phase.load(Acquire) == phase as u8
    }

    /// The pair moves from `Live` to `Stopped`, and the poll makes every other move.
    pub(super) fn enter(&self, phase: Phase) {
        self.phase.store(phase as u8, Release);
    }

    /// For the consumer: whether anything is in flight.
    pub(super) fn is_busy(&self) -> bool {
        match &self.srq {
            Some(srq) if self.is_srq => srq.any().is_some(),
            _ => self.send.oldest().or(self.recv.oldest()).is_some(),
        }
    }

    /// A ledger that has requests in flight, and their kind.
    ///
    /// # Safety
    ///
    /// The caller is the consumer, and the card has let go of the pair or shared queue. The caller
    /// reaps at least one of the requests before it calls again.
    pub(super) unsafe fn unfinished(&self) -> Option<(&Ledger, Kind)> {
        if let (Some(srq), true) = (&self.srq, self.is_srq) {
            // SAFETY: the caller's promise.
            return Some((unsafe { srq.take(srq.any()?) }, Kind::Recv));
        }
        [(&self.send, Kind::Send), (&self.recv, Kind::Recv)]
            .into_iter()
            .find(|(ledger, _)| ledger.oldest().is_some())
    }

    /// For the consumer, once all is flushed: the counters start again, as the card's do.
    pub(super) fn restart(&self) {
        for ledger in [&self.send, &self.recv] {
            ledger.tail.store(Counter::ZERO, Relaxed);
            ledger.extra_reaped.store(0, Relaxed);
        }
        self.enter(Phase::Live);
    }
}

impl Member for Books {
    fn key(&self) -> u64 {
        u64::from(self.is_anonymous || self.is_srq) << u32::BITS | u64::from(self.number.get())
    }

    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

impl Drop for Books {
    /// Drops what was never polled, unless the card would not reset and so may still have it.
    fn drop(&mut self) {
        if !self.epoch.is_some_and(Epoch::is_over) {
            return;
        }
        // SAFETY: we are the last owner, and the card has been reset. A buffer's size matters only
        // to its use.
        unsafe {
            while let Some((ledger, _)) = self.unfinished() {
                drop(ledger.reap::<0>(ledger.tail(), false));
            }
        }
    }
}
