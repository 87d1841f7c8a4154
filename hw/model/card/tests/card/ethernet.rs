//! Raw queues, steering and offloads.

use bluebell_model::{Barrier, ViolationKind};
use etherparse::{PacketBuilder, VlanId};

use crate::rig::*;

const PEER: [u8; 6] = [2, 0, 0, 0, 0, 1];
const OURS: [u8; 6] = [2, 0, 0, 0, 0, 2];
const LSO: u8 = 0x0e;
const TCP_HEADERS: usize = 54;

/// An SQ and an RQ, each in the guise of a queue pair. Frames for `OURS` reach the RQ.
struct Raw {
    rig: Rig,
    sq: Qp,
    rq: Qp,
    table: u32,
    tir: u32,
}

fn queue(rig: &mut Rig, opcode: u32, tis: Option<u32>) -> Qp {
    let cq = rig.cq(256, 64);
    let (_, qp) = rig.plan_qp(RC, cq);
    let (ring, stride) = tis.map_or((qp.ring, 5), |_| (qp.ring + u64::from(DEPTH) * 32, 6));
    let command = (Message::command(opcode, 0x110).word(0x28, qp.cq.cqn))
        .word(0x40, u32::from(tis.is_some()) << 16)
        .word(0x4c, tis.unwrap_or(0))
        .word(0x50, 1 << 28)
        .word(0x58, rig.pd)
        .word(0x5c, rig.uar)
        .long(0x60, qp.record)
        .word(0x70, stride << 16 | (11 - stride));
    // The rig's send ring starts half-way into its page.
    let skip = tis.map_or(0, |_| 2048);
    let qpn = rig.create(command.long(0x110, ring + skip));
    rig.ok(Message::command(opcode + 1, 0x110)
        .word(8, qpn)
        .word(0x20, 1 << 20));
    Qp {
        qpn,
        ring: qp.ring + skip,
        ..qp
    }
}

impl Raw {
    fn new() -> Self {
        let mut rig = Rig::up();
        let domain = rig.create(simple(0x816, 0));
        let tis = rig.create(Message::command(0x912, 0xc0).word(0x44, domain));
        let (sq, rq) = (
            queue(&mut rig, 0x904, Some(tis)),
            queue(&mut rig, 0x908, None),
        );
        let tir = rig.create(
            Message::command(0x900, 0x110)
                .word(0x3c, rq.qpn)
                .word(0x44, domain),
        );
        let table = rig.create(Message::command(0x930, 0x40).word(0x18, 5 << 16 | 4));
        let group = Message::command(0x933, 0x400)
            .word(0x14, table)
            .word(0x3c, 1);
        let group = rig.create(group.bytes(0x48, &[0xff; 6]));
        let entry = (Message::command(0x936, 0x340)
            .word(0x14, table)
            .word(0x44, group))
        .word(0x48, 0x77)
        .word(0x4c, 4)
        .word(0x50, 1)
        .bytes(0x88, &OURS);
        rig.ok(entry.long(0x340, u64::from(2 << 24 | tir) << 32));
        rig.ok(Message::command(0x92f, 0x40).word(0x14, table));
        Self {
            rig,
            sq,
            rq,
            table,
            tir,
        }
    }

    /// Asks for both checksums.
    fn send(&mut self, opcode: u8, frame: &[u8], inline: usize, mss: u32) {
        let (header, rest) = frame.split_at(inline);
        let segment = Message::new((14 + inline).next_multiple_of(16)).word(4, 0xc0 << 24 | mss);
        let segment = segment.word(12, (inline as u32) << 16).bytes(14, header);
        let (address, wqe) = (
            self.rig.filled(rest),
            Wqe(Wqe::new(opcode).0.bytes(16, &segment.0)),
        );
        self.rig.post(
            &mut self.sq,
            wqe.data(address, rest.len() as u32, self.rig.key),
        );
    }
}

fn udp(to: [u8; 6], vlan: Option<u16>) -> Vec<u8> {
    let (link, mut frame) = (PacketBuilder::ethernet2(PEER, to), Vec::new());
    let ip = match vlan {
        Some(id) => {
            link.single_vlan(VlanId::try_new(id).unwrap())
                .ipv4([192, 0, 2, 1], [192, 0, 2, 2], 9)
        }
        None => link.ipv4([192, 0, 2, 1], [192, 0, 2, 2], 9),
    };
    ip.udp(7, 9).write(&mut frame, &pattern(101)).unwrap();
    frame
}

fn tcp(sequence: u32, push: bool, payload: &[u8]) -> Vec<u8> {
    let ip = PacketBuilder::ethernet2(OURS, PEER).ipv4([192, 0, 2, 2], [192, 0, 2, 1], 9);
    let (tcp, mut frame) = (ip.tcp(7, 9, sequence, 512), Vec::new());
    if push { tcp.psh() } else { tcp }
        .write(&mut frame, payload)
        .unwrap();
    frame
}

#[test]
fn a_matching_frame_arrives_without_its_tag_and_with_its_checksums_judged() {
    let Raw {
        mut rig, mut rq, ..
    } = Raw::new();
    let buffer = rig.expect(&mut rq, 2048);
    rig.card.receive(&udp([2; 6], None));
    assert_eq!(rig.poll(&mut rq), []);
    rig.card.receive(&udp(OURS, Some(5)));
    let (entry, plain) = (rig.next_cqe(&mut rq.cq).unwrap(), udp(OURS, None));
    assert_eq!(rig.ram.get(buffer, word(&entry, 44) as usize), plain);
    assert_eq!(
        entry[28..32],
        [7, 2 << 4 | 2 << 2 | 1, 0, 5],
        "all right: UDP, IPv4, VLAN 5"
    );
    assert_eq!(word(&entry, 56), 0x77, "the flow tag");
    let pairs = plain[14..].chunks(2);
    let sum: u32 = pairs
        .map(|pair| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0)))
        .sum();
    assert_eq!(word(&entry, 20) >> 16, sum % 0xffff);

    rig.expect(&mut rq, 2048);
    rig.card.receive(&Message(plain).bytes(60, &[0]).0);
    assert_eq!(
        rig.next_cqe(&mut rq.cq).unwrap()[28],
        3,
        "UDP's checksum is wrong"
    );
    rig.assert_clean();
}

#[test]
fn a_miss_goes_on_to_the_next_table_which_must_be_deeper() {
    let Raw {
        mut rig,
        mut rq,
        table,
        ..
    } = Raw::new();
    let before = |level: u32| {
        Message::command(0x930, 0x40)
            .word(0x18, 1 << 24 | level << 16)
            .word(0x1c, table)
    };
    let first = rig.create(before(4));
    rig.ok(Message::command(0x92f, 0x40).word(0x14, first));
    rig.expect(&mut rq, 2048);
    rig.card.receive(&udp(OURS, None));
    assert_eq!(rig.poll(&mut rq), [Done::Received(2, 143)]);
    rig.status(before(5));
    rig.assert_only(ViolationKind::BadField, "level 5 cannot lead to level 5");
}

#[test]
fn a_send_gets_its_checksums() {
    let (mut raw, frame) = (Raw::new(), udp(PEER, None));
    raw.send(
        SEND,
        &Message(frame.clone())
            .bytes(24, &[1; 2])
            .bytes(40, &[1; 2])
            .0,
        18,
        0,
    );
    assert_eq!(raw.rig.card.take_outgoing(), [frame]);
    assert_eq!(raw.rig.poll(&mut raw.sq), [Done::Sent(0)]);
    raw.rig.assert_clean();
}

#[test]
fn a_large_send_is_cut_into_segments() {
    let (mut raw, payload) = (Raw::new(), pattern(2500));
    raw.send(LSO, &tcp(u32::MAX, true, &payload), TCP_HEADERS, 1000);
    let frames = raw.rig.card.take_outgoing();
    assert_eq!(frames.len(), 3);
    for ((index, frame), piece) in (0u32..).zip(frames).zip(payload.chunks(1000)) {
        let expected = tcp((1000 * index).wrapping_sub(1), index == 2, piece);
        assert_eq!(frame[34..], expected[34..]);
        assert_eq!(
            word(&frame, 16),
            (40 + piece.len() as u32) << 16 | index,
            "length and id"
        );
    }
    raw.rig.assert_clean();
}

#[test]
fn a_domain_hears_its_own_frames_only_if_it_asks() {
    let mut raw = Raw::new();
    raw.rig.expect(&mut raw.rq, 2048);
    for asks in [0, 1] {
        let modify = Message::command(0x901, 0x110)
            .word(8, raw.tir)
            .word(0x14, 1 << 4);
        raw.rig.ok(modify.word(0x44, asks << 24));
        raw.send(SEND, &udp(OURS, None), 18, 0);
        assert_eq!(raw.rig.poll(&mut raw.rq).len(), asks as usize);
    }
    assert_eq!(raw.rig.card.take_outgoing().len(), 0);
}

#[test]
fn the_ethernet_header_must_be_inline() {
    let mut raw = Raw::new();
    raw.send(SEND, &udp(PEER, None), 2, 0);
    assert_eq!(raw.rig.poll(&mut raw.sq), [Done::SendFailed(0x02)]);
    raw.rig
        .assert_only(ViolationKind::BadDescriptor, "under 18");
}

#[test]
fn a_blueflame_copy_can_ask_for_the_cqe() {
    let Raw {
        mut rig, mut sq, ..
    } = Raw::new();
    let doorbell = rig.write_wqe(&mut sq, Wqe::new(0).flags(0));
    rig.commit(&sq, &doorbell);
    rig.card.barrier(Barrier::Doorbell);
    for (offset, bytes) in (0x808..)
        .step_by(8)
        .zip(Message::new(56).bytes(3, &[8]).0.chunks(8))
    {
        assert_eq!(rig.poll(&mut sq), []);
        rig.write_uar(offset, bytes);
    }
    assert_eq!(rig.poll(&mut sq), [Done::Sent(0)]);
    rig.assert_clean();
}

#[test]
fn what_steering_leads_to_cannot_be_destroyed() {
    for opcode in [0x902, 0x90a, 0x401] {
        let Raw {
            mut rig, rq, tir, ..
        } = Raw::new();
        let number = match opcode {
            0x902 => tir,
            0x90a => rq.qpn,
            _ => rq.cq.cqn,
        };
        rig.status(simple(opcode, number));
        rig.assert_only(ViolationKind::ObjectInUse, "uses");
    }
}

#[test]
fn a_damaged_frame_is_no_violation() {
    let Raw {
        mut rig, mut rq, ..
    } = Raw::new();
    let (mut v6, buffer) = (Vec::new(), rig.alloc(2048));
    let builder = PacketBuilder::ethernet2(PEER, OURS).ipv6([1; 16], [2; 16], 9);
    builder.tcp(7, 9, 0, 0).write(&mut v6, &[0; 9]).unwrap();
    for frame in [udp(OURS, Some(5)), v6] {
        for at in 14..frame.len() {
            let changed =
                [0, 0x2c, 0x4f, 0xff].map(|byte| Message(frame.clone()).bytes(at, &[byte]).0);
            for damaged in changed.iter().map(Vec::as_slice).chain([&frame[..at]]) {
                rig.post_receive(&mut rq, &[(buffer, 2048)]);
                rig.card.receive(damaged);
                assert!(matches!(rig.poll(&mut rq)[..], [Done::Received(2, _)]));
            }
        }
    }
    rig.assert_clean();
}

#[test]
fn only_a_send_queue_goes_from_reset_to_reset() {
    let Raw {
        mut rig, sq, rq, ..
    } = Raw::new();
    for (opcode, queue, status) in [(0x905, sq, 0), (0x909, rq, 4)] {
        let to_reset = |from: u32| Message::command(opcode, 0x110).word(8, from << 28 | queue.qpn);
        rig.ok(to_reset(1));
        assert_eq!(rig.status(to_reset(0)), status);
    }
    rig.assert_only(
        ViolationKind::OutOfOrder,
        "MODIFY_RQ: state 0 does not lead",
    );
}
