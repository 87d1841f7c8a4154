//! The PCI functions that are ConnectX cards.

use core::hint::black_box;
use core::ops::Range;
use core::ptr::NonNull;
use core::time::Duration;

use bluebell::Family;
use bluebell::platform::{
    Bar, BusAddress, Caching, Mmio, PciAddress, Platform, PlatformError, Reset,
};
use bluebell_handoff::{CardIds, Pci};
use bluebell_pci::{BoardError, FunctionInfo, address_of};

use crate::ecam::Ecam;
use crate::function::{CONFIGURATION, PciFunction, pci_functions};
use crate::machine;

/// Every card that the library drives. The loader reads them here, and refuses a machine that has
/// none. The linker keeps this only in a firmware that calls [`Card::take`].
#[unsafe(link_section = ".cards")]
#[allow(long_running_const_eval, reason = "it asks of each device id once")]
static CARD_IDS: CardIds = {
    let (mut ids, mut count, mut device) = ([[0; _]; _], 0, 0);
    while device < u16::MAX {
        if Family::of(device).is_some() {
            ids[count] = ((device as u32) << 16 | Family::VENDOR_ID as u32).to_le_bytes();
            count += 1;
        }
        device += 1;
    }
    ids
};

/// A [`PciFunction`] that is a ConnectX-3 or later. From ConnectX-4 on, each port is one.
#[derive(Debug)]
pub struct Card {
    function: PciFunction,
    family: Family,
}

impl Card {
    /// Claims the card that the image's configuration names, or else the first on PCI, and lists
    /// them all in the log. It has no access to memory until it is reset.
    pub fn take() -> Result<Self, BoardError> {
        for (card, _) in cards() {
            defmt::info!("found card {=u16:04x} at {}", card.device_id, card.address);
        }
        let wanted = machine::settings().card;
        let chosen = CONFIGURATION.with(|| Ecam.choose(black_box(&CARD_IDS), wanted))?;
        Self::claim(address_of(chosen))
    }

    /// Where each card of the machine is, in order, whether or not it is claimed.
    pub fn addresses() -> impl Iterator<Item = PciAddress> {
        cards().map(|(card, _)| card.address)
    }

    /// Claims the card at `address`. A function of another kind is refused, and left alone.
    pub fn claim(address: PciAddress) -> Result<Self, BoardError> {
        let card = cards().find(|(card, _)| card.address == address);
        let (_, family) = card.ok_or(BoardError::NoCardAt(address))?;
        let function = PciFunction::claim(address)?;
        defmt::info!(
            "using the card at {}, registers at {=u64:#x}",
            address,
            function.bar(Bar(0)).start as u64
        );
        Ok(Self { function, family })
    }

    /// Which back end drives it.
    pub fn family(&self) -> Family {
        self.family
    }

    /// Where the card is on PCI.
    pub fn address(&self) -> PciAddress {
        self.function.info().address
    }
}

fn cards() -> impl Iterator<Item = (FunctionInfo, Family)> {
    pci_functions()
        .filter(|function| function.vendor_id == Family::VENDOR_ID)
        .filter_map(|function| Some((function, Family::of(function.device_id)?)))
}

// SAFETY: each method is the function's own.
unsafe impl Platform for Card {
    type Registers = Mmio;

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
    ) -> Result<Mmio, PlatformError> {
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
