//! Finds cards on PCI. UEFI has numbered the buses and placed the registers.

mod config_space;
mod header;
mod reset;

use core::hint::black_box;

use bluebell::Family;
use bluebell_handoff::{CardIds, Pci, PciAddress, Refusal};
use config_space::Windows;
pub(crate) use config_space::init;

const VENDOR_ID: u8 = 0x00;

/// Every card that the library drives.
#[allow(long_running_const_eval, reason = "it asks of each device id once")]
const CARD_IDS: CardIds = {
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

/// The loader reads them here. The linker keeps this only in a firmware that takes a card.
#[unsafe(link_section = ".cards")]
static WANTED_IDS: CardIds = CARD_IDS;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Function {
    pub(crate) address: PciAddress,
}

impl Function {
    fn at(address: PciAddress) -> Self {
        Self { address }
    }

    pub(crate) fn device_id(self) -> u16 {
        Windows.device_id(self.address)
    }
}

impl defmt::Format for Function {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::Display2Format::<PciAddress>(&self.address).format(f);
    }
}

/// Every function that the library drives.
pub(crate) fn cards() -> impl Iterator<Item = Function> {
    Windows.cards(&CARD_IDS).map(Function::at)
}

/// The card at `wanted`, or else the first.
pub(crate) fn choose(wanted: Option<PciAddress>) -> Result<Function, Refusal> {
    (Windows.choose(black_box(&WANTED_IDS), wanted)).map(Function::at)
}

/// Keeps every card away from memory.
pub(crate) fn stop_all_cards() {
    cards().for_each(Function::stop_dma);
}
