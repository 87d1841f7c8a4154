//! Event queues that interrupt, and CQs that raise events.

use bluebell_model::ViolationKind;

use crate::rig::*;

const NONE: [u32; 0] = [];

fn arm_eq(rig: &mut Rig, eqn: u32, consumed: u32) {
    rig.write_uar(0x40, &(eqn << 24 | consumed).to_be_bytes());
}

fn arm_cq(rig: &mut Rig, cq: &Cq, sequence: u32, solicited: bool) {
    let request = sequence << 28 | u32::from(solicited) << 24 | cq.consumed;
    rig.write_uar(0x20, &Message::new(8).word(0, request).word(4, cq.cqn).0);
}

#[test]
fn an_event_queue_interrupts_once_for_each_arming() {
    let mut rig = Rig::up();
    let ring = rig.filled(&[1; 4096]);
    let create = Message::command(0x301, 0x110).word(0x1c, 6 << 24 | rig.uar);
    let eqn = rig.create(create.word(0x24, 5).long(0x58, 1 << 0xa).long(0x110, ring));
    assert_eq!(
        rig.ram.get(ring + 63, 1),
        [1],
        "Linux polls for CREATE_EQ itself"
    );

    arm_eq(&mut rig, eqn, 0);
    assert_eq!(rig.card.take_interrupts(), NONE);
    rig.ok(simple(0x80d, 0));
    assert_eq!(rig.card.take_interrupts(), [5]);
    rig.ok(simple(0x80d, 0));
    assert_eq!(rig.card.take_interrupts(), NONE);
    arm_eq(&mut rig, eqn, 1);
    assert_eq!(rig.card.take_interrupts(), [5], "an event was still unread");
    rig.assert_clean();
}

#[test]
fn an_armed_cq_raises_one_event() {
    let mut rig = Rig::up();
    let (mut qp, _) = rig.pair(RC, LINK);
    arm_cq(&mut rig, &qp.cq, 0, false);
    assert_eq!(rig.events().len(), 0);
    rig.post_all(&mut qp, [Wqe::new(0), Wqe::new(0)]);
    let events = rig.events();
    assert_eq!(
        (events.len(), events[0][1], word(&events[0], 56)),
        (1, 0, qp.cq.cqn)
    );

    arm_cq(&mut rig, &qp.cq, 0, false);
    assert_eq!(
        rig.events().len(),
        1,
        "that sequence number has had its event"
    );
    arm_cq(&mut rig, &qp.cq, 1, false);
    assert_eq!(rig.events().len(), 2, "two CQEs are unread");
    rig.poll(&mut qp);
    arm_cq(&mut rig, &qp.cq, 2, false);
    assert_eq!(rig.events().len(), 2);
    rig.assert_clean();
}

#[test]
fn a_cq_can_wait_for_a_solicited_message() {
    let mut rig = Rig::up();
    let (mut a, mut b) = rig.pair(RC, LINK);
    arm_cq(&mut rig, &b.cq, 0, true);
    for (flags, events) in [(0, 0), (2, 1)] {
        rig.expect(&mut b, 8);
        rig.post(&mut a, Wqe::new(SEND).flags(flags).inline(b"x"));
        assert_eq!(rig.events().len(), events);
    }
    rig.assert_clean();
}

#[test]
fn a_cq_is_armed_on_its_own_uar() {
    let mut rig = Rig::up();
    let cq = rig.cq(16, 64);
    rig.uar = rig.create(simple(0x802, 0));
    arm_cq(&mut rig, &cq, 0, false);
    rig.assert_only(ViolationKind::BadDoorbell, "is not on UAR");
}

#[test]
fn the_health_buffer_can_be_read_by_the_byte_and_its_neighbour_cannot() {
    let (mut rig, mut byte) = (Rig::up(), [0]);
    rig.card.inject("health-syndrome=7".parse().unwrap());
    rig.card.read_register(0, 0x23d, &mut byte);
    assert_eq!(byte, [7]);
    rig.card.read_register(0, 0x240, &mut byte);
    rig.assert_only(ViolationKind::BadRegister, "0x240");
}
