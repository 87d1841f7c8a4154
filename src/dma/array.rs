//! A program's own tables, sized at run time.

#![expect(
    unsafe_code,
    reason = "an array owns its pages, and has written its first `len` values"
)]

use core::fmt;
use core::future::poll_fn;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::pin::Pin;
use core::ptr::NonNull;

use super::{Memory, MemoryError, Pages};
use crate::sizing::footprint::PAGE;

/// What `Box<[T]>` is on a heap: values in whole pages of static memory, freed when dropped.
pub struct Array<T> {
    _pages: Pages,
    /// Their start, which a datapath cannot afford to work out for each access.
    first: NonNull<T>,
    len: usize,
    values: PhantomData<T>,
}

// SAFETY: as for `Box`: it owns its values.
unsafe impl<T: Send> Send for Array<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Sync> Sync for Array<T> {}

impl Memory {
    /// An array of `len` values, each made by `value` from its index.
    pub fn array<T>(
        self,
        len: usize,
        mut value: impl FnMut(usize) -> T,
    ) -> Result<Array<T>, MemoryError> {
        const { assert!(align_of::<T>() <= PAGE) };
        let pages = Pages::new(self, len.saturating_mul(size_of::<T>()))?;
        let mut array = Array::<T> {
            first: pages.start().cast(),
            _pages: pages,
            len: 0,
            values: PhantomData,
        };
        for index in 0..len {
            // SAFETY: the pages are aligned for `T`, and have room for `len` values.
            unsafe { array.first.add(index).write(value(index)) };
            array.len += 1;
        }
        Ok(array)
    }

    /// What `Box::pin` is on a heap: the future that `make` gives, kept in static memory until it is
    /// dropped. It is for a long-lived future that would take much of the stack.
    // Never inlined, so that the future passes through no frame but this one.
    #[inline(never)]
    pub fn pin<F: Future, M: FnOnce() -> F>(
        self,
        make: M,
    ) -> Result<impl Future<Output = F::Output> + use<F, M>, MemoryError> {
        let mut make = Some(make);
        let mut place = self.array(1, |_| make.take().expect("there is one value")())?;
        Ok(poll_fn(move |context| {
            // SAFETY: nothing else reaches the array, whose value is dropped where it lies.
            unsafe { Pin::new_unchecked(&mut place[0]) }.poll(context)
        }))
    }
}

impl<T> Array<T> {
    fn values(&self) -> NonNull<[T]> {
        NonNull::slice_from_raw_parts(self.first, self.len)
    }
}

impl<T> Deref for Array<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the array owns its pages, and has written this many values.
        unsafe { self.values().as_ref() }
    }
}

impl<T> DerefMut for Array<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { self.values().as_mut() }
    }
}

impl<T> Drop for Array<T> {
    fn drop(&mut self) {
        // SAFETY: as in `deref`, and the values are not used again.
        unsafe { self.values().drop_in_place() };
    }
}

impl<T: fmt::Debug> fmt::Debug for Array<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use core::pin::pin;
    use core::task::{Context, Poll, Waker};
    use std::rc::Rc;

    use super::*;

    #[test]
    fn owns_its_values_and_its_pages() {
        let memory = Memory::new(std::vec![0; 16 * PAGE].leak()).unwrap();
        let (free, counted) = (memory.free_bytes(), Rc::new(()));
        let mut array = memory.array(300, |at| (at, counted.clone())).unwrap();
        array[299].0 += 1;
        assert_eq!((array.len(), array[7].0, array[299].0), (300, 7, 300));
        assert_eq!(memory.free_bytes(), free - 2 * PAGE);
        assert!(memory.array(usize::MAX, |at| at).is_err());
        drop(array);
        assert_eq!((memory.free_bytes(), Rc::strong_count(&counted)), (free, 1));
    }

    #[test]
    fn a_pinned_future_is_small_to_hold_and_gives_its_pages_back() {
        let memory = Memory::new(std::vec![0; 16 * PAGE].leak()).unwrap();
        let (free, counted) = (memory.free_bytes(), Rc::new(()));
        let count = |held: Rc<()>| async move {
            let table = [1u8; 5000];
            let borrowed = &table;
            core::future::ready(()).await;
            borrowed.iter().map(|&one| usize::from(one)).sum::<usize>() + Rc::strong_count(&held)
        };
        let pinned = memory.pin(|| count(counted.clone())).unwrap();
        assert!(size_of_val(&pinned) <= 64 && memory.free_bytes() == free - 2 * PAGE);
        let context = &mut Context::from_waker(Waker::noop());
        assert_eq!(pin!(pinned).poll(context), Poll::Ready(5002));
        drop(memory.pin(|| count(counted.clone())));
        assert_eq!((memory.free_bytes(), Rc::strong_count(&counted)), (free, 1));
    }
}
