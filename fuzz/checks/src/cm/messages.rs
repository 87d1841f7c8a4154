//! Sound management datagrams, as a peer writes them.

use std::net::IpAddr;

use crate::foreign::OWN_V6;
use crate::frames::{bth, gid};
use crate::host::OWN_IP;

pub(super) const REQ: u8 = 0x10;
pub(super) const MRA: u8 = 0x11;
pub(super) const REJ: u8 = 0x12;
pub(super) const REP: u8 = 0x13;
pub(super) const RTU: u8 = 0x14;
pub(super) const DREQ: u8 = 0x15;
pub(super) const DREP: u8 = 0x16;

pub(super) const PORT: u16 = 7000;
/// The base version, the CM's class and its version, and the method Send.
const PREFIX: [u8; 4] = [1, 7, 2, 3];
const UD_SEND: u8 = 0x64;
/// The well-known key, and the sender's pair.
const DETH: [u8; 8] = [0x80, 1, 0, 0, 0, 0, 0, 1];
/// The transport's headers, and then the datagram's own.
const MAD: usize = 20;
const BODY: usize = MAD + 24;
pub(super) const PACKET_BYTES: usize = MAD + 256;

/// Our address that `peer` talks to.
pub(super) fn own_ip(peer: IpAddr) -> IpAddr {
    match peer {
        IpAddr::V4(_) => OWN_IP.into(),
        IpAddr::V6(_) => OWN_V6.into(),
    }
}

/// What a peer knows of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Call {
    pub(super) peer: IpAddr,
    pub(super) peer_id: u32,
    pub(super) own_id: u32,
    pub(super) own_pair: u32,
}

impl Call {
    pub(super) fn new(peer: IpAddr, peer_id: u32) -> Self {
        Self {
            peer,
            peer_id,
            own_id: 0,
            own_pair: 0,
        }
    }

    /// The kind of a message that we sent, and what it tells the peer.
    pub(super) fn read(peer: IpAddr, packet: &[u8]) -> (u8, Self) {
        assert_eq!(packet.len(), PACKET_BYTES);
        assert_eq!((packet[0], &packet[12..MAD]), (UD_SEND, &DETH[..]));
        assert_eq!(packet[MAD..][..4], PREFIX);
        let word = |at: usize| u32::from_be_bytes(*packet[BODY + at..].first_chunk().unwrap());
        let kind = packet[MAD + 17];
        let (peer_id, own_pair) = match kind {
            REQ => (1, word(32) >> 8),
            REP => (word(4), word(12) >> 8),
            MRA..=DREP => (word(4), 0),
            _ => panic!("{packet:02x?}"),
        };
        (
            kind,
            Self {
                peer,
                peer_id,
                own_id: word(0),
                own_pair,
            },
        )
    }

    /// `variant` chooses among the sound forms.
    pub(super) fn packet(self, kind: u8, variant: u8) -> Vec<u8> {
        let mut packet = [&bth(UD_SEND, 1, 0)[..], &DETH, &PREFIX].concat();
        packet.resize(PACKET_BYTES, 0);
        packet[MAD + 17] = kind;
        let mut put = |at: usize, bytes: &[u8]| {
            packet[BODY + at..][..bytes.len()].copy_from_slice(bytes);
        };
        let (own_id, peer_pair) = (self.own_id.to_be_bytes(), [0, 1, variant % 4]);
        let gids = [self.peer, own_ip(self.peer)].map(gid);
        // Each address stands for a machine of its own.
        let guid = &gids[0][8..];
        put(0, &self.peer_id.to_be_bytes());
        put(4, &own_id);
        match kind {
            REQ => {
                put(12, &[1, 6]);
                put(14, &PORT.to_be_bytes());
                put(16, guid);
                put(32, &peer_pair);
                // READs each way, both response times, retries, and an MTU of 1024.
                put(35, &[4, 0, 0, 0, 4, 0, 0, 0, 18 << 3]);
                put(47, &[18 << 3 | 7, 0xff, 0xff, 3 << 4 | 7, variant & 0xf0]);
                put(56, gids.as_flattened());
                // The flow label.
                put(88, &[variant, variant, variant & 0xf0]);
                put(93, &[64, 0, 17 << 3]);
                put(140, &[0, 6 << 4, 0xc0, 0]);
                put(144, gids.as_flattened());
                // The rest are from an IPv6 socket, which maps an IPv4 address.
                if self.peer.is_ipv4() && variant & 0xc != 0xc {
                    put(141, &[4 << 4]);
                    put(154, &[0; 2]);
                    put(170, &[0; 2]);
                }
            }
            MRA => put(8, &[variant << 6, variant & 0xf8]),
            // The consumer's refusal, or a wish for another MTU.
            REJ if variant.is_multiple_of(2) => put(10, &[0, 28]),
            REJ => put(9, &[1 << 1, 0, 26, variant & 0x70]),
            REP => {
                put(12, &peer_pair);
                put(24, &[4, 4, 0, 7 << 5]);
                put(28, guid);
            }
            DREQ => put(8, &(self.own_pair << 8).to_be_bytes()),
            _ => {}
        }
        packet
    }
}
