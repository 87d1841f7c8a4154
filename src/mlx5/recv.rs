//! Receive descriptors: a list of data segments, ended early by a segment with the invalid key.

use core::ptr::NonNull;

use crate::platform::{Barrier, Registers};
use crate::sizing::RecvGeometry;
use crate::verbs::backend::{self, LocalKey, Segment};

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
    mask: u32,
    /// The segments in one entry.
    units: u32,
}

// SAFETY: it points into its pair's rings, and moves with the pair.
unsafe impl Send for RecvRing {}

impl RecvRing {
    pub(super) fn new(
        ring: NonNull<u8>,
        record: NonNull<u32>,
        shape: &RecvGeometry,
        key: LocalKey,
    ) -> Self {
        let (mask, units) = (shape.ring_entries.saturating_sub(1), shape.granted_sge);
        Self {
            first: ring.cast(),
            record,
            key: StaticKey::new(key),
            mask,
            units,
        }
    }
}

impl backend::RecvRing for RecvRing {
    #[inline(always)]
    unsafe fn write(&self, at: u32, segments: &[Segment]) {
        // SAFETY: the mask keeps the entry inside the ring, and the caller the segments inside it.
        unsafe {
            let entry = self
                .first
                .add((at & self.mask) as usize * self.units as usize);
            for (index, segment) in segments.iter().enumerate() {
                entry.add(index).write(self.key.data_segment(segment));
            }
            if segments.len() < self.units as usize {
                entry
                    .add(segments.len())
                    .write([words(0, INVALID_KEY.0), 0]);
            }
        }
    }

    /// The card reads the record when a message arrives, so there is no doorbell to ring.
    #[inline(always)]
    unsafe fn announce(&self, doorbells: &impl Registers, head: u32) {
        doorbells.barrier(Barrier::Write);
        // SAFETY: the record is the pair's own.
        unsafe { self.record.write_volatile((head & 0xffff).to_be()) };
    }
}
