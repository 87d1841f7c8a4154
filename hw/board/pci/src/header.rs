//! A function's standard header: what it is, where its registers are, and its right to DMA.

use core::iter;
use core::ops::Range;

use bluebell::platform::PciAddress;
use bluebell_handoff::{Pci, Sbdf};

use crate::Bus;
use crate::address::{address_of, sbdf_of};

const VENDOR_ID: u8 = 0x00;
const COMMAND: u8 = 0x04;
const STATUS: u8 = 0x06;
const CLASS: u8 = 0x08;
const HEADER_TYPE: u8 = 0x0e;
const BAR0: u8 = 0x10;
const CAPABILITIES: u8 = 0x34;

pub(crate) const MEMORY_SPACE: u16 = 1 << 1;
pub(crate) const BUS_MASTER: u16 = 1 << 2;
pub(crate) const INTERRUPT_DISABLE: u16 = 1 << 10;
const HAS_CAPABILITIES: u16 = 1 << 4;
const BRIDGE_CLASS: u32 = 0x06;
const HEADER_LAYOUT: u16 = 0x7f;

pub(crate) const BARS: usize = 6;
const BAR_IS_IO: u32 = 1;
const BAR_IS_64_BIT: u32 = 1 << 2;
const BAR_FLAGS: u32 = 0xf;

/// No more fit in configuration space; a longer list is a loop.
const MOST_CAPABILITIES: usize = 48;

/// Where a PCI function is, and what it says that it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FunctionInfo {
    /// Where it is.
    pub address: PciAddress,
    /// Its maker, such as 0x15b3 for a ConnectX.
    pub vendor_id: u16,
    /// Its model, such as 0x1017 for a ConnectX-5.
    pub device_id: u16,
    /// Its base class, subclass and programming interface, such as 0x01_08_02 for an NVMe drive.
    pub class: u32,
}

impl FunctionInfo {
    /// Every function on `bus`, in address order. This only reads.
    pub fn all(bus: &impl Pci) -> impl Iterator<Item = Self> {
        bus.functions().map(|function| Self {
            address: address_of(function),
            vendor_id: bus.half(function, VENDOR_ID),
            device_id: bus.device_id(function),
            class: bus.word(function, CLASS) >> 8,
        })
    }

    pub(crate) fn sbdf(&self) -> Sbdf {
        sbdf_of(self.address)
    }

    /// A host bridge has an ordinary header, and only its class gives it away.
    pub(crate) fn is_bridge(&self, bus: &impl Pci) -> bool {
        self.class >> 16 == BRIDGE_CLASS || bus.half(self.sbdf(), HEADER_TYPE) & HEADER_LAYOUT != 0
    }

    /// False while the function is in reset, and once it has left the bus.
    pub(crate) fn answers(&self, bus: &impl Pci) -> bool {
        bus.half(self.sbdf(), VENDOR_ID) == self.vendor_id
    }
}

/// Sets and clears bits of a function's command register.
///
/// # Safety
///
/// To set [`MEMORY_SPACE`], its BARs are where UEFI put them. To set [`BUS_MASTER`], it is a bridge,
/// or has just been reset for its driver.
pub(crate) unsafe fn change_command(bus: &impl Bus, function: Sbdf, set: u16, clear: u16) {
    let command = bus.half(function, COMMAND);
    // All ones is no answer, and writing that back would set every other bit.
    if command != u16::MAX {
        // SAFETY: the caller's promise.
        unsafe { bus.write_half(function, COMMAND, command & !clear | set) };
    }
}

pub(crate) fn stop_dma(bus: &impl Bus, function: Sbdf) {
    // SAFETY: no bit is set.
    unsafe { change_command(bus, function, 0, BUS_MASTER) };
}

pub(crate) fn bar_offset(index: usize) -> u8 {
    BAR0 + 4 * index as u8
}

/// Whether any memory BAR has an address. It writes nothing.
pub(crate) fn has_registers(bus: &impl Pci, function: Sbdf) -> bool {
    let next = |&index: &usize| {
        let kind = bus.word(function, bar_offset(index)) & (BAR_IS_IO | BAR_IS_64_BIT);
        Some(index + 1 + usize::from(kind == BAR_IS_64_BIT)).filter(|&next| next < BARS)
    };
    iter::successors(Some(0), next).any(|index| bus.bar(function, index as u8).is_some())
}

/// The physical addresses of each memory BAR. The range is empty for an I/O BAR, an unused one, the
/// upper half of a 64-bit one, and one that UEFI gave no address. Leaves decoding and DMA off.
pub(crate) fn size_bars(bus: &impl Bus, function: Sbdf) -> [Range<usize>; BARS] {
    // SAFETY: no bit is set.
    unsafe { change_command(bus, function, 0, MEMORY_SPACE | BUS_MASTER) };
    let writable_bits = |index| {
        let offset = bar_offset(index);
        let value = bus.word(function, offset);
        // SAFETY: decoding is off, and the value is put back.
        unsafe {
            bus.write_word(function, offset, u32::MAX);
            let mask = bus.word(function, offset);
            bus.write_word(function, offset, value);
            mask
        }
    };

    let (mut bars, mut indices) = ([const { 0..0 }; BARS], 0..BARS);
    while let Some(index) = indices.next() {
        let flags = bus.word(function, bar_offset(index));
        if flags & BAR_IS_IO != 0 {
            continue;
        }
        let mut mask = u64::from(writable_bits(index) & !BAR_FLAGS);
        if flags & BAR_IS_64_BIT != 0 {
            let Some(upper) = indices.next() else { break };
            mask |= u64::from(writable_bits(upper)) << 32;
        }
        if mask != 0
            && let Some(start) = bus.bar(function, index as u8)
            && let Some(end) = start.checked_add(1 << mask.trailing_zeros())
        {
            bars[index] = start as usize..end as usize;
        }
    }
    bars
}

/// The offset of the capability `id`.
pub(crate) fn capability(bus: &impl Pci, function: Sbdf, id: u8) -> Option<u8> {
    let link = |pointer: u8| Some(pointer & !3).filter(|&offset| offset != 0);
    let header = |offset: u8| bus.half(function, offset).to_le_bytes();
    if bus.half(function, STATUS) & HAS_CAPABILITIES == 0 {
        return None;
    }
    iter::successors(link(header(CAPABILITIES)[0]), |&at| link(header(at)[1]))
        .take(MOST_CAPABILITIES)
        .find(|&at| header(at)[0] == id)
}

/// What a reset clears in the header, and UEFI is no longer there to set again.
#[derive(Debug)]
pub(crate) struct SavedHeader {
    bars: [u32; BARS],
    command: u16,
}

impl SavedHeader {
    pub(crate) fn read(bus: &impl Pci, function: Sbdf) -> Self {
        Self {
            bars: core::array::from_fn(|index| bus.word(function, bar_offset(index))),
            command: bus.half(function, COMMAND),
        }
    }

    /// # Safety
    ///
    /// It was read from `function`, which has just been reset.
    pub(crate) unsafe fn restore(&self, bus: &impl Bus, function: Sbdf) {
        // SAFETY: the caller's promise. Decoding comes back last, once the BARs are in place.
        unsafe {
            for (index, &value) in self.bars.iter().enumerate() {
                bus.write_word(function, bar_offset(index), value);
            }
            bus.write_half(function, COMMAND, self.command);
        }
    }
}
