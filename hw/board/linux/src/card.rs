//! A ConnectX that this process owns.

use std::fmt;
use std::ops::Range;
use std::ptr::NonNull;
use std::time::Duration;

use bluebell::platform::{Bar, BusAddress, Caching, PciAddress, Platform, PlatformError, Reset};
use bluebell::{Family, Memory};

use crate::vfio::Window;
use crate::{Error, Machine, PciFunction};

/// A ConnectX-3 or later, or a virtual function of a ConnectX-4 or later, to open a
/// [`Nic`](bluebell::Nic) on. Dropping it gives the card back to Linux, with nothing left mapped.
pub struct Card {
    function: PciFunction,
    family: Family,
}

impl Card {
    /// Takes the card at `address`, which must be bound to `vfio-pci`, in an IOMMU group that this
    /// user may open. From now on the library's log goes to the [`log`] crate.
    ///
    /// If another process has the card, this waits five seconds for it to end.
    pub fn open(address: PciAddress) -> Result<Self, Error> {
        let family = Machine::default().card(address)?.family;
        let function = PciFunction::open(address)?;
        Ok(Self { function, family })
    }

    /// Static memory on the card's NUMA node: on huge pages if enough are free there, and otherwise
    /// on ordinary ones. It lasts as long as the process, so take it once, and open the card on it
    /// as often as you like.
    ///
    /// All of it is locked while a card is open on it. So this raises the process's limit on locked
    /// memory as far as it may, and fails if that is too little.
    pub fn memory(&self, bytes: usize) -> Result<Memory, Error> {
        self.shared_memory(bytes, 0)
    }

    /// As [`Self::memory`], for the card and so many `others`, such as SSDs. Linux counts the memory
    /// against the limit once for each function that maps it.
    pub fn shared_memory(&self, bytes: usize, others: usize) -> Result<Memory, Error> {
        self.function.shared_memory(bytes, others)
    }

    /// Which back end drives it.
    pub fn family(&self) -> Family {
        self.family
    }

    /// Where the card is on PCI.
    pub fn address(&self) -> PciAddress {
        self.function.address()
    }
}

impl fmt::Debug for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Card({})", self.address())
    }
}

// SAFETY: each method is the function's own.
unsafe impl Platform for Card {
    type Registers = Window;

    fn device_id(&self) -> u16 {
        self.function.device_id()
    }

    fn pci_address(&self) -> Option<PciAddress> {
        self.function.pci_address()
    }

    unsafe fn registers(
        &self,
        bar: Bar,
        range: Range<usize>,
        caching: Caching,
    ) -> Result<Window, PlatformError> {
        // SAFETY: the caller's promise.
        unsafe { self.function.registers(bar, range, caching) }
    }

    fn reset(&self, how: Reset<'_>) -> Result<(), PlatformError> {
        self.function.reset(how)
    }

    unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError> {
        // SAFETY: the caller's promise.
        unsafe { self.function.map(memory) }
    }

    unsafe fn unmap(&self, memory: NonNull<[u8]>, address: BusAddress) {
        // SAFETY: the caller's promise.
        unsafe { self.function.unmap(memory, address) }
    }

    fn now(&self) -> Duration {
        self.function.now()
    }

    fn entropy(&self) -> u64 {
        self.function.entropy()
    }
}
