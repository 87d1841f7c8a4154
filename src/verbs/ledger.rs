//! What is in flight on one ring: the caller's id for each request, and the memory that it holds.
//!
//! A ring is a single-producer, single-consumer queue of slots: the post alone fills one, and the
//! poll alone empties it and moves `tail`. So neither takes a lock, and a poll's callback may post.

use core::cell::UnsafeCell;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use super::counter::{AtomicCounter, Counter, Mask, Position};
use super::held::Held;
use super::public::{Data, Returned};
use crate::locals::settled;
use crate::sizing::footprint;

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
    pub(super) const NONE: Self = Self {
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

    /// For the consumer, once it is empty: the counters start again, as the card's do.
    pub(super) fn restart(&self) {
        self.tail.store(Counter::ZERO, Relaxed);
        self.extra_reaped.store(0, Relaxed);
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
