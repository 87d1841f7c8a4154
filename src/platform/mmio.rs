//! Registers that are mapped into the address space.

#![expect(unsafe_code, reason = "a window stays mapped for good")]

use core::ptr::NonNull;

use volatile_register::{RO, WO};

use super::Registers;

/// A window of memory-mapped registers.
#[derive(Debug)]
pub struct Mmio(NonNull<u8>);

// SAFETY: the window is device memory, where an access from any core is one whole bus transaction.
unsafe impl Send for Mmio {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mmio {}

impl Mmio {
    /// The window that starts at `base`.
    ///
    /// # Safety
    ///
    /// `base` is aligned to 8 bytes, and the registers stay mapped there, on every core, for good.
    pub const unsafe fn new(base: NonNull<u8>) -> Self {
        Self(base)
    }

    /// # Safety
    ///
    /// `offset` is aligned for `T` and inside the window.
    #[inline(always)]
    unsafe fn register<T>(&self, offset: usize) -> &T {
        // SAFETY: the window is mapped for good, and the caller keeps inside it.
        unsafe { self.0.add(offset).cast().as_ref() }
    }
}

// SAFETY: aligned volatile accesses of at most 8 bytes are whole on the 64-bit targets that we
// support, and are not reordered among themselves.
unsafe impl Registers for Mmio {
    #[inline(always)]
    unsafe fn read32(&self, offset: usize) -> u32 {
        // SAFETY: the caller keeps to the window.
        unsafe { self.register::<RO<u32>>(offset).read() }
    }

    #[inline(always)]
    unsafe fn write32(&self, offset: usize, value: u32) {
        // SAFETY: the caller keeps to the window, and answers for the effect.
        unsafe { self.register::<WO<u32>>(offset).write(value) }
    }

    #[inline(always)]
    unsafe fn write64(&self, offset: usize, value: u64) {
        // SAFETY: as in `write32`.
        unsafe { self.register::<WO<u64>>(offset).write(value) }
    }
}
