//! The headers of IPv4 and IPv6, and the checksums of what they carry.

use core::net::{IpAddr, Ipv6Addr};
use core::ops::Range;

use super::{FrameWriter, IPV4, IPV6, field, put, word};
use crate::{Gid, Mac, ip};

const HOP_BY_HOP: u8 = 0;
pub(super) const ICMP: u8 = 1;
pub(super) const UDP: u8 = 17;
pub(super) const ICMP_V6: u8 = 58;

const ICMP_BYTES: usize = 8;
/// The offset, and the flag that more follow.
const FRAGMENT_BITS: u16 = 0x3fff;

const PAD_ONE: u8 = 0;
const ROUTER_ALERT: u8 = 5;
/// A hop-by-hop header after its first byte: its length, the alert for MLD, and padding.
const ALERT_HEADER: [u8; 7] = [0, ROUTER_ALERT, 2, 0, 0, 1, 0];

/// Both addresses are of one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub(super) source: IpAddr,
    pub(super) target: IpAddr,
    pub(super) protocol: u8,
    pub(super) traffic_class: u8,
    pub(super) hop_limit: u8,
    pub(super) has_router_alert: bool,
}

/// The length of a header of this address's family, with no options.
pub(super) fn header_bytes(ip: IpAddr) -> usize {
    match ip {
        IpAddr::V4(_) => ip::HEADER_BYTES,
        IpAddr::V6(_) => ip::HEADER_V6_BYTES,
    }
}

/// The header at `start`, and where it says that its payload lies. A fragment has none.
pub(super) fn parse_v4(frame: &[u8], start: usize) -> Option<(Header, Range<usize>)> {
    let fixed: [u8; ip::HEADER_BYTES] = field(frame, start)?;
    let len = 4 * usize::from(fixed[0] & 0xf);
    let is_sound = fixed[0] >> 4 == 4
        && len >= ip::HEADER_BYTES
        && word(&fixed, 6)? & FRAGMENT_BITS == 0
        && ip::checksum(frame.get(start..start + len)?) == [0; 2];
    let header = Header {
        source: field::<4>(&fixed, 12)?.into(),
        target: field::<4>(&fixed, 16)?.into(),
        protocol: fixed[9],
        traffic_class: fixed[1],
        hop_limit: fixed[8],
        has_router_alert: false,
    };
    is_sound.then_some((header, start + len..start + usize::from(word(&fixed, 2)?)))
}

/// As [`parse_v4`]. Of the extension headers it reads only hop-by-hop options, which MLD has.
pub(super) fn parse_v6(frame: &[u8], start: usize) -> Option<(Header, Range<usize>)> {
    let fixed: [u8; ip::HEADER_V6_BYTES] = field(frame, start)?;
    let [source, target] = [field(&fixed, 8)?, field(&fixed, 24)?].map(Ipv6Addr::from_octets);
    // Such an address would pass for an IPv4 host's.
    let is_mapped = source
        .to_ipv4_mapped()
        .or(target.to_ipv4_mapped())
        .is_some();
    if fixed[0] >> 4 != 6 || source.is_multicast() || is_mapped {
        return None;
    }
    let mut header = Header {
        source: source.into(),
        target: target.into(),
        protocol: fixed[6],
        traffic_class: (word(&fixed, 0)? >> 4) as u8,
        hop_limit: fixed[7],
        has_router_alert: false,
    };
    let start = start + ip::HEADER_V6_BYTES;
    let mut payload = start..start + usize::from(word(&fixed, 4)?);
    if header.protocol == HOP_BY_HOP {
        let [next, more_units] = field(frame, start)?;
        payload.start += 8 + 8 * usize::from(more_units);
        header.protocol = next;
        header.has_router_alert = find_router_alert(frame.get(start + 2..payload.start)?)?;
    }
    Some((header, payload))
}

/// `None` if the options are malformed, or if one asks a host that does not know it to drop the packet.
fn find_router_alert(mut options: &[u8]) -> Option<bool> {
    let mut is_found = false;
    loop {
        options = match options {
            [] => return Some(is_found),
            [PAD_ONE, rest @ ..] => rest,
            [kind @ ..0x40, len, rest @ ..] => {
                is_found |= *kind == ROUTER_ALERT;
                rest.get(usize::from(*len)..)?
            }
            _ => return None,
        }
    }
}

impl Header {
    fn bytes(&self) -> usize {
        header_bytes(self.source) + usize::from(self.has_router_alert) * (1 + ALERT_HEADER.len())
    }

    /// As [`ip::checksum`], with the pseudo-header that every protocol has but IPv4's ICMP.
    pub(super) fn checksum(&self, message: &[u8]) -> [u8; 2] {
        if self.protocol == ICMP {
            return ip::checksum(message);
        }
        // The order of words does not matter, and the prefix of a mapped IPv4 address adds up to zero.
        let [source, target] = [self.source, self.target].map(|ip| Gid::from(ip).0);
        let [high, low] = (message.len() as u16).to_be_bytes();
        let parts: [&[u8]; 4] = [&source, &target, &[0, self.protocol, high, low], message];
        let sums = parts.map(|part| ip::checksum(part).map(|byte| !byte));
        ip::checksum(sums.as_flattened())
    }

    /// Whether `message` is of its family's ICMP, with a right checksum. All that we read have code 0.
    pub(super) fn carries_sound_icmp(&self, message: &[u8]) -> bool {
        let icmp = if self.source.is_ipv4() { ICMP } else { ICMP_V6 };
        self.protocol == icmp
            && message.len() >= ICMP_BYTES
            && message[1] == 0
            && self.checksum(message) == [0; 2]
    }

    fn write(&self, packet: &mut [u8], message_bytes: usize) {
        let marks = (self.traffic_class, self.hop_limit);
        if let (IpAddr::V4(source), IpAddr::V4(target)) = (self.source, self.target) {
            let header = ip::header([source, target], marks, self.protocol, message_bytes as u16);
            put(packet, 0, &[&header]);
            return;
        }
        let len = (self.bytes() - ip::HEADER_V6_BYTES + message_bytes) as u16;
        let next = match self.has_router_alert {
            true => HOP_BY_HOP,
            false => self.protocol,
        };
        let ends = [self.source, self.target].map(|ip| Gid::from(ip).0.into());
        let end = put(packet, 0, &[&ip::header_v6(ends, marks, next, len)]);
        if self.has_router_alert {
            put(packet, end, &[&[self.protocol], &ALERT_HEADER]);
        }
    }
}

impl FrameWriter {
    /// A header with the port's own marks.
    pub(super) fn header(&self, source: IpAddr, target: IpAddr, protocol: u8) -> Header {
        Header {
            source,
            target,
            protocol,
            traffic_class: self.marks.traffic_class,
            hop_limit: self.marks.hop_limit,
            has_router_alert: false,
        }
    }

    pub(super) fn message_start(&self, header: &Header) -> usize {
        self.ethernet_bytes() + header.bytes()
    }

    /// A packet whose message is `parts`.
    pub(super) fn packet(
        &self,
        frame: &mut [u8],
        to: Mac,
        header: &Header,
        parts: &[&[u8]],
    ) -> usize {
        let end = put(frame, self.message_start(header), parts);
        self.seal(&mut frame[..end], to, header)
    }

    /// Writes the headers and the checksum of a frame that has its message in place, up to its end.
    pub(super) fn seal(&self, frame: &mut [u8], to: Mac, header: &Header) -> usize {
        let (headers, message) = frame.split_at_mut(self.message_start(header));
        let kind = if header.source.is_ipv4() { IPV4 } else { IPV6 };
        let start = self.ethernet(headers, to, kind);
        header.write(&mut headers[start..], message.len());
        let at = if header.protocol == UDP { 6 } else { 2 };
        put(message, at, &[&[0; 2]]);
        let sum = match header.checksum(message) {
            // To UDP, zero says that there is no checksum.
            [0, 0] if header.protocol == UDP => [0xff; 2],
            sum => sum,
        };
        put(message, at, &[&sum]);
        frame.len()
    }
}
