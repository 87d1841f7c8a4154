//! ARP, by RFC 826.

use core::net::Ipv4Addr;

use super::{ARP, FrameWriter, field, put};
use crate::Mac;

/// Ethernet and IPv4, the lengths of their addresses, and the operation's first byte.
const PREFIX: [u8; 7] = [0, 1, 0x08, 0x00, 6, 4, 0];
const REQUEST: u8 = 1;
const REPLY: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::net) struct Arp {
    pub(in crate::net) is_request: bool,
    pub(in crate::net) sender_mac: Mac,
    pub(in crate::net) sender: Ipv4Addr,
    pub(in crate::net) target: Ipv4Addr,
}

pub(super) fn parse(bytes: &[u8]) -> Option<Arp> {
    let [prefix @ .., operation @ (REQUEST | REPLY)] = field::<8>(bytes, 0)? else {
        return None;
    };
    let arp = Arp {
        is_request: operation == REQUEST,
        sender_mac: Mac(field(bytes, 8)?),
        sender: field(bytes, 14)?.into(),
        target: field(bytes, 24)?.into(),
    };
    (prefix == PREFIX && !arp.sender_mac.is_group()).then_some(arp)
}

impl FrameWriter {
    /// With no `target_mac` it is a request.
    fn arp(&self, frame: &mut [u8], addresses: [Ipv4Addr; 2], target_mac: Option<Mac>) -> usize {
        let (to, operation, target_mac) = match target_mac {
            Some(mac) => (mac, REPLY, mac.0),
            None => (Mac::BROADCAST, REQUEST, [0; 6]),
        };
        let start = self.ethernet(frame, to, ARP);
        let [own, target] = addresses.map(|ip| ip.octets());
        let end = put(frame, start, &[&PREFIX, &[operation]]);
        put(frame, end, &[&self.mac.0, &own, &target_mac, &target])
    }

    /// Asking for our own address announces it.
    pub(in crate::net) fn arp_request(
        &self,
        frame: &mut [u8],
        asker: Ipv4Addr,
        target: Ipv4Addr,
    ) -> usize {
        self.arp(frame, [asker, target], None)
    }

    pub(in crate::net) fn arp_reply(&self, frame: &mut [u8], request: Arp) -> usize {
        let addresses = [request.target, request.sender];
        self.arp(frame, addresses, Some(request.sender_mac))
    }
}
