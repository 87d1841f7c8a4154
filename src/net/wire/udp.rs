//! UDP, by RFC 768.

use core::net::{IpAddr, SocketAddr};
use core::ops::Range;

use super::ip::{self, Header};
use super::{FrameWriter, field, word};
use crate::Mac;

const HEADER_BYTES: usize = 8;

#[derive(Debug, PartialEq, Eq)]
pub(in crate::net) struct Datagram {
    pub(in crate::net) sender_mac: Mac,
    pub(in crate::net) source: SocketAddr,
    pub(in crate::net) target: SocketAddr,
    /// Where the payload lies in the frame.
    pub(in crate::net) payload: Range<usize>,
}

/// The longest payload of a datagram to `peer`.
pub(in crate::net) fn most_udp_bytes(mtu: u32, peer: IpAddr) -> usize {
    (mtu as usize).saturating_sub(ip::header_bytes(peer) + HEADER_BYTES)
}

/// `message` lies at `start` in its frame.
pub(super) fn parse(mac: Mac, header: &Header, message: &[u8], start: usize) -> Option<Datagram> {
    let message = message.get(..word(message, 4)?.into())?;
    let is_sound = match field(message, 6)? {
        // Only over IPv4 may a sender leave the checksum out.
        [0, 0] => header.source.is_ipv4(),
        _ => header.checksum(message) == [0; 2],
    };
    is_sound.then_some(Datagram {
        sender_mac: mac,
        source: SocketAddr::new(header.source, word(message, 0)?),
        target: SocketAddr::new(header.target, word(message, 2)?),
        payload: start + HEADER_BYTES..start + message.len(),
    })
}

impl FrameWriter {
    pub(in crate::net) fn datagram(
        &self,
        frame: &mut [u8],
        next_hop: Mac,
        [from, to]: [SocketAddr; 2],
        payload: &[u8],
    ) -> usize {
        let len = (HEADER_BYTES + payload.len()) as u16;
        let words = [from.port(), to.port(), len, 0].map(u16::to_be_bytes);
        let header = self.header(from.ip(), to.ip(), ip::UDP);
        self.packet(frame, next_hop, &header, &[words.as_flattened(), payload])
    }
}
