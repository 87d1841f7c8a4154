//! Why the board cannot hand over a card.

use core::fmt;

use bluebell_handoff::{PciAddress, Refusal};

/// Why the board cannot hand over a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BoardError {
    /// No PCI function is a ConnectX-3 or later.
    NoCard,
    /// The configuration names a function that is no such card.
    NoCardAt(PciAddress),
    /// UEFI gave the card's registers no address.
    NoRegisters(PciAddress),
    /// The card has been taken before.
    Taken,
    /// The IOMMU with its registers here would not stop translating.
    Iommu(u64),
    /// DMA from PCI is not coherent with the caches.
    NotCoherent,
}

impl fmt::Display for BoardError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NoCard => Refusal::NoCard.fmt(f),
            Self::NoCardAt(address) => Refusal::NoCardAt(address).fmt(f),
            Self::NoRegisters(card) => Refusal::NoRegisters(card).fmt(f),
            Self::NotCoherent => Refusal::NotCoherent.fmt(f),
            Self::Taken => f.write_str("the card has been taken before"),
            Self::Iommu(base) => write!(
                f,
                "the IOMMU at {base:#x} goes on translating: turn off DMA protection, or VT-d, AMD-Vi or the SMMU, in the UEFI setup"
            ),
        }
    }
}

impl From<Refusal> for BoardError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoCard => Self::NoCard,
            Refusal::NoCardAt(address) => Self::NoCardAt(address),
            Refusal::NoRegisters(card) => Self::NoRegisters(card),
            Refusal::NotCoherent => Self::NotCoherent,
        }
    }
}

impl core::error::Error for BoardError {}

impl defmt::Format for BoardError {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::Display2Format(self).format(f);
    }
}
