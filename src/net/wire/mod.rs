//! Ethernet frames and what they carry, as bytes.

mod arp;
mod discovery;
mod echo;
mod ip;
mod mld;
#[cfg(test)]
mod tests;
mod udp;

use core::net::{IpAddr, Ipv6Addr};

pub(super) use arp::Arp;
pub(super) use discovery::{Advertisement, Solicitation};
pub(super) use echo::Echo;
pub(super) use mld::{Query, Report};
pub(super) use udp::{Datagram, most_udp_bytes};

use crate::{Address, Mac};

const VLAN: [u8; 2] = [0x81, 0x00];
const ARP: [u8; 2] = [0x08, 0x06];
const IPV4: [u8; 2] = [0x08, 0x00];
const IPV6: [u8; 2] = [0x86, 0xdd];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Host {
    pub(super) mac: Mac,
    pub(super) ip: IpAddr,
}

impl Host {
    fn group(group: Ipv6Addr) -> Self {
        Self {
            mac: Mac::of_group(group),
            ip: group.into(),
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Packet {
    Arp(Arp),
    Echo(Echo),
    Solicitation(Solicitation),
    Advertisement(Advertisement),
    Query(Query),
    Udp(Datagram),
}

pub(super) fn field<const LEN: usize>(bytes: &[u8], at: usize) -> Option<[u8; LEN]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn word(bytes: &[u8], at: usize) -> Option<u16> {
    field(bytes, at).map(u16::from_be_bytes)
}

/// Writes `parts` one after another, and returns where they end.
pub(super) fn put(bytes: &mut [u8], start: usize, parts: &[&[u8]]) -> usize {
    parts.iter().fold(start, |at, part| {
        bytes[at..][..part.len()].copy_from_slice(part);
        at + part.len()
    })
}

/// What a frame on this VLAN says, if it is well formed and of a kind that we know.
pub(super) fn parse(frame: &[u8], vlan: Option<u16>) -> Option<Packet> {
    let (id, start) = match field(frame, 12)? {
        VLAN => (word(frame, 14)? & 0xfff, 18),
        _ => (0, 14),
    };
    let mac = Mac(field(frame, 6)?);
    // A tag with no id carries only a priority.
    if id != vlan.unwrap_or(0) || mac.is_group() {
        return None;
    }
    let (header, payload) = match field(frame, start - 2)? {
        ARP => return arp::parse(frame.get(start..)?).map(Packet::Arp),
        IPV4 => ip::parse_v4(frame, start)?,
        IPV6 => ip::parse_v6(frame, start)?,
        _ => return None,
    };
    let message = frame.get(payload.clone())?;
    match (header.protocol, *message.first()?) {
        (ip::UDP, _) => udp::parse(mac, &header, message, payload.start).map(Packet::Udp),
        _ if !header.carries_sound_icmp(message) => None,
        (ip::ICMP, echo::REQUEST) | (ip::ICMP_V6, echo::REQUEST_V6) => {
            Some(Packet::Echo(Echo::new(mac, header, payload)))
        }
        (ip::ICMP_V6, discovery::SOLICITATION) => {
            discovery::parse_solicitation(mac, &header, message).map(Packet::Solicitation)
        }
        (ip::ICMP_V6, discovery::ADVERTISEMENT) => {
            discovery::parse_advertisement(mac, &header, message).map(Packet::Advertisement)
        }
        (ip::ICMP_V6, mld::QUERY) => mld::parse_query(&header, message).map(Packet::Query),
        _ => None,
    }
}

/// Writes one port's frames. Each method returns the frame's length.
#[derive(Clone, Copy)]
pub(super) struct FrameWriter {
    pub(super) mac: Mac,
    /// How frames are tagged and marked.
    pub(super) marks: Address,
}

impl FrameWriter {
    fn ethernet_bytes(&self) -> usize {
        if self.marks.vlan.is_some() { 18 } else { 14 }
    }

    fn ethernet(&self, frame: &mut [u8], to: Mac, kind: [u8; 2]) -> usize {
        let end = put(frame, 0, &[&to.0, &self.mac.0]);
        match self.marks.vlan_tag() {
            Some(tag) => put(frame, end, &[&VLAN, &tag.to_be_bytes(), &kind]),
            None => put(frame, end, &[&kind]),
        }
    }
}
