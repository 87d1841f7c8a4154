//! The headers of a datagram from QP1, which on this family the driver builds.

use core::net::IpAddr;

use heapless::Vec;

use crate::ip;
use crate::verbs::types::{Destination, Psn, Route};

pub(super) const ROCE_V2_PORT: u16 = 4791;
/// The one that Linux uses for QP1.
const SOURCE_PORT: u16 = 0xc000;

const VLAN: u16 = 0x8100;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const ROCE_V1: u16 = 0x8915;
const UDP: u8 = 17;
const INFINIBAND_TRANSPORT: u8 = 0x1b;

const UD_SEND_ONLY: u8 = 0x64;
const QP1: u32 = 1;

const UDP_BYTES: u16 = 8;

/// The base and the datagram header, and the ICRC after the payload.
const TRANSPORT_BYTES: u16 = 12 + 8 + 4;
/// With a VLAN tag, IPv6 and UDP.
pub(super) const LONGEST: usize = 18 + 40 + 8 + 12 + 8;

/// `payload` is a multiple of four bytes, and within one MTU.
pub(super) fn of(to: &Destination, psn: Psn, payload: u16) -> Vec<u8, LONGEST> {
    let Route {
        local,
        peer,
        next_hop,
        source_mac,
        ..
    } = to.route;
    let mut headers = Vec::new();
    let mut put =
        |parts: &[&[u8]]| headers.extend(parts.iter().flat_map(|part| part.iter().copied()));
    put(&[&next_hop.0, &source_mac.0]);
    if let Some(tag) = local.vlan_tag() {
        put(&[&VLAN.to_be_bytes(), &tag.to_be_bytes()]);
    }

    let udp = if local.is_v1() { 0 } else { UDP_BYTES };
    let length = udp + TRANSPORT_BYTES + payload;
    let marks = (local.traffic_class, local.hop_limit);
    match (local.gid.ip(), peer.ip()) {
        (IpAddr::V4(source), IpAddr::V4(target)) if !local.is_v1() => {
            let header = ip::header([source, target], marks, UDP, length);
            put(&[&IPV4.to_be_bytes(), &header]);
        }
        _ => {
            let (kind, next) = if local.is_v1() {
                (ROCE_V1, INFINIBAND_TRANSPORT)
            } else {
                (IPV6, UDP)
            };
            let ends = [local.gid.0.into(), peer.0.into()];
            put(&[
                &kind.to_be_bytes(),
                &ip::header_v6(ends, marks, next, length),
            ]);
        }
    }
    if !local.is_v1() {
        put(&[[SOURCE_PORT, ROCE_V2_PORT, length, 0]
            .map(u16::to_be_bytes)
            .as_flattened()]);
    }
    // The second half of the first word is the default partition key.
    put(&[&[UD_SEND_ONLY, 0, 0xff, 0xff]]);
    put(&[[to.pair.get(), psn.get(), to.qkey.0, QP1]
        .map(u32::to_be_bytes)
        .as_flattened()]);
    headers
}
