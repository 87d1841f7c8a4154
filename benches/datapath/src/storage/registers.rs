//! Registers in ordinary memory, with a journal of what is written to them. Many doorbells share one
//! register, so the register itself would show only the last.

use core::ptr;

use bluebell::platform::{Mmio, Registers};

use crate::null_card::At;

const KEPT_WRITES: usize = 256;

/// A page that has a count of writes, and then the latest values. One thread uses it at a time.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Journal(*mut u64);

// SAFETY: a journal goes to another thread only with the CQ whose doorbells it records.
unsafe impl Send for Journal {}
// SAFETY: as for `Send`.
unsafe impl Sync for Journal {}

impl Journal {
    /// # Safety
    ///
    /// The page is zeroed or is a journal's, and outlives every use of this.
    pub(super) unsafe fn at(page: At) -> Self {
        Self(ptr::with_exposed_provenance_mut(page.0))
    }

    #[inline(always)]
    pub(super) fn count(self) -> u64 {
        // SAFETY: the promise that `at` was given.
        unsafe { self.0.read() }
    }

    #[inline(always)]
    fn place(self, nth: u64) -> *mut u64 {
        self.0.wrapping_add(1 + nth as usize % KEPT_WRITES)
    }

    #[inline(always)]
    fn append(self, value: u64) {
        let count = self.count();
        // SAFETY: as in `count`.
        unsafe {
            self.place(count).write(value);
            self.0.write(count.wrapping_add(1));
        }
    }

    /// The value of a write, as it crossed the bus.
    pub(super) fn get(self, nth: u64) -> u64 {
        assert!(self.count() - nth <= KEPT_WRITES as u64, "it is not kept");
        // SAFETY: as in `count`.
        unsafe { self.place(nth).read() }
    }
}

pub(super) struct JournalledRegisters(pub(super) Mmio, pub(super) Journal);

// SAFETY: each access is `Mmio`'s.
unsafe impl Registers for JournalledRegisters {
    #[inline(always)]
    unsafe fn read32(&self, offset: usize) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.0.read32(offset) }
    }

    #[inline(always)]
    unsafe fn write32(&self, offset: usize, value: u32) {
        self.1.append(value.into());
        // SAFETY: the caller's promise.
        unsafe { self.0.write32(offset, value) }
    }

    #[inline(always)]
    unsafe fn write64(&self, offset: usize, value: u64) {
        self.1.append(value);
        // SAFETY: the caller's promise.
        unsafe { self.0.write64(offset, value) }
    }
}
