//! The memory of a request in flight, in the one word that its shadow entry has for it.

#![expect(
    unsafe_code,
    reason = "the tags say what the pointer owns, and it is released once"
)]

use core::ptr::{self, NonNull};

use super::key::KeyUse;
use super::{List, Returned};
use crate::dma::{Buffer, Handle, ITEM_ALIGN, Shared};
use crate::verbs::types::{Operation, SCATTERED_BYTES};

/// The owner of a request's memory, in one word: a pointer, with tags in its low bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::verbs) struct Held(pub(in crate::verbs) *mut u8);

impl Held {
    /// What the pointer is to. With neither bit it is to a buffer, or null.
    const OWNER: usize = 0b11;
    const LIST: usize = 0b01;
    const REGION: usize = 0b10;
    /// The buffer for an atomic's result.
    const ATOMIC: usize = 0b11;

    /// The request takes several ring entries, and the next shadow entry says how many.
    pub(in crate::verbs) const LONG: usize = 0b100;

    /// A send's operation. With neither bit it is a SEND.
    const OPERATION: usize = 0b1_1000;
    const WRITE: usize = 0b0_1000;
    const READ: usize = 0b1_0000;
    /// The same bits, on an atomic: it is no fetch-and-add, and the card leaves its result big-endian.
    const COMPARE_SWAP: usize = 0b0_1000;
    pub(in crate::verbs) const BIG_ENDIAN: usize = 0b1_0000;

    /// Only on a send: it asks for no CQ entry, so a later send's entry completes it.
    pub(in crate::verbs) const UNSIGNALLED: usize = 0b10_0000;
    /// The same bit, on a receive: it is not as long as a buffer, so its length is recorded.
    pub(in crate::verbs) const HAS_LENGTH: usize = 0b10_0000;

    pub(in crate::verbs) const NOTHING: Self = Self(ptr::null_mut());
    /// What a shadow entry has while no request starts there.
    pub(in crate::verbs) const VACANT: Self = Self(ptr::without_provenance_mut(Self::LIST));

    #[inline(always)]
    pub(in crate::verbs) fn with(self, tags: usize) -> Self {
        Self(self.0.wrapping_add(tags))
    }

    /// Subtracts the tags. If one of them was not set, the result is not plain.
    #[inline(always)]
    pub(in crate::verbs) fn without(self, tags: usize) -> Self {
        Self(self.0.wrapping_sub(tags))
    }

    #[inline(always)]
    pub(in crate::verbs) fn has(self, tags: usize) -> bool {
        self.0.addr() & tags != 0
    }

    #[inline(always)]
    fn owner(self) -> usize {
        self.0.addr() & Self::OWNER
    }

    /// An atomic must hold a buffer.
    #[inline(always)]
    pub(in crate::verbs) fn with_operation(self, operation: Operation) -> Self {
        self.with(match operation {
            Operation::Send => 0,
            Operation::Write => Self::WRITE,
            Operation::Read => Self::READ,
            Operation::FetchAdd => Self::ATOMIC,
            Operation::CompareSwap => Self::ATOMIC | Self::COMPARE_SWAP,
        })
    }

    /// Plain, if it is a SEND, a WRITE or a READ with no other tag.
    #[inline(always)]
    pub(in crate::verbs) fn without_operation(self) -> Self {
        Self(self.0.map_addr(|word| word & !Self::OPERATION))
    }

    #[inline(always)]
    pub(in crate::verbs) fn operation(self) -> Operation {
        match self.owner() {
            Self::ATOMIC if self.has(Self::COMPARE_SWAP) => Operation::CompareSwap,
            Self::ATOMIC => Operation::FetchAdd,
            _ if self.has(Self::WRITE) => Operation::Write,
            _ if self.has(Self::READ) => Operation::Read,
            _ => Operation::Send,
        }
    }

    #[inline(always)]
    pub(in crate::verbs) fn has_big_endian_result(self) -> bool {
        self.owner() == Self::ATOMIC && self.has(Self::BIG_ENDIAN)
    }

    #[inline(always)]
    pub(super) fn of_list<const N: usize>(list: List<N>) -> Self {
        Self(list.into_address().as_ptr()).with(Self::LIST)
    }

    #[inline(always)]
    pub(super) fn of_region(region: NonNull<KeyUse>) -> Self {
        Self(region.cast().as_ptr()).with(Self::REGION)
    }

    /// The pointer without its tags.
    #[inline(always)]
    pub(super) fn pointer(self) -> Option<NonNull<u8>> {
        NonNull::new(self.0.map_addr(|address| address & !(ITEM_ALIGN - 1)))
    }

    #[inline(always)]
    pub(super) fn region(self) -> Option<NonNull<KeyUse>> {
        self.pointer()
            .filter(|_| self.owner() == Self::REGION)
            .map(NonNull::cast)
    }

    /// # Safety
    ///
    /// It is from [`Self::of_region`], and has no further tag.
    #[inline(always)]
    pub(super) unsafe fn as_region(self) -> NonNull<KeyUse> {
        // SAFETY: the caller's promise.
        unsafe { NonNull::new_unchecked(self.without(Self::REGION).0.cast()) }
    }

    /// # Safety
    ///
    /// It is a list's, and at most one handle to that list is dropped.
    #[inline(always)]
    pub(super) unsafe fn as_list<const N: usize>(self) -> List<N> {
        // SAFETY: the caller's promise.
        unsafe { List::at(self.pointer().unwrap_unchecked()) }
    }

    /// Whether it is a buffer or nothing, with no more to be done.
    #[inline(always)]
    pub(in crate::verbs) fn is_plain(self) -> bool {
        !self.has(ITEM_ALIGN - 1)
    }

    /// Copies a message of `len` bytes out of a CQ entry. It fails unless this is a buffer with room.
    ///
    /// # Safety
    ///
    /// It is vacant, or came from a `Data` with buffers of that size, which the card is done with and
    /// which is not released.
    #[inline(always)]
    pub(in crate::verbs) unsafe fn fill(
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
    pub(in crate::verbs) unsafe fn release_plain<const N: usize>(self) -> Returned<N> {
        match NonNull::new(self.0) {
            // SAFETY: the caller's promise.
            Some(buffer) => Returned::Buffer(unsafe { Buffer::at(buffer) }),
            None => Returned::Nothing,
        }
    }

    /// # Safety
    ///
    /// It came from a `Data<N>`, the card is done with that memory, and it is released only once.
    pub(in crate::verbs) unsafe fn release<const N: usize>(self) -> Returned<N> {
        // SAFETY: the caller's promise, and the tag says which handle the pointer was.
        unsafe {
            if let Some(region) = self.region() {
                drop(Shared::from_raw(region));
                return Returned::Nothing;
            }
            match self.pointer() {
                None => Returned::Nothing,
                Some(_) if self.owner() == Self::LIST => Returned::List(self.as_list()),
                Some(buffer) => Returned::Buffer(Buffer::at(buffer)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dma::Memory;
    use crate::verbs::memory::Data;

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
