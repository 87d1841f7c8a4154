//! A range of addresses, in the form that takes one comparison.

use core::ptr::NonNull;

#[derive(Clone, Copy)]
pub(crate) struct Span {
    minus_start: usize,
    len: usize,
}

impl Span {
    pub(crate) const EMPTY: Self = Self {
        minus_start: 0,
        len: 0,
    };

    pub(super) fn new(start: NonNull<u8>, len: usize) -> Self {
        Self {
            minus_start: start.addr().get().wrapping_neg(),
            len,
        }
    }

    /// Never true of null.
    #[inline(always)]
    pub(crate) fn contains(self, address: *mut u8) -> bool {
        address.addr().wrapping_add(self.minus_start) < self.len
    }
}
