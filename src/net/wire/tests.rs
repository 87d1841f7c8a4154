//! Frames against those that other libraries build and read.

use core::net::{Ipv4Addr, SocketAddr};
use std::vec::Vec;

use etherparse::{Icmpv4Type, IpNumber, PacketBuilder, SlicedPacket, TransportSlice, VlanId};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use smoltcp::wire::{Icmpv6Packet, NdiscRepr};

use super::*;

const OURS: Mac = Mac([2, 0, 0, 0, 0, 1]);
const THEIRS: Mac = Mac([2, 0, 0, 0, 0, 2]);
const US: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const THEM: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
const US_V6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1);
const THEM_V6: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 2);

fn writer(vlan: Option<u16>) -> FrameWriter {
    let address = Address::new(US).priority(3);
    FrameWriter {
        mac: OURS,
        marks: vlan.map_or(address, |id| address.vlan(id)),
    }
}

fn ping(vlan: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(THEIRS.0, OURS.0)
        .single_vlan(VlanId::try_new(vlan).unwrap())
        .ipv4(THEM.octets(), US.octets(), 9)
        .icmpv4_echo_request(7, 8)
        .write(&mut frame, payload)
        .unwrap();
    frame
}

fn udp([from, to]: [SocketAddr; 2], payload: &[u8]) -> Vec<u8> {
    let (ethernet, mut frame) = (PacketBuilder::ethernet2(OURS.0, THEIRS.0), Vec::new());
    let packet = match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => ethernet.ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => ethernet.ipv6(from.octets(), to.octets(), 64),
        _ => unreachable!(),
    };
    let datagram = packet.udp(from.port(), to.port());
    datagram.write(&mut frame, payload).unwrap();
    frame
}

fn ends() -> impl Strategy<Value = [SocketAddr; 2]> {
    let v6 = any::<u64>().prop_map(|low| IpAddr::V6(US_V6 | Ipv6Addr::from_bits(low.into())));
    let v4 = any::<[u8; 4]>().prop_map(IpAddr::from);
    let ips = prop_oneof![[v4.clone(), v4], [v6.clone(), v6]];
    (ips, any::<[u16; 2]>()).prop_map(|(ips, ports)| [0, 1].map(|at| (ips[at], ports[at]).into()))
}

/// `message` gets its checksum, and goes behind the hop-by-hop header `options` if there is one.
fn icmp_v6(hop_limit: u8, options: &[u8], mut message: Vec<u8>) -> Vec<u8> {
    Icmpv6Packet::new_unchecked(&mut message[..]).fill_checksum(&THEM_V6, &US_V6);
    let mut frame = Vec::new();
    PacketBuilder::ethernet2(THEIRS.0, OURS.0)
        .ipv6(THEM_V6.octets(), US_V6.octets(), hop_limit)
        .write(
            &mut frame,
            IpNumber::IPV6_ICMP,
            &[options, &message].concat(),
        )
        .unwrap();
    if !options.is_empty() {
        frame[20] = IpNumber::IPV6_HEADER_HOP_BY_HOP.0;
    }
    frame
}

#[test]
fn an_arp_request_has_these_bytes_and_reads_back() {
    let mut frame = [0; 64];
    let len = writer(Some(5)).arp_request(&mut frame, US, THEM);
    let expected = [
        &[0xff; 6][..],
        &OURS.0,
        &[0x81, 0, 0x60, 5, 8, 6],
        &[0, 1, 8, 0, 6, 4, 0, 1],
        &OURS.0,
        &[192, 0, 2, 1],
        &[0; 6],
        &[192, 0, 2, 2],
    ];
    assert_eq!(frame[..len], expected.concat());
    let request = Packet::Arp(Arp {
        is_request: true,
        sender_mac: OURS,
        sender: US,
        target: THEM,
    });
    assert_eq!(parse(&frame, Some(5)), Some(request));
    assert_eq!([parse(&frame, Some(6)), parse(&frame, None)], [None, None]);
}

#[test]
fn an_echo_comes_back_whole_with_or_without_its_tag() {
    for (id, vlan) in [(5, Some(5)), (0, None)] {
        let mut frame = ping(id, b"odd");
        let Some(Packet::Echo(echo)) = parse(&frame, vlan) else {
            panic!("not taken for an echo");
        };
        assert_eq!((echo.sender.mac, echo.sender.ip), (THEIRS, THEM.into()));
        assert_eq!(echo.target, US);
        let len = writer(vlan).echo_reply(&mut frame, US.into(), echo);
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

#[test]
fn a_udp_checksum_of_zero_is_sent_as_all_ones() {
    let ends = [(US_V6, 1), (THEM_V6, 2)].map(SocketAddr::from);
    // Adding a message's checksum to it brings the sum to zero.
    let payload = udp(ends, &[0; 2])[60..62].to_vec();
    let mut frame = [0; 64];
    writer(None).datagram(&mut frame, THEIRS, ends, &payload);
    assert_eq!(frame[60..62], [0xff; 2]);
    assert!(parse(&frame, None).is_some());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_or_short_echo_is_not_answered(at in 18..49usize, flip in 1..=255u8) {
        let mut frame = ping(5, b"odd");
        prop_assert_eq!(parse(&frame[..at], Some(5)), None);
        frame[at] ^= flip;
        prop_assert_eq!(parse(&frame, Some(5)), None);
    }

    #[test]
    fn a_datagram_is_written_and_read_as_etherparse_does(
        ends in ends(),
        payload in vec(any::<u8>(), 0..99),
    ) {
        let (theirs, mut ours) = (udp(ends, &payload), [0; 200]);
        let len = writer(None).datagram(&mut ours, THEIRS, ends, &payload);
        prop_assert_eq!(&ours[..len], &theirs[..]);
        let datagram = Datagram {
            sender_mac: OURS,
            source: ends[0],
            target: ends[1],
            payload: len - payload.len()..len,
        };
        // What follows the packet is padding.
        prop_assert_eq!(parse(&ours, None), Some(Packet::Udp(datagram)));
    }

    #[test]
    fn a_damaged_or_short_datagram_is_dropped(ends in ends(), at: prop::sample::Index, bit in 0..8u32) {
        let mut frame = udp(ends, b"odd");
        prop_assert_eq!(parse(&frame[..at.index(frame.len())], None), None);
        // IPv6's first words have no checksum.
        let at = 22 + at.index(frame.len() - 22);
        frame[at] ^= 1u8 << bit;
        prop_assert_eq!(parse(&frame, None), None);
    }

    #[test]
    fn a_solicitation_is_read_as_smoltcp_does(
        options in vec((prop_oneof![Just(1u8), Just(14)], 0..3u8, any::<[u8; 6]>()), 0..3),
        hop_limit in prop_oneof![4 => Just(255u8), 1 => any::<u8>()],
    ) {
        let mut message = [&[135, 0, 0, 0, 0, 0, 0, 0][..], &US_V6.octets()].concat();
        for (kind, units, mac) in &options {
            message.extend([&[*kind, *units, mac[0] & !1], &mac[1..]].concat());
        }
        let theirs = match NdiscRepr::parse(&Icmpv6Packet::new_unchecked(&message[..])) {
            Ok(NdiscRepr::NeighborSolicit { lladdr, .. }) if hop_limit == 255 => Some(lladdr),
            _ => None,
        };
        let ours = match parse(&icmp_v6(hop_limit, &[], message), None) {
            Some(Packet::Solicitation(asked)) => Some(asked.names_mac.then_some(asked.sender.mac)),
            _ => None,
        };
        // smoltcp takes the last of two addresses, and one of any length.
        let named = Vec::from_iter(options.iter().filter(|option| option.0 == 1));
        if named.len() < 2 && named.iter().all(|option| option.1 < 2) {
            let mac = |raw: smoltcp::wire::RawHardwareAddress| Mac(raw.as_bytes().try_into().unwrap());
            prop_assert_eq!(ours, theirs.map(|named| named.map(mac)));
        }
    }

    #[test]
    fn a_query_needs_a_router_alert_among_options_that_may_be_skipped(
        kinds in prop::array::uniform2(prop_oneof![Just(5u8), any::<u8>().prop_map(|it| it | 1)]),
        len in 22..30usize,
        millis: u16,
    ) {
        let mut message = [&[130, 0, 0, 0][..], &millis.to_be_bytes()].concat();
        message.resize(len, 0);
        let options = [58, 0, kinds[0], 2, 0, 0, kinds[1], 0];
        let is_sound = kinds.contains(&5) && kinds.iter().all(|kind| kind >> 6 == 0);
        let query = Query {
            group: Ipv6Addr::UNSPECIFIED,
            answer_within: core::time::Duration::from_millis(millis.into()),
            is_v1: len == 24,
        };
        let expected = (is_sound && (len == 24 || len >= 28)).then_some(Packet::Query(query));
        prop_assert_eq!(parse(&icmp_v6(1, &options, message), None), expected);
    }
}
