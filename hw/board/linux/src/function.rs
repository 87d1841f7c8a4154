//! A PCI function of any kind that this process owns.

use std::fmt;
use std::ops::Range;
use std::ptr::NonNull;
use std::time::{Duration, Instant};

use bluebell::Memory;
use bluebell::platform::{Bar, BusAddress, Caching, PciAddress, Platform, PlatformError, Reset};

use crate::machine::Entry;
use crate::vfio::{Device, Window};
use crate::{Error, Machine, log_bridge, memory};

/// A PCI function, such as an SSD, as a [`Platform`] for its driver. Dropping it gives the function
/// back to Linux, with nothing left mapped.
pub struct PciFunction {
    entry: Entry,
    device: Device,
    opened: Instant,
}

impl PciFunction {
    /// Takes the function at `address`, as [`Card::open`](crate::Card::open) takes a card. Linux
    /// resets it.
    pub fn open(address: PciAddress) -> Result<Self, Error> {
        log_bridge::install();
        let machine = Machine::default();
        let entry = machine.entry(address)?;
        let group = machine.usable_group(&entry)?;
        Ok(Self {
            device: Device::open(&machine, address, group)?,
            entry,
            opened: Instant::now(),
        })
    }

    /// As [`Card::shared_memory`](crate::Card::shared_memory), on this function's NUMA node.
    pub fn shared_memory(&self, bytes: usize, others: usize) -> Result<Memory, Error> {
        memory::allocate(&Machine::default(), bytes, 1 + others, self.entry.numa_node)
    }

    /// Where the function is on PCI.
    pub fn address(&self) -> PciAddress {
        self.entry.address
    }
}

impl fmt::Debug for PciFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PciFunction({})", self.address())
    }
}

// SAFETY: Linux gives a group to one process, and `Group` gives a function to one owner. VFIO pins
// what it maps, and maps it coherently. Either kind of reset ends all DMA and clears its state.
unsafe impl Platform for PciFunction {
    type Registers = Window;

    fn device_id(&self) -> u16 {
        self.entry.device_id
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
        // SAFETY: the caller owns the memory, and the driver names no other part of its pages.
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
