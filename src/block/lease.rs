//! What a disk lends to one operation.

use crate::Region;
use crate::verbs::{RegionHandle, RegionSpan};

/// A disk's promise to take one operation, and the memory for that operation's data.
///
/// A memory-mapped disk names the blocks themselves, and any other names staging memory. The card
/// moves the data straight between that memory and the host.
#[derive(Debug)]
#[doc(alias = "Ticket")]
#[must_use = "a disk gets its room back only when the lease is released"]
pub struct Lease {
    token: u64,
    region: RegionHandle,
    offset: usize,
}

impl Lease {
    /// For an operation whose data is at `offset` in `region`. `token` is the disk's own name for
    /// the operation.
    ///
    /// The region belongs to the target's protection domain, and must stay registered until the
    /// lease is released. Otherwise the transfer fails, and with it the host's connection.
    pub fn new(token: u64, region: &Region, offset: usize) -> Self {
        Self::within(token, region.handle(), offset)
    }

    /// For an operation that has no data, such as a flush.
    pub const fn without_data(token: u64) -> Self {
        Self {
            token,
            region: RegionHandle::EMPTY,
            offset: 0,
        }
    }

    #[inline]
    pub(super) fn within(token: u64, region: RegionHandle, offset: usize) -> Self {
        Self {
            token,
            region,
            offset,
        }
    }

    /// The name that the disk gave the operation.
    pub const fn token(&self) -> u64 {
        self.token
    }

    /// Where in its region the data starts.
    pub const fn offset(&self) -> usize {
        self.offset
    }

    /// The first `len` bytes of its memory, if its region has them.
    #[inline]
    pub(crate) fn span(&self, len: u32) -> Option<RegionSpan> {
        self.region.span(self.offset, len)
    }
}
