//! Raw Ethernet queue pairs, their steering, and QP1.

use bluebell_model::ViolationKind::*;
use etherparse::PacketBuilder;

use super::driver::*;
use super::queues::*;
use crate::rig::{Message, SEND, Wqe, word};

const PEER: [u8; 6] = [2, 0, 0, 0, 0, 1];
/// On a raw queue pair, `se` says that the frame has no ICRC.
const NO_ICRC: u8 = SIGNALLED | 2;

fn raw(driver: &mut Driver, qpn: u32) -> Qp {
    let qp = driver.prepare(qpn, MLX, SHRINKING);
    driver.start(qp, &[(8, 0xff)])
}

fn udp(to: [u8; 6], port: u16, payload: &[u8]) -> Vec<u8> {
    let (mut frame, address) = (Vec::new(), [192, 0, 2, 2]);
    let headers = PacketBuilder::ethernet2(PEER, to).ipv4(address, address, 64);
    headers
        .udp(0xc000, port)
        .write(&mut frame, payload)
        .unwrap();
    frame
}

fn from_memory(driver: &mut Driver, flags: u8, bytes: &[u8]) -> Wqe {
    let buffer = driver.alloc(bytes.len() as u64);
    driver.ram.put(buffer, bytes);
    Wqe::new(SEND)
        .flags(flags)
        .data(buffer, bytes.len() as u32, KEY)
}

/// Puts a group of one at the end of its hash's chain, in entry `spare` if the chain has begun.
fn attach(driver: &mut Driver, mac: [u8; 6], qpn: u32, spare: u32) {
    let unicast = 2 * u8::from(mac[0] & 1 == 0);
    let gid = Message::new(16).bytes(5, &[1, 0, unicast]).bytes(10, &mac);
    driver.ok(0x27, 1, 0, &gid);
    let mut index = driver.register(HCR + 0x10);
    loop {
        let group = Message(driver.ok(0x25, 0, index, &gid));
        match (word(&group.0, 4), word(&group.0, 0) >> 6) {
            (0, _) => break,
            (_, 0) => _ = driver.ok(0x26, 0, index, &group.word(0, spare << 6)),
            (_, next) => index = next,
        }
    }
    let group = Message::new(128).word(4, 1 << 30 | 1).bytes(16, &gid.0);
    driver.ok(0x26, 0, index, &group.word(32, qpn));
}

/// The queue pairs that a frame to this address reaches.
fn reached(driver: &mut Driver, mac: [u8; 6]) -> Vec<u32> {
    driver.card.receive(&udp(mac, 7, &[1; 30]));
    driver.poll().iter().map(|cqe| word(cqe, 0)).collect()
}

#[test]
fn frames_follow_the_chains_of_groups_and_then_the_default() {
    let mut driver = Driver::up();
    let macs = [driver.card.mac(), [0xff; 6], [1, 0, 0x5e, 0, 0, 1]];
    for (n, mac) in (0..).zip(macs) {
        let mut qp = raw(&mut driver, 0x100 + n);
        driver.receive(&mut qp, 100);
        driver.receive(&mut qp, 100);
        assert_eq!(reached(&mut driver, mac), [0u32; 0]);
        attach(&mut driver, mac, qp.qpn, 2 + n);
    }
    assert_eq!(
        macs.map(|mac| reached(&mut driver, mac)),
        [[0x100], [0x101], [0x102]]
    );
    assert_eq!(reached(&mut driver, PEER), [0u32; 0]);
    let default = Message::new(128).word(4, 1 << 30 | 1).word(32, 0x101);
    driver.ok(0x26, 1, 1 << 16 | 2, &default);
    assert_eq!(reached(&mut driver, PEER), [0x101]);
    driver.assert_clean();
}

#[test]
fn without_groups_a_frames_queue_pair_is_calculated() {
    let mut driver = Driver::powered("connectx3", &[]).mapped();
    driver.steers_by_groups = false;
    let mut driver = driver.started(false);
    for qpn in [0x100, 0x101] {
        let mut qp = raw(&mut driver, qpn);
        driver.receive(&mut qp, 100);
    }
    driver.ok(
        0x0c,
        1,
        0x101,
        &Message::new(0x1c).word(0, 0x100).word(0x18, 0x101),
    );
    let macs = [PEER, driver.card.mac(), [0xff; 6]];
    assert_eq!(
        macs.map(|mac| reached(&mut driver, mac)),
        [vec![], vec![0x100], vec![0x101]]
    );
    driver.assert_clean();
}

#[test]
fn a_raw_send_gets_its_checksums_and_a_receive_has_them_checked() {
    let mut driver = Driver::up();
    let (mut qp, mac) = (raw(&mut driver, 0x100), driver.card.mac());
    let good = udp(PEER, 7, &[1; 30]);
    let blank = Message(good.clone())
        .bytes(24, &[0; 2])
        .bytes(40, &[9; 2])
        .0;
    let wqe = from_memory(&mut driver, NO_ICRC | 0x30, &blank);
    driver.post(&mut qp, &wqe);
    assert_eq!(
        (driver.card.take_outgoing(), driver.syndromes()),
        (vec![good], vec![0])
    );

    attach(&mut driver, mac, qp.qpn, 2);
    for (flip, checksum) in [(0, 0xffff), (1, 0)] {
        let (mut frame, buffer) = (udp(mac, 7, &[1; 30]), driver.receive(&mut qp, 100));
        frame[50] ^= flip;
        driver.card.receive(&frame);
        let cqe = &driver.poll()[0];
        assert_eq!(
            (word(cqe, 16) >> 16, word(cqe, 24) & 0xffff),
            (0x1840, checksum)
        );
        assert_eq!(driver.ram.get(buffer, word(cqe, 20) as usize), frame);
    }
    driver.assert_clean();

    let wqe = from_memory(&mut driver, SIGNALLED, &blank);
    driver.post(&mut qp, &wqe);
    driver.assert_caught(BadDescriptor, "without se");
}

#[test]
fn qp1_receives_what_a_second_pair_sends_with_the_icrc_of_its_mode() {
    for mode in [0x80, 0] {
        let mut driver = Driver::up();
        assert_eq!(driver.plain(0x23, 0, 0x80, 0), 0);
        let [mut qp1, mut qp] = [(0x82, 0), (0x100, mode)].map(|(qpn, mode)| {
            let qp = driver.prepare(qpn, MLX, FIXED);
            driver.start(qp, &[(0xb, mode), (0x20, 0)])
        });
        let buffer = driver.receive(&mut qp1, 44);
        let datagram = (Message::new(28).word(0, 0x6400_ffff).word(4, 1))
            .word(12, QKEY)
            .word(16, 1)
            .bytes(20, b"MAD!");
        let frame = udp(driver.card.mac(), 4791, &datagram.0);
        let looped = from_memory(&mut driver, SIGNALLED | 1, &frame[..frame.len() - 4]);
        driver.post(&mut qp, &looped.inline(&[0; 4]));
        if mode == 0 {
            driver.assert_caught(BadDescriptor, "the frame is V2, and roce_mode V1");
            continue;
        }
        assert_eq!(driver.syndromes(), [0, 0]);
        assert_eq!(
            driver.ram.get(buffer + 20, 24),
            [&frame[14..34], b"MAD!"].concat()
        );
        driver.assert_clean();
    }
}
