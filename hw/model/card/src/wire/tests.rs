//! What a peer cannot see: round trips, and offloads on the frames that a driver sends.

use etherparse::PacketBuilder;
use fastrand::Rng;

use super::headers::Headers;
use super::{Packet, offload};

/// Mostly small numbers, which are what lengths and kinds are.
fn byte(random: &mut Rng) -> u8 {
    random.u8(..) >> random.u8(..8)
}

#[test]
fn a_packet_that_is_read_is_written_back_the_same() {
    let (mut random, mut read) = (Rng::with_seed(1), 0);
    for _ in 0..50_000 {
        let mut bytes = vec![0; 4 * random.usize(1..16)];
        random.fill(&mut bytes);
        // The version and the partition.
        (bytes[1], bytes[2], bytes[3]) = (bytes[1] & 0xf0, 0xff, 0xff);
        if let Some(packet) = Packet::parse(&bytes) {
            let mut again = Vec::new();
            packet.emit(&mut again);
            assert_eq!(Packet::parse(&again), Some(packet));
            assert_eq!((again[0], again.len()), (bytes[0], bytes.len()));
            read += 1;
        }
    }
    assert!(read > 2000, "{read}");
}

fn damaged_frame(random: &mut Rng) -> Vec<u8> {
    let (ethernet, mut frame) = (PacketBuilder::ethernet2([2; 6], [4; 6]), Vec::new());
    let network = match random.bool() {
        true => ethernet.ipv4([1; 4], [2; 4], 9),
        false => ethernet.ipv6([1; 16], [2; 16], 9),
    };
    let payload = &[1; 24][random.usize(..=24)..];
    match random.bool() {
        true => network.tcp(1, 2, 3, 4).write(&mut frame, payload),
        false => network.udp(1, 2).write(&mut frame, payload),
    }
    .unwrap();
    for _ in 0..random.usize(..3) {
        frame.splice(12..12, [0x81, 0, 0, 5]);
    }
    for _ in 0..random.usize(..4) {
        let at = random.usize(12..frame.len());
        frame[at] = byte(random);
    }
    frame.truncate(random.usize(..4 * frame.len()));
    frame
}

#[test]
fn offloads_stay_inside_any_frame_and_leave_right_checksums() {
    let (mut random, mut summed) = (Rng::with_seed(1), 0);
    for _ in 0..100_000 {
        let mut frame = damaged_frame(&mut random);
        let segments = offload::segment(&frame, &[7; 20], random.usize(..30)).unwrap_or_default();
        for segment in segments {
            assert!(segment[frame.len()..].iter().all(|&byte| byte == 7));
        }
        offload::fill_checksums(&mut frame, true, true);
        if let Some(headers) = Headers::parse(&frame)
            && let (Some(ip), Some(_)) = (&headers.ip, headers.addresses().and(headers.ports()))
        {
            assert!(offload::transport_is_sound(&frame, ip), "{frame:02x?}");
            assert!(
                ip.v6 || offload::header_checksum(&frame, ip) == 0,
                "{frame:02x?}"
            );
            summed += 1;
        }
    }
    assert!(summed > 20_000, "{summed}");
}
