//! A connection's registered memory: a receive buffer and an answer for each request.

use core::ops::Range;

use super::protocol::Answer;
use crate::Region;
use crate::verbs::RegionHandle;

/// The longest message from a host. Linux asks for 8260 bytes, to send 8 KiB inside a command.
///
/// It is also the buffer size of a group's CQ, since receives of that size take the fast poll.
pub(super) const MESSAGE_BYTES: usize = 8320;
/// The longest message to a host.
pub(super) const ANSWER_BYTES: usize = 64;

const BYTES_PER_REQUEST: usize = MESSAGE_BYTES + ANSWER_BYTES;

/// A request's place among those of its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RequestIndex(pub(super) u16);

impl RequestIndex {
    /// For a send that belongs to no request.
    pub(super) const NONE: Self = Self(u16::MAX);

    #[inline]
    pub(super) fn get(self) -> usize {
        self.0.into()
    }

    /// Where in the region the request's message is.
    #[inline]
    pub(super) fn message(self) -> Range<usize> {
        let start = ANSWER_BYTES + self.get() * BYTES_PER_REQUEST;
        start..start + MESSAGE_BYTES
    }

    /// Where in the region the request's answer is.
    #[inline]
    pub(super) fn answer(self) -> usize {
        self.message().end
    }
}

pub(super) struct Buffers {
    pub(super) region: Region,
    pub(super) handle: RegionHandle,
}

impl Buffers {
    /// Where the notice of a disconnection is.
    pub(super) const NOTICE: usize = 0;

    /// The size of the region for that many requests.
    pub(super) const fn bytes(requests: u32) -> usize {
        ANSWER_BYTES + requests as usize * BYTES_PER_REQUEST
    }

    pub(super) fn new(region: Region) -> Self {
        Self {
            handle: region.handle(),
            region,
        }
    }

    #[inline]
    pub(super) fn message(&mut self, request: RequestIndex) -> MessageBuffer<'_> {
        MessageBuffer {
            region: &mut self.region,
            start: request.message().start,
        }
    }

    #[inline]
    pub(super) fn store(&mut self, offset: usize, answer: &Answer) {
        let stored = self.region.write(offset, &answer.bytes);
        debug_assert!(stored.is_ok());
    }
}

/// The [`MESSAGE_BYTES`] in which one request's message arrived. The card has finished with them.
pub(super) struct MessageBuffer<'a> {
    region: &'a mut Region,
    start: usize,
}

impl MessageBuffer<'_> {
    #[inline]
    pub(super) fn read(&self, offset: usize, into: &mut [u8]) {
        let copied = self.region.read(self.start + offset, into);
        debug_assert!(copied.is_ok() && offset + into.len() <= MESSAGE_BYTES);
    }

    pub(super) fn clear(&mut self, range: Range<usize>) {
        let cleared = (self.region).fill(self.start + range.start..self.start + range.end, 0);
        debug_assert!(cleared.is_ok() && range.end <= MESSAGE_BYTES);
    }

    #[inline]
    pub(super) fn write(&mut self, offset: usize, bytes: &[u8]) {
        let copied = self.region.write(self.start + offset, bytes);
        debug_assert!(copied.is_ok() && offset + bytes.len() <= MESSAGE_BYTES);
    }
}
