//! The memory of a request in flight, in the one word that its slot has for it.

use core::ptr::{self, NonNull};

use super::backend::SCATTERED_BYTES;
use super::public::{List, Returned};
use super::region::Anchor;
use crate::Buffer;
use crate::dma::{Handle, ITEM_ALIGN, Shared};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Buffer = 0,
    /// Memory that needs no giving back, or none.
    Unowned = 1,
    Region = 2,
    List = 3,
    /// Bytes that the post copies, so that nothing is held.
    Inline = 4,
    /// Part of a region, with no reference to it.
    Keyed = 5,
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
                None | Some((Form::Unowned | Form::Inline | Form::Keyed, _)) => Returned::Nothing,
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Data, Memory};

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
