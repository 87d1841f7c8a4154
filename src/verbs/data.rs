//! The local memory that a request names, and how it comes back.

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::slice;

use super::backend::{LocalKey, Segment};
use super::held::{Form, Held};
use super::public::List;
use super::region::Anchor;
use crate::Buffer;
use crate::dma::{Handle, Shared};

/// A segment's length has 31 bits.
pub(super) const MOST_BYTES: usize = (1 << 31) - 1;

/// The memory that a request took, on its way back.
#[derive(Debug)]
#[non_exhaustive]
pub enum Returned<const N: usize> {
    /// The request named no memory, inline data, or part of a region.
    Nothing,
    /// The whole buffer, even if only part was named.
    Buffer(Buffer<N>),
    /// A list, with its parts still in it.
    List(List<N>),
}

impl<const N: usize> Returned<N> {
    /// The buffer, if that is what came back.
    #[inline(always)]
    pub fn into_buffer(self) -> Option<Buffer<N>> {
        match self {
            Self::Buffer(buffer) => Some(buffer),
            Self::Nothing | Self::List(_) => None,
        }
    }
}

/// What a request owns or borrows before it is posted. It has no lifetime, so that its destructor
/// holds no borrow open.
#[derive(Debug)]
struct Owner {
    /// Kept apart from the pointer, so that the compiler can see it through an inlined post.
    form: Form,
    pointer: *mut u8,
}

impl Drop for Owner {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: these are an owner's parts, and it is gone.
        unsafe { discard(self.form, self.pointer) }
    }
}

/// One call with no reference in it, so that a request need not be in memory to be dropped.
///
/// # Safety
///
/// The arguments are those of an [`Owner`] that is not used again.
#[cold]
#[inline(never)]
unsafe fn discard(form: Form, pointer: *mut u8) {
    // SAFETY: the form says which handle the pointer was, and size does not matter to a drop.
    unsafe {
        match form {
            Form::Buffer => drop(Buffer::<0>::at(NonNull::new_unchecked(pointer))),
            Form::List => drop(List::<0>::at(NonNull::new_unchecked(pointer))),
            Form::Unowned | Form::Region | Form::Inline | Form::Keyed => {}
        }
    }
}

/// The local memory of one request. If it is dropped unposted, so is its buffer or list.
///
/// It is a whole [`Buffer`] or a [`List`], through `From`; a [`Buffer::part`] or a
/// [`Region::part`](crate::Region::part); or [`Data::none`].
#[derive(Debug)]
#[must_use = "it does nothing until it is posted"]
pub struct Data<'a, const N: usize> {
    owner: Owner,
    address: u64,
    /// Over [`MOST_BYTES`] if the range was out of bounds.
    pub(super) len: usize,
    /// A region's. Static memory has the queue's.
    key: LocalKey,
    /// A region, like inline bytes, is only borrowed until the post.
    region: PhantomData<&'a Anchor>,
}

// SAFETY: what `owner` owns is `Send`, and what it borrows is `Sync`.
unsafe impl<const N: usize> Send for Data<'_, N> {}

#[inline(always)]
fn len_within(range: &Range<usize>, bound: usize) -> usize {
    if range.start <= range.end && range.end <= bound {
        range.end - range.start
    } else {
        usize::MAX
    }
}

impl<'a, const N: usize> Data<'a, N> {
    #[inline(always)]
    const fn new(form: Form, pointer: *mut u8, address: u64, len: usize) -> Self {
        Self {
            owner: Owner { form, pointer },
            address,
            len,
            key: LocalKey(0),
            region: PhantomData,
        }
    }

    /// No memory: a message of no bytes, or a receive for a WRITE with immediate data.
    #[inline(always)]
    pub const fn none() -> Self {
        Self::new(Form::Unowned, ptr::null_mut(), 0, 0)
    }

    /// Static memory that the caller keeps the books for. Nothing comes back with the completion.
    ///
    /// # Safety
    ///
    /// The caller owns `bytes`, which are part of a [`Buffer`] or [`Block`](crate::Block) of the
    /// card's [`Memory`](crate::Memory). From the post to its completion, nothing frees or writes
    /// them, and nothing reads them if the request writes them.
    #[inline(always)]
    pub unsafe fn raw(bytes: NonNull<[u8]>) -> Self {
        let address = bytes.cast::<u8>().as_ptr().expose_provenance() as u64;
        Self::new(Form::Unowned, ptr::null_mut(), address, bytes.len())
    }

    #[inline(always)]
    pub(super) fn inline(bytes: &'a [u8]) -> Self {
        Self::new(Form::Inline, bytes.as_ptr().cast_mut(), 0, bytes.len())
    }

    pub(super) fn of_region(
        anchor: &'a Shared<Anchor>,
        start: u64,
        key: LocalKey,
        range: Range<usize>,
    ) -> Self {
        let address = start.wrapping_add(range.start as u64);
        let len = len_within(&range, anchor.len);
        Self {
            key,
            ..Self::new(Form::Region, anchor.as_raw().cast().as_ptr(), address, len)
        }
    }

    #[inline(always)]
    pub(super) fn keyed(start: u64, bound: usize, key: LocalKey, range: Range<usize>) -> Self {
        let address = start.wrapping_add(range.start as u64);
        Self {
            key,
            ..Self::new(
                Form::Keyed,
                ptr::null_mut(),
                address,
                len_within(&range, bound),
            )
        }
    }

    #[inline(always)]
    pub(super) fn form(&self) -> Form {
        self.owner.form
    }

    /// Says again, as a constant, that it is a buffer.
    #[inline(always)]
    pub(super) fn known_as_buffer(&mut self) {
        debug_assert_eq!(self.form(), Form::Buffer);
        self.owner.form = Form::Buffer;
    }

    /// Gives the memory back unposted.
    pub fn into_memory(self) -> Returned<N> {
        // SAFETY: the card never saw it.
        unsafe { self.into_held().release() }
    }

    #[inline(always)]
    pub(super) fn into_held(self) -> Held {
        let Owner { form, pointer } = *ManuallyDrop::new(self.owner);
        match form {
            Form::Unowned | Form::Inline | Form::Keyed => return Held::NOTHING,
            // SAFETY: we borrow a reference to the anchor, and this makes one of our own.
            Form::Region => unsafe {
                Shared::<Anchor>::retain(NonNull::new_unchecked(pointer).cast())
            },
            Form::Buffer | Form::List => {}
        }
        Held(pointer).with(form as usize)
    }

    #[inline(always)]
    pub(super) fn is_whole_buffer(&self) -> bool {
        self.form() == Form::Buffer && self.len == N
    }

    /// Whether it is one run of registered memory, neither empty nor out of bounds.
    #[inline(always)]
    pub(super) fn is_one_segment(&self) -> bool {
        matches!(
            self.form(),
            Form::Buffer | Form::Region | Form::Unowned | Form::Keyed
        ) && (1..=MOST_BYTES).contains(&self.len)
    }

    #[inline(always)]
    pub(super) fn segment(&self) -> Segment {
        Segment {
            address: self.address,
            len: self.len as u32,
            key: matches!(self.form(), Form::Region | Form::Keyed).then_some(self.key),
        }
    }

    /// The segments of a list. Anything else has none.
    #[inline(always)]
    pub(super) fn listed(&self) -> &[Segment] {
        match NonNull::new(self.owner.pointer) {
            // SAFETY: we own the list, and nothing can change it while we are borrowed.
            Some(list) if self.form() == Form::List => unsafe {
                ManuallyDrop::new(List::<N>::at(list)).segments().as_ref()
            },
            _ => &[],
        }
    }

    /// Inline bytes, unless there are none.
    #[inline(always)]
    pub(super) fn inlined(&self) -> Option<&[u8]> {
        let has_bytes = self.form() == Form::Inline && self.len > 0;
        // SAFETY: these are the parts of the slice that we borrow.
        has_bytes.then(|| unsafe { slice::from_raw_parts(self.owner.pointer, self.len) })
    }
}

impl<const N: usize> Buffer<N> {
    /// Names a range of the buffer, which still moves into the post whole. A range outside the
    /// buffer makes the post fail.
    #[inline(always)]
    pub fn part(self, range: Range<usize>) -> Data<'static, N> {
        let buffer = self.into_address().as_ptr();
        let address = buffer.expose_provenance().wrapping_add(range.start) as u64;
        Data::new(Form::Buffer, buffer, address, len_within(&range, N))
    }
}

impl<const N: usize> From<Buffer<N>> for Data<'_, N> {
    #[inline(always)]
    fn from(buffer: Buffer<N>) -> Self {
        buffer.part(0..N)
    }
}

impl<const N: usize> From<List<N>> for Data<'_, N> {
    #[inline(always)]
    fn from(list: List<N>) -> Self {
        let len = list.bytes();
        Self::new(Form::List, list.into_address().as_ptr(), 0, len)
    }
}
