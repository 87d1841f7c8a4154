//! The local memory that a request names, and how it comes back.

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::slice;

use super::backend::{LocalKey, SCATTERED_BYTES, Segment};
use super::public::List;
use super::region::Anchor;
use crate::Buffer;
use crate::dma::{Handle, ITEM_ALIGN, Shared};

/// A segment's length has 31 bits.
pub(super) const MOST_BYTES: usize = (1 << 31) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Buffer = 0,
    /// Memory that needs no giving back, or none.
    Unowned = 1,
    Region = 2,
    List = 3,
    /// Bytes that the post copies, so that nothing is held.
    Inline = 4,
}

/// The owner of a request's memory, in one word: a pointer, with tags in its low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Held(pub(super) *mut u8);

impl Held {
    const FORM: usize = 0b11;
    /// The request takes several ring entries, and the next slot says how many.
    pub(super) const LONG: usize = 0b100;
    /// The card leaves an atomic's result in the buffer, big-endian.
    pub(super) const BIG_ENDIAN: usize = 0b1000;

    /// A send that asks for no CQ entry. Only such a one can be completed by a later one's.
    pub(super) const UNSIGNALLED: usize = 0b10_0000;
    /// A receive that is not as long as a buffer, and whose length is recorded.
    pub(super) const MEASURED: usize = 0b10_0000;

    pub(super) const NOTHING: Self = Self(ptr::null_mut());
    /// What a slot has while no request starts there.
    pub(super) const VACANT: Self = Self(ptr::without_provenance_mut(0b1_0000));

    #[inline(always)]
    pub(super) fn with(self, tags: usize) -> Self {
        Self(self.0.wrapping_add(tags))
    }

    /// It is plain afterwards only if it had just these tags.
    #[inline(always)]
    pub(super) fn without(self, tags: usize) -> Self {
        Self(self.0.wrapping_sub(tags))
    }

    #[inline(always)]
    pub(super) fn has(self, tags: usize) -> bool {
        self.0.addr() & tags != 0
    }

    fn split(self) -> Option<(Form, NonNull<u8>)> {
        let form = match self.0.addr() & Self::FORM {
            0 => Form::Buffer,
            2 => Form::Region,
            _ => Form::List,
        };
        Some((
            form,
            NonNull::new(self.0.map_addr(|address| address & !(ITEM_ALIGN - 1)))?,
        ))
    }

    /// Whether it is a buffer or nothing, with no more to be done.
    #[inline(always)]
    pub(super) fn is_plain(self) -> bool {
        !self.has(ITEM_ALIGN - 1)
    }

    /// Copies a message of `len` bytes out of a CQ entry. It fails unless this is a buffer with room.
    ///
    /// # Safety
    ///
    /// It is vacant, or came from a `Data` with buffers of that size, which the card is done with and
    /// which is not released.
    #[inline(always)]
    pub(super) unsafe fn fill(
        self,
        buffer_bytes: usize,
        entry: [u8; SCATTERED_BYTES],
        len: usize,
    ) -> bool {
        let is_buffer = self.is_plain() && !self.0.is_null();
        let fits = is_buffer && len <= entry.len() && entry.len() <= buffer_bytes;
        if fits {
            // SAFETY: the caller's promise makes the buffer ours.
            unsafe { self.0.cast::<[u8; SCATTERED_BYTES]>().write(entry) };
        }
        fits
    }

    /// # Safety
    ///
    /// As for [`Self::release`], and it is plain.
    #[inline(always)]
    pub(super) unsafe fn release_plain<const N: usize>(self) -> Returned<N> {
        match NonNull::new(self.0) {
            // SAFETY: the caller's promise.
            Some(buffer) => Returned::Buffer(unsafe { Buffer::at(buffer) }),
            None => Returned::Nothing,
        }
    }

    /// # Safety
    ///
    /// It came from a `Data<N>`, the card is done with that memory, and it is released only once.
    pub(super) unsafe fn release<const N: usize>(self) -> Returned<N> {
        // SAFETY: the caller's promise, and the tag says which handle the pointer was.
        unsafe {
            match self.split() {
                None | Some((Form::Unowned | Form::Inline, _)) => Returned::Nothing,
                Some((Form::Buffer, buffer)) => Returned::Buffer(Buffer::at(buffer)),
                Some((Form::List, list)) => Returned::List(List::at(list)),
                Some((Form::Region, anchor)) => {
                    drop(Shared::<Anchor>::from_raw(anchor.cast()));
                    Returned::Nothing
                }
            }
        }
    }
}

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
            Form::Unowned | Form::Region | Form::Inline => {}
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
            Form::Unowned | Form::Inline => return Held::NOTHING,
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
        matches!(self.form(), Form::Buffer | Form::Region | Form::Unowned)
            && (1..=MOST_BYTES).contains(&self.len)
    }

    #[inline(always)]
    pub(super) fn segment(&self) -> Segment {
        Segment {
            address: self.address,
            len: self.len as u32,
            key: (self.form() == Form::Region).then_some(self.key),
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Memory;

    /// Only a card that scatters unasked gets this far.
    #[test]
    fn an_entry_is_not_copied_into_a_buffer_shorter_than_itself() {
        const SHORT: usize = SCATTERED_BYTES - 1;
        let memory = Memory::new(std::vec![0; 1 << 14].leak()).unwrap();
        let buffer = memory.buffers::<SHORT>(1).unwrap().get().unwrap();
        // SAFETY: no card has the buffer.
        assert!(!unsafe { Data::from(buffer).into_held().fill(SHORT, [1; _], 1) });
    }
}
