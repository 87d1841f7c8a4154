//! Connecting, by handing the connection manager the datagrams that Linux would send, and the commands
//! that come before the I/O.

use bluebell::{RoceVersion, Ud};

use super::ADDRESS;
use super::board::NullBoard;
use super::null_pair::{MESSAGE_BYTES as MAD_BYTES, Posted};
use super::null_queues::NullQueues;

const REQ: u8 = 0x10;
const REP: u8 = 0x13;
const RTU: u8 = 0x14;
/// Where a datagram has its kind, and its body.
const ATTRIBUTE: usize = 17;
const BODY: usize = 24;
/// More than any step takes on a card that answers at once.
pub(super) const MOST_TURNS: usize = 100;

/// Where the null card has a connection.
#[derive(Clone, Copy)]
pub(super) struct Connection {
    group: usize,
    pair: usize,
}

pub(super) struct Logins<'a> {
    pub(super) board: &'a NullBoard,
    pub(super) version: RoceVersion,
    pub(super) qp1: &'a mut NullQueues,
    /// Those of each poll group.
    pub(super) groups: &'a mut [NullQueues],
    /// Polls the whole target once.
    pub(super) turn: &'a mut dyn FnMut(),
}

impl Logins<'_> {
    /// Makes connection `id`, with the private data that `fill` writes.
    pub(super) fn connect(&mut self, port: u16, id: u16, fill: &dyn Fn(&mut [u8])) -> Connection {
        let own_id = u32::from(id) + 1;
        self.send(REQ, |body| {
            connect_request(body, port, own_id);
            fill(&mut body[176..]);
        });
        let mut target_id = None;
        self.turn_until(|logins| {
            logins.qp1.run_sends(|_, _, posted| match posted {
                Posted::Send(mad, None) if mad[ATTRIBUTE] == REP => {
                    assert_eq!(mad[BODY + 4..][..4], own_id.to_be_bytes());
                    target_id = mad[BODY..].first_chunk::<4>().copied();
                }
                other => panic!("connection {id} is refused: {other:x?}"),
            });
            target_id.is_some()
        });
        self.send(RTU, |body| {
            let ids = [own_id.to_be_bytes(), target_id.unwrap_or_default()];
            body[..8].copy_from_slice(ids.as_flattened());
        });
        (self.turn)();

        let cq = self.board.newest_pair().1.cq_number;
        let group = self.groups.iter().position(|it| it.cq_number == cq);
        let group = group.expect("the pair is on a poll group's CQ");
        let pair = self.groups[group].add_newest_pair(self.board, Some(id));
        Connection { group, pair }
    }

    /// Sends a command, and returns the first bytes of its answer. What the target writes to address 0
    /// and on goes in `data`, as far as that reaches.
    pub(super) fn ask<const LEN: usize>(
        &mut self,
        Connection { group, pair }: Connection,
        command: &[u8],
        data: &mut [u8],
    ) -> [u8; LEN] {
        self.groups[group].deliver(pair, command.len(), |it| it.copy_from_slice(command));
        let mut answer = None;
        self.turn_until(|logins| {
            logins.groups[group].run_sends(|_, _, posted| match posted {
                Posted::Write(local, remote) => local.with(|bytes| {
                    let places = data.iter_mut().skip(remote.address as usize);
                    places.zip(bytes).for_each(|(place, byte)| *place = *byte);
                }),
                Posted::Send(message, _) => answer = message.first_chunk().copied(),
                Posted::Read(..) => panic!("the command has no data to fetch"),
            });
            answer.is_some()
        });
        answer.expect("it has come")
    }

    fn turn_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let has_ended = (0..MOST_TURNS).any(|_| {
            (self.turn)();
            is_done(self)
        });
        assert!(has_ended, "the target does not answer a login");
    }

    fn send(&mut self, attribute: u8, fill: impl FnOnce(&mut [u8])) {
        let version = self.version;
        (self.qp1).deliver(0, Ud::HEADER_BYTES + MAD_BYTES, |datagram| {
            let (header, mad) = datagram.split_at_mut(Ud::HEADER_BYTES);
            if version == RoceVersion::V1 {
                header[8..].copy_from_slice([ADDRESS.to_ipv6_mapped().octets(); 2].as_flattened());
            } else {
                header[20] = 0x45;
                header[32..].copy_from_slice([ADDRESS.octets(); 2].as_flattened());
            }
            mad[..4].copy_from_slice(&[1, 0x07, 2, 0x03]);
            mad[ATTRIBUTE] = attribute;
            fill(&mut mad[BODY..]);
        });
    }
}

/// Copies a field to its offset in a message.
pub(super) fn put(message: &mut [u8], offset: usize, field: &[u8]) {
    message[offset..][..field.len()].copy_from_slice(field);
}

/// A REQ, but for its private data. `id` names the connection and its pair.
fn connect_request(body: &mut [u8], port: u16, id: u32) {
    let gids = [ADDRESS.to_ipv6_mapped().octets(); 2];
    put(body, 0, &id.to_be_bytes());
    put(body, 12, &[0x01, 0x06]);
    put(body, 14, &port.to_be_bytes());
    // The pair, which answers 16 READs at once.
    put(body, 32, &(id << 8 | 16).to_be_bytes());
    // An MTU of 1024 bytes.
    put(body, 50, &[3 << 4]);
    put(body, 56, gids.as_flattened());
    put(body, 141, &[4 << 4]);
    put(body, 156, &ADDRESS.octets());
    put(body, 172, &ADDRESS.octets());
}
