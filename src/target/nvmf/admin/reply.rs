//! A structure for the host, written straight into its command's buffer.

use core::fmt::{self, Write};
use core::ops::Range;

use crate::target::buffers::MessageBuffer;
use crate::target::protocol::{Action, Then};

/// The part of a structure that a command asks for. It starts as zeros, and a field outside that
/// part is left out.
pub(super) struct Reply<'a, 'b> {
    buffer: &'a mut MessageBuffer<'b>,
    wanted: Range<usize>,
}

impl<'a, 'b> Reply<'a, 'b> {
    /// No structure is longer.
    pub(super) const MOST_BYTES: usize = 4096;

    pub(super) fn new(buffer: &'a mut MessageBuffer<'b>, wanted: Range<usize>) -> Self {
        buffer.clear(0..wanted.len());
        Self { buffer, wanted }
    }

    pub(super) fn bytes(&mut self, at: usize, bytes: &[u8]) {
        let (start, end) = (
            at.max(self.wanted.start),
            (at + bytes.len()).min(self.wanted.end),
        );
        if start < end {
            (self.buffer).write(start - self.wanted.start, &bytes[start - at..end - at]);
        }
    }

    /// Fills a field of up to 8 bytes.
    pub(super) fn number(&mut self, field: Range<usize>, value: impl Into<u64>) {
        self.bytes(field.start, &value.into().to_le_bytes()[..field.len()]);
    }

    /// Text, with zeros after it. What the field has no room for is left out.
    pub(super) fn text(&mut self, field: Range<usize>, text: impl fmt::Display) {
        let written = write!(TextField { reply: self, field }, "{text}");
        debug_assert!(written.is_ok());
    }

    /// Text, with spaces after it.
    pub(super) fn ascii(&mut self, field: Range<usize>, text: impl fmt::Display) {
        field.clone().for_each(|at| self.bytes(at, b" "));
        self.text(field, text);
    }

    pub(super) fn send(self, then: Then) -> Action {
        Action::Reply {
            offset: 0,
            len: self.wanted.len() as u32,
            then,
        }
    }
}

struct TextField<'r, 'a, 'b> {
    reply: &'r mut Reply<'a, 'b>,
    /// What is left of it.
    field: Range<usize>,
}

impl Write for TextField<'_, '_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let bytes = &text.as_bytes()[..text.len().min(self.field.len())];
        self.reply.bytes(self.field.start, bytes);
        self.field.start += bytes.len();
        Ok(())
    }
}
