//! Runs of pages: the CPU's own, and those that a device knows of.

#![expect(
    unsafe_code,
    reason = "a run of pages is inside the memory, and has one owner"
)]

use core::mem::{self, ManuallyDrop};
use core::ops::{Deref, Range};
use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;

use super::{Epoch, Memory, MemoryError};
use crate::sizing::footprint::{CACHE_LINE, PAGE};

/// Adjacent pages, zeroed at first and freed when dropped.
#[derive(Debug)]
pub(crate) struct Pages {
    pub(super) memory: Memory,
    indices: Range<usize>,
}

impl Pages {
    /// At least one page, and enough for `bytes`.
    pub(crate) fn new(memory: Memory, bytes: usize) -> Result<Self, MemoryError> {
        let count = bytes.div_ceil(PAGE).max(1);
        let first = memory
            .map()
            .claim(count)
            .map_err(|longest| MemoryError::Short {
                needed: count.saturating_mul(PAGE),
                longest: longest * PAGE,
            })?;
        let pages = Self {
            memory,
            indices: first..first + count,
        };
        // SAFETY: we have just claimed these pages.
        unsafe { pages.start().write_bytes(0, pages.len()) };
        Ok(pages)
    }

    pub(crate) fn start(&self) -> NonNull<u8> {
        self.at(0, 0)
    }

    /// The address of `bytes` bytes at `offset`. It panics unless they are inside the pages.
    pub(crate) fn at(&self, offset: usize, bytes: usize) -> NonNull<u8> {
        assert!(offset <= self.len() && bytes <= self.len() - offset);
        let extent = self.memory.extent().cast::<u8>();
        // SAFETY: just checked, and the map hands out only pages inside the extent.
        unsafe { extent.add(self.indices.start * PAGE + offset) }
    }

    pub(crate) fn len(&self) -> usize {
        self.indices.len() * PAGE
    }

    /// An offset, in whole cache lines, at which `bytes` still fit. Each run of pages has its own.
    ///
    /// Whatever starts a page falls in the same few sets of every cache, where a thousand of a kind
    /// evict each other. So state that the datapath touches is moved into the room that is spare.
    pub(crate) fn colour(&self, bytes: usize) -> usize {
        // Runs of one size come at even steps, which the golden ratio spreads over any range.
        let fraction = (self.indices.start as u32).wrapping_mul(0x9e37_79b9) as usize;
        let colours = (self.len() - bytes) / CACHE_LINE + 1;
        ((fraction * colours) >> u32::BITS) * CACHE_LINE
    }

    /// Marks the pages as about to be named to a device of their memory.
    pub(super) fn lend(self, epoch: Epoch) -> Lent {
        Lent {
            epoch,
            pages: ManuallyDrop::new(self),
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        self.memory.map().free(self.indices.clone());
    }
}

/// Pages that a device may read and write. Dropped, they stay out of use until it has been reset.
#[derive(Debug)]
pub(crate) struct Lent {
    pages: ManuallyDrop<Pages>,
    epoch: Epoch,
}

impl Lent {
    /// The pages, for the control path to fill a table in place.
    pub(crate) fn words(&self) -> &[AtomicU64] {
        let first = self.start().cast();
        // SAFETY: the pages are ours, aligned and initialised, and no reference to plain bytes in
        // them exists while they are lent.
        unsafe { NonNull::slice_from_raw_parts(first, self.len() / size_of::<u64>()).as_ref() }
    }

    /// The device that had the pages has let go of them, and this one is about to be told of them.
    pub(super) fn lend_again(&mut self, epoch: Epoch) {
        self.epoch = epoch;
    }

    /// # Safety
    ///
    /// The device has let go of these pages, or never heard of them.
    pub(crate) unsafe fn reclaim(self) -> Pages {
        let pages = Pages {
            memory: self.pages.memory,
            indices: self.pages.indices.clone(),
        };
        mem::forget(self);
        pages
    }
}

impl Deref for Lent {
    type Target = Pages;

    fn deref(&self) -> &Pages {
        &self.pages
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let (mut map, pages) = (self.pages.memory.map(), self.pages.indices.clone());
        if self.epoch.is_over() {
            map.free(pages)
        } else {
            map.orphan(self.epoch.device(), pages)
        }
    }
}
