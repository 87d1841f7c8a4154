//! What a client and a server agree on.

use core::num::NonZeroU16;

use bluebell::{Remote, Request};

use crate::Entry;
use crate::entry::CHECKSUM;

/// Where the server listens.
pub const PORT: u16 = 7000;
/// The private data of a client's request.
pub const HELLO: &[u8] = b"key-value 1\0";

/// The server's answers to a put, of one byte.
pub(crate) const STORED: u8 = 0;
pub(crate) const FULL: u8 = 1;
pub(crate) const MALFORMED: u8 = 2;

/// The pair at either end. A client has one call under way at a time.
pub(crate) const QUEUES: Request = Request::new()
    .depth(16)
    .recv_depth(16)
    .inline(Entry::BYTES as u32);

/// Where a table is. It is the private data of the server's reply.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The address and key of the first entry.
    pub start: Remote,
    /// How many entries there are.
    pub entries: NonZeroU16,
}

impl Layout {
    /// Its bytes in the reply.
    pub fn to_bytes(self) -> [u8; Remote::BYTES + 2] {
        let mut bytes = [0; _];
        bytes[..Remote::BYTES].copy_from_slice(&self.start.to_be_bytes());
        bytes[Remote::BYTES..].copy_from_slice(&self.entries.get().to_be_bytes());
        bytes
    }

    /// `None` if the reply names no table.
    pub fn parse(reply: &[u8]) -> Option<Self> {
        let (start, rest) = reply.split_first_chunk()?;
        Some(Self {
            start: Remote::from_be_bytes(*start),
            entries: NonZeroU16::new(u16::from_be_bytes(*rest.first_chunk()?))?,
        })
    }
}

/// The offsets at which `key` may be, in order. It is never beyond an unused entry.
pub(crate) fn places(entries: NonZeroU16, key: &[u8]) -> impl Iterator<Item = usize> + use<> {
    let entries = usize::from(entries.get());
    let first = CHECKSUM.checksum(key) as usize % entries;
    (first..first + entries).map(move |index| index % entries * Entry::BYTES)
}
