//! The machine's PCI functions, each of which a driver can own.

use core::iter;
use core::ops::Range;
use core::ptr::{self, NonNull};
use core::time::Duration;

use bluebell::platform::{
    Bar, BusAddress, Caching, Mmio, PciAddress, Platform, PlatformError, Reset,
};
use bluebell_pci::{BoardError, Claim, Claims, FunctionInfo};

use crate::cores::Lock;
use crate::ecam::Ecam;
use crate::paging::{self, Mapping};
use crate::{entropy, iommu, nmi};

static CLAIMS: Claims = Claims::new();
/// Functions share bridges and IOMMUs, and one that is being reset must not even be read.
pub(crate) static CONFIGURATION: Lock = Lock::new();

/// Every PCI function of the machine, in address order, whether or not it is claimed.
pub fn pci_functions() -> impl Iterator<Item = FunctionInfo> {
    let mut functions = FunctionInfo::all(&Ecam);
    iter::from_fn(move || CONFIGURATION.with(|| functions.next()))
}

/// Keeps every claimed function away from memory, for good.
pub(crate) fn stop_all_dma() {
    CLAIMS.stop_all_dma(&Ecam);
    // Another core may have been about to end a reset, which gives a function its DMA.
    CONFIGURATION.seize();
    CLAIMS.stop_all_dma(&Ecam);
}

/// A PCI function of any kind, as a [`Platform`] for its driver.
#[derive(Debug)]
pub struct PciFunction(Claim<'static>);

impl PciFunction {
    /// Claims the function at `address`, which can be done once. Its registers can then be mapped,
    /// but it has no access to memory until it is reset.
    pub fn claim(address: PciAddress) -> Result<Self, BoardError> {
        CONFIGURATION.with(|| {
            let claim = CLAIMS.claim(&Ecam, address)?;
            iommu::bypass_all()?;
            entropy::warn_if_poor();
            Ok(Self(claim))
        })
    }

    /// Where the function is, and what it is.
    pub fn info(&self) -> FunctionInfo {
        self.0.info()
    }

    /// The physical addresses of a BAR. The range is empty unless it is a memory BAR with an address.
    pub fn bar(&self, bar: Bar) -> Range<usize> {
        self.0.bar(bar)
    }
}

// SAFETY: a function is claimed once. Memory is identity-mapped, and a claim is refused unless the
// function's DMA is coherent. Either kind of reset ends all of its DMA and clears its state.
unsafe impl Platform for PciFunction {
    type Registers = Mmio;

    fn device_id(&self) -> u16 {
        self.info().device_id
    }

    fn pci_address(&self) -> Option<PciAddress> {
        Some(self.info().address)
    }

    unsafe fn registers(
        &self,
        bar: Bar,
        range: Range<usize>,
        caching: Caching,
    ) -> Result<Mmio, PlatformError> {
        let whole = self.bar(bar);
        if range.is_empty() || range.end > whole.len() {
            return Err(PlatformError(
                "the registers lie outside the BAR, or UEFI gave it no address",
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
            paging::map(window, mapping)?;
            Ok(Mmio::new(base))
        }
    }

    fn reset(&self, how: Reset<'_>) -> Result<(), PlatformError> {
        CONFIGURATION.with(|| self.0.reset(&Ecam, how))
    }

    unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError> {
        Ok(BusAddress(memory.expose_provenance().get() as u64))
    }

    unsafe fn unmap(&self, _: NonNull<[u8]>, _: BusAddress) {}

    fn now(&self) -> Duration {
        nmi::report();
        crate::uptime()
    }

    fn keep_alive(&self) {
        crate::feed_watchdog();
    }

    fn entropy(&self) -> u64 {
        entropy::next()
    }
}
