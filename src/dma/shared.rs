//! A counted reference to state in static memory.

#![expect(unsafe_code, reason = "the count is the number of references")]

use core::marker::PhantomData;
use core::mem::{ManuallyDrop, offset_of};
use core::ops::Deref;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU64, Ordering, fence};

use super::{Memory, MemoryError, Pages};
use crate::sizing::footprint::{CACHE_LINE, HEADER, PAGE};

/// A value and its count, in the pages that they own.
#[repr(C)]
pub(crate) struct Counted<T: ?Sized> {
    /// Too wide to wrap, however many references are forgotten.
    references: AtomicU64,
    pages: Pages,
    value: T,
}

/// What `Arc` is on a heap. Each value has at least a page to itself.
pub(crate) struct Shared<T: ?Sized>(NonNull<Counted<T>>, PhantomData<T>);

// SAFETY: as for `Arc`: any holder may use the value, and the last one drops it.
unsafe impl<T: ?Sized + Send + Sync> Send for Shared<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: ?Sized + Send + Sync> Sync for Shared<T> {}

impl<T> Shared<T> {
    pub(crate) fn new(memory: Memory, value: T) -> Result<Self, MemoryError> {
        Ok(Self::on(Pages::new(memory, PAGE)?, 0, value))
    }

    /// A value with `bytes` of zeroed table, which `make` is shown and which lives as long.
    pub(crate) fn with_table(
        memory: Memory,
        bytes: usize,
        make: impl FnOnce(NonNull<u8>) -> T,
    ) -> Result<Self, MemoryError> {
        const { assert!(size_of::<Counted<T>>() <= HEADER && align_of::<T>() <= CACHE_LINE) };
        let pages = Pages::new(memory, HEADER + bytes)?;
        let start = pages.colour(HEADER + bytes);
        let value = make(pages.at(start + HEADER, bytes));
        Ok(Self::on(pages, start, value))
    }

    /// Where the table is, if it was made [with one](Self::with_table).
    #[inline(always)]
    pub(crate) fn table(&self) -> NonNull<u8> {
        // SAFETY: every value has that much room in its pages.
        unsafe { self.0.cast().add(HEADER) }
    }

    fn on(pages: Pages, start: usize, value: T) -> Self {
        const { assert!(size_of::<Counted<T>>() <= PAGE && align_of::<T>() <= PAGE) };
        let counted = pages.at(start, size_of::<Counted<T>>()).cast();
        // SAFETY: those bytes are ours, and aligned enough.
        unsafe {
            counted.write(Counted {
                references: AtomicU64::new(1),
                pages,
                value,
            })
        };
        Self(counted, PhantomData)
    }

    /// The same reference, as one to a trait object. Stable Rust coerces only its own pointers, so
    /// the caller does that: `shared.into_dyn::<dyn Trait>(|pointer| pointer)`.
    pub(crate) fn into_dyn<U: ?Sized>(
        self,
        coerce: fn(NonNull<Counted<T>>) -> NonNull<Counted<U>>,
    ) -> Shared<U> {
        const {
            assert!(
                size_of::<NonNull<U>>() > size_of::<usize>(),
                "only a coercion widens a pointer"
            )
        };
        let pointer = ManuallyDrop::new(self).0;
        let wide = coerce(pointer);
        assert_eq!(wide.addr(), pointer.addr());
        Shared(wide, PhantomData)
    }

    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        if !self.is_unique() {
            return None;
        }
        // SAFETY: no other reference exists, and none can be made while this one is borrowed.
        Some(unsafe { &mut self.0.as_mut().value })
    }

    pub(crate) fn as_raw(&self) -> NonNull<T> {
        // SAFETY: the value is at that offset.
        unsafe { self.0.byte_add(offset_of!(Counted<T>, value)).cast() }
    }

    pub(crate) fn into_raw(self) -> NonNull<T> {
        ManuallyDrop::new(self).as_raw()
    }

    /// # Safety
    ///
    /// `value` came from [`Self::into_raw`], and is turned back only once.
    pub(crate) unsafe fn from_raw(value: NonNull<T>) -> Self {
        // SAFETY: the caller's promise.
        let counted = unsafe { value.byte_sub(offset_of!(Counted<T>, value)) };
        Self(counted.cast(), PhantomData)
    }

    /// Counts one more reference, as if `value` had come from [`Self::into_raw`].
    ///
    /// # Safety
    ///
    /// `value` came from [`Self::as_raw`], of a reference that still exists.
    pub(crate) unsafe fn retain(value: NonNull<T>) {
        // SAFETY: the caller's promise, and neither reference is dropped.
        let borrowed = ManuallyDrop::new(unsafe { Self::from_raw(value) });
        borrowed
            .counted()
            .references
            .fetch_add(1, Ordering::Relaxed);
    }
}

impl<T: ?Sized> Shared<T> {
    #[inline(always)]
    fn counted(&self) -> &Counted<T> {
        // SAFETY: our reference keeps it alive.
        unsafe { self.0.as_ref() }
    }

    pub(crate) fn is_unique(&self) -> bool {
        self.counted().references.load(Ordering::Acquire) == 1
    }
}

impl<T: ?Sized> Deref for Shared<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.counted().value
    }
}

impl<T: ?Sized> Clone for Shared<T> {
    fn clone(&self) -> Self {
        self.counted().references.fetch_add(1, Ordering::Relaxed);
        Self(self.0, PhantomData)
    }
}

impl<T: ?Sized> Drop for Shared<T> {
    fn drop(&mut self) {
        if self.counted().references.fetch_sub(1, Ordering::Release) == 1 {
            fence(Ordering::Acquire);
            let counted = self.0.as_ptr();
            // SAFETY: this was the last reference. The pages are freed once the value is gone.
            unsafe {
                let _pages = (&raw const (*counted).pages).read();
                (&raw mut (*counted).value).drop_in_place();
            }
        }
    }
}
