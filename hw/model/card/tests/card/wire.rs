//! Frames, byte for byte. Scapy's RoCE layer built the expected ones from the same fields.

use pcap_file::pcap::PcapReader;

use crate::rig::*;

const WRITE_WITH_IMMEDIATE: &str = "02000000000202000000000281006064080045680048000040004011b638\
    c0000202c0000202c12312b7003400000bf0ffff000001c680fffffe1122334455667788aabbccdd000000050102\
    030468656c6c6f0000001498535d";
const ACCESS_NAK: &str = "02000000000202000000000281006064080045680030000040004011b650c0000202\
    c0000202c12312b7001c00001140ffff000001c500fffffe62000000d8d3b4f3";
const IPV6_DATAGRAM: &str = "0200000000020200000000028100606486dd668000000028114020010db8000000\
    00000000000000000220010db8000000000000000000000002c12312b7002800006470ffff000001c600fffffe00\
    001234000001c568656c6c6f00000036869a49";

#[test]
fn an_ipv4_request_and_its_nak() {
    let mut rig = Rig::up();
    let (mut a, _) = rig.pair(RC, LINK);
    rig.card.tap();
    let write = Wqe::new(WRITE_IMM).flags(0x0a);
    rig.post(
        &mut a,
        write
            .remote(0x1122_3344_5566_7788, 0xaabb_ccdd)
            .inline(b"hello"),
    );
    let frames: Vec<_> = rig.card.take_tapped().iter().map(hex::encode).collect();
    assert_eq!(frames, [WRITE_WITH_IMMEDIATE, ACCESS_NAK]);
}

#[test]
fn an_ipv6_datagram_loops_back_and_is_captured() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut rig = Rig::up();
    rig.set_address("2001:db8::2".parse().unwrap());
    let (mut a, mut b) = rig.pair(UD, LINK);
    let buffer = rig.expect(&mut b, 45);
    rig.card.capture(file.path()).unwrap();
    rig.post(&mut a, Wqe::new(SEND).to(&rig, b.qpn).inline(b"hello"));
    rig.card.finish_capture().unwrap();

    let mut capture = PcapReader::new(file).unwrap();
    let frame = capture.next_packet().unwrap().unwrap().data().to_vec();
    assert_eq!(hex::encode(&frame), IPV6_DATAGRAM);
    assert!(capture.next_packet().is_none());
    assert_eq!(rig.ram.get(buffer, 45), [&frame[18..58], b"hello"].concat());
    assert_eq!(rig.card.take_outgoing().len(), 0);
}

#[test]
fn a_capture_that_cannot_be_written_is_an_error() {
    let mut rig = Rig::up();
    rig.card.capture("/dev/full").unwrap();
    let error = rig.card.finish_capture().unwrap_err().to_string();
    assert!(error.contains("/dev/full"), "{error}");
}
