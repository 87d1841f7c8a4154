//! A ring that the card fills, and whose entries change hands by an ownership bit.

use super::buffer::{Buffer, PAGE_SIZE};
use crate::machine::Machine;
use crate::violation::Violation;

/// Producer and consumer counters have 24 bits.
pub(crate) const COUNTER_MASK: u32 = 0xff_ffff;

pub(crate) struct Ring {
    buffer: Buffer,
    log_size: u32,
    stride: u64,
    /// The ownership bit, within an entry's last byte.
    owner: u8,
    pub(crate) produced: u32,
    pub(crate) consumed: u32,
}

impl Ring {
    pub(crate) fn new(buffer: Buffer, log_size: u32, stride: u64, owner: u8) -> Self {
        Self {
            buffer,
            log_size,
            stride,
            owner,
            produced: 0,
            consumed: 0,
        }
    }

    pub(crate) fn size(&self) -> u32 {
        1 << self.log_size
    }

    pub(crate) fn unread(&self) -> u32 {
        self.produced.wrapping_sub(self.consumed) & COUNTER_MASK
    }

    fn owner_at(&self, counter: u32) -> u8 {
        self.owner * u8::from(counter & self.size() != 0)
    }

    /// An entry shorter than the stride lies at its end.
    pub(super) fn push(&mut self, machine: &mut Machine, entry: &[u8]) -> Result<(), Violation> {
        let (last, body) = entry.split_last().expect("an entry has an ownership byte");
        let last = last | self.owner_at(self.produced);
        let end = u64::from(self.produced % self.size() + 1) * self.stride;
        self.produced = self.produced.wrapping_add(1);
        let address = self.buffer.address(end - entry.len() as u64);
        machine.write_guarded(address, body)?;
        machine.write_owner(address + body.len() as u64, last)
    }

    /// Marks every entry as not yet written, counting from the producer.
    pub(crate) fn clear(&self, machine: &mut Machine) -> Result<(), Violation> {
        let (size, stride) = (self.size(), self.stride as usize);
        let per_page = size.min((PAGE_SIZE / self.stride) as u32);
        let mut page = vec![0; per_page as usize * stride];
        for first in (0..size).step_by(per_page as usize) {
            for (slot, entry) in (first..).zip(page.chunks_mut(stride)) {
                let ahead = slot.wrapping_sub(self.produced) % size;
                entry[stride - 1] = self.owner ^ self.owner_at(self.produced.wrapping_add(ahead));
            }
            (self.buffer).write(machine, u64::from(first) * self.stride, &page)?;
        }
        Ok(())
    }
}
