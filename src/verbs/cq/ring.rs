//! A CQ's ring of entries.

use core::ptr::NonNull;

use crate::dma::Lent;
use crate::sizing::CqGeometry;
use crate::verbs::backend::CqEntry;
use crate::{Memory, MemoryError};

pub(in crate::verbs) struct Ring {
    pub(in crate::verbs) pages: Lent,
    /// The ownership byte of the first entry, which is that entry's last byte.
    first_owner: NonNull<u8>,
    pub(super) stride: usize,
    pub(super) entries: u32,
}

// SAFETY: the pointer is into `pages`, which we own.
unsafe impl Send for Ring {}
// SAFETY: a shared ring gives out only addresses.
unsafe impl Sync for Ring {}

impl Ring {
    pub(in crate::verbs) fn new<E: CqEntry>(
        memory: Memory,
        shape: CqGeometry,
    ) -> Result<Self, MemoryError> {
        let pages = Lent::new(memory, shape.ring_bytes as usize)?;
        let stride = shape.entry_size.bytes() as usize;
        // SAFETY: the ring has at least one entry.
        let first_owner = unsafe { pages.start().add(stride - 1) };
        let ring = Self {
            pages,
            first_owner,
            stride,
            entries: shape.ring_entries,
        };
        // SAFETY: the card does not know of the ring yet.
        (0..ring.entries).for_each(|counter| unsafe { ring.owner(counter).write(E::BLANK) });
        Ok(ring)
    }

    /// The ownership byte of the entry at `counter`.
    #[inline(always)]
    pub(super) fn owner(&self, counter: u32) -> NonNull<u8> {
        // SAFETY: the mask keeps it inside the ring.
        unsafe {
            self.first_owner
                .add((counter & (self.entries - 1)) as usize * self.stride)
        }
    }

    #[inline(always)]
    pub(super) fn lap(&self, counter: u32) -> u8 {
        u8::from(counter & self.entries != 0)
    }
}

/// The entry that ends with `owner`.
///
/// # Safety
///
/// `owner` showed that the card has written the entry, and a read barrier has followed. The entry
/// is not used once it has been given back.
#[inline(always)]
pub(super) unsafe fn entry<'a, E: CqEntry>(owner: NonNull<u8>) -> &'a E {
    // SAFETY: the caller's promise. The card leaves the entry alone until it is given back.
    unsafe { owner.sub(size_of::<E>() - 1).cast().as_ref() }
}
