//! Naming a region's memory in posts, with no reference to it.

use core::ops::Range;

use super::Data;
use crate::verbs::types::LocalKey;

/// Above every region, and in the gap between the two halves of the CPU's own addresses. While a
/// region has no key, a post names this address, which no key covers.
const UNCOVERED: u64 = 1 << 63;

/// A region's key and address, for a service that keeps the region until its requests have ended.
///
/// A post through it counts no reference, so it takes the fast path and shares no cache line with
/// other cores. If the region is revoked first, the card fails the request and touches no memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RegionHandle {
    pub(super) address: u64,
    pub(super) len: usize,
    pub(super) key: LocalKey,
}

impl RegionHandle {
    /// It has no bytes and no key.
    pub(crate) const EMPTY: Self = Self {
        address: UNCOVERED,
        len: 0,
        key: LocalKey(0),
    };

    /// Like [`Region::part`](super::Region::part).
    #[inline(always)]
    pub(crate) fn part<const N: usize>(self, range: Range<usize>) -> Data<'static, N> {
        Data::keyed(self.address, self.len, self.key, range)
    }

    /// The `len` bytes at `offset`, if it has them.
    #[inline(always)]
    pub(crate) fn span(self, offset: usize, len: u32) -> Option<RegionSpan> {
        if self.len.checked_sub(offset)? < len as usize {
            return None;
        }
        Some(RegionSpan {
            address: self.address.wrapping_add(offset as u64),
            len,
            key: self.key,
        })
    }
}

/// Bytes that are known to be inside a region, so that their pieces need no more checks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RegionSpan {
    address: u64,
    len: u32,
    key: LocalKey,
}

impl RegionSpan {
    pub(crate) const EMPTY: Self = Self {
        address: 0,
        len: 0,
        key: LocalKey(0),
    };

    #[inline(always)]
    pub(crate) fn len(self) -> u32 {
        self.len
    }

    /// Splits off its first `most` bytes, or all that it has.
    #[inline(always)]
    pub(crate) fn take(&mut self, most: u32) -> Self {
        let first = Self {
            len: self.len.min(most),
            ..*self
        };
        (self.address, self.len) = (self.address + u64::from(first.len), self.len - first.len);
        first
    }

    #[inline(always)]
    pub(crate) fn data<const N: usize>(self) -> Data<'static, N> {
        let len = self.len as usize;
        Data::keyed(self.address, len, self.key, 0..len)
    }
}
