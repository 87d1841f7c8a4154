//! Ethernet, ARP and ICMP echo, as bytes.

use core::net::Ipv4Addr;
use core::ops::Range;

use crate::{Address, Mac, ip};

const VLAN: [u8; 2] = [0x81, 0x00];
const ARP: [u8; 2] = [0x08, 0x06];
const IPV4: [u8; 2] = [0x08, 0x00];

/// Ethernet and IPv4, the lengths of their addresses, and the operation's first byte.
const ARP_PREFIX: [u8; 7] = [0, 1, 0x08, 0x00, 6, 4, 0];
const ARP_REQUEST: u8 = 1;
const ARP_REPLY: u8 = 2;

const ICMP: u8 = 1;
const ICMP_BYTES: usize = 8;
const ECHO_REQUEST: [u8; 2] = [8, 0];
/// The offset, and the flag that more follow.
const FRAGMENT_BITS: u16 = 0x3fff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Host {
    pub(super) mac: Mac,
    pub(super) ip: Ipv4Addr,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Packet {
    Arp {
        is_request: bool,
        sender: Host,
        target: Ipv4Addr,
    },
    /// `message` is where the ICMP message lies in the frame.
    Echo {
        sender: Host,
        target: Ipv4Addr,
        traffic_class: u8,
        message: Range<usize>,
    },
}

fn field<const LEN: usize>(bytes: &[u8], at: usize) -> Option<[u8; LEN]> {
    bytes.get(at..)?.first_chunk().copied()
}

/// What a frame on this VLAN asks of us, if it is well formed and of a kind that we know.
pub(super) fn parse(frame: &[u8], vlan: Option<u16>) -> Option<Packet> {
    let (id, start) = match field(frame, 12)? {
        VLAN => (u16::from_be_bytes(field(frame, 14)?) & 0xfff, 18),
        _ => (0, 14),
    };
    let mac = Mac(field(frame, 6)?);
    // A tag with no id carries only a priority.
    if id != vlan.unwrap_or(0) || mac.is_group() {
        return None;
    }
    match field(frame, start - 2)? {
        ARP => parse_arp(frame.get(start..)?),
        IPV4 => parse_echo(frame, start, mac),
        _ => None,
    }
}

fn parse_arp(arp: &[u8]) -> Option<Packet> {
    let [prefix @ .., operation @ (ARP_REQUEST | ARP_REPLY)] = field::<8>(arp, 0)? else {
        return None;
    };
    let sender = Host {
        mac: Mac(field(arp, 8)?),
        ip: field(arp, 14)?.into(),
    };
    let (is_request, target) = (operation == ARP_REQUEST, field(arp, 24)?.into());
    (prefix == ARP_PREFIX && !sender.mac.is_group()).then_some(Packet::Arp {
        is_request,
        sender,
        target,
    })
}

fn parse_echo(frame: &[u8], start: usize, mac: Mac) -> Option<Packet> {
    let ip: [u8; ip::HEADER_BYTES] = field(frame, start)?;
    let word = |at: usize| u16::from_be_bytes([ip[at], ip[at + 1]]);
    let message = start + 4 * usize::from(ip[0] & 0xf)..start + usize::from(word(2));
    let (header, icmp) = (
        frame.get(start..message.start)?,
        frame.get(message.clone())?,
    );
    let is_echo = ip[0] >> 4 == 4
        && header.len() >= ip::HEADER_BYTES
        && word(6) & FRAGMENT_BITS == 0
        && ip[9] == ICMP
        && icmp.len() >= ICMP_BYTES
        && icmp.starts_with(&ECHO_REQUEST)
        && [header, icmp].map(ip::checksum) == [[0; 2]; 2];
    let (sender, target) = (
        Host {
            mac,
            ip: field(&ip, 12)?.into(),
        },
        field(&ip, 16)?.into(),
    );
    is_echo.then_some(Packet::Echo {
        sender,
        target,
        traffic_class: ip[1],
        message,
    })
}

/// Writes frames from one address. Each method returns the frame's length.
#[derive(Clone, Copy)]
pub(super) struct FrameWriter {
    pub(super) own: Host,
    pub(super) address: Address,
}

fn put(frame: &mut [u8], start: usize, parts: &[&[u8]]) -> usize {
    parts.iter().fold(start, |at, part| {
        frame[at..][..part.len()].copy_from_slice(part);
        at + part.len()
    })
}

impl FrameWriter {
    fn ethernet(&self, frame: &mut [u8], to: Mac, kind: [u8; 2]) -> usize {
        let end = put(frame, 0, &[&to.0, &self.own.mac.0]);
        match self.address.vlan_tag() {
            Some(tag) => put(frame, end, &[&VLAN, &tag.to_be_bytes(), &kind]),
            None => put(frame, end, &[&kind]),
        }
    }

    fn arp(&self, frame: &mut [u8], to: Mac, operation: u8, target: Host) -> usize {
        let start = self.ethernet(frame, to, ARP);
        let [own, target] = [self.own, target].map(|host| (host.mac.0, host.ip.octets()));
        put(
            frame,
            start,
            &[
                &ARP_PREFIX,
                &[operation],
                &own.0,
                &own.1,
                &target.0,
                &target.1,
            ],
        )
    }

    /// Asking for our own address announces it.
    pub(super) fn arp_request(&self, frame: &mut [u8], ip: Ipv4Addr) -> usize {
        self.arp(
            frame,
            Mac::BROADCAST,
            ARP_REQUEST,
            Host {
                mac: Mac([0; 6]),
                ip,
            },
        )
    }

    pub(super) fn arp_reply(&self, frame: &mut [u8], to: Host) -> usize {
        self.arp(frame, to.mac, ARP_REPLY, to)
    }

    /// Turns a request into its reply, in place. `frame` has room for a VLAN tag more.
    pub(super) fn echo_reply(
        &self,
        frame: &mut [u8],
        to: Host,
        traffic_class: u8,
        message: Range<usize>,
    ) -> usize {
        // The message starts after the request's IP header, so this cannot reach it.
        let start = self.ethernet(frame, to.mac, IPV4);
        let body = start + ip::HEADER_BYTES..start + ip::HEADER_BYTES + message.len();
        frame.copy_within(message, body.start);
        let header = ip::header(
            [self.own.ip, to.ip],
            (traffic_class, self.address.hop_limit),
            ICMP,
            body.len() as u16,
        );
        put(frame, start, &[&header, &[0; 4]]);
        let sum = ip::checksum(&frame[body.clone()]);
        put(frame, body.start + 2, &[&sum]);
        body.end
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use etherparse::{Icmpv4Type, PacketBuilder, SlicedPacket, TransportSlice, VlanId};
    use proptest::prelude::*;

    use super::*;

    const US: Host = Host {
        mac: Mac([2, 0, 0, 0, 0, 1]),
        ip: Ipv4Addr::new(192, 0, 2, 1),
    };
    const THEM: Host = Host {
        mac: Mac([2, 0, 0, 0, 0, 2]),
        ip: Ipv4Addr::new(192, 0, 2, 2),
    };

    fn writer(vlan: Option<u16>) -> FrameWriter {
        let address = Address::new(US.ip).priority(3);
        FrameWriter {
            own: US,
            address: vlan.map_or(address, |id| address.vlan(id)),
        }
    }

    fn ping(vlan: u16, payload: &[u8]) -> Vec<u8> {
        let mut frame = Vec::new();
        PacketBuilder::ethernet2(THEM.mac.0, US.mac.0)
            .single_vlan(VlanId::try_new(vlan).unwrap())
            .ipv4(THEM.ip.octets(), US.ip.octets(), 9)
            .icmpv4_echo_request(7, 8)
            .write(&mut frame, payload)
            .unwrap();
        frame
    }

    #[test]
    fn an_arp_request_has_these_bytes_and_reads_back() {
        let mut frame = [0; 64];
        let len = writer(Some(5)).arp_request(&mut frame, THEM.ip);
        let expected = [
            &[0xff; 6][..],
            &US.mac.0,
            &[0x81, 0, 0x60, 5, 8, 6],
            &[0, 1, 8, 0, 6, 4, 0, 1],
            &US.mac.0,
            &[192, 0, 2, 1],
            &[0; 6],
            &[192, 0, 2, 2],
        ];
        assert_eq!(frame[..len], expected.concat());
        let request = Packet::Arp {
            is_request: true,
            sender: US,
            target: THEM.ip,
        };
        assert_eq!(parse(&frame, Some(5)), Some(request));
        assert_eq!([parse(&frame, Some(6)), parse(&frame, None)], [None, None]);
    }

    #[test]
    fn an_echo_comes_back_whole_with_or_without_its_tag() {
        for (id, vlan) in [(5, Some(5)), (0, None)] {
            let mut frame = ping(id, b"odd");
            let Some(Packet::Echo {
                sender,
                target,
                message,
                ..
            }) = parse(&frame, vlan)
            else {
                panic!("not taken for an echo");
            };
            assert_eq!((sender, target), (THEM, US.ip));
            let len = writer(vlan).echo_reply(&mut frame, sender, 0, message);
            let reply = SlicedPacket::from_ethernet(&frame[..len]).unwrap();
            let Some(TransportSlice::Icmpv4(icmp)) = &reply.transport else {
                panic!("no ICMP")
            };
            assert!(
                matches!(icmp.icmp_type(), Icmpv4Type::EchoReply(echo) if (echo.id, echo.seq) == (7, 8))
            );
            assert_eq!(icmp.checksum(), icmp.icmp_type().calc_checksum(b"odd"));
            assert_eq!(
                (icmp.payload(), reply.vlan().is_some()),
                (&b"odd"[..], vlan.is_some())
            );
        }
    }

    proptest! {
        #[test]
        fn a_damaged_or_short_echo_is_not_answered(at in 18..49usize, flip in 1..=255u8) {
            let mut frame = ping(5, b"odd");
            prop_assert_eq!(parse(&frame[..at], Some(5)), None);
            frame[at] ^= flip;
            prop_assert_eq!(parse(&frame, Some(5)), None);
        }
    }
}
