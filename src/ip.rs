//! The IP headers, IPv6's multicast groups, and the Internet checksum of RFC 1071.

use core::net::{Ipv4Addr, Ipv6Addr};

pub(crate) const HEADER_BYTES: usize = 20;
pub(crate) const HEADER_V6_BYTES: usize = 40;
pub(crate) const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

/// The group that neighbours ask for `address` in (RFC 4291).
pub(crate) fn solicited_node(address: Ipv6Addr) -> Ipv6Addr {
    const PREFIX: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00, 0);
    PREFIX | address & Ipv6Addr::from_bits(0xff_ffff)
}

/// What to store in a checksum field that is zero. Over bytes with a right checksum it is zero.
pub(crate) fn checksum(bytes: &[u8]) -> [u8; 2] {
    let word = |pair: &[u8]| u64::from(pair[0]) << 8 | pair.get(1).copied().map_or(0, u64::from);
    let mut sum: u64 = bytes.chunks(2).map(word).sum();
    while sum > 0xffff {
        sum = (sum >> 16) + (sum & 0xffff);
    }
    (!sum as u16).to_be_bytes()
}

/// The header of a packet that may not be fragmented.
pub(crate) fn header(
    [source, target]: [Ipv4Addr; 2],
    (traffic_class, hop_limit): (u8, u8),
    protocol: u8,
    payload: u16,
) -> [u8; HEADER_BYTES] {
    const DONT_FRAGMENT: u8 = 0x40;
    let [high, low] = (HEADER_BYTES as u16 + payload).to_be_bytes();
    let mut header = [0; HEADER_BYTES];
    header[..10].copy_from_slice(&[
        0x45,
        traffic_class,
        high,
        low,
        0,
        0,
        DONT_FRAGMENT,
        0,
        hop_limit,
        protocol,
    ]);
    header[12..].copy_from_slice([source.octets(), target.octets()].as_flattened());
    let sum = checksum(&header);
    header[10..12].copy_from_slice(&sum);
    header
}

/// The header of an IPv6 packet with no flow label. RoCE v1's global route header is the same.
pub(crate) fn header_v6(
    [source, target]: [Ipv6Addr; 2],
    (traffic_class, hop_limit): (u8, u8),
    next_header: u8,
    payload: u16,
) -> [u8; HEADER_V6_BYTES] {
    let [high, low] = payload.to_be_bytes();
    let mut header = [0; HEADER_V6_BYTES];
    header[..4].copy_from_slice(&(6 << 28 | u32::from(traffic_class) << 20).to_be_bytes());
    header[4..8].copy_from_slice(&[high, low, next_header, hop_limit]);
    header[8..].copy_from_slice([source.octets(), target.octets()].as_flattened());
    header
}

#[cfg(test)]
mod tests {
    #[test]
    fn gives_the_rfcs_example() {
        let bytes = [0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7];
        assert_eq!(super::checksum(&bytes), (!0xddf2u16).to_be_bytes());
        assert_eq!(super::checksum(&bytes[..7]), (!0xdcfbu16).to_be_bytes());
    }
}
