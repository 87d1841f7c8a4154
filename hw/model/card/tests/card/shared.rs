//! Shared receive queues, QP1, and messages that come inside their CQEs.

use bluebell_model::ViolationKind;

use crate::rig::*;

/// Creates a queue pair with one word of its context changed.
fn special(rig: &mut Rig, service: u32, at: usize, value: u32) -> Qp {
    let cq = rig.cq(256, 64);
    let (command, qp) = rig.plan_qp(service, cq);
    let qpn = rig.create(command.word(QPC + at, value));
    Qp { qpn, ..qp }
}

fn join(rig: &mut Rig, a: &Qp, b: &Qp) {
    rig.connect(a, rig.address_of(b), LINK);
    rig.connect(b, rig.address_of(a), LINK);
}

#[test]
fn a_shared_queue_follows_its_links_and_outlives_a_failed_user() {
    let mut rig = Rig::up();
    let (ring, record, buffers) = (rig.alloc(128), rig.alloc(8), rig.alloc(4));
    for (index, next) in [(0, 3), (3, 1), (1, 2)] {
        let entry = Message::new(32).word(0, next).word(16, 1).word(20, rig.key);
        rig.ram
            .put(ring + 32 * index, &entry.long(24, buffers + index).0);
    }
    let create = (Message::command(0x90c, 0x110)
        .word(0x20, 1 << 20)
        .word(0x58, rig.pd))
    .long(0x60, record)
    .word(0x70, 5 << 16 | 2)
    .long(0x110, ring);
    let srqn = rig.create(create);
    rig.ram.put(record, &3u32.to_be_bytes());
    let limit = Message::command(0x90d, 0x110)
        .word(8, 1 << 28 | srqn)
        .word(0x14, 1);
    rig.ok(limit.word(0x20, 1 << 20).word(0x54, 2));
    rig.events = rig.filled(&[1; 4096]);
    let listen = Message::command(0x301, 0x110).word(0x1c, 6 << 24 | rig.uar);
    rig.create(listen.long(0x58, 3 << 0x13).long(0x110, rig.events));

    let (mut a, mut b) = (rig.qp(RC), special(&mut rig, RC, 0xac, 1 << 24 | srqn));
    join(&mut rig, &a, &b);
    for (byte, index) in [(7, 0), (8, 3)] {
        assert_eq!(rig.events().len(), 0);
        rig.post(&mut a, Wqe::new(SEND).inline(&[byte]));
        assert_eq!(word(&rig.next_cqe(&mut b.cq).unwrap(), 60) >> 16, index);
    }
    assert_eq!(rig.ram.get(buffers, 4), [7, 0, 0, 8]);
    rig.ok(simple(0x507, b.qpn));
    rig.card.advance(5 * MILLISECOND);
    assert_eq!(rig.poll(&mut b), [], "the last entry is not flushed");
    let events = Vec::from_iter(rig.events().iter().map(|event| (event[1], word(event, 56))));
    assert_eq!(events, [(0x14, srqn), (0x13, b.qpn)]);
    rig.status(simple(0x90e, srqn));
    rig.assert_only(ViolationKind::ObjectInUse, "uses RMP");
}

#[test]
fn the_management_queue_pair_is_number_one_on_the_wire() {
    let mut rig = Rig::up();
    let (mut gsi, mut other) = (rig.qp(8), rig.qp(UD));
    join(&mut rig, &gsi, &other);
    rig.expect(&mut gsi, 64);
    rig.expect(&mut other, 64);
    rig.post(&mut other, Wqe::new(SEND).flags(0).to(&rig, gsi.qpn));
    assert_eq!(rig.poll(&mut gsi), []);
    rig.post(&mut other, Wqe::new(SEND).flags(0).to(&rig, 1));
    assert_eq!(
        word(&rig.next_cqe(&mut gsi.cq).unwrap(), 36),
        0xffff,
        "the P_Key"
    );
    rig.post(&mut gsi, Wqe::new(SEND).to(&rig, other.qpn));
    assert_eq!(
        word(&rig.next_cqe(&mut other.cq).unwrap(), 24) & 0xff_ffff,
        1
    );
    assert_eq!(word(&rig.ok(simple(0x765, 0)), 0x10), 0xffff);

    let cq = rig.cq(16, 64);
    let (second, _) = rig.plan_qp(8, cq);
    rig.status(second);
    rig.assert_only(ViolationKind::ObjectInUse, "QP1 already");
}

#[test]
fn up_to_32_bytes_come_inside_the_cqe_when_asked() {
    for (len, inside) in [(32, true), (33, false)] {
        let mut rig = Rig::up();
        let [mut a, mut b] = [(); 2].map(|()| special(&mut rig, RC, 0xc4, 0x1101));
        join(&mut rig, &a, &b);
        let (message, source) = (pattern(len), rig.filled(&pattern(len)));
        let (received, fetched) = (rig.expect(&mut b, 64), rig.alloc(64));
        rig.post(&mut a, Wqe::new(SEND).flags(0).inline(&message));
        rig.post(
            &mut a,
            Wqe::new(READ)
                .remote(source, rig.key)
                .data(fetched, len as u32, rig.key),
        );
        for (cq, buffer) in [(&mut b.cq, received), (&mut a.cq, fetched)] {
            let entry = rig.next_cqe(cq).unwrap();
            assert_eq!(entry[63] & 4 != 0, inside);
            assert_eq!(entry[..len] == message, inside);
            assert_eq!(rig.ram.get(buffer, len) == message, !inside);
        }
        rig.assert_clean();
    }
}

#[test]
fn init2init_changes_the_rights() {
    let mut rig = Rig::up();
    let qp = rig.qp(RC);
    rig.ok(qp.rst2init());
    rig.ok(qp.change(0x50e).word(0x10, 1 << 3));
    assert_eq!(
        word(&rig.ok(simple(0x50b, qp.qpn)), QPC + 0x90) & 0xe000,
        0xa000
    );
}
