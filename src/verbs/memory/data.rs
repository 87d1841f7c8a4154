//! The local memory that a request names, and how it comes back.

#![expect(
    unsafe_code,
    reason = "the owner has the only handle to its buffer or list"
)]

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::slice;

use super::key::KeyUse;
use super::{Held, List, Reach};
use crate::dma::{Buffer, Handle, Shared};
use crate::verbs::types::{LocalKey, PostError, Segment};

/// A segment's length has 31 bits.
pub(in crate::verbs) const MOST_BYTES: usize = (1 << 31) - 1;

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

/// What kind of memory a request names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Buffer,
    List,
    /// Part of a region, which holds a reference to the region's key while it is in flight.
    Region,
    /// The same, with no reference.
    Keyed,
    /// Static memory that needs no giving back, or none.
    Unowned,
    /// Bytes that the post copies.
    Inline,
}

/// What a request owns or borrows before it is posted. It has no lifetime, so that its destructor
/// holds no borrow open.
#[derive(Debug)]
struct Owner(Held);

impl Drop for Owner {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the owner is gone.
        unsafe { discard(self.0) }
    }
}

/// One call with no reference in it, so that a request need not be in memory to be dropped.
///
/// # Safety
///
/// `held` is that of an [`Owner`] that is not used again.
#[cold]
#[inline(never)]
unsafe fn discard(held: Held) {
    // A region is only borrowed until the post.
    if held.region().is_none() {
        // SAFETY: no card has seen it, and size does not matter to a drop.
        drop(unsafe { held.release::<0>() });
    }
}

/// The local memory of one request. If it is dropped unposted, so is its buffer or list.
///
/// It is a whole [`Buffer`] or a [`List`], through `From`; a [`Buffer::part`], a
/// [`Buffer::large_part`] or a [`Region::part`](crate::Region::part); or [`Data::none`].
#[doc(alias("ibv_sge", "SGE"))]
#[derive(Debug)]
#[must_use = "it does nothing until it is posted"]
pub struct Data<'a, const N: usize> {
    owner: Owner,
    /// Kept apart from the owner's tags, so that the compiler can see it through an inlined post.
    form: Form,
    /// For inline bytes, the CPU's.
    address: u64,
    /// Over [`MOST_BYTES`] if the range was out of bounds.
    pub(in crate::verbs) len: usize,
    /// A region's. Static memory has the queue's.
    key: LocalKey,
    /// A region, like inline bytes, is only borrowed until the post.
    region: PhantomData<&'a KeyUse>,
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
    const fn new(form: Form, held: Held, address: u64, len: usize) -> Self {
        Self {
            owner: Owner(held),
            form,
            address,
            len,
            key: LocalKey(0),
            region: PhantomData,
        }
    }

    /// No memory: a message of no bytes, or a receive for a WRITE with immediate data.
    #[inline(always)]
    pub const fn none() -> Self {
        Self::new(Form::Unowned, Held::NOTHING, 0, 0)
    }

    /// Static memory that the caller keeps track of. Nothing comes back with the completion.
    ///
    /// # Safety
    ///
    /// The caller owns `bytes`, which are part of a [`Buffer`] or [`Block`](crate::Block) of the
    /// card's [`Memory`](crate::Memory). From the post to its completion, nothing frees or writes
    /// them, and nothing reads them if the request writes them.
    #[inline(always)]
    pub unsafe fn raw(bytes: NonNull<[u8]>) -> Self {
        let address = bytes.cast::<u8>().as_ptr().expose_provenance() as u64;
        Self::new(Form::Unowned, Held::NOTHING, address, bytes.len())
    }

    #[inline(always)]
    pub(in crate::verbs) fn inline(bytes: &'a [u8]) -> Self {
        let address = bytes.as_ptr().expose_provenance() as u64;
        Self::new(Form::Inline, Held::NOTHING, address, bytes.len())
    }

    /// Makes [keyed](Self::keyed) data hold a reference to its region while it is in flight.
    #[inline(always)]
    pub(super) fn counted_in(mut self, region: &'a Shared<KeyUse>) -> Self {
        (self.form, self.owner.0) = (Form::Region, Held::of_region(region.as_raw()));
        self
    }

    /// A range of the `bound` bytes that `key` covers from `start`.
    #[inline(always)]
    pub(super) fn keyed(start: u64, bound: usize, key: LocalKey, range: Range<usize>) -> Self {
        let address = start.wrapping_add(range.start as u64);
        Self {
            key,
            ..Self::new(
                Form::Keyed,
                Held::NOTHING,
                address,
                len_within(&range, bound),
            )
        }
    }

    pub(super) fn is_list(&self) -> bool {
        self.form == Form::List
    }

    #[inline(always)]
    pub(in crate::verbs) fn is_part_of_buffer(&self) -> bool {
        self.form == Form::Buffer && self.is_one_segment()
    }

    /// Says again, as a constant, that it is a buffer.
    #[inline(always)]
    pub(in crate::verbs) fn known_as_buffer(&mut self) {
        assert!(self.form == Form::Buffer);
        self.form = Form::Buffer;
    }

    /// Gives the memory back unposted.
    pub fn into_memory(self) -> Returned<N> {
        // SAFETY: the card never saw it.
        unsafe { self.into_held().release() }
    }

    #[inline(always)]
    pub(in crate::verbs) fn into_held(self) -> Held {
        let held = ManuallyDrop::new(self.owner).0;
        if self.form == Form::Region {
            // SAFETY: we borrow a reference, and this makes one of our own.
            unsafe { Shared::retain(held.as_region()) };
        }
        match self.form {
            Form::Keyed | Form::Unowned | Form::Inline => Held::NOTHING,
            Form::Buffer | Form::List | Form::Region => held,
        }
    }

    /// Whether it is a buffer from its first byte on, and no shorter than `N`.
    #[inline(always)]
    pub(in crate::verbs) fn is_whole_buffer(&self) -> bool {
        let is_from_start = self.address == self.owner.0.0.addr() as u64;
        self.form == Form::Buffer && is_from_start && self.len >= N
    }

    /// Refuses what the card would refuse by failing the queue.
    #[inline(always)]
    pub(in crate::verbs) fn check_within(&self, reach: Reach<'_>) -> Result<(), PostError> {
        let held = self.owner.0;
        // SAFETY: we own a list, and borrow a region.
        unsafe {
            match self.form {
                Form::Buffer => reach.check_buffer(held.0),
                Form::Region => reach.check_key(held.as_region().as_ref()),
                Form::List => ManuallyDrop::new(held.as_list::<N>()).check_within(reach),
                Form::Keyed | Form::Unowned | Form::Inline => Ok(()),
            }
        }
    }

    /// Whether it is one run of registered memory, neither empty nor out of bounds.
    #[inline(always)]
    pub(in crate::verbs) fn is_one_segment(&self) -> bool {
        matches!(
            self.form,
            Form::Buffer | Form::Unowned | Form::Keyed | Form::Region
        ) && (1..=MOST_BYTES).contains(&self.len)
    }

    #[inline(always)]
    pub(in crate::verbs) fn segment(&self) -> Segment {
        Segment {
            address: self.address,
            len: self.len as u32,
            key: matches!(self.form, Form::Keyed | Form::Region).then_some(self.key),
        }
    }

    /// The segments of a list. Anything else has none.
    #[inline(always)]
    pub(in crate::verbs) fn listed(&self) -> &[Segment] {
        match self.form {
            // SAFETY: we own the list, and nothing can change it while we are borrowed.
            Form::List => unsafe {
                ManuallyDrop::new(self.owner.0.as_list::<N>())
                    .segments()
                    .as_ref()
            },
            _ => &[],
        }
    }

    /// Inline bytes, unless there are none.
    #[inline(always)]
    pub(in crate::verbs) fn inlined(&self) -> Option<&[u8]> {
        let has_bytes = self.form == Form::Inline && self.len > 0;
        // SAFETY: these are the parts of the slice that we borrow.
        has_bytes.then(|| unsafe {
            slice::from_raw_parts(
                ptr::with_exposed_provenance(self.address as usize),
                self.len,
            )
        })
    }
}

impl<const N: usize> Buffer<N> {
    /// Names a range of the buffer, which still moves into the post whole. A range outside the
    /// buffer makes the post fail.
    #[inline(always)]
    pub fn part(self, range: Range<usize>) -> Data<'static, N> {
        self.large_part(range)
    }

    /// Like [`Self::part`], for a queue whose CQ was made for smaller buffers, of `SMALL` bytes. So
    /// one connection carries short messages and long payloads, both on the fast path:
    ///
    /// ```
    /// # use bluebell::*;
    /// fn send_both<D: Driver>(
    ///     pair: &mut Pair<D, Rc, 64>,
    ///     (payload, to): (Buffer<65536>, Remote),
    ///     notice: Buffer<64>,
    /// ) -> Result<(), Error> {
    ///     Ok(pair.post([Work::write(payload.large_part(0..65536), to), Work::send(notice)])?)
    /// }
    /// ```
    ///
    /// [`Completion::take_buffer_of`](crate::Completion::take_buffer_of) gives it back. Everything
    /// else gives a `Buffer<SMALL>` of its first bytes, which [`Pool::claim`](crate::Pool::claim)
    /// makes whole again, and which goes back to its own pool if it is dropped.
    ///
    /// A smaller buffer does not compile:
    ///
    /// ```compile_fail,E0080
    /// # use bluebell::*;
    /// let _: fn(Buffer<64>, _) -> Data<'static, 128> = std::hint::black_box(Buffer::large_part);
    /// ```
    #[inline(always)]
    pub fn large_part<const SMALL: usize>(self, range: Range<usize>) -> Data<'static, SMALL> {
        const { assert!(SMALL <= N, "a CQ is made for the smallest of its buffers") };
        let buffer = self.into_address().as_ptr();
        let address = buffer.expose_provenance().wrapping_add(range.start) as u64;
        Data::new(Form::Buffer, Held(buffer), address, len_within(&range, N))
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
        Self::new(Form::List, Held::of_list(list), 0, len)
    }
}
