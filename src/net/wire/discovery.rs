//! IPv6's neighbour solicitations and advertisements, with the checks of RFC 4861, section 7.1.

use core::net::{IpAddr, Ipv6Addr};

use super::ip::{self, Header};
use super::{FrameWriter, Host, field};
use crate::Mac;
use crate::ip::{ALL_NODES, solicited_node};

pub(super) const SOLICITATION: u8 = 135;
pub(super) const ADVERTISEMENT: u8 = 136;
/// No packet that has crossed a router still has it.
const HOP_LIMIT: u8 = 255;
const SOLICITED: u8 = 0x40;
const OVERRIDE: u8 = 0x20;
const SOURCE_MAC: u8 = 1;
const TARGET_MAC: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::net) struct Solicitation {
    /// Its address is unspecified in a probe for a duplicate.
    pub(in crate::net) sender: Host,
    /// Whether the message gave the sender's MAC address, which is otherwise the frame's.
    pub(in crate::net) names_mac: bool,
    pub(in crate::net) target: Ipv6Addr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::net) struct Advertisement {
    pub(in crate::net) sender_mac: Mac,
    pub(in crate::net) target: Ipv6Addr,
    pub(in crate::net) target_mac: Option<Mac>,
    pub(in crate::net) is_solicited: bool,
    /// Whether `target_mac` is to replace another that is known.
    pub(in crate::net) overrides: bool,
}

/// What both messages have: the target, and perhaps a MAC address in an option of kind `wanted`.
fn parse(header: &Header, message: &[u8], wanted: u8) -> Option<(Ipv6Addr, Option<Mac>)> {
    let target = Ipv6Addr::from_octets(field(message, 8)?);
    let (mut options, mut mac) = (message.get(24..)?, None);
    while !options.is_empty() {
        let [kind, units @ 1..=u8::MAX] = field(options, 0)? else {
            return None;
        };
        let (option, rest) = options.split_at_checked(8 * usize::from(units))?;
        if kind == wanted {
            mac = mac.or(Some(Mac(option[2..].try_into().ok()?)));
        }
        options = rest;
    }
    let is_sound = header.hop_limit == HOP_LIMIT
        && !target.is_multicast()
        && target.to_ipv4_mapped().is_none()
        && !mac.is_some_and(Mac::is_group);
    is_sound.then_some((target, mac))
}

pub(super) fn parse_solicitation(
    frame_source: Mac,
    header: &Header,
    message: &[u8],
) -> Option<Solicitation> {
    let (target, mac) = parse(header, message, SOURCE_MAC)?;
    let is_to_group = header.target == solicited_node(target);
    let is_sound = match header.source.is_unspecified() {
        true => is_to_group && mac.is_none(),
        false => is_to_group || header.target == target,
    };
    is_sound.then_some(Solicitation {
        sender: Host {
            mac: mac.unwrap_or(frame_source),
            ip: header.source,
        },
        names_mac: mac.is_some(),
        target,
    })
}

pub(super) fn parse_advertisement(
    sender_mac: Mac,
    header: &Header,
    message: &[u8],
) -> Option<Advertisement> {
    let (target, target_mac) = parse(header, message, TARGET_MAC)?;
    let is_solicited = message[4] & SOLICITED != 0;
    (!(is_solicited && header.target.is_multicast())).then_some(Advertisement {
        sender_mac,
        target,
        target_mac,
        is_solicited,
        overrides: message[4] & OVERRIDE != 0,
    })
}

impl FrameWriter {
    fn discovery(&self, frame: &mut [u8], from: Ipv6Addr, to: Host, parts: &[&[u8]]) -> usize {
        let header = Header {
            hop_limit: HOP_LIMIT,
            ..self.header(IpAddr::V6(from), to.ip, ip::ICMP_V6)
        };
        self.packet(frame, to.mac, &header, parts)
    }

    /// From the unspecified address, it probes for a duplicate of `target`.
    pub(in crate::net) fn solicitation(
        &self,
        frame: &mut [u8],
        asker: Ipv6Addr,
        target: Ipv6Addr,
    ) -> usize {
        let (head, octets) = ([SOLICITATION, 0, 0, 0, 0, 0, 0, 0], target.octets());
        let to = Host::group(solicited_node(target));
        let parts: &[&[u8]] = match asker.is_unspecified() {
            true => &[&head, &octets],
            false => &[&head, &octets, &[SOURCE_MAC, 1], &self.mac.0],
        };
        self.discovery(frame, asker, to, parts)
    }

    /// Tells the host that asked where `own` is, or with no `asker` tells all.
    pub(in crate::net) fn advertisement(
        &self,
        frame: &mut [u8],
        own: Ipv6Addr,
        asker: Option<Host>,
    ) -> usize {
        let (to, flags) = match asker {
            Some(asker) => (asker, SOLICITED | OVERRIDE),
            None => (Host::group(ALL_NODES), OVERRIDE),
        };
        let head = [ADVERTISEMENT, 0, 0, 0, flags, 0, 0, 0];
        let parts: [&[u8]; 4] = [&head, &own.octets(), &[TARGET_MAC, 1], &self.mac.0];
        self.discovery(frame, own, to, &parts)
    }
}
