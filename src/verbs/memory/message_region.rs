//! A region of messages, which are parsed and written where they lie.

#![expect(
    unsafe_code,
    reason = "the region is aligned, and no bytes are a slice while a card may write them"
)]

use core::hint::assert_unchecked;
use core::ops::{Deref, Range};
use core::ptr::NonNull;

use super::Region;
use crate::verbs::types::Error;

const ALIGNMENT: usize = 64;

/// A region that the compiler knows to be aligned. For bare aarch64 it would otherwise reach every
/// field a byte at a time. Its accesses need no barrier of their own, since the poll and the post
/// have theirs.
pub(crate) struct MessageRegion(Region);

impl MessageRegion {
    /// It panics unless the region is aligned, as one of static memory is.
    pub(crate) fn new(region: Region) -> Self {
        assert!(region.start().addr().get().is_multiple_of(ALIGNMENT));
        Self(region)
    }

    pub(crate) fn into_inner(self) -> Region {
        self.0
    }

    #[inline(always)]
    fn at(&self, offset: usize, len: usize) -> Result<NonNull<u8>, Error> {
        // SAFETY: `new` has checked it, and the region is never replaced.
        unsafe { assert_unchecked(self.0.start().addr().get().is_multiple_of(ALIGNMENT)) };
        self.0.at(offset, len)
    }

    /// Bytes that no request in flight names. The caller issues a
    /// [read barrier](crate::platform::Barrier::Read) before it has the card write there again.
    #[inline(always)]
    pub(crate) fn received<const N: usize>(&self, offset: usize) -> Result<&[u8; N], Error> {
        // SAFETY: the range is inside the region, `&self` keeps other cores from writing it, and the
        // card has finished with it.
        Ok(unsafe { self.at(offset, N)?.cast().as_ref() })
    }

    /// Writes bytes that a device reads only after a later post.
    #[inline(always)]
    pub(crate) fn stage(&mut self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let to = self.at(offset, bytes.len())?;
        // SAFETY: the range is inside the region, and `&mut self` keeps other cores out.
        unsafe { to.copy_from_nonoverlapping(NonNull::from(bytes).cast(), bytes.len()) };
        Ok(())
    }

    pub(crate) fn clear(&mut self, range: Range<usize>) -> Result<(), Error> {
        self.0.fill(range, 0)
    }
}

impl Deref for MessageRegion {
    type Target = Region;

    #[inline(always)]
    fn deref(&self) -> &Region {
        &self.0
    }
}
