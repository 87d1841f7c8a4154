//! The card's registers, outside the datapath.

#![expect(unsafe_code, reason = "every offset is checked against its page")]

use crate::platform::{Bar, Barrier, Caching, Platform, PlatformError, Registers};
use crate::sizing::footprint::PAGE;

/// Maps one 4 KiB page of a BAR.
///
/// A page keeps one caching for as long as the queue that it was allotted to exists, and the card's
/// own registers are always uncached.
pub(crate) fn map_page<P: Platform>(
    platform: &P,
    bar: Bar,
    page: usize,
    caching: Caching,
) -> Result<P::Registers, PlatformError> {
    let start = page * PAGE;
    // SAFETY: as said above.
    unsafe { platform.registers(bar, start..start + PAGE, caching) }
}

/// One uncached page of big-endian registers, which checks every offset.
///
/// A write can make the card read or write memory, but only at addresses that a command has given
/// it. The drivers put only lent pages in commands, so that is sound whatever is written here.
pub(crate) struct RegisterPage<R>(R);

impl<R: Registers> RegisterPage<R> {
    pub(crate) fn map(
        platform: &impl Platform<Registers = R>,
        bar: Bar,
        page: usize,
    ) -> Result<Self, PlatformError> {
        map_page(platform, bar, page, Caching::Uncached).map(Self)
    }

    pub(crate) fn read(&self, offset: usize) -> u32 {
        // SAFETY: the offset is checked.
        u32::from_be(unsafe { self.0.read32(checked(offset)) })
    }

    pub(crate) fn write(&self, offset: usize, value: u32) {
        // SAFETY: the offset is checked, and see the type's comment.
        unsafe { self.0.write32(checked(offset), value.to_be()) };
    }

    pub(crate) fn barrier(&self, barrier: Barrier) {
        self.0.barrier(barrier);
    }
}

#[cfg(test)]
impl<R> RegisterPage<R> {
    pub(super) fn of(registers: R) -> Self {
        Self(registers)
    }
}

#[inline]
fn checked(offset: usize) -> usize {
    assert!(offset < PAGE && offset.is_multiple_of(size_of::<u32>()));
    offset
}
