//! A fixed set of buffers or lists, carved out together and freed together.

#![expect(unsafe_code, reason = "an item is on the stack, or has one handle")]

use core::fmt;
use core::hint::cold_path;
use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ptr::{self, NonNull};

use super::pool_header::{PoolHeader, StackEntry};
use super::{Buffer, Memory, MemoryError, Pages, Span};
use crate::locals::{Cached, in_register};
use crate::sizing::footprint;

/// Each item has cache lines of its own, which also leaves its address six bits for tags.
pub(crate) const ITEM_ALIGN: usize = 64;

/// The one owner of an item in static memory.
pub(crate) trait Handle: Sized {
    fn address(&self) -> NonNull<u8>;

    /// Gives the handle up, and leaves the item to whoever has its address.
    #[inline(always)]
    fn into_address(self) -> NonNull<u8> {
        ManuallyDrop::new(self).address()
    }

    /// Lets go of whatever the item holds, so that its next user finds none of it.
    #[inline(always)]
    fn clear(&mut self) {}

    /// # Safety
    ///
    /// `address` is that of such an item, and no other handle to it exists.
    unsafe fn at(address: NonNull<u8>) -> Self;
}

/// What a [`Pool`] can hold: a [`Buffer`](crate::Buffer) or a [`List`](crate::List).
#[expect(private_bounds, reason = "sealed")]
pub trait Pooled: Handle {}

/// A stack of free items.
///
/// An item that is dropped comes back by itself. A pool may be dropped while items are out: they stay
/// valid, and its memory is freed with the last.
pub struct Pool<T: Pooled> {
    span: Span,
    /// The stack of addresses grows downwards from here, where the pool's [`PoolHeader`] starts.
    bottom: StackEntry,
    top: StackEntry,
    capacity: usize,
    items: PhantomData<T>,
}

// SAFETY: the pointers are into pages that are kept for the pool.
unsafe impl<T: Pooled + Send> Send for Pool<T> {}
// SAFETY: a shared pool gives out only its counts.
unsafe impl<T: Pooled> Sync for Pool<T> {}

impl<T: Pooled> Pool<T> {
    /// # Safety
    ///
    /// `bytes` zeroed bytes are a valid `T` once `prepare` has seen them.
    pub(crate) unsafe fn new(
        memory: Memory,
        count: usize,
        bytes: usize,
        prepare: impl Fn(NonNull<u8>),
    ) -> Result<Self, MemoryError> {
        let stride = bytes.next_multiple_of(ITEM_ALIGN);
        let pages = Pages::new(memory, footprint::pool_bytes(count, bytes))?;
        let first_item = pages.start();
        // SAFETY: the pages have room for the items, the stack and the header.
        let (top, bottom) = unsafe {
            let top = first_item.add(count * stride).cast::<NonNull<u8>>();
            for index in 0..count {
                let item = first_item.add(index * stride);
                prepare(item);
                top.add(index).write(item);
            }
            let bottom = top.add(count);
            PoolHeader::open(pages, top, bottom);
            (top, bottom)
        };
        Ok(Self {
            span: Span::new(first_item, count * stride),
            bottom,
            top,
            capacity: count,
            items: PhantomData,
        })
    }

    /// Takes an item out, if any is left.
    #[inline(always)]
    pub fn get(&mut self) -> Option<T> {
        self.local().get()
    }

    /// Puts an item back, or refuses one that came from another pool. A list's parts are dropped.
    /// `None` changes nothing, so `pool.put(done.into_buffer())` suits any completion.
    #[inline(always)]
    pub fn put(&mut self, item: impl Into<Option<T>>) -> Result<(), T> {
        self.local().put(item)
    }

    /// The same pool, for one loop: held in a local variable, it stays in the CPU's registers.
    #[inline(always)]
    pub fn local(&mut self) -> LocalPool<'_, T> {
        LocalPool {
            span: self.span,
            bottom: self.bottom,
            top: Cached::take(&mut self.top, self.bottom),
            items: PhantomData,
        }
    }

    /// The items that are in the pool now, with those that were dropped.
    pub fn available(&self) -> usize {
        // SAFETY: we have not left our header.
        self.stacked() + unsafe { PoolHeader::waiting(self.bottom) }
    }

    fn stacked(&self) -> usize {
        (self.bottom.addr().get() - self.top.addr().get()) / size_of::<NonNull<u8>>()
    }

    /// The items that the pool was made with.
    pub fn capacity(&self) -> usize {
        self.capacity
    }
}

impl<const M: usize> Pool<Buffer<M>> {
    /// Gives a buffer of this pool its full size again, after it was posted as a
    /// [large part](Buffer::large_part). It refuses a buffer of another pool.
    #[inline(always)]
    pub fn claim<const N: usize>(&self, buffer: Buffer<N>) -> Result<Buffer<M>, Buffer<N>> {
        // SAFETY: the span is ours.
        unsafe { claim(self.span, buffer) }
    }
}

impl<const M: usize> LocalPool<'_, Buffer<M>> {
    /// As [`Pool::claim`].
    #[inline(always)]
    pub fn claim<const N: usize>(&self, buffer: Buffer<N>) -> Result<Buffer<M>, Buffer<N>> {
        // SAFETY: the span is our pool's.
        unsafe { claim(self.span, buffer) }
    }
}

/// # Safety
///
/// `items` is the span of a live pool of `Buffer<M>`.
#[inline(always)]
unsafe fn claim<const M: usize, const N: usize>(
    items: Span,
    buffer: Buffer<N>,
) -> Result<Buffer<M>, Buffer<N>> {
    match items.contains(buffer.address().as_ptr()) {
        // SAFETY: a handle is to the start of an item, and this one's is that pool's.
        true => Ok(unsafe { Buffer::at(buffer.into_address()) }),
        false => Err(buffer),
    }
}

/// A borrowed [`Pool`], from [`Pool::local`]. Forgetting it loses the items that are in it.
pub struct LocalPool<'a, T: Pooled> {
    span: Span,
    bottom: StackEntry,
    top: Cached<'a, StackEntry>,
    items: PhantomData<&'a mut Pool<T>>,
}

// SAFETY: it stands for a `&mut Pool<T>`.
unsafe impl<T: Pooled + Send> Send for LocalPool<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Pooled> Sync for LocalPool<'_, T> {}

impl<T: Pooled> LocalPool<'_, T> {
    /// Takes an item out, if any is left.
    #[inline(always)]
    pub fn get(&mut self) -> Option<T> {
        if *self.top == self.bottom {
            cold_path();
            // SAFETY: we stand for the pool, and a dropped item has no handle.
            return unsafe { PoolHeader::collect(self.bottom).map(|item| T::at(item)) };
        }
        // SAFETY: the stack is not empty. It held this item's only handle, and no longer does.
        unsafe {
            let item = T::at(self.top.read());
            *self.top = self.top.add(1);
            Some(item)
        }
    }

    /// As [`Pool::put`].
    #[inline(always)]
    pub fn put(&mut self, item: impl Into<Option<T>>) -> Result<(), T> {
        let address = item
            .into()
            .map_or(0, |item| item.into_address().expose_provenance().get());
        // In one register, or the compiler may test for `None` apart.
        let address = ptr::with_exposed_provenance_mut(in_register(address));
        if !self.span.contains(address) {
            cold_path();
            // SAFETY: it is the handle that we were given.
            return NonNull::new(address).map_or(Ok(()), |item| Err(unsafe { T::at(item) }));
        }
        // SAFETY: it is one of ours and was not on the stack, which therefore has room.
        unsafe {
            let mut item = T::at(NonNull::new_unchecked(address));
            item.clear();
            *self.top = self.top.sub(1);
            self.top.write(item.into_address());
        }
        Ok(())
    }
}

impl<T: Pooled> fmt::Debug for LocalPool<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalPool").finish_non_exhaustive()
    }
}

impl<T: Pooled> Drop for Pool<T> {
    fn drop(&mut self) {
        // SAFETY: we leave only now.
        unsafe { PoolHeader::leave(self.bottom, self.capacity - self.stacked()) }
    }
}

impl<T: Pooled> fmt::Debug for Pool<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pool({} of {})", self.available(), self.capacity)
    }
}
