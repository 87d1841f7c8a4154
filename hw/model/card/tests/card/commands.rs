//! Bring-up, teardown and the command interface.

use bluebell_model::{Counts, ViolationKind};

use crate::rig::*;

fn general_caps(rig: &mut Rig, current: bool) -> Vec<u8> {
    rig.ok(simple(0x100, 0).word(4, current.into()))[0x10..].to_vec()
}

#[test]
fn the_card_reports_its_profile() {
    let settings = [("log_max_qp_sz", "13"), ("max_wqe_sz_sq", "512")];
    let mut rig = Rig::powered(&settings).booted();
    assert_eq!(rig.register(0), 12 << 16 | 14);
    assert_eq!(rig.register(4), 5 << 16 | 1220);
    assert_eq!(rig.register(0x14) & 0xff, 0x56);
    assert_eq!(rig.card.counts().firmware_pages, BOOT_PAGES as usize);
    let caps = general_caps(&mut rig, true);
    assert_eq!((caps[0x11], caps[0x13], word(&caps, 0x50)), (13, 14, 512));
    assert_eq!(general_caps(&mut rig, false)[0x13], 23);
    rig.assert_clean();
}

#[test]
fn teardown_returns_every_page_and_the_card_starts_again() {
    let mut rig = Rig::up();
    let qp = rig.qp(RC);
    assert_eq!(rig.take(10), 0, "a running card spares no pages");
    let objects = [(0x501, qp.qpn), (0x401, qp.cq.cqn), (0x202, rig.key >> 8)];
    let basics = [(0x302, rig.eqn), (0x801, rig.pd), (0x803, rig.uar)];
    for (opcode, number) in objects.into_iter().chain(basics) {
        rig.ok(simple(opcode, number));
    }
    let Counts {
        qps,
        cqs,
        eqs,
        mkeys,
        pds,
        uars,
        ..
    } = rig.card.counts();
    assert_eq!([qps, cqs, eqs, mkeys, pds, uars], [0; 6]);
    rig.ok(simple(0x103, 0));
    assert_eq!(rig.take(200), BOOT_PAGES + INIT_PAGES);
    rig.ok(simple(0x105, 0));
    rig.booted().started().assert_clean();
}

#[test]
fn log_max_qp_is_settable_and_holds() {
    let mut rig = Rig::powered(&[]).booted();
    let caps = general_caps(&mut rig, true);
    rig.ok(simple(0x109, 0).bytes(0x10, &caps).bytes(0x23, &[0]));
    let mut rig = rig.started();
    let command = rig.create_qp_command();
    assert_eq!([rig.status(command.clone()), rig.status(command)], [0, 8]);
    rig.assert_clean();
}

#[test]
fn signatures_are_checked_only_when_asked_for() {
    let parity = |bytes: &[u8]| bytes.iter().fold(0, |sum, byte| sum ^ byte);
    let mut rig = Rig::powered(&[]).booted();
    let mut caps = general_caps(&mut rig, true);
    caps[0x42] |= 0xc0;
    rig.ok(simple(0x109, 0).bytes(0x10, &caps));

    rig.stage(0, &simple(0x10a, 0));
    let signature = !parity(&rig.ram.get(COMMAND_QUEUE, 64));
    rig.ram.put(COMMAND_QUEUE + 61, &[signature]);
    rig.ring_command(0);
    assert_eq!(word(&rig.reply(0).unwrap(), 0x6c), 2);
    assert_eq!(parity(&rig.ram.get(COMMAND_QUEUE, 64)), 0xff);
    let block = rig.ram.get(Rig::mailbox(0, true, 0), 576);
    assert_eq!([parity(&block), parity(&block[512..575])], [0xff; 2]);

    rig.submit(0, &simple(0x10a, 0));
    assert_eq!(rig.status_own(0), 1 << 1);
    rig.assert_only(ViolationKind::BadCommand, "signature");
}

#[test]
fn an_address_reads_back() {
    let mut rig = Rig::up();
    let entry = rig.ok(simple(0x760, 0));
    assert_eq!(entry[0x10..0x20], rig.gid.octets());
    assert_eq!(rig.ok(simple(0x754, 0))[0x106..0x10c], rig.card.mac());
    rig.ok(Message::command(0x761, 0x30));
    assert_eq!(rig.card.counts().addresses, 0);
}

#[test]
fn no_command_makes_the_card_panic() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let mut rig = Rig::up();
        let qp = rig.qp(RC);
        let paged = (rig.mkey(0x100).long(0x28, 1).word(0x44, 1))
            .word(0x48, 12)
            .word(0x60, 1)
            .pages(0x110, BASE, 8192);
        let resize = (Message::command(0x403, 0x110).word(4, 1).word(8, qp.cq.cqn))
            .word(12, 7)
            .long(0x110, qp.cq.ring);
        let commands = [
            rig.create_qp_command(),
            rig.give(1),
            paged,
            resize,
            qp.rst2init(),
            qp.init2rtr(rig.address_of(&qp), LINK),
            qp.rtr2rts(LINK),
            simple(0x50a, qp.qpn),
            simple(0x805, 0x5003).word(0x10, 1 << 16).word(0x1c, 0),
        ];
        for mut command in commands.into_iter().cycle().take(2000) {
            for _ in 0..random.usize(..3) {
                let at = random.usize(..command.0.len());
                command.0[at] ^= random.u8(..) & random.u8(..);
            }
            rig.submit(0, &command);
            assert_eq!(rig.status_own(0), 0);
        }
    }
}

#[test]
fn pfcc_keeps_the_priorities_that_it_does_not_name_and_refuses_pause_beside_them() {
    let mut rig = Rig::up();
    let write = |masks: u32, tx: u32| {
        let access = Message::command(0x805, 0x30)
            .word(8, 0x5007)
            .word(0x10, 1 << 16);
        access.word(0x14, masks).word(0x18, tx)
    };
    rig.ok(write(0xff_00ff, 0x08 << 16));
    rig.ok(write(0x01_0000, 0x03 << 16));
    assert_eq!(rig.card.flow_control().pfc_tx, 0x09);
    assert_eq!(rig.status(write(0, 1 << 31)), 3);
    rig.assert_only(ViolationKind::BadField, "pause and PFC");
    rig.ok(write(0xff_00ff, 1 << 31));
    assert!(rig.card.flow_control().pause_tx);
}
