//! The common buffer: one pointer, with its size in its type.

#![expect(unsafe_code, reason = "a buffer is the only handle to its bytes")]

use core::fmt;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::{Handle, Memory, MemoryError, Pool, Pooled, return_to_pool};

/// `N` bytes of static memory, aligned to 64. A post takes it, and the completion gives it back.
///
/// A dropped buffer goes back to its [`Pool`], from any core. That takes a lock, so a loop that
/// must be fast calls [`Pool::put`].
pub struct Buffer<const N: usize>(NonNull<[u8; N]>);

// SAFETY: a buffer owns its bytes, as a `&'static mut [u8; N]` does.
unsafe impl<const N: usize> Send for Buffer<N> {}
// SAFETY: as for `Send`.
unsafe impl<const N: usize> Sync for Buffer<N> {}

impl Memory {
    /// A pool of `count` zeroed buffers of `N` bytes.
    pub fn buffers<const N: usize>(self, count: usize) -> Result<Pool<Buffer<N>>, MemoryError> {
        const {
            assert!(
                N > 0 && N < 1 << 31,
                "a buffer has from 1 byte to just under 2 GiB"
            )
        };
        // SAFETY: a buffer is any `N` initialised bytes.
        unsafe { Pool::new(self, count, N, |_| ()) }
    }
}

impl<const N: usize> Pooled for Buffer<N> {}

impl<const N: usize> Handle for Buffer<N> {
    #[inline(always)]
    fn address(&self) -> NonNull<u8> {
        self.0.cast()
    }

    #[inline(always)]
    unsafe fn at(address: NonNull<u8>) -> Self {
        Self(address.cast())
    }
}

impl<const N: usize> Drop for Buffer<N> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: every buffer is of a pool, and this was its only handle.
        unsafe { return_to_pool(self.address()) }
    }
}

impl<const N: usize> Deref for Buffer<N> {
    type Target = [u8; N];

    #[inline(always)]
    fn deref(&self) -> &[u8; N] {
        // SAFETY: whoever has the handle owns the bytes. A queue gives it up only once the card is
        // done with them.
        unsafe { self.0.as_ref() }
    }
}

impl<const N: usize> DerefMut for Buffer<N> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8; N] {
        // SAFETY: as in `deref`.
        unsafe { self.0.as_mut() }
    }
}

impl<const N: usize> fmt::Debug for Buffer<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer<{N}>({:p})", self.0)
    }
}
