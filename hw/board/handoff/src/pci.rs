//! Finds and judges cards on PCI, only by reading. The loader and the firmware both do.

use core::fmt;

use crate::{Handoff, Sbdf};

/// The section of a firmware's ELF file that holds its [`CardIds`], if it takes a card at all.
pub const CARDS_SECTION: &str = ".cards";

/// The first word of the configuration space of each card that a firmware drives: the vendor's id
/// and the device's. The rest is zeros.
pub type CardIds = [[u8; 4]; 128];

const IDS: u8 = 0x00;
const HEADER_TYPE: u8 = 0x0e;
const BAR0: u8 = 0x10;
const BUS_NUMBERS: u8 = 0x18;
const MEMORY_WINDOW: u8 = 0x20;
const PREFETCHABLE_WINDOW: u8 = 0x24;

const MULTI_FUNCTION: u16 = 0x80;
const LAYOUT: u16 = 0x7f;
const BRIDGE_LAYOUT: u16 = 1;

const BAR_IS_IO: u32 = 1;
const BAR_IS_64_BIT: u32 = 1 << 2;
const BAR_FLAGS: u32 = 0xf;

/// A machine's PCI, given a way to read its configuration space.
pub trait Pci {
    /// The machine.
    fn machine(&self) -> &Handoff;

    /// Reads an aligned word, or all ones where nothing is. No read is narrower, since some
    /// machines, such as Ampere's Altra, cannot make one.
    fn word(&self, function: Sbdf, offset: u8) -> u32;

    /// The half of a word that is at `offset`.
    fn half(&self, function: Sbdf, offset: u8) -> u16 {
        (self.word(function, offset & !3) >> (8 * (offset & 2))) as u16
    }

    /// The function's device id.
    fn device_id(&self, function: Sbdf) -> u16 {
        self.half(function, IDS + 2)
    }

    /// Every function, in address order.
    ///
    /// This tries all buses. Walking down from bus 0 would miss a server's other root complexes.
    fn functions(&self) -> impl Iterator<Item = Sbdf> {
        let is_present = move |&function: &Sbdf| self.half(function, IDS) != u16::MAX;
        (self.machine().pci_windows.iter())
            .filter(|window| window.base != 0)
            .flat_map(|window| {
                let ids = u16::from(window.first_bus) << 8..=u16::from(window.last_bus) << 8 | 0xff;
                ids.step_by(8).map(|routing_id| Sbdf {
                    segment: window.segment,
                    routing_id,
                })
            })
            .filter(is_present)
            .flat_map(move |first| {
                // A single-function device may answer to all eight numbers.
                let single = self.half(first, HEADER_TYPE) & MULTI_FUNCTION == 0;
                (0..if single { 1 } else { 8 }).map(move |number| Sbdf {
                    routing_id: first.routing_id | number,
                    ..first
                })
            })
            .filter(is_present)
    }

    /// Every function that has one of `ids`.
    fn cards(&self, ids: &CardIds) -> impl Iterator<Item = Sbdf> {
        self.functions().filter(move |&function| {
            let id = self.word(function, IDS);
            id != 0 && ids.contains(&id.to_le_bytes())
        })
    }

    /// Every bridge between the processor and `function`.
    fn bridges(&self, function: Sbdf) -> impl Iterator<Item = Sbdf> {
        self.functions().filter(move |&bridge| {
            let [_, secondary, subordinate, _] = self.word(bridge, BUS_NUMBERS).to_le_bytes();
            self.half(bridge, HEADER_TYPE) & LAYOUT == BRIDGE_LAYOUT
                && bridge.segment == function.segment
                && secondary > bridge.bus()
                && (secondary..=subordinate).contains(&function.bus())
        })
    }

    /// Where the processor reaches a BAR, if it is in memory and has been given an address.
    fn bar(&self, function: Sbdf, number: u8) -> Option<u64> {
        let offset = BAR0 + 4 * number;
        let low = self.word(function, offset);
        let high = match low & BAR_IS_64_BIT {
            0 => 0,
            _ => self.word(function, offset + 4),
        };
        let on_the_bus = u64::from(high) << 32 | u64::from(low & !BAR_FLAGS);
        let address = self.machine().cpu_address(function, on_the_bus);
        // Zero is what a reset leaves, unless a bridge has been set to forward from there.
        let forwards_zero = |bridge| {
            [MEMORY_WINDOW, PREFETCHABLE_WINDOW].iter().any(|&window| {
                let [base, limit] = [window, window + 2].map(|at| self.half(bridge, at) >> 4);
                base == 0 && limit != 0
            })
        };
        let is_placed = on_the_bus != 0
            || low != 0 && address != 0 && self.bridges(function).any(forwards_zero);
        (is_placed && low & BAR_IS_IO == 0).then_some(address)
    }

    /// The card at `wanted`, or else the first, if it can be driven.
    fn choose(&self, ids: &CardIds, wanted: Option<Sbdf>) -> Result<Sbdf, Refusal> {
        let card = (self.cards(ids))
            .find(|&card| wanted.is_none_or(|wanted| wanted == card))
            .ok_or(wanted.map_or(Refusal::NoCard, Refusal::NoCardAt))?;
        if !self.machine().is_coherent_at(card) {
            return Err(Refusal::NotCoherent);
        }
        self.bar(card, 0).ok_or(Refusal::NoRegisters(card))?;
        Ok(card)
    }
}

/// Why a machine has no card to drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// No function is one.
    NoCard,
    /// The configuration names a function that is none.
    NoCardAt(Sbdf),
    /// UEFI gave the card's registers no address.
    NoRegisters(Sbdf),
    /// Its DMA is not coherent with the caches.
    NotCoherent,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoCard => f.write_str("no ConnectX-3 or later card was found on PCI"),
            Self::NoCardAt(address) => write!(
                f,
                "there is no ConnectX-3 or later card at {address}: the log lists those that there are"
            ),
            Self::NoRegisters(card) => write!(
                f,
                "UEFI gave the registers of {card} no address: turn on decoding above 4 GiB in its setup"
            ),
            Self::NotCoherent => {
                f.write_str("ACPI says that DMA from PCI is not coherent with the caches")
            }
        }
    }
}
