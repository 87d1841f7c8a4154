//! BlueFlame: a register that takes a whole descriptor, so that the card need not fetch it.

#![expect(unsafe_code, reason = "a copy fits the buffer whose turn it is")]

use super::DoorbellPage;
use crate::platform::{Barrier, Registers};

/// A copy is written in blocks of this size.
const BLOCK: usize = 64;

/// The bytes in each buffer of a card's register, if it has one that we can use.
pub(crate) const fn blueflame_buffer_bytes(bf: u32, log_bf_reg_size: u32) -> Option<usize> {
    match (bf, log_bf_reg_size) {
        // From two blocks up to the half of a page that mlx5 leaves for registers.
        (1, 7..=11) => Some(1 << (log_bf_reg_size - 1)),
        _ => None,
    }
}

/// A pair's own register, on a doorbell page of its own. So two cores' copies never mix, and no
/// other pair's doorbell is write-combining.
pub(crate) struct BlueFlame<R> {
    pub(in crate::verbs) page: DoorbellPage,
    /// A write-combining window.
    registers: R,
    /// The offset of the buffer whose turn it is, of two.
    buffer: usize,
    buffer_bytes: usize,
}

/// A pair's doorbell page, and its BlueFlame register.
pub(crate) type BlueFlamePage<R> = (R, BlueFlame<R>);

impl<R: Registers> BlueFlame<R> {
    /// The register starts at `offset` of the window, which is a multiple of its size.
    pub(crate) fn new(
        page: DoorbellPage,
        registers: R,
        offset: usize,
        buffer_bytes: usize,
    ) -> Self {
        Self {
            page,
            registers,
            buffer: offset,
            buffer_bytes,
        }
    }

    /// The 8-byte words in the copy of a descriptor of that many bytes, if it fits.
    pub(crate) fn words_for(&self, bytes: usize) -> Option<usize> {
        (bytes <= self.buffer_bytes).then(|| bytes.next_multiple_of(BLOCK) / size_of::<u64>())
    }

    /// Writes words to the next buffer, after all earlier writes to memory, and sends them on.
    ///
    /// # Safety
    ///
    /// They fit, and any DMA that they start is sound.
    pub(crate) unsafe fn write(&mut self, words: impl Iterator<Item = u64>) {
        self.registers.barrier(Barrier::WriteCombining);
        for (word, offset) in words.zip((self.buffer..).step_by(size_of::<u64>())) {
            // SAFETY: the caller's promise.
            unsafe { self.registers.write64(offset, word) };
        }
        // Otherwise they could wait in this core, and be overtaken if the pair moves to another.
        self.registers.barrier(Barrier::WriteCombining);
        self.buffer ^= self.buffer_bytes;
    }
}
