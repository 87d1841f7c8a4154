//! RoCE framing: Ethernet, VLAN, a GRH or else IP and UDP, and the invariant CRC.

use std::net::Ipv6Addr;
use std::ops::Range;

use etherparse::{
    EtherType, Ethernet2Header, IpDscp, IpEcn, IpNumber, Ipv4Header, Ipv6FlowLabel, Ipv6Header,
    Ipv6HeaderSlice, LinkExtSlice, LinkSlice, NetSlice, SingleVlanHeader, SlicedPacket,
    TransportSlice, UdpHeader, VlanId, VlanPcp,
};

use super::{Packet, ROCE_PORT};

const BTH_LEN: usize = 12;
const ICRC_LEN: usize = 4;
/// Room for every header that a frame can have.
const MAX_OVERHEAD: usize = 128;
/// Ethernet's shortest frame, without its FCS.
pub(crate) const MIN_FRAME: usize = 60;

const ROCE_V1: EtherType = EtherType(0x8915);
/// A GRH has the form of an IPv6 header, with this as its next header.
const BTH_FOLLOWS: IpNumber = IpNumber(0x1b);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    V1,
    V2,
}

impl Version {
    /// The bytes between the network header and the BTH.
    fn udp_len(self) -> usize {
        match self {
            Self::V1 => 0,
            Self::V2 => UdpHeader::LEN,
        }
    }
}

/// Everything in a frame's headers below the transport. An IPv4 address is an IPv4-mapped GID.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Route {
    pub(crate) version: Version,
    pub(crate) source_mac: [u8; 6],
    pub(crate) dest_mac: [u8; 6],
    pub(crate) vlan: Option<u16>,
    pub(crate) priority: u8,
    pub(crate) source_gid: Ipv6Addr,
    pub(crate) dest_gid: Ipv6Addr,
    pub(crate) traffic_class: u8,
    pub(crate) flow_label: u32,
    pub(crate) hop_limit: u8,
    pub(crate) source_port: u16,
}

impl Route {
    /// Builds the frame that carries `packet`.
    pub(crate) fn frame(&self, packet: &Packet<'_>) -> Vec<u8> {
        self.frame_around(packet.payload.len(), |frame| packet.emit(frame))
    }

    /// `emit` appends the transport's headers, and a payload of so many bytes.
    pub(super) fn frame_around(&self, payload: usize, emit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
        let ipv4 = (self.source_gid.to_ipv4_mapped()).zip(self.dest_gid.to_ipv4_mapped());
        let ipv4 = ipv4.filter(|_| self.version == Version::V2);
        let (ether_type, ip_len, next_header) = match (self.version, ipv4) {
            (Version::V1, _) => (ROCE_V1, Ipv6Header::LEN, BTH_FOLLOWS),
            (Version::V2, Some(_)) => (EtherType::IPV4, Ipv4Header::MIN_LEN, IpNumber::UDP),
            (Version::V2, None) => (EtherType::IPV6, Ipv6Header::LEN, IpNumber::UDP),
        };
        let mut frame = Vec::with_capacity(MAX_OVERHEAD + payload);
        self.emit_link(ether_type, &mut frame);
        let ip = frame.len();
        let udp = ip + ip_len;
        let bth = udp + self.version.udp_len();
        frame.resize(bth, 0);
        emit(&mut frame);

        let length = (frame.len() - udp + ICRC_LEN) as u16;
        if let Some((source, dest)) = ipv4 {
            let mut header = Ipv4Header {
                dscp: IpDscp::try_new(self.traffic_class >> 2).unwrap_or_default(),
                ecn: IpEcn::try_new(self.traffic_class & 3).unwrap_or_default(),
                total_len: ip_len as u16 + length,
                dont_fragment: true,
                time_to_live: self.hop_limit,
                protocol: IpNumber::UDP,
                source: source.octets(),
                destination: dest.octets(),
                ..Ipv4Header::default()
            };
            header.header_checksum = header.calc_header_checksum();
            frame[ip..udp].copy_from_slice(&header.to_bytes());
        } else {
            let header = Ipv6Header {
                traffic_class: self.traffic_class,
                flow_label: Ipv6FlowLabel::try_new(self.flow_label).unwrap_or_default(),
                payload_length: length,
                next_header,
                hop_limit: self.hop_limit,
                source: self.source_gid.octets(),
                destination: self.dest_gid.octets(),
            };
            frame[ip..udp].copy_from_slice(&header.to_bytes());
        }
        // The ICRC covers the datagram, so RoCEv2 leaves the UDP checksum at zero.
        let header = UdpHeader {
            source_port: self.source_port,
            destination_port: ROCE_PORT,
            length,
            checksum: 0,
        };
        frame[udp..bth].copy_from_slice(&header.to_bytes()[..bth - udp]);
        let icrc = icrc(self.version, &frame[ip..udp], &frame[udp..]);
        frame.extend_from_slice(&icrc);
        frame.resize(frame.len().max(MIN_FRAME), 0);
        frame
    }

    fn emit_link(&self, ether_type: EtherType, frame: &mut Vec<u8>) {
        let ethernet = Ethernet2Header {
            source: self.source_mac,
            destination: self.dest_mac,
            ether_type: (self.vlan).map_or(ether_type, |_| EtherType::VLAN_TAGGED_FRAME),
        };
        frame.extend_from_slice(&ethernet.to_bytes());
        if let Some(id) = self.vlan {
            let tag = SingleVlanHeader {
                pcp: VlanPcp::try_new(self.priority).unwrap_or_default(),
                drop_eligible_indicator: false,
                vlan_id: VlanId::try_new(id).unwrap_or_default(),
                ether_type,
            };
            frame.extend_from_slice(&tag.to_bytes());
        }
    }
}

/// Where the parts of a RoCE frame lie.
struct Parts {
    route: Route,
    ip_header: Range<usize>,
    /// Where the ICRC starts.
    end: usize,
}

impl Parts {
    fn find(bytes: &[u8]) -> Option<Self> {
        let sliced = SlicedPacket::from_ethernet(bytes).ok()?;
        let Some(LinkSlice::Ethernet2(ethernet)) = &sliced.link else {
            return None;
        };
        let tag = match sliced.link_exts.as_slice() {
            [] => None,
            [LinkExtSlice::Vlan(tag)] => Some(tag),
            _ => return None,
        };
        let ip = Ethernet2Header::LEN + tag.map_or(0, |_| SingleVlanHeader::LEN);
        let (version, source_port, len) = match &sliced.transport {
            Some(TransportSlice::Udp(udp)) if udp.destination_port() == ROCE_PORT => {
                (Version::V2, udp.source_port(), udp.slice().len())
            }
            None if sliced.payload_ether_type() == Some(ROCE_V1) => {
                let grh = Ipv6HeaderSlice::from_slice(&bytes[ip..]).ok()?;
                let len = (grh.next_header() == BTH_FOLLOWS).then(|| grh.payload_length())?;
                (Version::V1, 0, len.into())
            }
            _ => return None,
        };
        let (source_gid, dest_gid, ip_len) = match &sliced.net {
            Some(NetSlice::Ipv4(ip)) => {
                let header = ip.header();
                (
                    header.source_addr().to_ipv6_mapped(),
                    header.destination_addr().to_ipv6_mapped(),
                    header.options().is_empty().then_some(Ipv4Header::MIN_LEN)?,
                )
            }
            _ => {
                let header = Ipv6HeaderSlice::from_slice(&bytes[ip..]).ok()?;
                (
                    header.source_addr(),
                    header.destination_addr(),
                    Ipv6Header::LEN,
                )
            }
        };
        let route = Route {
            version,
            source_mac: ethernet.source(),
            dest_mac: ethernet.destination(),
            vlan: tag.map(|tag| tag.vlan_identifier().value()),
            priority: tag.map_or(0, |tag| tag.priority_code_point().value()),
            source_gid,
            dest_gid,
            traffic_class: 0,
            flow_label: 0,
            hop_limit: 0,
            source_port,
        };
        let (ip_header, end) = (ip..ip + ip_len, ip + ip_len + len);
        let whole = len >= version.udp_len() + BTH_LEN + ICRC_LEN && end <= bytes.len();
        whole.then(|| Self {
            route,
            ip_header,
            end: end - ICRC_LEN,
        })
    }

    fn icrc(&self, bytes: &[u8]) -> [u8; ICRC_LEN] {
        let datagram = &bytes[self.ip_header.end..self.end];
        icrc(self.route.version, &bytes[self.ip_header.clone()], datagram)
    }
}

/// Fills in the ICRC of a frame that a driver built. `None` unless it is RoCE and ends with room
/// for the ICRC.
pub(crate) fn seal(frame: &mut [u8]) -> Option<Version> {
    let parts = Parts::find(frame).filter(|parts| parts.end + ICRC_LEN == frame.len())?;
    let icrc = parts.icrc(frame);
    frame[parts.end..].copy_from_slice(&icrc);
    Some(parts.route.version)
}

/// The route, the IP header and the transport's part of a RoCE frame, if its ICRC is right.
pub(super) fn open(bytes: &[u8]) -> Option<(Route, &[u8], &[u8])> {
    let parts = Parts::find(bytes)?;
    let bth = parts.ip_header.end + parts.route.version.udp_len();
    let is_sound = bytes[parts.end..].starts_with(&parts.icrc(bytes));
    is_sound.then(|| (parts.route, &bytes[parts.ip_header], &bytes[bth..parts.end]))
}

/// A received RoCE frame whose ICRC is right.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub(crate) route: Route,
    pub(crate) ip_header: &'a [u8],
    pub(crate) packet: Packet<'a>,
}

impl<'a> Frame<'a> {
    pub(crate) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (route, ip_header, transport) = open(bytes)?;
        Some(Self {
            route,
            ip_header,
            packet: Packet::parse(transport)?,
        })
    }

    /// The 40 bytes that start a UD receive. An IPv4 header fills the last 20.
    pub(crate) fn grh(&self) -> [u8; Ipv6Header::LEN] {
        let mut grh = [0; Ipv6Header::LEN];
        grh[Ipv6Header::LEN - self.ip_header.len()..].copy_from_slice(self.ip_header);
        grh
    }
}

/// The CRC-32 of the packet, with ones in place of InfiniBand's local route header and of every
/// field that a router may change.
fn icrc(version: Version, ip_header: &[u8], datagram: &[u8]) -> [u8; ICRC_LEN] {
    const LRH_LEN: usize = 8;
    let bth = version.udp_len();
    let transport_len = bth + BTH_LEN;
    let mut masked = [0xff; LRH_LEN + Ipv6Header::LEN + UdpHeader::LEN + BTH_LEN];
    let masked = &mut masked[..LRH_LEN + ip_header.len() + transport_len];
    let (ip, transport) = masked[LRH_LEN..].split_at_mut(ip_header.len());
    ip.copy_from_slice(ip_header);
    transport.copy_from_slice(&datagram[..transport_len]);
    if ip.len() == Ipv4Header::MIN_LEN {
        // Type of service, time to live and checksum.
        (ip[1], ip[8], ip[10], ip[11]) = (0xff, 0xff, 0xff, 0xff);
    } else {
        // Traffic class, flow label and hop limit.
        ip[0] |= 0x0f;
        (ip[1], ip[2], ip[3], ip[7]) = (0xff, 0xff, 0xff, 0xff);
    }
    // The UDP checksum, and the BTH's congestion bits.
    transport[bth.saturating_sub(2)..bth].fill(0xff);
    transport[bth + 4] = 0xff;
    let mut crc = crc32fast::Hasher::new();
    crc.update(masked);
    crc.update(&datagram[transport_len..]);
    crc.finalize().to_le_bytes()
}

#[cfg(test)]
mod tests {
    /// A congestion notification that a ConnectX-4 Lx sent, from Scapy's `test/contrib/roce.uts`.
    #[test]
    fn the_icrc_is_that_of_a_real_card() {
        let ip = hex::decode("45c2003c718c4000401191610a0011010a001201").unwrap();
        let mut datagram = hex::decode("000012b7002800008100ffff4000011800000000").unwrap();
        datagram.extend([0; 16]);
        assert_eq!(
            super::icrc(super::Version::V2, &ip, &datagram),
            [0x82, 0xfd, 0x00, 0x2a]
        );
    }

    /// A captured WRITE, from the same file.
    #[test]
    fn a_roce_v1_frame_is_read_and_built_again_byte_for_byte() {
        let (mac, gid) = ("7cfe90753cd8", "00000000000000000000ffff0f000002");
        let transport = "0a70ffff0000010a80a788bc000055d4c0726000000047b3000000050000000001000000";
        let text = format!("{mac}{mac}89156020000000281b40{gid}{gid}{transport}e3d856bb");
        let captured = hex::decode(text).unwrap();
        let frame = super::Frame::parse(&captured).unwrap();
        let route = super::Route {
            traffic_class: 2,
            hop_limit: 64,
            ..frame.route
        };
        assert_eq!(route.frame(&frame.packet), captured);
    }
}
