//! Logging in, by handing the connection manager the datagrams that Linux would send.

use bluebell::sizing::{self, Transport};
use bluebell::{ConnectX, Error, Grant, Nic, Ops, Request, RoceVersion, Ud};

use super::board::CountingBoard;
use super::null_queues::NullQueues;
use super::{ADDRESS, QUEUE_DEPTH};
use crate::null_card::{Firmware, NullCard};

/// Where a command has its immediate data.
pub(super) const IMMEDIATE_OFFSET: usize = 80;

const MAD_BYTES: usize = 256;
const REQ: u8 = 0x10;
const RTU: u8 = 0x14;
/// With no entropy, the manager numbers its connections from here.
const FIRST_CONNECTION_ID: u32 = 1 << 31;
/// More than a login takes on a card that answers at once.
const TURNS: usize = 50;

pub(super) struct Logins<'a, F> {
    card: &'a NullCard<F>,
    qp1: NullQueues<'a, F>,
    version: RoceVersion,
    /// What each login's pair gets.
    grant: Grant,
    nearby: usize,
    count: u32,
}

impl<'a, F: Firmware> Logins<'a, F> {
    /// Call it right after the connection manager is opened. `nearby` is in the static memory.
    pub(super) fn new(
        nic: &'a Nic<ConnectX<CountingBoard<F>>>,
        version: RoceVersion,
        nearby: usize,
    ) -> Result<Self, Error> {
        let size = |transport, request| sizing::attempt(nic.limits(), transport, request, None);
        let (card, qp1) = (&nic.platform().0, Request::management());
        let channel = Request::new().recv_depth(QUEUE_DEPTH + 1).ops(Ops::Rdma);
        Ok(Self {
            card,
            qp1: NullQueues::newest(card, size(Transport::Management, qp1)?, nearby),
            version,
            grant: size(Transport::Rc, channel)?,
            nearby,
            count: 0,
        })
    }

    pub(super) fn log_in(&mut self, turn: &mut impl FnMut()) -> Result<NullQueues<'a, F>, Error> {
        let (number, before) = (self.count, self.card.newest_pair.get().number);
        self.count += 1;
        (0..TURNS).for_each(|_| turn());
        self.send(REQ, |body| connect_request(body, number + 1));
        (0..TURNS).for_each(|_| turn());
        assert_ne!(self.card.newest_pair.get().number, before, "it got no pair");
        self.send(RTU, |body| {
            let ids = [number + 1, FIRST_CONNECTION_ID + number].map(u32::to_be_bytes);
            body[..8].copy_from_slice(ids.as_flattened());
        });
        (0..TURNS).for_each(|_| turn());
        Ok(NullQueues::newest(self.card, self.grant, self.nearby))
    }

    fn send(&mut self, attribute: u8, fill: impl FnOnce(&mut [u8])) {
        let version = self.version;
        self.qp1.deliver(Ud::HEADER_BYTES + MAD_BYTES, |datagram| {
            let (header, mad) = datagram.split_at_mut(Ud::HEADER_BYTES);
            if version == RoceVersion::V1 {
                header[8..].copy_from_slice([ADDRESS.to_ipv6_mapped().octets(); 2].as_flattened());
            } else {
                header[20] = 0x45;
                header[32..].copy_from_slice([ADDRESS.octets(); 2].as_flattened());
            }
            mad[..4].copy_from_slice(&[1, 0x07, 2, 0x03]);
            mad[17] = attribute;
            fill(&mut mad[24..]);
        });
    }
}

/// A REQ for port 5555 with SRP_LOGIN_REQ in it. `id` names the connection, its pair and the initiator.
fn connect_request(body: &mut [u8], id: u32) {
    const LOGIN: usize = 176;
    let mut put = |at: usize, bytes: &[u8]| body[at..][..bytes.len()].copy_from_slice(bytes);
    put(0, &id.to_be_bytes());
    put(12, &[0x01, 0x06]);
    put(14, &5555u16.to_be_bytes());
    // The pair, which answers 16 READs at once.
    put(32, &(id << 8 | 16).to_be_bytes());
    // An MTU of 1024 bytes.
    put(50, &[3 << 4]);
    put(56, [ADDRESS.to_ipv6_mapped().octets(); 2].as_flattened());
    put(141, &[4 << 4]);
    put(156, &ADDRESS.octets());
    put(172, &ADDRESS.octets());

    // Direct and indirect descriptors, and immediate data.
    put(LOGIN + 9, &[0b110, 0x80]);
    put(LOGIN + 12, &8260u32.to_be_bytes());
    put(LOGIN + 16, &id.to_be_bytes());
    put(
        LOGIN + 32,
        [0xff_fe00_0001u64.to_be_bytes(); 2].as_flattened(),
    );
    put(LOGIN + 49, &[IMMEDIATE_OFFSET as u8]);
}
