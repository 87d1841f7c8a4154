//! Bytes of any length, to be registered as a region.

#![expect(
    unsafe_code,
    reason = "a block owns its bytes, and is no slice while it is lent"
)]

use core::mem;
use core::ops::{Deref, DerefMut};
use core::ptr::NonNull;

use super::{Attachment, Lent, Memory, MemoryError, Pages};
use crate::platform::{BusAddress, Platform, PlatformError};

/// Bytes that the CPU alone may touch: static memory, or the board's own.
///
/// A block of static memory is freed when it is dropped.
#[derive(Debug)]
pub struct Block {
    bytes: NonNull<[u8]>,
    /// Absent for the board's own memory.
    pages: Option<Pages>,
}

// SAFETY: a block owns its bytes, as a `&'static mut [u8]` does.
unsafe impl Send for Block {}
// SAFETY: as for `Send`.
unsafe impl Sync for Block {}

impl Memory {
    /// `len` zeroed bytes, starting on a 4 KiB page.
    pub fn block(self, len: usize) -> Result<Block, MemoryError> {
        let pages = Pages::new(self, len)?;
        Ok(Block {
            bytes: NonNull::slice_from_raw_parts(pages.start(), len),
            pages: Some(pages),
        })
    }
}

impl From<&'static mut [u8]> for Block {
    fn from(bytes: &'static mut [u8]) -> Self {
        Self {
            bytes: bytes.into(),
            pages: None,
        }
    }
}

impl Block {
    /// Gives back the board's own memory, or the block if it is static memory.
    pub fn into_static(mut self) -> Result<&'static mut [u8], Self> {
        match self.pages {
            Some(_) => Err(self),
            // SAFETY: the block was made from such a reference, and is consumed.
            None => Ok(unsafe { self.bytes.as_mut() }),
        }
    }

    /// Absent for the board's own memory.
    pub(crate) fn memory(&self) -> Option<Memory> {
        self.pages.as_ref().map(|pages| pages.memory)
    }

    /// Makes the block reachable by a device. Static memory must be that device's.
    pub(crate) fn lend(
        self,
        device: &Attachment<impl Platform>,
    ) -> Result<LentBlock, (PlatformError, Self)> {
        let bus = match self.pages {
            Some(_) => device.mapping.bus(self.bytes.cast()),
            // SAFETY: the block owns its bytes, and stays out of use until it is reclaimed.
            None => match unsafe { device.platform().map(self.bytes) } {
                Ok(bus) => bus,
                Err(error) => return Err((error, self)),
            },
        };
        Ok(LentBlock {
            bytes: self.bytes,
            bus,
            pages: self.pages.map(|pages| pages.lend(device.epoch())),
        })
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the block owns its bytes, and they are initialised.
        unsafe { self.bytes.as_ref() }
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { self.bytes.as_mut() }
    }
}

/// A block that a device may read and write.
#[derive(Debug)]
pub(crate) struct LentBlock {
    bytes: NonNull<[u8]>,
    /// Where the device sees it.
    pub(crate) bus: BusAddress,
    /// Absent for the board's own memory, which the board has mapped.
    pages: Option<Lent>,
}

// SAFETY: it gives out only an address, whose users answer for their accesses.
unsafe impl Send for LentBlock {}
// SAFETY: as for `Send`.
unsafe impl Sync for LentBlock {}

impl LentBlock {
    #[inline]
    pub(crate) fn bytes(&self) -> NonNull<[u8]> {
        self.bytes
    }

    /// Moves the block to a device of the same memory, or to the same device in a new epoch.
    ///
    /// # Safety
    ///
    /// As for [`Self::reclaim`].
    pub(crate) unsafe fn lend_again(
        &mut self,
        device: &Attachment<impl Platform>,
    ) -> Result<(), PlatformError> {
        if let Some(pages) = &mut self.pages {
            pages.lend_again(device.epoch());
            self.bus = device.mapping.bus(self.bytes.cast());
            return Ok(());
        }
        // The board may be another one, which the old address means nothing to.
        // SAFETY: we own the bytes, and the caller's promise.
        unsafe {
            let old = mem::replace(&mut self.bus, device.platform().map(self.bytes)?);
            if old != self.bus {
                device.platform().unmap(self.bytes, old);
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The device that it was lent to has let go of the block, or never heard of it.
    pub(crate) unsafe fn reclaim(self, board: &impl Platform) -> Block {
        // SAFETY: the caller's promise. The block is mapped there, if perhaps by another board.
        let pages = unsafe {
            if self.pages.is_none() {
                board.unmap(self.bytes, self.bus);
            }
            self.pages.map(|pages| pages.reclaim())
        };
        Block {
            bytes: self.bytes,
            pages,
        }
    }
}
