//! PCI configuration space.

use crate::card::pci_layout;
use crate::profile::{Family, PciId};

pub(super) const SIZE: usize = 4096;

const COMMAND: usize = 0x04;
const MEMORY_SPACE: u8 = 1 << 1;
const BUS_MASTER: u8 = 1 << 2;
const EXPRESS: usize = 0x60;
const DEVICE_CONTROL: usize = EXPRESS + 8;
/// In the upper byte of Device Control.
const INITIATE_RESET: u8 = 0x80;
const MSIX: usize = 0x9c;
const VENDOR: usize = 0xc0;

pub(super) struct ConfigSpace {
    bytes: [u8; SIZE],
    writable: [u8; SIZE],
}

impl ConfigSpace {
    pub(super) fn new(family: Family, id: PciId) -> Self {
        let layout = pci_layout(family);
        let (vendor, device) = (u32::from(id.vendor), u32::from(id.device));
        // Each word's offset, value and writable bits.
        let mut words = vec![
            (0x00, device << 16 | vendor, 0),
            // Status: a capability list.
            (COMMAND, 0x0010_0000, 0x0546),
            // Class: Ethernet controller.
            (0x08, 0x0200_0000, 0),
            (0x0c, 0, 0xff),
            (0x2c, 1 << 16 | vendor, 0),
            (0x34, EXPRESS as u32, 0),
            (0x3c, 0, 0xff),
            // A version 2 endpoint with function-level reset, on 16 lanes at 8 GT/s.
            (EXPRESS, 0x0002_0010 | (MSIX as u32) << 8, 0),
            (EXPRESS + 4, 1 << 28 | 0x8002, 0),
            (DEVICE_CONTROL, 0x2810, 0x7fff),
            (EXPRESS + 12, 0x0103, 0),
            (EXPRESS + 16, 0x0103 << 16, 0xcb),
            (EXPRESS + 44, 0b1110, 0),
            // The table and the pending bits lie in BAR 0, where QEMU emulates them.
            (
                MSIX,
                (layout.msix_vectors - 1) << 16 | (VENDOR as u32) << 8 | 0x11,
                0xc000_0000,
            ),
            (MSIX + 4, layout.msix_table, 0),
            (MSIX + 8, layout.msix_table + 0x1000, 0),
            // The vendor's gateway: a selector whose status says that no address space is offered,
            // a ticket, and the semaphore that takes it.
            (VENDOR, 0x0018_0009, 0),
            (VENDOR + 4, 0, 0xffff),
            (VENDOR + 8, 1, 0),
            (VENDOR + 12, 0, u32::MAX),
        ];
        for (index, &(bar, size)) in layout.bars.iter().enumerate() {
            // All have 64 bits. The last holds the doorbells, and is prefetchable.
            let kind = if index + 1 == layout.bars.len() {
                0xc
            } else {
                0x4
            };
            let offset = 0x10 + 4 * usize::from(bar);
            words.extend([
                (offset, kind, !(size as u32 - 1)),
                (offset + 4, 0, u32::MAX),
            ]);
        }
        let (mut bytes, mut writable) = ([0; SIZE], [0; SIZE]);
        for (offset, value, mask) in words {
            bytes[offset..][..4].copy_from_slice(&u32::to_le_bytes(value));
            writable[offset..][..4].copy_from_slice(&u32::to_le_bytes(mask));
        }
        Self { bytes, writable }
    }

    pub(super) fn decodes_memory(&self) -> bool {
        self.bytes[COMMAND] & MEMORY_SPACE != 0
    }

    pub(super) fn is_bus_master(&self) -> bool {
        self.bytes[COMMAND] & BUS_MASTER != 0
    }

    pub(super) fn read(&self, offset: usize, data: &mut [u8]) -> Option<()> {
        data.copy_from_slice(self.bytes.get(offset..)?.get(..data.len())?);
        Some(())
    }

    /// Returns whether the write starts a function-level reset.
    pub(super) fn write(&mut self, offset: usize, data: &[u8]) -> Option<bool> {
        self.bytes.get(offset..)?.get(..data.len())?;
        let mut reset = false;
        for (at, byte) in (offset..).zip(data) {
            self.bytes[at] = self.bytes[at] & !self.writable[at] | byte & self.writable[at];
            reset |= at == DEVICE_CONTROL + 1 && byte & INITIATE_RESET != 0;
        }
        Some(reset)
    }
}
