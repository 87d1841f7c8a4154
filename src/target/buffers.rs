//! A connection's registered memory: a receive buffer and an answer for each request.

use core::ops::Range;

use super::protocol::NOTICE_BYTES;
use crate::verbs::{MessageRegion, RegionHandle, RegionSpan};
use crate::{Data, Region};

/// The longest message from a host. Linux asks for 8260 bytes, to send 8 KiB inside a command.
///
/// It is also the buffer size of a group's CQ, since receives of that size take the fast poll.
pub(super) const MESSAGE_BYTES: usize = 8320;
/// The longest message to a host.
pub(super) const ANSWER_BYTES: usize = 64;

const INSIDE_THE_MESSAGE: &str = "a protocol names only bytes of the message's buffer";

const BYTES_PER_REQUEST: usize = MESSAGE_BYTES + ANSWER_BYTES;

/// A request's place among those of its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RequestIndex(pub(super) u16);

impl RequestIndex {
    /// For a send that belongs to no request.
    pub(super) const NONE: Self = Self(u16::MAX);
    /// For a send that is counted off with the one after it.
    pub(super) const UNREPORTED: Self = Self(u16::MAX - 1);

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
}

pub(super) struct Buffers {
    pub(super) region: MessageRegion,
    handle: RegionHandle,
}

impl Buffers {
    /// The size of the region for that many requests.
    pub(super) const fn bytes(requests: u32) -> usize {
        ANSWER_BYTES + requests as usize * BYTES_PER_REQUEST
    }

    pub(super) fn new(region: Region) -> Self {
        Self {
            handle: region.handle(),
            region: MessageRegion::new(region),
        }
    }

    #[inline(always)]
    pub(super) fn message(&mut self, request: RequestIndex) -> MessageBuffer<'_> {
        MessageBuffer {
            buffers: self,
            start: request.message().start,
        }
    }

    /// A request's message and its answer, as the card names them.
    #[inline(always)]
    pub(super) fn spans(&self, request: RequestIndex) -> (RegionSpan, RegionSpan) {
        let both = (self.handle).span(request.message().start, BYTES_PER_REQUEST as u32);
        let mut answer = both.expect("every request has its buffers");
        (answer.take(MESSAGE_BYTES as u32), answer)
    }

    /// It follows the request's message.
    #[inline(always)]
    pub(super) fn answer(&mut self, request: RequestIndex) -> AnswerBuffer<'_> {
        AnswerBuffer {
            buffers: self,
            start: request.message().end,
        }
    }

    /// Keeps the notice of a disconnection, before the first message.
    pub(super) fn store_notice(&mut self, notice: &[u8; NOTICE_BYTES]) {
        let stored = self.region.stage(0, notice);
        debug_assert!(stored.is_ok());
    }

    pub(super) fn notice(&self) -> Data<'static, MESSAGE_BYTES> {
        self.handle.part(0..NOTICE_BYTES)
    }
}

/// The [`MESSAGE_BYTES`] in which one request's message arrived. The card has finished with them.
pub(super) struct MessageBuffer<'a> {
    buffers: &'a mut Buffers,
    start: usize,
}

impl MessageBuffer<'_> {
    /// Bytes that no request in flight names.
    #[inline(always)]
    pub(super) fn get<const N: usize>(&self, offset: usize) -> &[u8; N] {
        debug_assert!(offset + N <= MESSAGE_BYTES);
        let bytes = self.buffers.region.received(self.start + offset).ok();
        bytes.expect(INSIDE_THE_MESSAGE)
    }

    pub(super) fn read(&self, offset: usize, into: &mut [u8]) {
        let copied = self.buffers.region.read(self.start + offset, into);
        debug_assert!(copied.is_ok() && offset + into.len() <= MESSAGE_BYTES);
    }

    pub(super) fn clear(&mut self, range: Range<usize>) {
        let cleared = (self.buffers.region).clear(self.start + range.start..self.start + range.end);
        debug_assert!(cleared.is_ok() && range.end <= MESSAGE_BYTES);
    }

    #[inline]
    pub(super) fn write(&mut self, offset: usize, bytes: &[u8]) {
        let copied = self.buffers.region.stage(self.start + offset, bytes);
        debug_assert!(copied.is_ok() && offset + bytes.len() <= MESSAGE_BYTES);
    }

    /// Some of its bytes, for the card to read or write.
    #[inline]
    pub(super) fn span(&self, offset: usize, len: u32) -> RegionSpan {
        let span = self.buffers.handle.span(self.start + offset, len);
        span.expect(INSIDE_THE_MESSAGE)
    }
}

/// The [`ANSWER_BYTES`] from which one message goes to the host. They hold an earlier one at first.
pub(super) struct AnswerBuffer<'a> {
    buffers: &'a mut Buffers,
    start: usize,
}

impl AnswerBuffer<'_> {
    #[inline(always)]
    pub(super) fn write(&mut self, offset: usize, bytes: &[u8]) {
        let copied = self.buffers.region.stage(self.start + offset, bytes);
        debug_assert!(copied.is_ok() && offset + bytes.len() <= ANSWER_BYTES);
    }
}
