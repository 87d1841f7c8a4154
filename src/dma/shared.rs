//! A counted reference to state in static memory.

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Deref;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering, fence};

use super::{Memory, MemoryError, Pages};
use crate::sizing::footprint::{HEADER, PAGE};

/// The value comes first, so that a pointer to it is a pointer to this, and is aligned to a page.
#[repr(C)]
struct Counted<T> {
    value: T,
    /// Too wide to wrap, however many references are forgotten.
    references: AtomicU64,
    pages: Pages,
}

/// What `Arc` is on a heap.
pub(crate) struct Shared<T>(NonNull<Counted<T>>, PhantomData<T>);

// SAFETY: as for `Arc`: any holder may use the value, and the last one drops it.
unsafe impl<T: Send + Sync> Send for Shared<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// Puts a value on a page of its own.
    pub(crate) fn new(memory: Memory, value: T) -> Result<Self, MemoryError> {
        Ok(Self::on(Pages::new(memory, PAGE)?, value))
    }

    /// A value with `bytes` of zeroed table, which `make` is shown and which lives as long.
    pub(crate) fn with_table(
        memory: Memory,
        bytes: usize,
        make: impl FnOnce(NonNull<u8>) -> T,
    ) -> Result<Self, MemoryError> {
        const { assert!(size_of::<Counted<T>>() <= HEADER) };
        let pages = Pages::new(memory, HEADER + bytes)?;
        // SAFETY: the pages are at least this long.
        let value = make(unsafe { pages.start().add(HEADER) });
        Ok(Self::on(pages, value))
    }

    fn on(pages: Pages, value: T) -> Self {
        const { assert!(size_of::<Counted<T>>() <= PAGE && align_of::<T>() <= PAGE) };
        let counted = pages.start().cast();
        // SAFETY: the first page is ours, and large and aligned enough.
        unsafe {
            counted.write(Counted {
                value,
                references: AtomicU64::new(1),
                pages,
            })
        };
        Self(counted, PhantomData)
    }

    fn counted(&self) -> &Counted<T> {
        // SAFETY: our reference keeps it alive.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn is_unique(&self) -> bool {
        self.counted().references.load(Ordering::Acquire) == 1
    }

    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        if !self.is_unique() {
            return None;
        }
        // SAFETY: no other reference exists, and none can be made while this one is borrowed.
        Some(unsafe { &mut self.0.as_mut().value })
    }

    pub(crate) fn as_raw(&self) -> NonNull<T> {
        self.0.cast()
    }

    pub(crate) fn into_raw(self) -> NonNull<T> {
        ManuallyDrop::new(self).as_raw()
    }

    /// Counts one more reference, as if `value` had come from [`Self::into_raw`].
    ///
    /// # Safety
    ///
    /// `value` came from [`Self::as_raw`], of a reference that still exists.
    pub(crate) unsafe fn retain(value: NonNull<T>) {
        // SAFETY: the caller's promise.
        unsafe { value.cast::<Counted<T>>().as_ref() }
            .references
            .fetch_add(1, Ordering::Relaxed);
    }

    /// # Safety
    ///
    /// `value` came from [`Self::into_raw`], and is turned back only once.
    pub(crate) unsafe fn from_raw(value: NonNull<T>) -> Self {
        Self(value.cast(), PhantomData)
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        self.counted().references.fetch_add(1, Ordering::Relaxed);
        Self(self.0, PhantomData)
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        if self.counted().references.fetch_sub(1, Ordering::Release) == 1 {
            fence(Ordering::Acquire);
            // SAFETY: this was the last reference. The value is dropped before its pages, and both
            // are moved off those pages first.
            drop(unsafe { self.0.read() });
        }
    }
}
