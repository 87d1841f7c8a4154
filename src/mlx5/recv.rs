//! Receive descriptors: a list of data segments, ended early by a segment with the invalid key.

use core::ptr::NonNull;

use crate::platform::{Barrier, Registers};
use crate::sizing::RecvGeometry;
use crate::verbs::backend::{self, LocalKey, Segment};
use crate::verbs::counter::{Counter, Position};

const INVALID_KEY: LocalKey = LocalKey(0x100);

/// Sixteen bytes of a descriptor, as they lie in memory.
pub(super) type Unit = [u64; 2];

/// Two big-endian words, side by side.
#[inline(always)]
pub(super) const fn words(first: u32, second: u32) -> u64 {
    ((first as u64) << 32 | second as u64).to_be()
}

/// A queue's key for static memory, already in its place in a data segment.
#[derive(Clone, Copy)]
pub(super) struct StaticKey(u64);

impl StaticKey {
    pub(super) const fn new(key: LocalKey) -> Self {
        Self(words(0, key.0))
    }

    #[inline(always)]
    pub(super) fn data_segment(self, segment: &Segment) -> Unit {
        let key = segment.key.map_or(self.0, |key| words(0, key.0));
        [words(segment.len, 0) | key, segment.address.to_be()]
    }
}

#[derive(Clone, Copy)]
pub(crate) struct RecvRing {
    first: NonNull<Unit>,
    record: NonNull<u32>,
    key: StaticKey,

    /// The segments in one entry.
    units: usize,
}

// SAFETY: it points into its pair's rings, and moves with the pair.
unsafe impl Send for RecvRing {}
// SAFETY: only unsafe methods follow the pointers, and their callers own the pair.
unsafe impl Sync for RecvRing {}

impl RecvRing {
    pub(super) fn new(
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
}

impl backend::RecvRing for RecvRing {
    #[inline(always)]
    unsafe fn write(&self, at: Position, segments: &[Segment]) {
        // SAFETY: the caller keeps the entry inside the ring, and the segments inside it.
        unsafe {
            let entry = self
                .first
                .byte_add(at.offset * (size_of::<Unit>() / Counter::STEP) * self.units);
            for (index, segment) in segments.iter().enumerate() {
                entry.add(index).write(self.key.data_segment(segment));
            }
            if segments.len() < self.units {
                entry
                    .add(segments.len())
                    .write([words(0, INVALID_KEY.0), 0]);
            }
        }
    }

    /// The card reads the record when a message arrives, so there is no doorbell to ring.
    #[inline(always)]
    unsafe fn announce(&self, doorbells: &impl Registers, head: Counter) {
        doorbells.barrier(Barrier::Write);
        // SAFETY: the record is the pair's own.
        unsafe {
            self.record
                .write_volatile(u32::from(head.low_bits()).to_be())
        };
    }
}
