//! What a board supplies for each PCI function: its registers, a reset, bus addresses and a clock.

#![expect(
    unsafe_code,
    reason = "a board makes promises that the compiler cannot check"
)]

mod barrier;
mod mmio;
mod pci;

use core::fmt;
use core::ops::Range;
use core::ptr::NonNull;
use core::time::Duration;

pub use barrier::Barrier;
pub use mmio::Mmio;
pub use pci::PciAddress;

/// An address as the card sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, defmt::Format)]
pub struct BusAddress(pub u64);

/// One of the card's PCI base address registers, by its index in configuration space.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
pub struct Bar(pub u8);

/// How the CPU may treat writes to a window of registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum Caching {
    /// Each access goes to the card as written, and in order.
    Uncached,
    /// Writes may be merged into bursts. A board that cannot do this returns an error, and the
    /// driver does without.
    WriteCombining,
}

/// How a card is to be reset.
#[derive(Clone, Copy)]
pub enum Reset<'a> {
    /// By the board, with PCI Express's function-level reset.
    FunctionLevel,
    /// By calling this, which writes one of the card's registers. The card then loses its
    /// configuration space, and must be left alone for one second.
    Chip(&'a dyn Fn()),
}

/// Why a board could not do what the driver asked, in the board's own words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
pub struct PlatformError(pub &'static str);

impl fmt::Display for PlatformError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl core::error::Error for PlatformError {}

/// A window of a card's registers. On hardware this is [`Mmio`].
///
/// Values are bytes as they cross the bus: the driver has already put them in the device's order.
///
/// # Safety
///
/// Each uncached access must reach the card whole and in program order, and [`Self::barrier`] must give the
/// ordering that [`Barrier`] describes. A window stays usable for as long as it exists.
pub unsafe trait Registers: Send + Sync + 'static {
    /// Reads 4 bytes.
    ///
    /// # Safety
    ///
    /// `offset` is aligned and inside the window.
    unsafe fn read32(&self, offset: usize) -> u32;

    /// Writes 4 bytes.
    ///
    /// # Safety
    ///
    /// `offset` is aligned and inside the window, and any DMA that the write starts is sound.
    unsafe fn write32(&self, offset: usize, value: u32);

    /// Writes 8 bytes in one access.
    ///
    /// # Safety
    ///
    /// As for [`Self::write32`].
    unsafe fn write64(&self, offset: usize, value: u64);

    /// Orders this core's accesses as the card sees them. The default suits a cache-coherent bus.
    #[inline(always)]
    fn barrier(&self, barrier: Barrier) {
        barrier.issue();
    }
}

/// One PCI function on one board. For a [`Nic`](crate::Nic) it is a ConnectX, or from ConnectX-4 on
/// one port of it.
///
/// # Safety
///
/// The value is the only owner of its card. [`Self::map`] returns addresses at which the card
/// reaches exactly that memory, coherently with the CPU's caches. When [`Self::reset`] succeeds, the
/// card has stopped all DMA and forgotten every address that it was given. [`Self::entropy`] does not
/// repeat itself: it keeps an old region's key and address from naming a new one. No other function
/// that is opened on the same memory has its [`Self::pci_address`].
pub unsafe trait Platform {
    /// How registers are reached.
    type Registers: Registers;

    /// The card's PCI device id, such as 0x1017 for a ConnectX-5.
    fn device_id(&self) -> u16;

    /// Where the function is, if the board knows. Cards that share a [`Memory`](crate::Memory) are
    /// told apart by this. When one is opened again it keeps its own [`Counters`](crate::Counters), and
    /// a virtual function keeps the MAC address that was made up for it.
    fn pci_address(&self) -> Option<PciAddress> {
        None
    }

    /// Maps `range` of a BAR, and fails if the BAR is smaller. The range is aligned to the card's
    /// 4 KiB page, which need not be the host's. The same range may be asked for more than once.
    ///
    /// # Safety
    ///
    /// No window of the range that has other caching is used again, since its own may change too.
    unsafe fn registers(
        &self,
        bar: Bar,
        range: Range<usize>,
        caching: Caching,
    ) -> Result<Self::Registers, PlatformError>;

    /// Saves the card's configuration space, resets it, waits until it answers, and restores that,
    /// with memory decoding and bus mastering on. Decoding is on before the first reset too.
    /// If the reset fails, bus mastering is left off.
    fn reset(&self, how: Reset<'_>) -> Result<(), PlatformError>;

    /// Lets the card reach `memory`, at consecutive bus addresses that keep its offset in a 4 KiB
    /// page. A mapping outlives a reset, and may be asked for again after one: if it then gets the
    /// same address, it is still undone only once.
    ///
    /// # Safety
    ///
    /// The caller owns `memory`, and keeps it for as long as it is mapped.
    unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError>;

    /// Undoes [`Self::map`]. A region may outlive its card, and be revoked on the next one that is
    /// opened on the same [`Memory`](crate::Memory). So a board must ignore another's mapping.
    ///
    /// # Safety
    ///
    /// Some board mapped `memory` at `address`, and no card has a key or a queue left in it.
    unsafe fn unmap(&self, memory: NonNull<[u8]>, address: BusAddress);

    /// The time since some fixed moment. It never goes back.
    fn now(&self) -> Duration;

    /// The driver is in a long wait that has a deadline, and cannot give way. A board with a watchdog
    /// feeds it here.
    fn keep_alive(&self) {}

    /// 64 bits that a peer cannot predict, for keys and sequence numbers. They should differ from boot
    /// to boot as well, since hosts tell a RAM disk from the one before it by them.
    fn entropy(&self) -> u64;
}
