//! The data of a command that the target answers itself.

use core::ops::Range;

use crate::target::srp::bytes::set;

/// Bytes that are appended in order. None of our replies fills it.
pub(in crate::target::srp) struct ReplyData(heapless::Vec<u8, { ReplyData::MOST_BYTES }>);

impl ReplyData {
    pub(in crate::target::srp) const MOST_BYTES: usize = 576;

    pub(in crate::target::srp) const fn new() -> Self {
        Self(heapless::Vec::new())
    }

    pub(in crate::target::srp) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        let pushed = self.0.extend_from_slice(bytes);
        debug_assert!(pushed.is_ok());
    }

    /// Adds zeroes, or cuts it short, so that it has `len` bytes.
    pub(super) fn resize(&mut self, len: usize) {
        let resized = self.0.resize(len, 0);
        debug_assert!(resized.is_ok());
    }

    pub(super) fn set(&mut self, field: Range<usize>, value: u64) {
        set(&mut self.0, field, value);
    }

    /// Fills in a field that counts the bytes after itself.
    pub(super) fn set_length(&mut self, field: Range<usize>) {
        let after = self.len().saturating_sub(field.end);
        self.set(field, after as u64);
    }
}
