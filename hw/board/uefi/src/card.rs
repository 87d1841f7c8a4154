//! A card on this board, as the library wants it.

use core::ops::Range;
use core::ptr::{self, NonNull};
use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

use bluebell::Family;
use bluebell::platform::{Bar, BusAddress, Caching, Mmio, Platform, PlatformError, Reset};
use bluebell_handoff::PciAddress;

use crate::error::BoardError;
use crate::paging::{self, Mapping};
use crate::pci::{self, Function};
use crate::{entropy, iommu, machine, nmi};

/// A ConnectX-3 or later.
#[derive(Debug)]
pub struct Card {
    function: Function,
    family: Family,
    /// BAR 0 and BAR 2.
    registers: [Range<usize>; 2],
}

impl Card {
    /// Takes the card that the image's configuration names, or else the first on PCI, and lists
    /// them all in the log. It has no access to memory until it is reset.
    pub fn take() -> Result<Self, BoardError> {
        static TAKEN: AtomicBool = AtomicBool::new(false);
        if TAKEN.swap(true, Ordering::Relaxed) {
            return Err(BoardError::Taken);
        }
        entropy::warn_if_poor();
        for card in pci::cards() {
            defmt::info!("found card {=u16:04x} at {}", card.device_id(), card);
        }
        let function = pci::choose(machine::settings().card)?;
        let family = Family::of(function.device_id()).ok_or(BoardError::NoCard)?;
        // A boot ROM may have left any of them running.
        pci::stop_all_cards();
        iommu::bypass_all()?;
        let registers = function.registers()?;
        function.open_bridges();
        defmt::info!(
            "using the card at {}, registers at {=u64:#x}",
            function,
            registers[0].start as u64
        );
        Ok(Self {
            function,
            family,
            registers,
        })
    }

    /// Which back end drives it.
    pub fn family(&self) -> Family {
        self.family
    }

    /// Where the card is on PCI.
    pub fn address(&self) -> PciAddress {
        self.function.address
    }
}

// SAFETY: `take` hands the card out once. Memory is identity-mapped and PCI is coherent with the
// caches. Either kind of reset ends all DMA and clears the card's state.
unsafe impl Platform for Card {
    type Registers = Mmio;

    fn device_id(&self) -> u16 {
        self.function.device_id()
    }

    unsafe fn registers(
        &self,
        bar: Bar,
        range: Range<usize>,
        caching: Caching,
    ) -> Result<Mmio, PlatformError> {
        let whole = match bar {
            Bar(0) => &self.registers[0],
            Bar(2) => &self.registers[1],
            _ => &(0..0),
        };
        if range.is_empty() || range.end > whole.len() {
            return Err(PlatformError(
                "the registers lie outside the card's BAR, or UEFI gave it no address",
            ));
        }
        let window = whole.start + range.start..whole.start + range.end;
        let base = NonNull::new(ptr::with_exposed_provenance_mut(window.start))
            .filter(|base| base.cast::<u64>().is_aligned())
            .ok_or(PlatformError("the registers are misaligned"))?;
        let mapping = match caching {
            Caching::Uncached => Mapping::Uncached,
            Caching::WriteCombining => Mapping::WriteCombining,
            _ => return Err(PlatformError("the board has no such kind of mapping")),
        };
        // SAFETY: the window lies in the BAR, and nothing is ever unmapped.
        unsafe {
            paging::map_device(window, mapping)?;
            Ok(Mmio::new(base))
        }
    }

    fn reset(&self, how: Reset<'_>) -> Result<(), PlatformError> {
        self.function.reset(how)?;
        self.function.start_dma();
        Ok(())
    }

    unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError> {
        Ok(BusAddress(memory.expose_provenance().get() as u64))
    }

    unsafe fn unmap(&self, _: NonNull<[u8]>, _: BusAddress) {}

    fn now(&self) -> Duration {
        nmi::report();
        crate::uptime()
    }

    fn entropy(&self) -> u64 {
        entropy::next()
    }
}
