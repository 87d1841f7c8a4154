//! Moving data, and recovering when the wire or the peer lets it down.

use std::time::Duration;

use bluebell_model::Fault;

use crate::rig::Done::*;
use crate::rig::*;

const ACK: u8 = 0x11;

#[test]
fn a_send_is_gathered_segmented_and_scattered() {
    let mut rig = Rig::up();
    let (mut a, mut b) = rig.pair(RC, LINK);
    let (data, key) = (pattern(2501), rig.key);
    let (source, first, second) = (rig.filled(&data), rig.alloc(100), rig.alloc(4096));
    rig.post_receive(&mut b, &[(first, 100), (second, 4096)]);
    rig.card.tap();
    let wqe = Wqe::new(SEND_IMM).flags(0x0a).data(source, 1500, key);
    rig.post(&mut a, wqe.data(source + 1500, 1001, key));

    assert_eq!(rig.opcodes(), [0, 1, 3, ACK]);
    assert_eq!(rig.poll(&mut a), [Sent(0)]);
    let cqe = rig.next_cqe(&mut b.cq).unwrap();
    let fields = [32, 36, 44, 56].map(|at| word(&cqe, at));
    assert_eq!(fields, [0xabcdef, IMMEDIATE, 2501, b.qpn]);
    assert_eq!(cqe[63], 3 << 4 | 2, "SEND with immediate, solicited");
    let arrived = [rig.ram.get(first, 100), rig.ram.get(second, 2401)];
    assert_eq!(arrived.concat(), data);
    rig.assert_clean();
}

#[test]
fn atomics_are_little_endian_at_the_target() {
    for host_order in [false, true] {
        let mut rig = Rig::powered(&[("atomic_host_endian", "1")]).booted();
        let mode = u32::from(host_order) << 30;
        rig.ok(Message::command(0x109, 0x1010).word(4, 6).word(0x18, mode));
        let mut rig = rig.started();
        let (mut a, _) = rig.pair(RC, LINK);
        let (target, result, key) = (rig.filled(&40u64.to_le_bytes()), rig.alloc(8), rig.key);
        for (opcode, operands, before, after) in [
            (FETCH_ADD, (2, 0), 40u64, 42u64),
            (COMPARE_SWAP, (7, 41), 42, 42),
            (COMPARE_SWAP, (7, 42), 42, 7),
        ] {
            let wqe = Wqe::new(opcode).remote(target, key);
            rig.post(
                &mut a,
                wqe.operands(operands.0, operands.1).data(result, 8, key),
            );
            let expected = if host_order {
                before
            } else {
                before.swap_bytes()
            };
            assert_eq!(rig.ram.get(result, 8), expected.to_le_bytes());
            assert_eq!(rig.ram.get(target, 8), after.to_le_bytes());
        }
        rig.assert_clean();
    }
}

#[test]
fn every_operation_happens_exactly_once_under_loss() {
    for seed in 0..20 {
        let mut rig = Rig::up();
        let (mut a, mut b) = rig.pair(RC, LINK);
        let (data, key) = (pattern(150_001), rig.key);
        let (source, counter, len) = (rig.filled(&data), rig.alloc(8), data.len() as u32);
        rig.card.inject(Fault::Loss { percent: 5.0, seed });
        for round in 0..4u64 {
            let [written, read, result] = [len, len, 8].map(|len| rig.alloc(len.into()));
            let received = rig.expect(&mut b, len);
            rig.post_receive(&mut b, &[]);
            let add = Wqe::new(FETCH_ADD).remote(counter, key).operands(1, 0);
            let batch = [
                Wqe::new(WRITE_IMM)
                    .remote(written, key)
                    .data(source, len, key),
                Wqe::new(READ).remote(written, key).data(read, len, key),
                add.data(result, 8, key),
            ];
            let first = a.sent;
            rig.post(&mut a, Wqe::new(SEND).data(source, len, key));
            rig.post_all(&mut a, batch);
            rig.card.advance(Duration::from_secs(1));

            assert_eq!(rig.poll(&mut a), [0, 1, 2, 3].map(|n| Sent(first + n)));
            assert_eq!(rig.poll(&mut b), [Received(2, len), Received(1, len)]);
            for copy in [received, written, read] {
                assert!(rig.ram.get(copy, data.len()) == data, "seed {seed}");
            }
            assert_eq!(rig.ram.get(result, 8), round.to_be_bytes());
        }
        rig.assert_clean();
    }
}

#[test]
fn an_atomic_whose_answer_was_lost_is_replayed_and_not_repeated() {
    let (mut near, mut far, mut a, _) = cabled();
    let (counter, result) = (far.filled(&5u64.to_le_bytes()), near.alloc(8));
    let add = Wqe::new(FETCH_ADD).remote(counter, far.key).operands(1, 0);
    near.post(&mut a, add.data(result, 8, near.key));
    assert_eq!(carry(&mut near, &mut far), 1);
    assert_eq!(far.card.take_outgoing().len(), 1);

    near.card.advance(2 * MILLISECOND);
    assert_eq!(
        (carry(&mut near, &mut far), carry(&mut far, &mut near)),
        (1, 1)
    );
    assert_eq!(near.poll(&mut a), [Sent(0)]);
    assert_eq!(near.ram.get(result, 8), 5u64.to_be_bytes());
    assert_eq!(far.ram.get(counter, 8), 6u64.to_le_bytes());
}

fn cabled() -> (Rig, Rig, Qp, Qp) {
    let (mut near, mut far) = (Rig::up(), Rig::up());
    far.card.set_mac([2, 0, 0, 0, 0, 1]);
    far.set_address("::ffff:192.0.2.1".parse().unwrap());
    let (a, b) = (near.qp(RC), far.qp(RC));
    near.connect(&a, far.address_of(&b), LINK);
    far.connect(&b, near.address_of(&a), LINK);
    (near, far, a, b)
}

fn carry(from: &mut Rig, to: &mut Rig) -> usize {
    let frames = from.card.take_outgoing();
    frames.iter().for_each(|frame| to.card.receive(frame));
    frames.len()
}

#[test]
fn reads_wait_for_their_depth_and_a_fence_waits_for_reads() {
    let (mut near, mut far, mut a, _) = cabled();
    let (there, here) = (far.alloc(8), near.alloc(8));
    let read = Wqe::new(READ)
        .remote(there, far.key)
        .data(here, 8, near.key);
    let fenced = Wqe::new(WRITE).flags(0x88).remote(there, far.key);
    near.post_all(&mut a, vec![read; 6].into_iter().chain([fenced]));
    for burst in [4, 2, 1, 0] {
        assert_eq!(carry(&mut near, &mut far), burst);
        carry(&mut far, &mut near);
    }
    assert_eq!(near.poll(&mut a).len(), 7);
}

#[test]
fn a_damaged_frame_is_dropped() {
    let (mut near, mut far, mut a, mut b) = cabled();
    far.expect(&mut b, 8);
    near.post(&mut a, Wqe::new(SEND).inline(b"12345678"));
    let frame = near.card.take_outgoing().remove(0);
    for len in 0..frame.len() {
        far.card.receive(&frame[..len]);
    }
    for at in frame.len() - 12..frame.len() {
        let mut damaged = frame.clone();
        damaged[at] ^= 1;
        far.card.receive(&damaged);
    }
    assert_eq!(far.poll(&mut b), []);
    far.card.receive(&frame);
    assert_eq!(far.poll(&mut b), [Received(2, 8)]);
    far.assert_clean();
}

#[test]
fn a_sender_waits_out_the_rnr_timer() {
    let mut rig = Rig::up();
    let (mut a, mut b) = rig.pair(RC, LINK);
    rig.post(&mut a, Wqe::new(SEND).inline(b"hi"));
    rig.card.advance(Duration::from_micros(640) * 100);
    rig.expect(&mut b, 2);
    rig.card.advance(Duration::from_micros(639));
    assert_eq!(rig.poll(&mut a), []);
    rig.card.advance(Duration::from_micros(1));
    assert_eq!(rig.poll(&mut a), [Sent(0)]);
}

#[test]
fn retries_run_out() {
    let mut link = LINK;
    (link.retries, link.rnr_retries) = (3, 2);
    for (lost, frames, syndrome) in [(0, [4, ACK].repeat(3), 0x16), (99, vec![4; 4], 0x15)] {
        let mut rig = Rig::up();
        let (mut a, _) = rig.pair(RC, link);
        rig.card.tap();
        rig.card.inject(Fault::DropFrames(lost));
        rig.post(&mut a, Wqe::new(SEND));
        rig.card.advance(100 * MILLISECOND);
        assert_eq!(rig.opcodes(), frames);
        assert_eq!(rig.poll(&mut a), [SendFailed(syndrome)]);
        assert_eq!(rig.state(&a), 6);
    }
}

#[test]
fn frames_over_the_port_mtu_are_dropped_until_it_is_raised() {
    let mut rig = Rig::up();
    let (buffer, key) = (rig.alloc(4096), rig.key);
    let write = Wqe::new(WRITE).remote(buffer, key).data(buffer, 4096, key);
    let port = simple(0x805, 0x5003)
        .word(0x10, 1 << 16)
        .long(0x18, 4200 << 48);
    let vport = Message::command(0x755, 0x200)
        .word(12, 1 << 6)
        .word(0x124, 4200);
    for (command, outcome) in [(port, SendFailed(0x15)), (vport, Sent(0))] {
        rig.ok(command);
        let (mut a, _) = rig.pair(RC, Link { mtu: 5, ..LINK });
        rig.post(&mut a, write.clone());
        rig.card.advance(100 * MILLISECOND);
        assert_eq!(rig.poll(&mut a), [outcome]);
    }
}

#[test]
fn uc_drops_a_broken_message_and_keeps_its_receive() {
    let mut rig = Rig::up();
    let (mut a, mut b) = rig.pair(UC, LINK);
    let (data, key) = (pattern(3000), rig.key);
    let (source, buffer) = (rig.filled(&data), rig.expect(&mut b, 3000));
    rig.card.inject(Fault::DropFrames(1));
    rig.post_all(
        &mut a,
        [3000, 2000].map(|len| Wqe::new(SEND).data(source, len, key)),
    );
    assert_eq!(rig.poll(&mut a), [Sent(0), Sent(1)]);
    assert_eq!(rig.poll(&mut b), [Received(2, 2000)]);
    assert_eq!(rig.ram.get(buffer, 2000), data[..2000]);
}

#[test]
fn a_datagram_arrives_after_its_grh_and_only_with_the_right_qkey() {
    let mut rig = Rig::up();
    let (mut a, mut b) = rig.pair(UD, LINK);
    let buffer = rig.expect(&mut b, 45);
    let send = Wqe::new(SEND).to(&rig, b.qpn).inline(b"hello");
    rig.post(&mut a, Wqe(send.0.clone().word(16, QKEY + 1)));
    assert_eq!(rig.poll(&mut b), []);
    rig.post(&mut a, send);
    let cqe = rig.next_cqe(&mut b.cq).unwrap();
    assert_eq!((word(&cqe, 24), word(&cqe, 44)), (0x12 << 24 | a.qpn, 45));
    assert_eq!(word(&cqe, 28), 1 << 16 | 3 << 13 | u32::from(VLAN));
    assert_eq!(rig.ram.get(buffer + 20, 2), [0x45, 0x68]);
    assert_eq!(rig.ram.get(buffer + 40, 5), b"hello");
    rig.assert_clean();
}

#[test]
fn a_datagram_over_the_mtu_stops_only_the_send_queue() {
    let mut rig = Rig::up();
    let (mut a, b) = rig.pair(UD, LINK);
    let buffer = rig.expect(&mut a, 2000);
    let send = Wqe::new(SEND).to(&rig, b.qpn);
    rig.post_all(
        &mut a,
        [send.clone().data(buffer, 1025, rig.key), send.clone()],
    );
    assert_eq!(rig.poll(&mut a), [SendFailed(1), SendFailed(5)]);
    assert_eq!(rig.state(&a), 4);
    rig.ok(a.change(0x506));
    let index = a.sent;
    rig.post(&mut a, send);
    assert_eq!(rig.poll(&mut a), [Sent(index)]);
}
