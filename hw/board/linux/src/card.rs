//! A ConnectX that this process owns.

use std::fmt;
use std::ops::Range;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use bluebell::platform::{Bar, BusAddress, Caching, PciAddress, Platform, PlatformError, Reset};
use bluebell::{Family, Memory};

use crate::vfio::{Device, Window};
use crate::{Error, Function, Machine, log_bridge, memory};

/// A ConnectX-3 or later, or a virtual function of a ConnectX-4 or later, to open a
/// [`Nic`](bluebell::Nic) on. Dropping it gives the card back to Linux, with nothing left mapped.
pub struct Card {
    function: Function,
    device: Device,
    opened: Instant,
}

impl Card {
    /// Takes the card at `address`, which must be bound to `vfio-pci`, in an IOMMU group that this
    /// user may open. From now on the library's log goes to the [`log`] crate.
    ///
    /// If another process has the card, this waits five seconds for it to end.
    pub fn open(address: PciAddress) -> Result<Self, Error> {
        log_bridge::install();
        let machine = Machine::default();
        let function = machine.card(address)?;
        let group = machine.usable_group(&function)?;
        Ok(Self {
            device: Device::open(&machine, address, group)?,
            function,
            opened: Instant::now(),
        })
    }

    /// Static memory on the card's NUMA node: on huge pages if enough are free there, and otherwise
    /// on ordinary ones. It lasts as long as the process, so take it once, and open the card on it
    /// as often as you like.
    ///
    /// All of it is locked while a card is open on it. So this raises the process's limit on locked
    /// memory as far as it may, and fails if that is too little.
    pub fn memory(&self, bytes: usize) -> Result<Memory, Error> {
        memory::allocate(&Machine::default(), bytes, self.function.numa_node)
    }

    /// Which back end drives it.
    pub fn family(&self) -> Family {
        self.function.family
    }

    /// Where the card is on PCI.
    pub fn address(&self) -> PciAddress {
        self.function.address
    }
}

impl fmt::Debug for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Card({})", self.address())
    }
}

// SAFETY: Linux gives a group to one process, and `Group` gives a function to one owner. VFIO pins
// what it maps, and maps it coherently. Either kind of reset ends all DMA and clears the card's state.
unsafe impl Platform for Card {
    type Registers = Window;

    fn device_id(&self) -> u16 {
        self.function.device_id
    }

    fn pci_address(&self) -> Option<PciAddress> {
        Some(self.address())
    }

    unsafe fn registers(
        &self,
        bar: Bar,
        range: Range<usize>,
        caching: Caching,
    ) -> Result<Window, PlatformError> {
        match caching {
            Caching::Uncached => self.device.registers(bar, range),
            _ => Err(PlatformError("VFIO maps registers uncached only")),
        }
    }

    fn reset(&self, how: Reset<'_>) -> Result<(), PlatformError> {
        self.device.reset(how)
    }

    unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError> {
        // SAFETY: the caller owns the memory, and the card's keys keep it from the rest of its pages.
        unsafe { self.device.map(memory) }
    }

    unsafe fn unmap(&self, memory: NonNull<[u8]>, address: BusAddress) {
        self.device.unmap(memory, address);
    }

    fn now(&self) -> Duration {
        self.opened.elapsed()
    }

    fn entropy(&self) -> u64 {
        getrandom::u64().expect("Linux always has random numbers")
    }
}
