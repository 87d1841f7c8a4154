//! A function's standard header: its registers' place, its right to DMA, its capabilities.

use core::iter;
use core::ops::Range;

use bluebell_handoff::Pci;

use super::Function;
use super::config_space::{Windows, read_u16, read_u32, write_u16, write_u32};
use crate::error::BoardError;

pub(super) const COMMAND: u8 = 0x04;
const STATUS: u8 = 0x06;
pub(super) const BAR0: u8 = 0x10;
const CAPABILITIES: u8 = 0x34;

const MEMORY_SPACE: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;
const INTERRUPT_DISABLE: u16 = 1 << 10;
const HAS_CAPABILITIES: u16 = 1 << 4;

const BAR_IS_64_BIT: u32 = 1 << 2;
const BAR_FLAGS: u32 = 0xf;

/// No more fit in configuration space; a longer list is a loop.
const MOST_CAPABILITIES: usize = 48;

impl Function {
    /// The physical addresses of BAR 0 and BAR 2, of which an mlx5 card may have only the first.
    /// Leaves them switched on, and DMA off.
    pub(crate) fn registers(self) -> Result<[Range<usize>; 2], BoardError> {
        self.change_command(0, MEMORY_SPACE | BUS_MASTER);
        let bars = [self.bar(0), self.bar(2)];
        let [Some(first), second] = bars else {
            return Err(BoardError::NoRegisters(self.address));
        };
        self.change_command(MEMORY_SPACE | INTERRUPT_DISABLE, 0);
        Ok([first, second.unwrap_or_default()])
    }

    fn bar(self, number: u8) -> Option<Range<usize>> {
        let (start, offset) = (
            Windows.bar(self.address, number)? as usize,
            BAR0 + 4 * number,
        );
        let low = self.probe(offset);
        let high = match low & BAR_IS_64_BIT {
            0 => u32::MAX,
            _ => self.probe(offset + 4),
        };
        let mask = (high as usize) << 32 | (low & !BAR_FLAGS) as usize;
        Some(start..start.checked_add(mask.wrapping_neg())?)
    }

    /// Which bits of a BAR word can be set.
    fn probe(self, offset: u8) -> u32 {
        let value = read_u32(self, offset);
        // SAFETY: decoding is off, and the value is put back.
        unsafe {
            write_u32(self, offset, u32::MAX);
            let mask = read_u32(self, offset);
            write_u32(self, offset, value);
            mask
        }
    }

    /// Opens the way to the function's registers, and from the function to memory.
    ///
    /// UEFI commonly leaves bus mastering off in bridges, which then drop the card's DMA.
    pub(crate) fn open_bridges(self) {
        for bridge in Windows.bridges(self.address).map(Function::at) {
            bridge.change_command(MEMORY_SPACE | BUS_MASTER, 0);
        }
    }

    pub(crate) fn start_dma(self) {
        self.change_command(BUS_MASTER, 0);
    }

    pub(crate) fn stop_dma(self) {
        self.change_command(0, BUS_MASTER);
    }

    fn change_command(self, set: u16, clear: u16) {
        // SAFETY: the BARs are where UEFI put them, clear of memory, and a card is let at memory
        // only for its driver.
        unsafe { write_u16(self, COMMAND, read_u16(self, COMMAND) & !clear | set) };
    }

    /// The offset of the capability `id`.
    pub(super) fn capability(self, id: u8) -> Option<u8> {
        let link = |pointer: u8| Some(pointer & !3).filter(|&offset| offset != 0);
        let header = |offset: u8| read_u16(self, offset).to_le_bytes();
        if read_u16(self, STATUS) & HAS_CAPABILITIES == 0 {
            return None;
        }
        iter::successors(link(header(CAPABILITIES)[0]), |&at| link(header(at)[1]))
            .take(MOST_CAPABILITIES)
            .find(|&at| header(at)[0] == id)
    }
}
