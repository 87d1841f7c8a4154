//! Scatter/gather lists.

#![expect(
    unsafe_code,
    reason = "a list owns its storage, and its first `len` parts"
)]

use core::fmt;
use core::ptr::NonNull;

use super::{Data, Held, MOST_BYTES, Reach, Returned};
use crate::dma::{Handle, Memory, MemoryError, Pool, Pooled, return_to_pool};
use crate::verbs::types::{PostError, Segment};

/// It is followed by `capacity` segments, and then by as many owners.
#[repr(C, align(8))]
struct Header {
    bytes: u32,
    len: u8,
    capacity: u8,
}

/// Several buffers, or parts of buffers and regions, to be sent or received as one message.
///
/// Like a buffer it is one pointer into static memory, and comes back with its completion. It keeps
/// its parts until they are popped, so it can be posted again as it is. A list that is dropped or put
/// back in its pool drops its parts, and its buffers go back to their own pools.
#[doc(alias = "sg_list")]
pub struct List<const N: usize>(NonNull<Header>);

// SAFETY: a list owns its storage and its parts, and they are all `Send`.
unsafe impl<const N: usize> Send for List<N> {}
// SAFETY: a shared list only reads its header.
unsafe impl<const N: usize> Sync for List<N> {}

impl Memory {
    /// A pool of `count` empty lists, each of up to `parts` parts.
    pub fn lists<const N: usize>(
        self,
        count: usize,
        parts: u8,
    ) -> Result<Pool<List<N>>, MemoryError> {
        let bytes = size_of::<Header>() + usize::from(parts) * size_of::<(Segment, Held)>();
        // SAFETY: each item has room for this header and for that many parts.
        unsafe {
            Pool::new(self, count, bytes, |item| {
                item.cast().write(Header {
                    bytes: 0,
                    len: 0,
                    capacity: parts,
                });
            })
        }
    }
}

impl<const N: usize> List<N> {
    /// Appends a part. It is refused if the list is full or would reach 2 GiB, or if the part is
    /// empty, out of bounds, or itself a list.
    pub fn push<'a>(&mut self, part: impl Into<Data<'a, N>>) -> Result<(), Data<'a, N>> {
        let (part, index) = (part.into(), self.len());
        let fits = (1..=MOST_BYTES - self.bytes()).contains(&part.len);
        if !fits || part.is_list() || index == self.header().capacity.into() {
            return Err(part);
        }
        // SAFETY: we own the storage, and `index` is below its capacity.
        unsafe {
            let header = self.0.as_mut();
            header.bytes += part.len as u32;
            header.len += 1;
            self.segments().cast().add(index).write(part.segment());
            self.owners().add(index).write(part.into_held());
        }
        Ok(())
    }

    /// Removes the last part, and gives back its memory.
    pub fn pop(&mut self) -> Option<Returned<N>> {
        let index = self.len().checked_sub(1)?;
        // SAFETY: we own the storage, so no request names it, and `push` wrote this part.
        unsafe {
            let bytes = self.segments().as_ref()[index].len;
            let header = self.0.as_mut();
            header.bytes -= bytes;
            header.len -= 1;
            Some(self.owners().add(index).read().release())
        }
    }

    /// The number of parts.
    pub fn len(&self) -> usize {
        self.header().len.into()
    }

    /// Whether it has no parts.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes in all its parts.
    pub fn bytes(&self) -> usize {
        self.header().bytes as usize
    }

    pub(super) fn check_within(&self, reach: Reach<'_>) -> Result<(), PostError> {
        // SAFETY: `push` wrote that many.
        let owners = unsafe { NonNull::slice_from_raw_parts(self.owners(), self.len()).as_ref() };
        owners
            .iter()
            .try_for_each(|part| match (part.region(), part.pointer()) {
                // SAFETY: the part holds a reference.
                (Some(key), _) => reach.check_key(unsafe { key.as_ref() }),
                (None, Some(buffer)) => reach.check_buffer(buffer.as_ptr()),
                (None, None) => Ok(()),
            })
    }

    fn header(&self) -> &Header {
        // SAFETY: we own the storage.
        unsafe { self.0.as_ref() }
    }

    pub(in crate::verbs) fn segments(&self) -> NonNull<[Segment]> {
        // SAFETY: the segments follow the header.
        NonNull::slice_from_raw_parts(unsafe { self.0.add(1).cast() }, self.len())
    }

    fn owners(&self) -> NonNull<Held> {
        // SAFETY: the owners follow the segments.
        unsafe {
            self.segments()
                .cast::<Segment>()
                .add(self.header().capacity.into())
                .cast()
        }
    }
}

impl<const N: usize> Pooled for List<N> {}

impl<const N: usize> Handle for List<N> {
    fn address(&self) -> NonNull<u8> {
        self.0.cast()
    }

    unsafe fn at(address: NonNull<u8>) -> Self {
        Self(address.cast())
    }

    fn clear(&mut self) {
        while self.pop().is_some() {}
    }
}

impl<const N: usize> Drop for List<N> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this was the list's only handle.
        unsafe { discard(self.address()) }
    }
}

/// It takes only the address, so that a handle need not be in memory to be dropped.
///
/// # Safety
///
/// The list there has no handle.
#[cold]
#[inline(never)]
unsafe fn discard(list: NonNull<u8>) {
    // SAFETY: the caller's promise. Its buffers' size does not matter to dropping them.
    unsafe {
        let mut list = List::<0>::at(list);
        list.clear();
        return_to_pool(list.into_address());
    }
}

impl<const N: usize> fmt::Debug for List<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "List({} parts, {} bytes)", self.len(), self.bytes())
    }
}
