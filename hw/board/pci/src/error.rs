//! Why the board cannot hand over a PCI function.

use core::fmt;

use bluebell::platform::PciAddress;
use bluebell_handoff::Refusal;

use crate::MOST_CLAIMS;
use crate::address::{address_of, sbdf_of};

/// Why the board cannot hand over a card, or another PCI function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BoardError {
    /// No PCI function is a ConnectX-3 or later.
    NoCard,
    /// The function that was asked for is no such card.
    NoCardAt(PciAddress),
    /// There is no PCI function at this address.
    NoFunctionAt(PciAddress),
    /// The function is a bridge, on which other functions depend.
    Bridge(PciAddress),
    /// UEFI gave the function's registers no address.
    NoRegisters(PciAddress),
    /// The function has been claimed before.
    Taken(PciAddress),
    /// As many functions have been claimed as the board can keep track of.
    TooManyClaims,
    /// The IOMMU with its registers here would not stop translating.
    Iommu(u64),
    /// DMA from PCI is not coherent with the caches.
    NotCoherent,
}

impl fmt::Display for BoardError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::NoCard => Refusal::NoCard.fmt(f),
            Self::NoCardAt(address) => Refusal::NoCardAt(sbdf_of(address)).fmt(f),
            Self::NoRegisters(card) => Refusal::NoRegisters(sbdf_of(card)).fmt(f),
            Self::NotCoherent => Refusal::NotCoherent.fmt(f),
            Self::NoFunctionAt(address) => write!(f, "there is no PCI function at {address}"),
            Self::Bridge(address) => write!(f, "{address} is a bridge, which cannot be claimed"),
            Self::Taken(address) => write!(f, "{address} has been claimed before"),
            Self::TooManyClaims => write!(f, "at most {MOST_CLAIMS} PCI functions can be claimed"),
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
            Refusal::NoCardAt(address) => Self::NoCardAt(address_of(address)),
            Refusal::NoRegisters(card) => Self::NoRegisters(address_of(card)),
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
