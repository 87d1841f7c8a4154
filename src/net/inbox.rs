//! The datagrams that wait for each bound UDP port.

use core::net::SocketAddr;
use core::ops::Range;

use super::wire::{field, put};
use crate::{Array, Error, Gid, KIB, Memory};

pub(super) const MOST_SOCKETS: usize = 8;
pub(super) const INBOX_BYTES: usize = 32 * KIB;
/// Before each payload are its length, and its sender's port and address.
const RECORD_BYTES: usize = 2 + 2 + 16;

/// Payloads are copied here, so a socket that nobody reads holds none of the card's buffers.
pub(super) struct Inbox {
    port: u16,
    bytes: Array<u8>,
    unread: Range<usize>,
    pub(super) dropped: u32,
}

impl Inbox {
    pub(super) fn push(&mut self, from: SocketAddr, payload: &[u8]) {
        let len = RECORD_BYTES + payload.len();
        if self.unread.len() + len > INBOX_BYTES {
            self.dropped = self.dropped.wrapping_add(1);
            return;
        }
        if self.unread.end + len > INBOX_BYTES {
            self.bytes.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        let words = [payload.len() as u16, from.port()].map(u16::to_ne_bytes);
        let parts = [words.as_flattened(), &Gid::from(from.ip()).0, payload];
        self.unread.end = put(&mut self.bytes, self.unread.end, &parts);
    }

    pub(super) fn pop(&mut self) -> Option<(SocketAddr, &[u8])> {
        let record = &self.bytes[self.unread.clone()];
        let [len, port] = [field(record, 0)?, field(record, 2)?].map(u16::from_ne_bytes);
        let from = SocketAddr::new(Gid(field(record, 4)?).ip(), port);
        let payload = &record[RECORD_BYTES..][..len.into()];
        self.unread.start += RECORD_BYTES + payload.len();
        Some((from, payload))
    }
}

#[derive(Default)]
pub(super) struct Inboxes(heapless::Vec<Inbox, MOST_SOCKETS>);

impl Inboxes {
    pub(super) fn of(&mut self, port: u16) -> Option<&mut Inbox> {
        self.0.iter_mut().find(|inbox| inbox.port == port)
    }

    pub(super) fn open(&mut self, memory: Memory, port: u16) -> Result<(), Error> {
        if self.of(port).is_some() {
            return Err(Error::Busy("another socket is bound to that UDP port"));
        }
        let inbox = Inbox {
            port,
            bytes: memory.array(INBOX_BYTES, |_| 0)?,
            unread: 0..0,
            dropped: 0,
        };
        let pushed = self.0.push(inbox);
        pushed.map_err(|_| Error::exhausted("the number of UDP sockets", MOST_SOCKETS))
    }

    pub(super) fn close(&mut self, port: u16) {
        self.0.retain(|inbox| inbox.port != port);
    }
}
