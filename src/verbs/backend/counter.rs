//! A free-running count of a ring's entries.

use core::sync::atomic::{AtomicU32, Ordering};

use crate::sizing::footprint::SHADOW_ENTRY;

/// The entries posted to a ring, or reaped from it, so far. It wraps.
///
/// It counts in steps of one shadow entry's size, so that a mask alone turns it into a byte offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct RingCounter(u32);

impl RingCounter {
    pub(crate) const ZERO: Self = Self(0);
    /// The bytes that an offset grows by from one entry to the next.
    pub(crate) const STEP: usize = SHADOW_ENTRY;

    #[inline(always)]
    pub(crate) const fn plus(self, entries: u32) -> Self {
        Self(self.0.wrapping_add(entries.wrapping_mul(Self::STEP as u32)))
    }

    /// How many entries it is ahead of `other`, which is negative if it is behind.
    #[inline(always)]
    pub(crate) const fn since(self, other: Self) -> i32 {
        self.0.wrapping_sub(other.0).cast_signed() >> Self::STEP.ilog2()
    }

    /// The 16 bits that the card counts in.
    #[inline(always)]
    pub(crate) const fn low_bits(self) -> u16 {
        (self.0 / Self::STEP as u32) as u16
    }

    /// Whether it has gone round the ring an odd number of times.
    #[inline(always)]
    pub(crate) const fn is_on_odd_lap(self, ring: Mask) -> bool {
        self.0 & (ring.0 + Self::STEP as u32) != 0
    }

    #[inline(always)]
    pub(crate) const fn position(self, ring: Mask) -> Position {
        Position((self.0 & ring.0) as usize)
    }

    /// What it was when it last stood at the ring's first entry.
    pub(crate) const fn lap(self, ring: Mask) -> Self {
        Self(self.0 & !ring.0)
    }

    /// For the start of a [lap](Self::lap): the counter at a position on it.
    #[inline(always)]
    pub(crate) const fn at(self, position: Position) -> Self {
        Self(self.0.wrapping_add(position.0 as u32))
    }
}

/// Wraps a counter to one ring.
#[derive(Clone, Copy)]
pub(crate) struct Mask(u32);

impl Mask {
    /// `entries` is a power of two, or zero.
    pub(crate) const fn new(entries: u32) -> Self {
        Self(RingCounter::ZERO.plus(entries.saturating_sub(1)).0)
    }

    pub(crate) const fn entries(self) -> u32 {
        self.0 / RingCounter::STEP as u32 + 1
    }
}

/// A place in a ring. Unlike a counter, it does not wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position(usize);

impl Position {
    pub(crate) const FIRST: Self = Self(0);

    /// The entry's index times [`RingCounter::STEP`].
    #[inline(always)]
    pub(crate) const fn offset(self) -> usize {
        self.0
    }

    #[inline(always)]
    pub(crate) const fn plus(self, entries: u32) -> Self {
        Self(self.0 + entries as usize * RingCounter::STEP)
    }

    #[inline(always)]
    pub(crate) const fn wrapped(self, ring: Mask) -> Self {
        Self(self.0 & ring.0 as usize)
    }
}

pub(crate) struct AtomicRingCounter(AtomicU32);

impl AtomicRingCounter {
    pub(crate) const fn zero() -> Self {
        Self(AtomicU32::new(0))
    }

    #[inline(always)]
    pub(crate) fn load(&self, order: Ordering) -> RingCounter {
        RingCounter(self.0.load(order))
    }

    #[inline(always)]
    pub(crate) fn store(&self, counter: RingCounter, order: Ordering) {
        self.0.store(counter.0, order);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distances_hold_across_the_wrap() {
        let before = RingCounter::ZERO.plus(u32::MAX - 2);
        let after = before.plus(5);
        assert_eq!((after.since(before), before.since(after)), (5, -5));
        assert_eq!((before.low_bits(), after.low_bits()), (0xfffd, 2));
        let ring = Mask::new(8);
        assert_eq!(before.position(ring), Position::FIRST.plus(5));
        assert_eq!(before.lap(ring).at(Position::FIRST.plus(10)), after);
    }
}
