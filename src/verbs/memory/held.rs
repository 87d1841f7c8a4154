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
/// A send's operation is added to its top three, which in an address only repeat the bit below.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::verbs) struct Held(pub(in crate::verbs) *mut u8);

impl Held {
    // A pointer with neither of these is to a buffer.
    const LIST: usize = 0b01;
    const REGION: usize = 0b10;

    /// The request takes several ring entries, and the next shadow entry says how many.
    pub(in crate::verbs) const LONG: usize = 0b100;
    /// The card leaves an atomic's result in the buffer, big-endian.
    pub(in crate::verbs) const BIG_ENDIAN: usize = 0b1000;

    /// Only on a send: it asks for no CQ entry, so a later send's entry completes it.
    pub(in crate::verbs) const UNSIGNALLED: usize = 0b10_0000;
    /// The same bit, on a receive: it is not as long as a buffer, so its length is recorded.
    pub(in crate::verbs) const HAS_LENGTH: usize = 0b10_0000;

    const OPERATION_BITS: u32 = 3;

    pub(in crate::verbs) const NOTHING: Self = Self(ptr::null_mut());
    /// What a shadow entry has while no request starts there.
    pub(in crate::verbs) const VACANT: Self = Self(ptr::without_provenance_mut(0b1_0000));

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
    pub(in crate::verbs) fn with_operation(self, operation: Operation) -> Self {
        self.with((operation as usize).rotate_right(Self::OPERATION_BITS))
    }

    #[inline(always)]
    pub(in crate::verbs) fn without_operation(self) -> Self {
        Self(self.0.map_addr(|word| {
            ((word << Self::OPERATION_BITS).cast_signed() >> Self::OPERATION_BITS).cast_unsigned()
        }))
    }

    #[inline(always)]
    pub(in crate::verbs) fn operation(self) -> Operation {
        let added = (self.0.addr()).wrapping_sub(self.without_operation().0.addr());
        Operation::numbered(added.rotate_left(Self::OPERATION_BITS))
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
        let tagged = self.without_operation().0;
        NonNull::new(tagged.map_addr(|address| address & !(ITEM_ALIGN - 1)))
    }

    #[inline(always)]
    pub(super) fn region(self) -> Option<NonNull<KeyUse>> {
        self.pointer()
            .filter(|_| self.has(Self::REGION))
            .map(NonNull::cast)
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
    /// As for [`Self::release`], and it is plain and has no operation.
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
                Some(_) if self.has(Self::LIST) => Returned::List(self.as_list()),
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

    #[test]
    fn an_operation_leaves_an_address_of_either_half_as_it_was() {
        use Operation::*;
        for address in [0, 0x00ff_ffff_ffff_ffc0, 0xff00_0000_0000_0040] {
            for operation in [Send, Write, Read, CompareSwap, FetchAdd] {
                let plain = Held(ptr::without_provenance_mut(address)).with(Held::UNSIGNALLED);
                let held = plain.with_operation(operation);
                assert_eq!(
                    (held.without_operation(), held.operation()),
                    (plain, operation)
                );
            }
        }
    }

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
