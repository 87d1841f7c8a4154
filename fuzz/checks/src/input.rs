//! A check's bytes, read as choices. Past their end each choice is the first, and does no damage.

pub(crate) struct Input<'a>(pub(crate) &'a [u8]);

impl Input<'_> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub(crate) fn below(&mut self, end: usize) -> usize {
        let high = if end > 256 { self.byte() } else { 0 };
        usize::from(u16::from_be_bytes([high, self.byte()])) % end
    }

    pub(crate) fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == count - 1
    }

    pub(crate) fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub(crate) fn edit(&mut self) -> Edit {
        Edit {
            at: self.below(1 << 16),
            prefers_set_bytes: self.one_in(2),
            change: match (self.below(6), self.byte()) {
                (0, bit) => Change::Flip(1 << (bit % 8)),
                (1, step) => Change::Add((step % 9).wrapping_sub(4)),
                (2, len) => Change::Fill(0, 1 << (len % 4)),
                (3, len) => Change::Fill(0xff, 1 << (len % 4)),
                (4, sign) => Change::Nudge(if sign < 0xc0 { 1 } else { -1 }),
                (_, byte) => Change::Fill(byte, 1),
            },
        }
    }

    /// Makes up to three edits in the first `head` bytes, and now and then changes the length, to
    /// at most `most`. Half of all messages are left alone. Returns whether this one was.
    pub(crate) fn damage(&mut self, message: &mut Vec<u8>, head: usize, most: usize) -> bool {
        let edits = self.pick(&[0, 0, 0, 0, 1, 1, 2, 3]);
        for _ in 0..edits {
            let head = head.min(message.len());
            self.edit().apply(&mut message[..head]);
        }
        if edits > 0 && self.one_in(4) {
            let len = match self.one_in(4) {
                true => self.below(most + 1),
                false => (message.len() + 8).saturating_sub(self.below(64)),
            };
            message.resize(len.min(most), self.byte());
        }
        edits == 0
    }

    /// As [`Self::damage`], to a frame of UDP or ICMPv6. Its checksums are then mostly put right.
    pub(crate) fn damage_frame(&mut self, frame: &mut Vec<u8>, head: usize) -> bool {
        let is_sound = self.damage(frame, head, 1600);
        if !is_sound && !self.one_in(4) {
            crate::foreign::mend(frame);
        }
        is_sound
    }
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Flip(u8),
    Add(u8),
    /// Adds to a whole word, which takes a length or a counter just past its bound.
    Nudge(i32),
    /// A byte, so many times.
    Fill(u8, usize),
}

/// A change to a message of any length.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Edit {
    at: usize,
    /// Most of a long message is reserved and zero, so this finds its fields.
    prefers_set_bytes: bool,
    change: Change,
}

impl Edit {
    pub(crate) fn apply(self, bytes: &mut [u8]) {
        let set = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at] != 0));
        let at = match self.prefers_set_bytes && !set.is_empty() {
            true => set[self.at % set.len()],
            false if bytes.is_empty() => return,
            false => self.at % bytes.len(),
        };
        match self.change {
            Change::Flip(bit) => bytes[at] ^= bit,
            Change::Add(step) => bytes[at] = bytes[at].wrapping_add(step),
            Change::Nudge(step) => {
                if let Some(word) = bytes[at - at % 4..].first_chunk_mut() {
                    *word = i32::from_be_bytes(*word).wrapping_add(step).to_be_bytes();
                }
            }
            Change::Fill(byte, len) => bytes[at - at % len..]
                .iter_mut()
                .take(len)
                .for_each(|old| *old = byte),
        }
    }
}
