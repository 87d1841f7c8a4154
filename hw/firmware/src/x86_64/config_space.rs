//! PCI configuration space through the two legacy ports, which reach the first 256 bytes of every
//! function in segment 0.

use super::port::Port;
use crate::pci::Address;

const ADDRESS: Port = Port(0xcf8);
const DATA: u16 = 0xcfc;
const ENABLE: u32 = 1 << 31;

/// Points the data port at a register. Only the boot processor runs, with interrupts off, so
/// nothing can come between this and the access.
fn select(function: Address, offset: u8) -> Port {
    let address = ENABLE | u32::from(function.routing_id()) << 8 | u32::from(offset & !3);
    // SAFETY: this only latches an address.
    unsafe { ADDRESS.write_u32(address) };
    Port(DATA + u16::from(offset & 3))
}

pub(crate) fn read_u16(function: Address, offset: u8) -> u16 {
    // SAFETY: reading configuration space has no side effect.
    unsafe { select(function, offset).read_u16() }
}

pub(crate) fn read_u32(function: Address, offset: u8) -> u32 {
    // SAFETY: reading configuration space has no side effect.
    unsafe { select(function, offset).read_u32() }
}

/// # Safety
///
/// The write must not put a device over memory, or start DMA that nobody asked for.
pub(crate) unsafe fn write_u16(function: Address, offset: u8, value: u16) {
    // SAFETY: the caller's.
    unsafe { select(function, offset).write_u16(value) }
}

/// # Safety
///
/// As for [`write_u16`].
pub(crate) unsafe fn write_u32(function: Address, offset: u8, value: u32) {
    // SAFETY: the caller's.
    unsafe { select(function, offset).write_u32(value) }
}
