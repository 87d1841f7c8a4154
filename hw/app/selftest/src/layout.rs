//! Where a message's bytes lie in its memory, and the check that they, and only they, arrived.

use core::ops::Range;

use crate::failure::{Problem, ensure};

/// What fills all memory that a message should not touch.
pub(crate) const UNTOUCHED: u8 = 0xa5;
const GUARD_BYTES: usize = 8;

/// A message cut into parts. They lie in reverse order, unaligned, with guard bytes between them,
/// so that no mistake in following a list gives the right result.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    /// Leading bytes whose values are unknown: a datagram's header.
    pub(crate) header: usize,
    pub(crate) payload: usize,
    pub(crate) parts: usize,
}

impl Layout {
    fn len(self) -> usize {
        self.header + self.payload
    }

    fn pitch(self) -> usize {
        self.len().div_ceil(self.parts) + GUARD_BYTES
    }

    fn first(self) -> usize {
        GUARD_BYTES + self.payload % GUARD_BYTES
    }

    /// The bytes that it spans, guards included.
    pub(crate) fn span(self) -> usize {
        self.first() + self.parts * self.pitch()
    }

    /// The place of each part, in the message's order.
    pub(crate) fn ranges(self) -> impl Iterator<Item = Range<usize>> {
        let (least, longer) = (self.len() / self.parts, self.len() % self.parts);
        (0..self.parts).map(move |part| {
            let start = self.first() + (self.parts - 1 - part) * self.pitch();
            start..start + least + usize::from(part < longer)
        })
    }

    /// Makes `memory` hold `payload`, or be ready for it to arrive.
    pub(crate) fn fill(self, memory: &mut [u8], payload: Option<&[u8]>) {
        memory[..self.span()].fill(UNTOUCHED);
        let Some(mut rest) = payload else { return };
        for range in self.ranges() {
            let part;
            (part, rest) = rest.split_at(range.len());
            memory[range].copy_from_slice(part);
        }
    }

    /// Checks that `memory` holds `payload` and is otherwise untouched, spoiling it as it goes.
    pub(crate) fn verify(self, memory: &mut [u8], payload: &[u8]) -> Result<(), Problem> {
        let (mut header, mut done) = (self.header, 0);
        for range in self.ranges() {
            let part = &mut memory[range];
            let skipped = header.min(part.len());
            for (&found, (at, &expected)) in
                part[skipped..].iter().zip((done..).zip(&payload[done..]))
            {
                if found != expected {
                    let len = payload.len();
                    return Err(Problem::Payload {
                        at,
                        len,
                        found,
                        expected,
                    });
                }
            }
            (header, done) = (header - skipped, done + part.len() - skipped);
            part.fill(UNTOUCHED);
        }
        let clean = memory[..self.span()].iter().all(|&byte| byte == UNTOUCHED);
        ensure(clean, "bytes beside the payload were overwritten")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_to_any_byte_is_noticed() {
        let payload = b"0123456789";
        let layout = Layout {
            header: 0,
            payload: payload.len(),
            parts: 3,
        };
        let mut memory = [0; 64];
        layout.fill(&mut memory, Some(payload));
        assert!(layout.verify(&mut memory.clone(), payload).is_ok());
        for at in 0..layout.span() {
            let mut changed = memory;
            changed[at] ^= 1;
            assert!(layout.verify(&mut changed, payload).is_err(), "byte {at}");
        }
        layout.fill(&mut memory, None);
        assert!(layout.verify(&mut memory, payload).is_err());
    }
}
