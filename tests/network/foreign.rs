//! Another host's frames, which etherparse and smoltcp build and read. The fuzz checks use them too.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use etherparse::{
    ArpOperation, IpNumber, LinkSlice, NetSlice, PacketBuilder, SlicedPacket, TransportSlice,
};
use smoltcp::phy::ChecksumCapabilities;
pub use smoltcp::wire::{DhcpMessageType, MldRecordType, NdiscNeighborFlags as Flags};
use smoltcp::wire::{
    DhcpOption, DhcpPacket, DhcpRepr, EthernetAddress, Icmpv6Packet, Icmpv6Repr, MldAddressRecord,
    MldRepr, NdiscRepr, RawHardwareAddress, UdpPacket,
};

pub const OURS: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const THEIRS: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub const OWN_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0xab, 1);
pub const PEER_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0xab, 2);
pub const OWN_LINK_LOCAL: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0xff, 0xfe00, 1);
pub const PEER_LINK_LOCAL: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0xff, 0xfe00, 2);
pub const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);
/// Where the IP header is in an untagged frame.
const IP: usize = 14;

pub fn group_of(ip: Ipv6Addr) -> Ipv6Addr {
    let [.., high, low] = ip.segments();
    Ipv6Addr::new(0xff02, 0, 0, 0, 0, 1, 0xff00 | high & 0xff, low)
}

/// Where a frame for us goes, if its packet has this destination.
pub fn mac_for(ip: IpAddr) -> [u8; 6] {
    match ip {
        IpAddr::V6(ip) if let [0xff, .., a, b, c, d] = ip.octets() => [0x33, 0x33, a, b, c, d],
        IpAddr::V4(Ipv4Addr::BROADCAST) => [0xff; 6],
        _ => OURS,
    }
}

fn ipv6([from, to]: [Ipv6Addr; 2], hop_limit: u8, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(THEIRS, mac_for(to.into()))
        .ipv6(from.octets(), to.octets(), hop_limit)
        .write(&mut frame, IpNumber::IPV6_ICMP, payload)
        .unwrap();
    frame
}

fn icmp([from, to]: [Ipv6Addr; 2], message: Icmpv6Repr<'_>) -> Vec<u8> {
    let mut bytes = vec![0; message.buffer_len()];
    let packet = &mut Icmpv6Packet::new_unchecked(&mut bytes[..]);
    message.emit(&from, &to, packet, &ChecksumCapabilities::default());
    bytes
}

fn discovery(ends: [Ipv6Addr; 2], message: NdiscRepr<'_>) -> Vec<u8> {
    let message = icmp(ends, Icmpv6Repr::Ndisc(message));
    ipv6(ends, 255, &message)
}

pub fn solicitation(ends: [Ipv6Addr; 2], target_addr: Ipv6Addr, mac: Option<[u8; 6]>) -> Vec<u8> {
    let lladdr = mac.map(|mac| RawHardwareAddress::from_bytes(&mac));
    discovery(
        ends,
        NdiscRepr::NeighborSolicit {
            target_addr,
            lladdr,
        },
    )
}

pub fn advertisement(of: Ipv6Addr, to: Ipv6Addr, flags: Flags, mac: Option<[u8; 6]>) -> Vec<u8> {
    let message = NdiscRepr::NeighborAdvert {
        flags,
        target_addr: of,
        lladdr: mac.map(|mac| RawHardwareAddress::from_bytes(&mac)),
    };
    discovery([of, to], message)
}

pub fn ping(ends: [Ipv6Addr; 2], data: &[u8]) -> Vec<u8> {
    let (ident, seq_no) = (7, 8);
    let message = icmp(
        ends,
        Icmpv6Repr::EchoRequest {
            ident,
            seq_no,
            data,
        },
    );
    ipv6(ends, 64, &message)
}

/// An MLD query about all groups.
pub fn query(max_resp_code: u16, is_v1: bool) -> Vec<u8> {
    const ROUTER_ALERT: [u8; 8] = [58, 0, 5, 2, 0, 0, 1, 0];
    let ends = [PEER_LINK_LOCAL, ALL_NODES];
    let query = MldRepr::Query {
        max_resp_code,
        mcast_addr: Ipv6Addr::UNSPECIFIED,
        s_flag: false,
        qrv: 2,
        qqic: 125,
        num_srcs: 0,
        data: &[],
    };
    let message = icmp(ends, Icmpv6Repr::Mld(query));
    let payload = [&ROUTER_ALERT, &message[..if is_v1 { 24 } else { 28 }]].concat();
    let mut frame = ipv6(ends, 1, &payload);
    frame[IP + 6] = IpNumber::IPV6_HEADER_HOP_BY_HOP.0;
    mend(&mut frame);
    frame
}

pub fn udp(from: impl Into<SocketAddr>, to: impl Into<SocketAddr>, payload: &[u8]) -> Vec<u8> {
    let (from, to, mut frame) = (from.into(), to.into(), Vec::new());
    let ethernet = PacketBuilder::ethernet2(THEIRS, mac_for(to.ip()));
    let packet = match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), 64),
        _ => panic!("{from} and {to} are of two families"),
    };
    let datagram = packet.udp(from.port(), to.port());
    datagram.write(&mut frame, payload).unwrap();
    frame
}

fn ends(packet: &SlicedPacket<'_>) -> Option<([IpAddr; 2], u8)> {
    Some(match packet.net.as_ref()? {
        NetSlice::Ipv4(ip) => {
            let ip = ip.header();
            ([ip.source(), ip.destination()].map(IpAddr::from), ip.ttl())
        }
        NetSlice::Ipv6(ip) => {
            let ip = ip.header();
            (
                [ip.source(), ip.destination()].map(IpAddr::from),
                ip.hop_limit(),
            )
        }
        NetSlice::Arp(arp) => {
            let ip = |bytes: &[u8]| <[u8; 4]>::try_from(bytes).ok().map(IpAddr::from);
            (
                [
                    ip(arp.sender_protocol_addr())?,
                    ip(arp.target_protocol_addr())?,
                ],
                0,
            )
        }
    })
}

/// Puts the checksums of an untagged frame right, as far as it can still be read.
pub fn mend(frame: &mut [u8]) {
    let Ok(packet) = SlicedPacket::from_ethernet(frame) else {
        return;
    };
    let (message, is_udp) = match &packet.transport {
        Some(TransportSlice::Icmpv6(icmp)) => (icmp.slice(), false),
        Some(TransportSlice::Udp(udp)) if udp.length() >= 8 => (udp.slice(), true),
        _ => return,
    };
    let (start, len) = (
        message.as_ptr().addr() - frame.as_ptr().addr(),
        message.len(),
    );
    let ([from, to], _) = ends(&packet).unwrap();
    drop(packet);
    let message = &mut frame[start..][..len];
    match (from, to) {
        _ if is_udp => UdpPacket::new_unchecked(message).fill_checksum(&from.into(), &to.into()),
        (IpAddr::V6(from), IpAddr::V6(to)) => {
            Icmpv6Packet::new_unchecked(message).fill_checksum(&from, &to);
        }
        _ => {}
    }
    if let Ok((header, _)) = etherparse::Ipv4Header::from_slice(&frame[IP..]) {
        frame[IP + 10..][..2].copy_from_slice(&header.calc_header_checksum().to_be_bytes());
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Arp(ArpOperation),
    Solicitation(Ipv6Addr),
    Advertisement(Ipv6Addr, Flags),
    /// The identifier, the sequence number and the data.
    Ping(Vec<u8>),
    Pong(Vec<u8>),
    /// Version 1 has no type of record.
    Report(Ipv6Addr, Option<MldRecordType>),
    Udp([u16; 2], Vec<u8>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Frame {
    pub to_mac: [u8; 6],
    /// The sender and the destination, or ARP's target.
    pub ends: [IpAddr; 2],
    pub hop_limit: u8,
    /// In an option of neighbour discovery.
    pub named_mac: Option<[u8; 6]>,
    pub message: Message,
}

/// `None` unless it is well formed, with right checksums.
pub fn read(frame: &[u8]) -> Option<Frame> {
    let packet = SlicedPacket::from_ethernet(frame).ok()?;
    let Some(LinkSlice::Ethernet2(ethernet)) = &packet.link else {
        return None;
    };
    let ((ends, hop_limit), mut named_mac) = (ends(&packet)?, None);
    if let Some(NetSlice::Ipv4(ip)) = &packet.net {
        let header = ip.header().to_header();
        (header.header_checksum == header.calc_header_checksum()).then_some(())?;
    }
    let message = match (packet.net.as_ref()?, &packet.transport, ends) {
        (NetSlice::Arp(arp), ..) => Message::Arp(arp.operation()),
        (_, Some(TransportSlice::Udp(udp)), [from, to]) => {
            let datagram = UdpPacket::new_checked(udp.slice()).ok()?;
            let is_sound = match udp.checksum() {
                0 => from.is_ipv4(),
                _ => datagram.verify_checksum(&from.into(), &to.into()),
            };
            let ports = [udp.source_port(), udp.destination_port()];
            is_sound.then(|| Message::Udp(ports, udp.payload().to_vec()))?
        }
        (_, Some(TransportSlice::Icmpv6(icmp)), [IpAddr::V6(from), IpAddr::V6(to)]) => {
            (icmp.code_u8() == 0 && icmp.is_checksum_valid(from.octets(), to.octets()))
                .then_some(())?;
            read_icmp(icmp.slice(), &mut named_mac)?
        }
        _ => return None,
    };
    Some(Frame {
        to_mac: ethernet.destination(),
        ends,
        hop_limit,
        named_mac,
        message,
    })
}

fn read_icmp(bytes: &[u8], named_mac: &mut Option<[u8; 6]>) -> Option<Message> {
    let packet = Icmpv6Packet::new_unchecked(bytes);
    let address = || Some(Ipv6Addr::from(*bytes.get(8..)?.first_chunk::<16>()?));
    if let Ok(
        NdiscRepr::NeighborSolicit { lladdr, .. } | NdiscRepr::NeighborAdvert { lladdr, .. },
    ) = NdiscRepr::parse(&packet)
    {
        *named_mac = lladdr.and_then(|mac| mac.as_bytes().try_into().ok());
    }
    Some(match bytes[0] {
        128 => Message::Ping(bytes[4..].to_vec()),
        129 => Message::Pong(bytes[4..].to_vec()),
        131 => Message::Report(address()?, None),
        135 => Message::Solicitation(address()?),
        136 => Message::Advertisement(address()?, packet.neighbor_flags()),
        143 if packet.nr_mcast_addr_rcrds() == 1 => {
            let record = MldAddressRecord::new_checked(packet.payload()).ok()?;
            Message::Report(record.mcast_addr(), Some(record.record_type()))
        }
        _ => return None,
    })
}

/// Calls `look` with the DHCP message of a client's frame.
pub fn dhcp_in<T>(frame: &Frame, look: impl FnOnce(DhcpRepr<'_>) -> T) -> Option<T> {
    let Message::Udp([68, 67], payload) = &frame.message else {
        return None;
    };
    let packet = DhcpPacket::new_checked(&payload[..]).unwrap();
    Some(look(DhcpRepr::parse(&packet).unwrap()))
}

/// What a DHCP server says.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    pub server: Ipv4Addr,
    pub address: Ipv4Addr,
    pub mask: Option<Ipv4Addr>,
    pub router: Option<Ipv4Addr>,
    pub seconds: Option<u32>,
    /// T1 and T2.
    pub times: Option<[u32; 2]>,
}

impl Terms {
    pub const USUAL: Self = Self {
        server: Ipv4Addr::new(192, 0, 2, 2),
        address: Ipv4Addr::new(192, 0, 2, 50),
        mask: Some(Ipv4Addr::new(255, 255, 255, 0)),
        router: Some(Ipv4Addr::new(192, 0, 2, 254)),
        seconds: Some(800),
        times: None,
    };

    /// A frame with this kind of answer to a client's.
    pub fn answer(&self, kind: DhcpMessageType, asked: &Frame) -> Vec<u8> {
        let times = self.times.map(|times| times.map(u32::to_be_bytes));
        let times = (58..).zip(times.iter().flatten());
        let options = Vec::from_iter(times.map(|(kind, data)| DhcpOption { kind, data }));
        let payload = dhcp_in(asked, |request| {
            let reply = DhcpRepr {
                message_type: kind,
                your_ip: self.address,
                server_identifier: Some(self.server),
                subnet_mask: self.mask,
                router: self.router,
                lease_duration: self.seconds,
                additional_options: &options,
                requested_ip: None,
                parameter_request_list: None,
                client_hardware_address: EthernetAddress(OURS),
                ..request
            };
            let mut payload = vec![0; reply.buffer_len()];
            reply
                .emit(&mut DhcpPacket::new_unchecked(&mut payload[..]))
                .unwrap();
            payload
        });
        let to = match kind {
            DhcpMessageType::Nak => Ipv4Addr::BROADCAST,
            _ => self.address,
        };
        udp((self.server, 67), (to, 68), &payload.expect("it is DHCP"))
    }
}
