//! The second port of a card with `dual_port`.

use bluebell_model::Fault;
use bluebell_model::ViolationKind::*;

use super::driver::*;
use super::queues::*;
use crate::rig::{Message, SEND};

const INIT_PORT: u32 = 0x09;
const SET_PORT: u32 = 0x0c;
const RST2INIT: u32 = 0x19;
const INIT2RTR: u32 = 0x1a;
const CONF_SPECIAL_QP: u32 = 0x23;
const PORT_CHANGE: u8 = 0x09;

/// The changes to a context for RoCE v1 from the first GID, and those for port 2 as well.
const ON_PORT_1: &[(usize, u8)] = &[(0xb, 0), (0x21, 0)];
const ON_PORT_2: &[(usize, u8)] = &[(0xb, 0), (0x21, 0), (0x38, 0x40)];

/// Only port 1 is set up.
fn dual_port() -> Driver {
    let driver = Driver::powered("connectx3", &[("dual_port", "1")]);
    driver.mapped().started(false)
}

/// Gives port 2 the same MAC address and GID as port 1, so that only the port tells them apart.
fn open_port_2(driver: &mut Driver) {
    let macs = Message::new(0x400).bytes(0, &[0x80]);
    driver.ok(SET_PORT, 1, 0x202, &macs.bytes(2, &driver.card.mac()));
    driver.ok(
        SET_PORT,
        1,
        0x502,
        &Message::new(0x800).bytes(0, &GID.octets()),
    );
    assert_eq!(driver.plain(INIT_PORT, 0, 2, 0), 0);
}

fn connect(driver: &mut Driver, qpn: u32, service: u32, changes: &[(usize, u8)]) -> [u8; 2] {
    let mut qp = driver.prepare(qpn, service, FIXED);
    for &(at, byte) in changes {
        qp.context.0[at] = byte;
    }
    [RST2INIT, INIT2RTR].map(|opcode| driver.transition(opcode, &qp))
}

#[test]
fn a_card_has_no_second_port_unless_its_profile_says_so() {
    let mut driver = Driver::up();
    assert!(driver.card.port(0).is_none() && driver.card.port(2).is_none());
    assert_eq!(driver.plain(INIT_PORT, 0, 2, 0), 5);
    driver.assert_caught(NoSuchObject, "there is no port 2");

    let mut driver = Driver::up();
    assert_eq!(connect(&mut driver, 0x48, RC, ON_PORT_2), [0, 3]);
    driver.assert_caught(BadField, "port is 1, not 0");
}

#[test]
fn each_port_has_tables_of_its_own() {
    let mut driver = dual_port();
    assert_eq!(connect(&mut driver, 0x48, RC, ON_PORT_2), [0, 5]);
    driver.assert_caught(NoSuchObject, "entry 0 of the GID table is not set");
}

#[test]
fn a_link_event_names_its_port() {
    let mut driver = dual_port();
    open_port_2(&mut driver);
    driver.card.port(2).unwrap().inject(Fault::LinkDown);
    let events = driver.events(PORT_CHANGE);
    let seen = Vec::from_iter(events.iter().map(|event| (event[0xc] >> 4, event[3])));
    assert_eq!(seen, [(1, 4), (2, 4), (2, 1)]);
    driver.assert_clean();
}

#[test]
fn a_queue_pair_hears_only_its_own_port() {
    let mut driver = dual_port();
    open_port_2(&mut driver);
    let receiver = driver.prepare(0x48, RC, FIXED);
    let mut receiver = driver.start(receiver, ON_PORT_2);
    let buffer = driver.receive(&mut receiver, 8);
    for (qpn, changes, heard) in [(0x49, ON_PORT_1, &[0; 5]), (0x4a, ON_PORT_2, b"hello")] {
        let mut sender = driver.prepare(qpn, RC, FIXED);
        sender.context.0[0x17] = 0x48;
        let mut sender = driver.start(sender, changes);
        driver.post(&mut sender, &signalled(SEND).inline(b"hello"));
        assert_eq!(driver.ram.get(buffer, 5), heard);
    }
    driver.assert_clean();
}

#[test]
fn the_number_of_a_qp1_fixes_its_port() {
    let mut driver = dual_port();
    assert_eq!(driver.plain(CONF_SPECIAL_QP, 0, 0x80, 0), 0);
    let on_port_2 = [(0xb, 0), (0x20, 0), (0x38, 0x40)];
    assert_eq!(connect(&mut driver, 0x83, MLX, &on_port_2), [0, 0]);
    assert_eq!(connect(&mut driver, 0x82, MLX, &on_port_2), [0, 3]);
    driver.assert_caught(BadField, "the other port's QP1");
}
