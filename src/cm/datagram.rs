//! The 40 bytes that a card puts ahead of a datagram, which say whose it is.

use core::net::IpAddr;

use crate::{Gid, RoceVersion, Ud};

type Header = [u8; Ud::HEADER_BYTES];

/// A datagram's source and its destination, if `are_served` takes them.
///
/// An IPv6 header or a GRH fills all the bytes. An IPv4 header has the last 20, and the others are
/// undefined, so either may look like the other. The longer address is the surer sign.
pub(super) fn addresses(
    header: &Header,
    version: RoceVersion,
    are_served: impl Fn(&[IpAddr; 2]) -> bool,
) -> Option<[IpAddr; 2]> {
    let readings = match version {
        RoceVersion::V1 => [Some(gids(header)), None],
        _ => [ipv6(header), ipv4(header)],
    };
    readings.into_iter().flatten().find(are_served)
}

fn gids(header: &Header) -> [IpAddr; 2] {
    [8, 24].map(|at| Gid(core::array::from_fn(|byte| header[at + byte])).ip())
}

/// No IPv6 packet speaks for an IPv4 address, which it could name in its mapped form.
fn ipv6(header: &Header) -> Option<[IpAddr; 2]> {
    Some(gids(header)).filter(|both| header[0] >> 4 == 6 && both.iter().all(IpAddr::is_ipv6))
}

fn ipv4(header: &Header) -> Option<[IpAddr; 2]> {
    match *header.as_chunks::<4>().0 {
        [.., [0x45, ..], _, _, source, target] => Some([source.into(), target.into()]),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use core::net::{Ipv4Addr, Ipv6Addr};

    use proptest::prelude::*;

    use super::*;
    use crate::ip;

    const OWN_V4: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
    /// It ends as the IPv4 address does.
    const OWN_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0xc000, 0x201);

    fn read(header: &Header) -> Option<[IpAddr; 2]> {
        addresses(header, RoceVersion::V2, |&[_, to]| {
            to == OWN_V4 || to == OWN_V6
        })
    }

    proptest! {
        #[test]
        fn neither_header_is_taken_for_the_other(mut bytes: Header, from: [u8; 4], mut from_v6: [u8; 16]) {
            bytes[0] = 0x60;
            bytes[20..].copy_from_slice(&ip::header([from.into(), OWN_V4], (0, 64), 17, 288));
            prop_assert_eq!(read(&bytes), Some([from.into(), OWN_V4.into()]));

            (from_v6[0], from_v6[12]) = (0x20, 0x45);
            let header = ip::header_v6([from_v6.into(), OWN_V6], (0, 64), 17, 288);
            prop_assert_eq!(read(&header), Some([from_v6.into(), OWN_V6.into()]));
        }
    }

    #[test]
    fn an_ipv6_packet_cannot_come_from_an_ipv4_address() {
        let peer = Ipv4Addr::new(192, 0, 2, 2).to_ipv6_mapped();
        for to in [OWN_V6, OWN_V4.to_ipv6_mapped()] {
            assert_eq!(read(&ip::header_v6([peer, to], (0, 64), 17, 288)), None);
        }
    }
}
