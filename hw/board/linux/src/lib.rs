//! Runs Bluebell in a Linux process, on a card that is bound to `vfio-pci`.
//!
//! ```no_run
//! use bluebell::{ConnectX, MIB, block_on};
//! use bluebell_linux::{Card, parse_address};
//!
//! let card = Card::open(parse_address("03:00.0")?)?;
//! let memory = card.memory(128 * MIB)?;
//! let nic = block_on(ConnectX::open(card, memory))?;
//! println!("{:?}", nic.limits());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Card`] is the library's [`Platform`](bluebell::platform::Platform). The card reaches only the
//! memory that the library maps for it, through the IOMMU. However the process ends, Linux then
//! resets the card and removes those mappings. The library's log goes to the [`log`] crate.
//!
//! A [`PciFunction`] is the same for any other function, such as an SSD.
//!
//! [`Machine`] lists the cards and the SSDs, and binds them to `vfio-pci` and back.

mod binding;
mod card;
mod error;
mod function;
mod log_bridge;
mod machine;
mod memory;
mod readiness;
mod ssd;
#[cfg(test)]
mod tests;
mod usage;
mod vfio;

use bluebell::platform::PciAddress;

pub use card::Card;
pub use error::Error;
pub use function::PciFunction;
pub use machine::{Function, Machine};
pub use ssd::SsdFunction;
pub use vfio::Window;

/// Reads a PCI address as `lspci` shows it, with or without its domain.
pub fn parse_address(text: &str) -> Result<PciAddress, Error> {
    let function = text.parse().map_err(Error::BadAddress)?;
    Ok(bluebell_pci::address_of(function))
}
