//! The command register, resets, and context memory.

use std::time::Duration;

use bluebell_model::{Fault, ModelError, Profile, Server, ViolationKind::*};

use super::driver::*;
use super::queues::*;
use crate::rig::{MILLISECOND, Message, word};

const NOP: u32 = 0x31;

#[test]
fn the_card_reports_its_profile() {
    let mut driver = Driver::powered("connectx3", &[("max_wqes", "4096")]).mapped();
    let firmware = driver.ok(0x04, 0, 0, &Message::new(0));
    assert_eq!(
        [word(&firmware, 0), word(&firmware, 4)],
        [4 << 16 | 2, 5100 << 16 | 33]
    );
    let caps = driver.ok(0x03, 0, 0, &Message::new(0));
    assert_eq!((caps[0x11], word(&caps, 0x50)), (12, 62 << 16 | 1008));
    assert_eq!(word(&caps, 0x94) >> 19 & 1, 0, "RoCE v2");
    driver.assert_clean();
}

/// From the log of a ConnectX-3.
#[test]
fn the_auxiliary_area_is_as_large_as_a_real_cards() {
    let mut driver = Driver::powered("connectx3", &[]);
    driver.map(0xfff, 0, 4);
    assert_eq!(driver.plain(0xff6, 0, 0, 0), 0);
    assert_eq!(driver.plain(0xffd, 0, 0, 4_596_096 << 10), 0);
    assert_eq!(driver.register(HCR + 0x10) * 4, 9068);
}

#[test]
fn the_firmware_does_not_run_in_too_small_an_area() {
    let mut driver = Driver::powered("connectx3", &[]);
    driver.map(0xfff, 0, 3);
    assert_eq!(driver.plain(0xff6, 0, 0, 0), 4);
    driver.assert_caught(OutOfOrder, "1 pages of the firmware area");
}

#[test]
fn a_bad_layout_of_icm_is_named() {
    for (layout, detail) in [
        (layout(false).long(0x60, QPC), "the ALTC overlaps the QPC"),
        (
            layout(false).long(0x30, QPC + 0x1009),
            "not aligned to its size",
        ),
        (layout(false).long(0x70, 1 << 40), "past the size"),
        (
            layout(false).long(0x70, 1 << 20),
            "the cMPT overlaps the AUXC",
        ),
    ] {
        let mut driver = Driver::powered("connectx3", &[]).mapped();
        assert_eq!(driver.status(0x07, 0, 0, &layout), 3);
        driver.assert_caught(BadIcm, detail);
    }
    let mut driver = Driver::powered("connectx3", &[]).mapped();
    assert_eq!(driver.plain(0xff9, 0, 1, 2 << 30), 0);
    assert_eq!(driver.status(0x07, 0, 0, &layout(false)), 3);
    driver.assert_caught(BadIcm, "the firmware's part of the cMPT");
}

#[test]
fn an_object_needs_a_free_number_and_its_icm_for_as_long_as_it_lives() {
    let mut driver = Driver::up();
    let reserved = driver.prepare(63, RC, FIXED);
    assert_eq!(driver.transition(0x19, &reserved), 3);
    driver.assert_caught(BadField, "the firmware reserves");

    let mut driver = Driver::up();
    assert_eq!(driver.status(0x16, 0, 512, &Message::new(64)), 3);
    driver.assert_caught(OverLimit, "past the 512 of INIT_HCA");

    let (mut driver, page) = (Driver::up(), QPC + 0x4000);
    assert_eq!(driver.plain(0xff9, 0, 1, page), 0);
    let unmapped = driver.prepare(0x48, RC, FIXED);
    assert_eq!(driver.transition(0x19, &unmapped), 3);
    driver.assert_caught(BadIcm, "the QPC entry of QP 0x48");

    let mut driver = Driver::up();
    driver.qp(RC, FIXED);
    assert_eq!(driver.plain(0xff9, 0, 1, page), 9);
    driver.assert_caught(ObjectInUse, "QP 0x48 uses");
}

#[test]
fn the_toggle_must_flip_and_a_mailbox_needs_its_barrier() {
    let mut driver = Driver::powered("connectx3", &[]);
    driver.set_register(HCR + 0x18, 1 << 23 | 0x04);
    driver.assert_caught(BadCommand, "toggle");

    let mut driver = Driver::up();
    driver.go(0x3a, 0, driver.stage(&Message::new(0x84)));
    driver.assert_caught(MissingDoorbellBarrier, "CONFIG_DEV");
}

#[test]
fn a_late_command_holds_the_go_bit_unless_it_answers_by_event() {
    let mut driver = Driver::up();
    for by_event in [0, 1] {
        driver.card.inject("delay-command=NOP:5ms".parse().unwrap());
        driver.go(by_event << 22 | NOP, 0, 0);
        driver.card.advance(4 * MILLISECOND);
        assert_eq!(driver.register(HCR + 0x18) >> 23 & 1, by_event ^ 1);
        assert_eq!(driver.events(0x0a).len(), 0);
        driver.card.advance(MILLISECOND);
        assert_eq!(driver.register(HCR + 0x18) >> 23, 0);
    }
    assert_eq!(word(&driver.events(0x0a)[0], 4), 0x1234);
    driver.assert_clean();
}

#[test]
fn the_reset_register_revives_stopped_firmware_and_forgets_everything() {
    let mut driver = Driver::up();
    assert_eq!([driver.register(0x8069c), driver.register(0x8069c)], [0, 1]);
    driver.card.inject(Fault::HealthSyndrome(5));
    assert_eq!(driver.register(0x1f020), 5 << 24);
    assert_eq!([driver.register(0xf03fc), driver.register(0xf03fc)], [0, 1]);
    driver.set_register(0xf0010, 1);
    assert_eq!(driver.register(HCR + 0x18), u32::MAX);
    driver.card.advance(Duration::from_secs(1));
    assert_eq!(
        [driver.register(HCR + 0x18), driver.register(0x1f020)],
        [0; 2]
    );
    let counts = driver.card.counts();
    assert_eq!(counts.firmware_pages + counts.cqs + counts.addresses, 0);
    driver.assert_clean();
    driver.set_register(0xf0010, 1);
    driver.assert_caught(OutOfOrder, "without its semaphore");
}

#[test]
fn faults_strike_the_first_transition() {
    for (fault, status) in [
        ("refuse-over=16", 8),
        ("max-qps=0", 8),
        ("fail-command=rst2init_qp:12", 12),
        ("refuse-over=32", 0),
    ] {
        let mut driver = Driver::up();
        driver.card.inject(fault.parse().unwrap());
        let qp = driver.prepare(0x48, RC, FIXED);
        assert_eq!(driver.transition(0x19, &qp), status, "{fault}");
        assert_eq!(driver.card.counts().qps, usize::from(status == 0));
        driver.assert_clean();
    }
}

#[test]
fn a_fault_of_the_other_family_is_refused() {
    let socket = tempfile::tempdir().unwrap();
    for (device, fault) in [
        ("connectx3", "page-request=1"),
        ("connectx3", "ignore-command=CREATE_QP"),
        ("connectx5", "fail-command=MAP_FA:1"),
    ] {
        let (profile, faults) = (Profile::load(device).unwrap(), [fault.parse().unwrap()]);
        let started = Server::start(&socket.path().join("card"), &profile, &faults, None);
        assert!(
            matches!(started, Err(ModelError::ForeignFault { .. })),
            "{fault}"
        );
    }
}

#[test]
fn set_port_changes_only_the_flow_control_that_it_marks_as_valid() {
    let mut driver = Driver::up();
    let general = |valid, tx, rx| Message::new(0x24).word(0, valid).word(8, tx).word(12, rx);
    driver.ok(0x0c, 1, 1, &general(6, 8 << 16, 4 << 16));
    driver.ok(0x0c, 1, 1, &general(4, 1 << 16, 0));
    let flow = driver.card.flow_control();
    assert_eq!((flow.pfc_tx, flow.pfc_rx), (1, 4));
    assert_eq!(driver.status(0x0c, 1, 1, &general(4, 1 << 31, 0)), 3);
    driver.assert_caught(BadField, "pause and PFC");
}
