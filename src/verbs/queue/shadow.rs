//! The shadow ring: for each entry of one of the card's rings, the caller's id and the memory that
//! the request holds.
//!
//! It is a queue with one producer and one consumer. The post alone fills an entry, and the poll
//! alone empties it and moves the tail. So neither takes a lock, and a poll's callback may post.

#![expect(
    unsafe_code,
    reason = "an entry is the producer's until it is filled, and then the consumer's"
)]

use core::cell::UnsafeCell;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32};

use crate::locals::in_register;
use crate::sizing::footprint;
use crate::verbs::backend::{AtomicRingCounter, Mask, Position, RingCounter};
use crate::verbs::memory::{Data, Held, Returned};

/// What is recorded of one ring entry.
pub(super) struct ShadowEntry {
    id: UnsafeCell<u64>,
    /// Vacant unless a request in flight starts here.
    held: AtomicPtr<u8>,
}

const _: () = assert!(size_of::<ShadowEntry>() == footprint::SHADOW_ENTRY);

// SAFETY: `id` is the producer's until it stores `held`, and then the consumer's until the tail
// passes it. What the entry holds is `Send`.
unsafe impl Sync for ShadowEntry {}

/// The table of a ring without entries.
static NO_ENTRIES: ShadowEntry = ShadowEntry::vacant();

impl ShadowEntry {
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
    /// The caller is the consumer, and the entry is part of a request in flight.
    #[inline(always)]
    unsafe fn id(&self) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { self.id.get().read() }
    }
}

/// The table of one shadow ring. The producer keeps a copy, and so need not follow a pointer to it.
#[derive(Clone, Copy)]
pub(super) struct ShadowEntries {
    first: NonNull<ShadowEntry>,
    pub(super) mask: Mask,
}

// SAFETY: it stands for a shared slice of entries.
unsafe impl Send for ShadowEntries {}
// SAFETY: as for `Send`.
unsafe impl Sync for ShadowEntries {}

impl ShadowEntries {
    pub(super) const NONE: Self = Self {
        first: NonNull::from_ref(&NO_ENTRIES),
        mask: Mask::new(0),
    };

    /// # Safety
    ///
    /// `first` has room for that many, and outlives them.
    pub(super) unsafe fn new(first: NonNull<ShadowEntry>, entries: u32) -> Self {
        if entries == 0 {
            return Self::NONE;
        }
        // SAFETY: the caller's promise.
        (0..entries as usize)
            .for_each(|index| unsafe { first.add(index).write(ShadowEntry::vacant()) });
        let mask = Mask::new(entries);
        Self { first, mask }
    }

    /// The same table, by an address that was worked out another way.
    #[inline(always)]
    pub(super) fn starting_at(self, first: NonNull<ShadowEntry>) -> Self {
        debug_assert!(first == self.first || self.first == Self::NONE.first);
        Self { first, ..self }
    }

    /// # Safety
    ///
    /// The table is alive, and `at` is inside the ring.
    #[inline(always)]
    pub(super) unsafe fn at<'a>(self, at: Position) -> &'a ShadowEntry {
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
    /// As there, and the table has [`footprint::RECV_SHADOW_ENTRY`] bytes for each entry.
    #[inline(always)]
    pub(super) unsafe fn fill_recv<const N: usize>(self, at: Position, id: u64, data: Data<'_, N>) {
        // SAFETY: the caller's promise.
        unsafe {
            let mut tags = 0;
            if data.len != N {
                self.length(at).store(data.len as u32, Relaxed);
                tags = Held::HAS_LENGTH;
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
            lengths.cast().add(at.offset() / RingCounter::STEP).as_ref()
        }
    }

    /// The length of a receive that [has one](Held::HAS_LENGTH).
    ///
    /// # Safety
    ///
    /// The table is alive, and is a receive ring's.
    #[inline(always)]
    pub(super) unsafe fn recorded_length(self, counter: RingCounter) -> usize {
        // SAFETY: the caller's promise.
        unsafe { self.length(counter.position(self.mask)) }.load(Relaxed) as usize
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

/// A shadow ring, as its consumer sees it: the table, and how far the poll has got.
pub(in crate::verbs) struct ShadowRing {
    tail: AtomicRingCounter,
    /// The entries behind `tail` that were not the first of their request.
    extra_reaped: AtomicU32,
    pub(super) entries: ShadowEntries,
}

impl ShadowRing {
    pub(super) const fn new(entries: ShadowEntries) -> Self {
        Self {
            tail: AtomicRingCounter::zero(),
            extra_reaped: AtomicU32::new(0),
            entries,
        }
    }

    /// The requests reaped so far. While a poll is under way on another core it may be too low.
    #[inline(always)]
    pub(super) fn reaped(&self) -> RingCounter {
        let tail = self.tail.load(Acquire);
        tail.plus(self.extra_reaped.load(Relaxed).wrapping_neg())
    }

    /// For the consumer: where the oldest request starts, if there is one.
    #[inline(always)]
    pub(super) fn tail(&self) -> RingCounter {
        self.tail.load(Relaxed)
    }

    #[inline(always)]
    pub(super) fn entry(&self, counter: RingCounter) -> &ShadowEntry {
        // SAFETY: we keep the table alive, and the mask keeps it inside the table.
        unsafe {
            let entry = ptr::from_ref(self.entries.at(counter.position(self.entries.mask)));
            &*ptr::with_exposed_provenance(in_register(entry.expose_provenance()))
        }
    }

    /// For the consumer: the tail, if anything is in flight.
    #[inline]
    pub(super) fn oldest(&self) -> Option<RingCounter> {
        Some(self.tail()).filter(|&tail| self.entry(tail).held() != Held::VACANT)
    }

    /// For the consumer: the full counter whose low bits the card gave, if a request in flight
    /// starts there. The distance is taken forwards in the card's 16 bits, so one just behind the
    /// tail is far outside.
    #[inline]
    pub(super) fn in_flight(&self, low_bits: u16) -> Option<RingCounter> {
        let tail = self.tail();
        let ahead = u32::from(low_bits.wrapping_sub(tail.low_bits()));
        let is_filled = self.entry(tail.plus(ahead)).held() != Held::VACANT;
        (ahead < self.entries.mask.entries() && is_filled).then(|| tail.plus(ahead))
    }

    #[inline(always)]
    pub(super) fn is_unsignalled(&self, send: RingCounter) -> bool {
        self.entry(send).held().has(Held::UNSIGNALLED)
    }

    /// The bytes that the receive at `counter` was posted with.
    ///
    /// # Safety
    ///
    /// It shadows a receive ring.
    #[inline]
    pub(super) unsafe fn posted_bytes(&self, counter: RingCounter, buffer_bytes: usize) -> usize {
        if !self.entry(counter).held().has(Held::HAS_LENGTH) {
            return buffer_bytes;
        }
        // SAFETY: the caller's promise.
        unsafe { self.entries.recorded_length(counter) }
    }

    /// For the consumer, once it is empty: the counters start again, as the card's do.
    pub(super) fn restart(&self) {
        self.tail.store(RingCounter::ZERO, Relaxed);
        self.extra_reaped.store(0, Relaxed);
    }

    /// Frees the `entry` at the tail, moves the tail to `next`, and returns the request's id.
    ///
    /// # Safety
    ///
    /// The caller is the consumer, and the request is in flight.
    #[inline(always)]
    pub(super) unsafe fn consume(&self, entry: &ShadowEntry, next: RingCounter) -> u64 {
        entry.held.store(Held::VACANT.0, Relaxed);
        // SAFETY: the caller's promise, and the tail has not moved yet.
        let id = unsafe { entry.id() };
        self.tail.store(next, Release);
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
        tail: RingCounter,
        succeeded: bool,
    ) -> (u64, Returned<N>) {
        let entry = self.entry(tail);
        let held = entry.held();
        let length = match held.has(Held::LONG) {
            // SAFETY: that entry is the request's too.
            true => unsafe { self.entry(tail.plus(1)).id() as u32 },
            false => 1,
        };
        // SAFETY: the caller's promise, and emptying the entry makes this the only release.
        let mut memory = unsafe { held.release::<N>() };
        if let Returned::Buffer(buffer) = &mut memory
            && let Some(result) = buffer.first_chunk_mut()
            && held.has_big_endian_result()
            && succeeded
        {
            *result = u64::from_be_bytes(*result).to_ne_bytes();
        }
        self.extra_reaped.store(
            self.extra_reaped.load(Relaxed).wrapping_add(length - 1),
            Relaxed,
        );
        // SAFETY: the caller's promise.
        (unsafe { self.consume(entry, tail.plus(length)) }, memory)
    }
}
