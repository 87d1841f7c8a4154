//! The newest frames of a firmware's log, kept until they have been sent to a host.

use heapless::Deque;

/// Ends each frame, and is nowhere inside one.
const SEPARATOR: u8 = 0;

/// Up to `N` bytes of encoded frames. When it is full, the oldest are dropped whole, and counted.
#[derive(Debug, Default)]
pub struct LogRing<const N: usize> {
    bytes: Deque<u8, N>,
    /// How many of the oldest bytes the last peek gave.
    peeked: usize,
    lost: u32,
    /// The frame that is being written has been dropped, so the rest of it is not kept.
    is_cut: bool,
}

impl<const N: usize> LogRing<N> {
    /// An empty one.
    pub const fn new() -> Self {
        Self {
            bytes: Deque::new(),
            peeked: 0,
            lost: 0,
            is_cut: false,
        }
    }

    /// Takes the next bytes of the log, as the serial port does.
    pub fn write(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.bytes.is_full() {
                self.drop_oldest();
            }
            if self.is_cut {
                self.is_cut = byte != SEPARATOR;
            } else if byte != SEPARATOR || self.bytes.back().is_some_and(|&last| last != SEPARATOR)
            {
                self.bytes.push_back(byte).expect("room has been made");
            }
        }
    }

    /// Fills `datagram` with a separator and the oldest whole frames that fit, and returns its
    /// length, or 0 if there are none. A frame that could never fit is dropped.
    pub fn peek(&mut self, datagram: &mut [u8]) -> usize {
        self.peeked = 0;
        let Some((first, room)) = datagram.split_first_mut() else {
            return 0;
        };
        *first = SEPARATOR;
        loop {
            (room.iter_mut().zip(&self.bytes)).for_each(|(place, &byte)| *place = byte);
            let copied = &room[..room.len().min(self.bytes.len())];
            match copied.iter().rposition(|&byte| byte == SEPARATOR) {
                Some(last) => break self.peeked = last + 1,
                None if copied.len() == self.bytes.len() => return 0,
                None => self.drop_oldest(),
            }
        }
        1 + self.peeked
    }

    /// Forgets what the last peek gave. Returns how many frames were dropped since the last call.
    pub fn consume(&mut self) -> u32 {
        for _ in 0..core::mem::take(&mut self.peeked) {
            self.bytes.pop_front();
        }
        core::mem::take(&mut self.lost)
    }

    fn drop_oldest(&mut self) {
        self.lost = self.lost.saturating_add(1);
        while let Some(byte) = self.bytes.pop_front() {
            self.peeked = self.peeked.saturating_sub(1);
            if byte == SEPARATOR {
                return;
            }
        }
        self.is_cut = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_peeks<const N: usize>(ring: &mut LogRing<N>, room: usize, expected: &[u8]) {
        let mut datagram = [0xff; 64];
        let len = ring.peek(&mut datagram[..room]);
        assert_eq!(&datagram[..len], expected);
    }

    #[test]
    fn a_datagram_has_whole_frames_which_stay_until_they_are_consumed() {
        let mut ring = LogRing::<32>::new();
        ring.write(b"\0one\0\0two\0three\0fo");
        assert_peeks(&mut ring, 14, b"\0one\0two\0");
        assert_peeks(&mut ring, 5, b"\0one\0");
        assert_eq!(ring.consume(), 0);
        assert_peeks(&mut ring, 64, b"\0two\0three\0");
        ring.consume();
        assert_peeks(&mut ring, 64, b"");
        ring.write(b"ur\0");
        assert_peeks(&mut ring, 64, b"\0four\0");
    }

    #[test]
    fn the_oldest_frames_make_room_and_are_counted_once() {
        let mut ring = LogRing::<12>::new();
        ring.write(b"one\0two\0three\0four\0");
        assert_peeks(&mut ring, 64, b"\0three\0four\0");
        // This drops a frame that has been peeked at, and must not be consumed in its place.
        ring.write(b"five\0");
        assert_eq!(ring.consume(), 3);
        assert_peeks(&mut ring, 64, b"\0five\0");
        assert_eq!(ring.consume(), 0);
    }

    #[test]
    fn a_frame_too_long_for_the_ring_or_a_datagram_is_lost_whole() {
        let mut ring = LogRing::<16>::new();
        ring.write(b"longer than the whole ring\0longish\0one\0");
        assert_peeks(&mut ring, 6, b"\0one\0");
        assert_eq!(ring.consume(), 2);
    }
}
