//! The static memory that everything else is carved from.

#![expect(
    unsafe_code,
    reason = "the memory is claimed once, and each page has one owner"
)]

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, Ordering};
use core::{fmt, slice};

use super::devices::Devices;
use super::page_map::PageMap;
use super::{Epoch, Guard, Lock, Span};
use crate::platform::PciAddress;
use crate::sizing::footprint::{ARENA_HEADER, BITMAPS, PAGE, allocator_pages};

/// Static memory for a program and its cards. It takes no room in the image.
///
/// ```
/// use bluebell::{Dma, MIB};
///
/// static MEMORY: Dma<{ 4 * MIB }> = Dma::new();
///
/// assert!(MEMORY.take().is_ok());
/// assert!(MEMORY.take().is_err());
/// ```
#[repr(C, align(4096))]
pub struct Dma<const BYTES: usize> {
    bytes: UnsafeCell<MaybeUninit<[u8; BYTES]>>,
    taken: AtomicBool,
}

// SAFETY: the bytes are reached only by the one caller whose `take` succeeds.
unsafe impl<const BYTES: usize> Sync for Dma<BYTES> {}

impl<const BYTES: usize> Dma<BYTES> {
    /// Memory that nobody has claimed.
    #[expect(
        clippy::new_without_default,
        reason = "it belongs in a static, never on the stack"
    )]
    pub const fn new() -> Self {
        Self {
            bytes: UnsafeCell::new(MaybeUninit::zeroed()),
            taken: AtomicBool::new(false),
        }
    }

    /// Claims the memory. Only the first call succeeds.
    pub fn take(&'static self) -> Result<Memory, MemoryError> {
        if self.taken.swap(true, Ordering::Relaxed) {
            return Err(MemoryError::Claimed);
        }
        // SAFETY: the bytes are zeroed and static, and the swap makes this the only reference.
        Memory::new(unsafe { slice::from_raw_parts_mut(self.bytes.get().cast(), BYTES) })
    }
}

/// Why static memory could not be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum MemoryError {
    /// The memory has been claimed already.
    Claimed,
    /// The memory serves as many devices as it can.
    #[non_exhaustive]
    TooManyDevices {
        /// How many that is.
        most: usize,
    },
    /// No run of free pages is long enough.
    #[non_exhaustive]
    Short {
        /// The bytes that were asked for, in one piece.
        needed: usize,
        /// The bytes in the longest free run.
        longest: usize,
    },
}

impl fmt::Display for MemoryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claimed => f.write_str("this static memory is already in use"),
            Self::TooManyDevices { most } => {
                write!(f, "one static memory serves at most {most} devices at once")
            }
            Self::Short { needed, longest } => write!(
                f,
                "{needed} bytes of static memory are needed, and the longest free run has {longest}"
            ),
        }
    }
}

impl core::error::Error for MemoryError {}

/// The allocator's state, which lives in the first pages of its own memory.
struct Arena {
    pages: NonNull<[u8]>,
    map: Lock<PageMap>,
    devices: Devices,
}

// SAFETY: `pages` is only an address here. Each page is reached through its one owner.
unsafe impl Sync for Arena {}

/// Claimed static memory: the source of rings, buffers, and the pages that a card demands.
///
/// Copies are handles to the same memory, and any core may use them. Up to 32 cards can be open on
/// one memory. Each can reach all of it, so a buffer that one card has filled can be posted on
/// another, and closing one card frees only what that card held.
#[derive(Clone, Copy)]
pub struct Memory(&'static Arena);

impl Memory {
    /// Takes over memory that the board set aside some other way than with [`Dma`].
    pub fn new(bytes: &'static mut [u8]) -> Result<Self, MemoryError> {
        const { assert!(size_of::<Arena>() <= ARENA_HEADER) };
        let skipped = bytes.as_ptr().addr().wrapping_neg() % PAGE;
        let total = bytes.len().saturating_sub(skipped) / PAGE;
        let kept = allocator_pages(total as u64) as usize;
        if total <= kept {
            return Err(MemoryError::Short {
                needed: (kept + 1) * PAGE,
                longest: total * PAGE,
            });
        }

        let (own, pages) = bytes[skipped..][..total * PAGE].split_at_mut(kept * PAGE);
        own.fill(0);
        let (own, holders) = own.split_at_mut(kept * PAGE - total);
        let own = NonNull::from(own).cast::<u8>();
        let words = BITMAPS * total.div_ceil(u64::BITS as usize);
        // SAFETY: `own` is ours for good, zeroed and aligned to a page, and `allocator_pages` leaves
        // room in it for the header and then these words.
        unsafe {
            let words = slice::from_raw_parts_mut(own.add(ARENA_HEADER).cast().as_ptr(), words);
            own.cast().write(Arena {
                pages: NonNull::from(pages),
                map: Lock::new(PageMap::new(words, &mut holders[..total - kept])),
                devices: Devices::new(),
            });
            Ok(Self(own.cast().as_ref()))
        }
    }

    /// The bytes that are free now, without those that open cards keep for their firmware.
    pub fn free_bytes(self) -> usize {
        self.map().free_pages() * PAGE
    }

    /// All its bytes, with those of the allocator's own maps, which come first.
    pub fn total_bytes(self) -> usize {
        let (first, pages) = (core::ptr::from_ref(self.0).addr(), self.0.pages);
        pages.addr().get() + pages.len() - first
    }

    /// Every page that can be handed out.
    pub(crate) fn extent(self) -> NonNull<[u8]> {
        self.0.pages
    }

    pub(crate) fn span(self) -> Span {
        Span::new(self.0.pages.cast(), self.0.pages.len())
    }

    pub(super) fn map(self) -> Guard<'static, PageMap> {
        self.0.map.lock()
    }

    /// Whether `epoch` is that of a device on this memory, now or earlier.
    pub(crate) fn has_served(self, epoch: Epoch) -> bool {
        self.0.devices.has_had(epoch)
    }

    pub(super) fn attach(self, address: Option<PciAddress>) -> Result<Epoch, MemoryError> {
        self.0.devices.attach(address)
    }

    pub(super) fn abandon(self, epoch: Epoch) {
        self.0.devices.abandon(epoch);
    }

    pub(super) fn abandoned(self, address: PciAddress) -> Option<Epoch> {
        self.0.devices.abandoned(address)
    }

    /// Ends an epoch, and frees the pages that only its device was still holding.
    ///
    /// # Safety
    ///
    /// The epoch is this memory's, and not over. Its device has been reset, or was never given an
    /// address in this memory.
    pub(super) unsafe fn detach(self, epoch: Epoch) {
        let mut map = self.map();
        map.device_was_reset(epoch.device());
        // Under the lock, so that a page is either orphaned before this or freed after it.
        self.0.devices.detach(epoch);
    }

    pub(crate) fn is_same_as(self, other: Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Memory").field(&self.0.pages).finish()
    }
}
