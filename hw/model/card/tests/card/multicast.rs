//! Multicast groups.

use std::net::Ipv6Addr;

use bluebell_model::ViolationKind::*;

use crate::rig::*;

const ATTACH: u32 = 0x806;
const DETACH: u32 = 0x807;
pub const GROUP: Ipv6Addr = Ipv6Addr::new(0, 0, 0, 0, 0, 0xffff, 0xe600, 0x0202);
pub const GROUP_MAC: [u8; 6] = [0x01, 0x00, 0x5e, 0, 2, 2];
pub const EVERY_MEMBER: u32 = 0xff_ffff;

fn membership(opcode: u32, qp: &Qp, group: Ipv6Addr) -> Message {
    simple(opcode, qp.qpn).bytes(0x10, &group.octets())
}

fn send_to_group(rig: &mut Rig, from: &mut Qp, qpn: u32) {
    let addressed = Wqe::new(SEND).to(rig, qpn).0.bytes(36, &GROUP_MAC);
    let send = Wqe(addressed.bytes(48, &GROUP.octets()));
    rig.post(from, send.inline(b"hello"));
}

#[test]
fn a_datagram_reaches_the_wire_and_each_member_until_it_leaves() {
    let mut rig = Rig::up();
    let ((mut sender, mut outsider), (a, b)) = (rig.pair(UD, LINK), rig.pair(UD, LINK));
    let mut members = [a, b];
    rig.expect(&mut outsider, 45);
    let buffers = members.each_mut().map(|qp| {
        rig.ok(membership(ATTACH, qp, GROUP));
        [rig.expect(qp, 45), rig.expect(qp, 45)][0]
    });
    send_to_group(&mut rig, &mut sender, members[0].qpn);
    assert_eq!(rig.poll(&mut members[0]), [], "a group has its own number");
    send_to_group(&mut rig, &mut sender, EVERY_MEMBER);
    for (qp, buffer) in members.iter_mut().zip(buffers) {
        assert_eq!(rig.poll(qp), [Done::Received(2, 45)]);
        assert_eq!(rig.ram.get(buffer + 40, 5), b"hello");
    }

    rig.ok(membership(DETACH, &members[0], GROUP));
    let frame = rig.card.take_outgoing().pop().unwrap();
    assert_eq!(frame[..6], GROUP_MAC);
    rig.card.receive(&frame);
    assert_eq!(members.each_mut().map(|qp| rig.poll(qp).len()), [0, 1]);
    assert_eq!(rig.poll(&mut outsider), []);
    rig.assert_clean();
}

#[test]
fn a_group_takes_as_many_members_as_the_card_says() {
    let mut rig = Rig::up();
    let most = word(&rig.ok(simple(0x100, 0).word(4, 1)), 0x10 + 0x5c) & 0x1ff_ffff;
    let statuses = Vec::from_iter((0..=most).map(|_| {
        let cq = rig.cq(2, 64);
        let qp = rig.qp_on(UD, cq);
        rig.status(membership(ATTACH, &qp, GROUP))
    }));
    assert_eq!(statuses, [vec![0; 240], vec![8]].concat());
    rig.assert_clean();
}

#[test]
fn mistakes_with_groups_are_named() {
    type Mistake = fn(&mut Rig, &Qp) -> Message;
    let mistakes: [(_, _, _, Mistake); 4] = [
        (RC, BadField, "not UD", |_, qp| {
            membership(ATTACH, qp, GROUP)
        }),
        (UD, BadField, "no group", |rig, qp| {
            membership(ATTACH, qp, rig.gid)
        }),
        (UD, NoSuchObject, "not in", |_, qp| {
            membership(DETACH, qp, GROUP)
        }),
        (UD, ObjectInUse, "is in group", |rig, qp| {
            rig.ok(membership(ATTACH, qp, GROUP));
            simple(0x501, qp.qpn)
        }),
    ];
    for (service, kind, detail, mistake) in mistakes {
        let mut rig = Rig::up();
        let qp = rig.qp(service);
        let command = mistake(&mut rig, &qp);
        assert_ne!(rig.status(command), 0);
        rig.assert_only(kind, detail);
    }
}
