//! Each named violation fires, and alone.

use bluebell_model::ViolationKind::{self, *};
use bluebell_model::{Barrier, Fault};

use crate::rig::*;

type Build<T> = fn(&mut Rig) -> T;

#[test]
fn a_bad_command_is_refused_and_named() {
    #[rustfmt::skip]
    let cases: [(Build<Message>, ViolationKind, &str); 17] = [
        (|_| simple(0x80e, 0), Unimplemented, "0x80e"),
        (|_| simple(0x100, 0).word(4, 2 << 1), Unimplemented, "op_mod"),
        (|_| simple(0x102, 0), OutOfOrder, "INIT_HCA"),
        (|_| simple(0x80d, 1), ReservedBit, "byte 0xb"),
        (|_| simple(0x500, 0), BadCommand, "inlen"),
        (|_| simple(0x401, 1), NoSuchObject, "CQ 0x1"),
        (|rig| simple(0x801, rig.pd), ObjectInUse, "memory key"),
        (|rig| simple(0x401, rig.qp(RC).cq.cqn), ObjectInUse, "QP"),
        (|rig| rig.mkey(0).word(0x14, 0), BadField, "qpn"),
        (|rig| rig.create_qp_command().word(QPC + 8, 15 << 11 | 2 << 19), OverLimit, "log_sq_size"),
        (|rig| rig.create_qp_command().long(0x110, 0x1000), BadDma, "0x1000"),
        (|rig| rig.create_qp_command().long(0x110, BASE + 0x11000), FirmwarePage, "holds"),
        (|rig| rig.create_qp_command().long(0x110, BASE + 64), BadField, "aligned"),
        (|rig| rig.give(2).long(0x10, BASE + 0x11000), FirmwarePage, "holds"),
        (|rig| rig.qp(RC).rtr2rts(LINK), OutOfOrder, "Reset"),
        (|rig| rig.qp(RC).rst2init().word(0x10, 2), BadField, "opt_param_mask"),
        (|rig| rig.qp(RC).rst2init().word(QPC + 0x3c, 0), BadField, "vhca_port_num"),
    ];
    for (build, kind, detail) in cases {
        let mut rig = Rig::powered(&[("log_max_qp_sz", "13")]).booted().started();
        let command = build(&mut rig);
        assert_ne!(rig.status(command), 0, "{detail}");
        rig.assert_only(kind, detail);
    }
}

#[test]
fn bring_up_has_its_order() {
    for (command, detail) in [
        (simple(0x102, 0), "100 pages are owed"),
        (simple(0x105, 0), "6 pages were not taken back"),
        (simple(0x802, 0), "ALLOC_UAR"),
    ] {
        let mut rig = Rig::powered(&[]).booted();
        assert_eq!(rig.status(command), 4);
        rig.assert_only(OutOfOrder, detail);
    }
    let mut rig = Rig::powered(&[]);
    rig.card.reset();
    rig.submit(0, &simple(0x104, 0));
    rig.assert_only(OutOfOrder, "initializing");
}

#[test]
fn a_malformed_entry_or_mailbox_is_not_delivered() {
    let mailbox = Rig::mailbox(0, true, 1);
    for (address, status, detail) in [
        (COMMAND_QUEUE, 0x10, "type"),
        (COMMAND_QUEUE + 55, 4, "aligned"),
        (mailbox + 571, 3, "block_num"),
        (mailbox + 573, 2, "token"),
    ] {
        let mut rig = Rig::powered(&[]);
        rig.stage(0, &simple(0x104, 0));
        rig.ram.put(address, &[9]);
        rig.ring_command(0);
        assert_eq!(rig.status_own(0), status << 1);
        rig.assert_only(BadCommand, detail);
    }
}

#[test]
fn a_bad_descriptor_fails_its_request() {
    #[rustfmt::skip]
    let cases: [(u32, Build<Wqe>, ViolationKind, &str); 9] = [
        (RC, |_| Wqe::new(0x14), Unimplemented, "opcode 0x14"),
        (RC, |_| Wqe::new(SEND).flags(0x18), ReservedBit, "byte 0xb"),
        (RC, |_| Wqe::new(SEND).inline(&[0; 1010]), OverLimit, "1040 bytes"),
        (RC, |_| Wqe::new(SEND).inline(&[0; 989]), BadDescriptor, "ds is 64"),
        (RC, |_| Wqe::new(WRITE), BadDescriptor, "ds"),
        (RC, |_| Wqe(Wqe::new(SEND).inline(&[0]).0.bytes(19, &[13])), BadDescriptor, "ds"),
        (UC, |_| Wqe::new(READ).remote(0, 0), BadDescriptor, "RDMA_READ"),
        (RC, |_| Wqe::new(FETCH_ADD).remote(0, 0).operands(0, 0), BadDescriptor, "8 bytes"),
        (RC, |_| (0..31).fold(Wqe::new(READ).remote(0, 0), |w, _| w.data(0, 1, 0)),
            BadDescriptor, "30 SGEs"),
    ];
    for (service, build, kind, detail) in cases {
        let mut rig = Rig::up();
        let ((mut qp, _), wqe) = (rig.pair(service, LINK), build(&mut rig));
        rig.post(&mut qp, wqe);
        assert_eq!(rig.poll(&mut qp), [Done::SendFailed(2)]);
        rig.assert_only(kind, detail);
    }
}

fn misuse(kind: ViolationKind, detail: &str, act: impl FnOnce(&mut Rig, &mut Qp)) {
    let mut rig = Rig::up();
    let cq = rig.cq(4, 64);
    let mut qp = rig.looped(cq);
    act(&mut rig, &mut qp);
    rig.assert_only(kind, detail);
}

#[test]
fn missing_barriers_are_named() {
    misuse(MissingWriteBarrier, "send ring", |rig, qp| {
        rig.card.barrier(Barrier::Write);
        let doorbell = rig.write_wqe(qp, Wqe::new(0));
        rig.write_record(qp);
        rig.commit(qp, &doorbell);
    });
    misuse(MissingDoorbellBarrier, "send ring", |rig, qp| {
        let doorbell = rig.write_wqe(qp, Wqe::new(0));
        rig.card.barrier(Barrier::Write);
        rig.card.barrier(Barrier::Doorbell);
        rig.write_record(qp);
        rig.write_uar(0x800, &doorbell);
    });
    misuse(MissingWriteBarrier, "receive ring", |rig, qp| {
        rig.write_receive(qp, &[]);
        rig.write_receive_record(qp);
        rig.post(qp, Wqe::new(SEND));
    });
    misuse(MissingDoorbellBarrier, "command slot 0", |rig, _| {
        rig.ok(simple(0x80d, 0));
        rig.stage(0, &simple(0x80d, 0));
        rig.card.write_register(0, 0x18, &1u32.to_be_bytes());
    });
}

#[test]
fn bad_doorbells_are_named() {
    misuse(BadRegister, "not writable", |rig, _| {
        rig.card.write_register(0, 0, &[0; 4])
    });
    misuse(BadRegister, "2 bytes", |rig, _| {
        rig.write_uar(0x800, &[0; 2])
    });
    misuse(BadDoorbell, "last descriptor", |rig, qp| {
        let doorbell = rig.write_wqe(qp, Wqe::new(0));
        rig.write_uar(0x800, &doorbell);
    });
    misuse(BadDoorbell, "not on UAR", |rig, qp| {
        rig.uar = rig.create(simple(0x802, 0));
        rig.post(qp, Wqe::new(0));
    });
    misuse(BadDoorbell, "byte 16 of the BlueFlame", |rig, qp| {
        let wqe = Wqe::new(WRITE).remote(7, 0);
        rig.post(qp, wqe.clone());
        rig.write_uar(0x808, &wqe.0.0[8..16]);
        rig.write_uar(0x810, &[0; 8]);
    });
    misuse(BadDoorbell, "consumer counter 1", |rig, _| {
        rig.write_uar(0x48, &(rig.eqn << 24 | 1).to_be_bytes());
    });
    misuse(OutOfOrder, "Reset", |rig, qp| {
        rig.ok(simple(0x50a, qp.qpn));
        rig.post(qp, Wqe::new(0));
    });
}

#[test]
fn overruns_are_named() {
    misuse(CqOverrun, "4 entries", |rig, qp| {
        rig.post_all(qp, vec![Wqe::new(0); 5]);
        let event = rig.events().remove(0);
        assert_eq!((event[1], word(&event, 32), event[43]), (4, qp.cq.cqn, 1));
    });
    misuse(RingOverrun, "send ring", |rig, qp| {
        (0..=DEPTH).for_each(|_| rig.post(qp, Wqe::new(0).flags(0)));
    });
    misuse(RingOverrun, "receive ring", |rig, qp| {
        (0..=DEPTH).for_each(|_| rig.post_receive(qp, &[]));
        rig.post(qp, Wqe::new(SEND));
    });
    misuse(EqOverrun, "64 events", |rig, _| {
        (0..64).for_each(|_| rig.card.inject(Fault::PageRequest(0)));
        rig.write_uar(0x48, &(rig.eqn << 24 | 1).to_be_bytes());
        rig.card.inject(Fault::PageRequest(0));
        rig.assert_clean();
        rig.card.inject(Fault::PageRequest(0));
    });
}

#[test]
fn stray_memory_accesses_are_named() {
    misuse(BadDma, "not mapped", |rig, qp| {
        rig.post(qp, Wqe::new(SEND).data(0x1000, 8, rig.key));
    });
    misuse(FirmwarePage, "was written", |rig, _| {
        rig.ram.put(BASE + 0x11000, &[0]);
        rig.ok(simple(0x103, 0));
        rig.take(200);
    });
}
