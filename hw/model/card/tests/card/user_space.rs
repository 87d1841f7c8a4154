//! What rdma-core asks of an mlx5 card, through Linux or by its own VFIO driver.

use bluebell_model::{Fault, ViolationKind::*};

use crate::rig::*;

const DESTROY_UMEM: u32 = 0xa0a;

/// Registers `len` bytes, which may start inside a page.
fn umem(rig: &mut Rig, address: u64, len: u64) -> u32 {
    let offset = address % 4096;
    let command = (Message::command(0xa08, 0x30).word(0x24, offset as u32))
        .long(0x28, (offset + len).div_ceil(4096))
        .pages(0x30, (address - offset) | 3, offset + len);
    rig.create(command)
}

/// Its ring starts a page into one UMEM, and its records 8 bytes into another.
fn cq_command(rig: &Rig, [ring, records]: [u32; 2]) -> Message {
    (Message::command(0x400, 0x110).word(0x10, 1 << 25))
        .word(0x14, records)
        .word(0x1c, 6 << 24 | rig.uar)
        .word(0x24, rig.eqn)
        .long(0x48, 8)
        .long(0x50, 4096)
        .word(0x58, ring)
        .word(0x5c, 1 << 31)
}

#[test]
fn queues_work_in_umems_and_hold_them() {
    let mut rig = Rig::up();
    let (ring, record) = (rig.cq_ring(8192), rig.alloc(4096) + 0x40);
    let of_cq = [umem(&mut rig, ring, 8192), umem(&mut rig, record, 16)];
    let cq = Cq {
        cqn: rig.create(cq_command(&rig, of_cq)),
        ring: ring + 4096,
        record: record + 8,
        size: 64,
        stride: 64,
        consumed: 0,
    };
    let (mut command, mut qp) = rig.plan_qp(RC, cq);
    let of_qp = [umem(&mut rig, qp.ring, 8192), umem(&mut rig, qp.record, 8)];
    command.0.truncate(0x110);
    let command = (command.long(QPC + 0xa0, 0).word(QPC + 0xd0, 1 << 28))
        .word(QPC + 0xe4, of_qp[1])
        .word(0x108, of_qp[0]);
    qp.qpn = rig.create(command.word(0x10c, 1 << 31));
    rig.connect(&qp, rig.address_of(&qp), LINK);
    // More than the CQ holds, so the card must find its record.
    for index in 0..70 {
        rig.expect(&mut qp, 5);
        rig.post(&mut qp, Wqe::new(SEND).inline(b"hello"));
        assert_eq!(rig.poll(&mut qp), [Done::Received(2, 5), Done::Sent(index)]);
    }

    rig.ok(simple(0x501, qp.qpn));
    for id in of_qp {
        rig.ok(simple(DESTROY_UMEM, id));
    }
    assert_eq!(rig.status(simple(DESTROY_UMEM, of_cq[1])), 9);
    rig.ok(simple(0x401, qp.cq.cqn));
    rig.ok(simple(DESTROY_UMEM, of_cq[1]));
    rig.assert_only(ObjectInUse, "uses UMEM");
}

#[test]
fn a_ring_must_lie_inside_its_umem() {
    for (len, log_size, kind, detail) in [
        (4096, 6, OverLimit, "past its UMEM"),
        (8192, 7, BadCommand, "need 2 pages"),
    ] {
        let mut rig = Rig::up();
        let memory = rig.cq_ring(len);
        let id = umem(&mut rig, memory, len);
        assert_ne!(
            rig.status(cq_command(&rig, [id; 2]).bytes(0x1c, &[log_size])),
            0
        );
        rig.assert_only(kind, detail);
    }
}

#[test]
fn a_doorbell_page_in_use_is_kept_and_only_an_event_queues_is_a_violation() {
    let mut rig = Rig::up();
    let of_events = rig.uar;
    rig.uar = rig.create(simple(0x802, 0));
    let qp = rig.qp(RC);
    for (opcode, number) in [(0x501, qp.qpn), (0x401, qp.cq.cqn)] {
        assert_eq!(rig.status(simple(0x803, rig.uar)), 9);
        rig.ok(simple(opcode, number));
    }
    rig.ok(simple(0x803, rig.uar));
    assert_eq!(rig.status(simple(0x803, of_events)), 9);
    rig.assert_only(ObjectInUse, "EQ");
}

#[test]
fn the_first_byte_of_initializing_can_be_read_alone() {
    let mut rig = Rig::up();
    let mut byte = [0xaa];
    rig.card.read_register(0, 0x1fc, &mut byte);
    assert_eq!(byte, [0]);
    rig.card.inject(Fault::NeverReady);
    rig.card.read_register(0, 0x1fc, &mut byte);
    assert_eq!(byte, [0x80]);
    rig.card.read_register(0, 0x14, &mut byte);
    rig.assert_only(BadRegister, "1 bytes at 0x14");
}

#[test]
fn half_a_page_of_capabilities_can_be_asked_for() {
    let mut rig = Rig::up();
    let query = simple(0x100, 0).word(4, 1);
    let whole = rig.ok(query.clone());
    for (outlen, status) in [(0x810u32, 0), (0x80c, 0x51)] {
        rig.stage(0, &query);
        rig.ram.put(COMMAND_QUEUE + 56, &outlen.to_be_bytes());
        rig.ring_command(0);
        let reply = rig.reply(0).unwrap();
        assert_eq!((reply[0], reply == whole), (status, status == 0));
    }
    rig.assert_only(BadCommand, "outlen");
}

#[test]
fn port_info_tells_the_ports_state() {
    let mut rig = Rig::up();
    let get = (Message::command(0x50d, 0x110).word(4, 3).word(8, 1)).word(0x10, 0x0101_0101);
    let port_info = get.clone().word(0x20, 0x15 << 16);
    let reply = rig.ok(port_info.clone());
    assert_eq!((word(&reply, 0x10), reply[0x70]), (0x0101_0181, 4));
    rig.card.inject(Fault::LinkDown);
    assert_eq!(rig.ok(port_info)[0x70], 1);
    assert_ne!(rig.status(get.word(0x20, 0x11 << 16)), 0);
    rig.assert_only(Unimplemented, "attribute");
}
