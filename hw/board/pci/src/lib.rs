//! Lists, claims and resets PCI functions, once UEFI has numbered the buses and placed the BARs.
//!
//! The board support gives it configuration space as a [`Bus`], and so do the host tests. It writes
//! only to a function that is claimed, and to the command registers of the bridges above one.

#![no_std]

mod address;
mod claims;
mod error;
mod header;
mod reset;

use core::time::Duration;

pub use address::address_of;
use bluebell_handoff::{Pci, Sbdf};
pub use claims::{Claim, Claims, MOST_CLAIMS};
pub use error::BoardError;
pub use header::FunctionInfo;

/// Configuration space that can be written as well as read, and a way to wait.
pub trait Bus: Pci {
    /// Writes 16 bits. A whole word would also write the status register beside a control register,
    /// and so clear its bits.
    ///
    /// # Safety
    ///
    /// The write must not put a device over memory, or start DMA that nobody asked for.
    unsafe fn write_half(&self, function: Sbdf, offset: u8, value: u16);

    /// Writes 32 bits.
    ///
    /// # Safety
    ///
    /// As for [`Self::write_half`].
    unsafe fn write_word(&self, function: Sbdf, offset: u8, value: u32);

    /// Waits until `done`, and says whether that came within `limit`.
    fn wait_until(&self, limit: Duration, done: impl FnMut() -> bool) -> bool;
}
