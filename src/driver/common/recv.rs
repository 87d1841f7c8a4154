//! Receive descriptors: a list of data segments, ended early by a segment with the invalid key.

#![expect(
    unsafe_code,
    reason = "the encoder relies on the queue that owns its ring"
)]

use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;

use super::descriptor::{StaticKey, Unit, record, words};
use crate::dma::Lent;
use crate::platform::{Barrier, Registers};
use crate::sizing::RecvGeometry;
use crate::verbs::backend::{self, Position, RingCounter, SrqSpec};
use crate::verbs::types::{LocalKey, Segment};

const INVALID_KEY: LocalKey = LocalKey(0x100);
const END: Unit = [words(0, INVALID_KEY.0), 0];

#[inline(always)]
fn link(next_wqe_index: u16) -> Unit {
    [words(next_wqe_index.into(), 0), 0]
}

#[derive(Clone, Copy)]
pub(crate) struct RecvRing {
    first: NonNull<Unit>,
    record: NonNull<u32>,
    key: StaticKey,
    /// The segments in one entry.
    units: usize,
}

// SAFETY: it points into the pages of its pair or shared queue, and moves with that.
unsafe impl Send for RecvRing {}
// SAFETY: only unsafe methods follow the pointers, and their callers own the queue.
unsafe impl Sync for RecvRing {}

impl RecvRing {
    pub(crate) fn new(
        ring: NonNull<u8>,
        record: NonNull<u32>,
        shape: &RecvGeometry,
        key: LocalKey,
    ) -> Self {
        let units = shape.granted_sge as usize;
        Self {
            first: ring.cast(),
            record,
            key: StaticKey::new(key),
            units,
        }
    }

    /// Writes the units of an entry from `from` on, and returns the entry.
    ///
    /// # Safety
    ///
    /// The entry is inside the ring, and the segments inside it.
    #[inline(always)]
    unsafe fn scatter(&self, at: Position, from: usize, segments: &[Segment]) -> NonNull<Unit> {
        // SAFETY: the caller's promise.
        unsafe {
            let entry = self
                .first
                .byte_add(at.offset() * (size_of::<Unit>() / RingCounter::STEP) * self.units);
            for (index, segment) in segments.iter().enumerate() {
                entry
                    .add(from + index)
                    .write(self.key.data_segment(segment));
            }
            if from + segments.len() < self.units {
                entry.add(from + segments.len()).write(END);
            }
            entry
        }
    }
}

impl backend::RecvRing for RecvRing {
    #[inline(always)]
    fn specialise<R>(self, post: impl FnOnce(Self) -> R) -> R {
        match self.units {
            1 => post(Self { units: 1, ..self }),
            _ => post(self),
        }
    }

    #[inline(always)]
    unsafe fn write(&self, at: Position, segments: &[Segment]) {
        // SAFETY: the caller's promise.
        unsafe { self.scatter(at, 0, segments) };
    }

    /// As in Linux, the entries start linked in a ring, with every segment invalid.
    fn shared(spec: &SrqSpec, pages: &Lent) -> Self {
        let (first, units) = (pages.at(0, spec.ring_bytes()).cast(), spec.units as usize);
        let (record, key) = (spec.record(pages), StaticKey::new(spec.static_key));
        let ring = pages.words()[..spec.ring_bytes() / size_of::<u64>()]
            .as_chunks::<2>()
            .0;
        for (unit, [first_word, _]) in ring.iter().enumerate() {
            let next = (unit / units + 1) as u32 % spec.entries;
            let [content, _] = if unit % units == 0 {
                link(next as u16)
            } else {
                END
            };
            first_word.store(content, Relaxed);
        }
        Self {
            first,
            record,
            key,
            units,
        }
    }

    #[inline(always)]
    unsafe fn write_linked(&self, at: Position, next: u16, segments: &[Segment]) {
        // SAFETY: the caller's promise.
        unsafe { self.scatter(at, 1, segments).write(link(next)) };
    }

    /// The card reads the record when a message arrives, so there is no doorbell to ring.
    #[inline(always)]
    unsafe fn update_record(&self, doorbells: &impl Registers, head: RingCounter) {
        doorbells.barrier(Barrier::Write);
        // SAFETY: the record is the queue's own.
        unsafe { record(self.record, head) };
    }
}
