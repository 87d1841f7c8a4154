//! RoCE of both versions, completions and keys.

use bluebell_model::ViolationKind::*;

use super::driver::*;
use super::queues::*;
use crate::rig::{FETCH_ADD, Message, SEND, WRITE, Wqe, word};

#[test]
fn a_connectx3_sends_roce_v1_with_either_size_of_cqe() {
    for wide in [false, true] {
        let mut driver = Driver::powered("connectx3", &[]).mapped().started(wide);
        let qp = driver.prepare(0x48, RC, FIXED);
        let mut qp = driver.start(qp, &[(0xb, 0), (0x21, 0)]);
        let buffer = driver.receive(&mut qp, 8);
        driver.card.set_weak_ordering(true);
        driver.card.tap();
        driver.post(&mut qp, &signalled(SEND).inline(b"hello"));
        let frame = &driver.card.take_tapped()[0];
        // The EtherType, then a GRH of version 6 with 24 bytes after it, which start with a BTH.
        assert_eq!(hex::encode(&frame[12..22]), "89156000000000181b40");
        assert_eq!(driver.ram.get(buffer, 5), b"hello");
        let cqes = driver.poll();
        assert_eq!(
            (cqes[0][31], word(&cqes[0], 20), cqes[1][31]),
            (0x01, 5, 0x4a)
        );
        driver.assert_clean();
    }
}

#[test]
fn roce_v2_needs_the_port_set_up_for_it_and_a_gid_of_its_own() {
    let mut driver = Driver::up();
    driver.ok(0x0c, 1, 1, &Message::new(0x24).bytes(3, &[0x10]));
    let qp = driver.prepare(0x48, RC, FIXED);
    assert_eq!(
        [0x19, 0x1a].map(|opcode| driver.transition(opcode, &qp)),
        [0, 4]
    );
    driver.assert_caught(OutOfOrder, "RoCE v2 needs");

    let mut driver = Driver::up();
    let mut qp = driver.prepare(0x48, RC, FIXED);
    qp.context.0[0x21] = 0;
    assert_eq!(
        [0x19, 0x1a].map(|opcode| driver.transition(opcode, &qp)),
        [0, 3]
    );
    driver.assert_caught(BadField, "roce_mode is V2, and its GID V1");
}

#[test]
fn a_datagram_starts_with_the_network_header_of_its_gids_version() {
    let mut driver = Driver::up();
    let mut qp = driver.qp(UD, FIXED);
    driver.card.tap();
    for (gid_index, header_len) in [(0, 40), (V2, 20)] {
        let buffer = driver.receive(&mut qp, 45);
        let vector = (Message::new(48)
            .word(0, 1 << 24 | PD)
            .bytes(9, &[gid_index]))
        .bytes(0x10, &GID.octets())
        .word(0x20, qp.qpn)
        .word(0x24, QKEY)
        .bytes(0x2a, &driver.card.mac());
        let send = Wqe(signalled(SEND).0.bytes(16, &vector.0));
        driver.post(&mut qp, &send.inline(b"hello"));
        let header = &driver.card.take_tapped()[0][14..][..header_len];
        assert!(
            driver
                .ram
                .get(buffer, 45)
                .ends_with(&[header, b"hello"].concat())
        );
        let cqe = &driver.poll()[1];
        assert_eq!((word(cqe, 8), word(cqe, 20)), (1 << 31 | qp.qpn, 45));
        assert_eq!(cqe[14..20], driver.card.mac());
    }
    driver.assert_clean();
}

#[test]
fn an_atomics_target_and_result_are_both_in_the_hosts_order() {
    let mut driver = Driver::up();
    let (mut qp, at) = (driver.qp(RC, FIXED), driver.alloc(16));
    driver.ram.put(at, &40u64.to_le_bytes());
    let add = signalled(FETCH_ADD).remote(at, KEY).operands(2, 0);
    driver.post(&mut qp, &add.data(at + 8, 8, KEY));
    assert_eq!(
        driver.ram.get(at, 16),
        [42u64, 40].map(u64::to_le_bytes).concat()
    );
}

#[test]
fn a_fast_registration_lasts_until_it_is_invalidated() {
    let mut driver = Driver::up();
    let (mut qp, page, list) = (driver.qp(RC, FIXED), driver.alloc(1), driver.alloc(8));
    let free = Message::new(64).word(0, 0x3002_0100).word(8, 0x101);
    driver.ok(
        0x0d,
        0,
        0x101,
        &free.word(0xc, 0x1b00_0000 | PD).word(0x34, 1),
    );
    driver.ram.put(list, &(page | 1).to_be_bytes());
    let register = (signalled(0x19).0.word(16, 0x5800_0000).word(20, 0x1_0107))
        .long(24, list)
        .long(32, 0x5010)
        .long(40, 2)
        .long(48, 12)
        .long(56, 0);
    let invalidate = signalled(0x1b).0.word(24, 0x1_0107).long(40, 0);
    let write = |text| signalled(WRITE).remote(0x5010, 0x1_0107).inline(text);
    for wqe in [Wqe(register), write(b"ok"), Wqe(invalidate), write(b"no")] {
        driver.post(&mut qp, &wqe);
    }
    // It is its own responder, so the access error flushes the request.
    assert_eq!(driver.syndromes(), [0, 0, 0, 5]);
    assert_eq!(driver.events(0x11).len(), 1);
    assert_eq!(driver.ram.get(page + 0x10, 2), b"ok");
    driver.assert_clean();
}

#[test]
fn a_resized_cq_goes_on_counting_in_a_ring_that_the_firmware_has_cleared() {
    let mut driver = Driver::up();
    let (mut qp, wqe) = (driver.qp(RC, FIXED), driver.gather(1));
    for _ in 0..5 {
        driver.post(&mut qp, &wqe);
        assert_eq!(driver.syndromes(), [0]);
    }
    let (ring, list) = driver.ring(4 * 32);
    driver.ok(
        0x2c,
        0,
        CQN,
        &Message::new(64).word(0xc, 2 << 24).word(0x1c, list),
    );
    assert_eq!(driver.poll()[0][31], 0x16);
    (driver.cq, driver.cq_size) = (ring, 4);
    for _ in 0..9 {
        assert_eq!(driver.syndromes(), [0u8; 0]);
        driver.post(&mut qp, &wqe);
        assert_eq!(driver.syndromes(), [0]);
    }
    driver.assert_clean();
    for _ in 0..5 {
        driver.post(&mut qp, &wqe);
    }
    driver.assert_caught(CqOverrun, "4 entries");
    let event = &driver.events(0x04)[0];
    assert_eq!((word(event, 4), event[15]), (CQN, 1));
}

#[test]
fn usage_names_commands_descriptors_and_their_fields() {
    let mut driver = Driver::up();
    let (mut qp, wqe) = (driver.qp(RC, FIXED), driver.gather(1));
    driver.post(&mut qp, &wqe);
    let usage = driver.card.usage();
    for (name, field) in [
        ("command INIT_HCA", "init_hca.log_num_qps"),
        ("command SET_PORT op_mod=0x1 (MAC table)", "mac_entry.valid"),
        ("command SW2HW_MPT (PA)", "mpt.lw"),
        ("command INIT2RTR_QP (RC)", "path.rgid"),
        ("descriptor RDMA_WRITE (RC)", "ctrl.c"),
    ] {
        let tally = usage.get(name).unwrap_or_else(|| panic!("no {name}"));
        assert_eq!(tally.fields()[field], 1, "{name}");
    }
}
