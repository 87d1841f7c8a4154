//! What only programs on Linux ask for: timestamps, re-registration and multicast.

use std::time::Duration;

use bluebell_model::ViolationKind::*;

use super::driver::*;
use super::queues::*;
use crate::multicast::{EVERY_MEMBER, GROUP, GROUP_MAC};
use crate::rig::{Message, SEND, Wqe, word};

#[test]
fn a_cq_with_timestamps_tells_the_time_as_drivers_read_it() {
    for nanoseconds in [0x1234_5678_9abc, 0x7_0000] {
        let mut driver = Driver::up();
        assert_eq!(driver.plain(0x17, 1, CQN, 0), 0);
        let (ring, list) = driver.ring(256 * 32);
        let context = (Message::new(64).word(0, 1 << 19).word(0xc, 8 << 24 | UAR))
            .word(0x14, EQN)
            .word(0x1c, list);
        driver.ok(0x16, 0, CQN, &context.long(0x38, driver.cq_record));
        driver.cq = ring;
        let mut qp = driver.qp(RC, FIXED);
        driver.card.advance(Duration::from_nanos(nanoseconds));
        let write = driver.gather(1);
        driver.post(&mut qp, &write);
        let cqe = &driver.poll()[0];
        let (high, low) = (word(cqe, 0xc), word(cqe, 0x1c) >> 8 & 0xffff);
        let time = u64::from(high + u32::from(low == 0)) << 16 | u64::from(low);
        assert_eq!(time, nanoseconds);
        driver.assert_clean();
    }
}

#[test]
fn a_region_may_allow_windows_though_none_can_be_made() {
    let mut driver = Driver::up();
    let key = |flags, index| Message::new(64).word(0, flags).word(8, index).word(0xc, PD);
    driver.ok(0x0d, 0, 0x101, &key(0xf002_8700, 0x101));
    assert_ne!(driver.status(0x0d, 0, 0x102, &key(0xf002_0400, 0x102)), 0);
    driver.assert_caught(BadField, "windows are not modelled");
}

#[test]
fn a_released_key_is_changed_in_icm_and_taken_back_by_sync_tpt() {
    // The syndrome of a WRITE, after the entry's status and rights are set to these.
    for (status, rights, syndrome) in [(0, 0x7f, 0), (0, 0x7b, 0x04), (0xf0, 0x7f, 0x04)] {
        let mut driver = Driver::up();
        let entry = driver.key_entry(0x100);
        assert_eq!(driver.plain(0x0f, 1, 0x100, 0), 0);
        let released = driver.ram.get(entry, 16);
        assert_eq!((word(&released, 0), word(&released, 12)), (0xf002_7f00, PD));
        driver.ram.put(entry, &[status, 0x02, rights]);
        assert_eq!(driver.plain(0x2f, 0, 0, 0), 0);
        let (mut qp, write) = (driver.qp(RC, FIXED), driver.gather(1));
        driver.post(&mut qp, &write);
        assert_eq!(driver.syndromes(), [syndrome]);
        assert_eq!(driver.card.counts().mkeys, usize::from(status == 0));
        driver.assert_clean();
    }
}

#[test]
fn sync_tpt_checks_an_entry_and_takes_no_fresh_page_for_one() {
    let mut driver = Driver::up();
    let entry = driver.key_entry(0x100);
    assert_eq!(driver.plain(0x0f, 1, 0x100, 0), 0);
    driver.ram.put(entry, &[0, 0x80]);
    assert_ne!(driver.plain(0x2f, 0, 0, 0), 0);
    driver.ram.put(entry, &[0; 64]);
    assert_eq!(driver.plain(0x2f, 0, 0, 0), 0);
    assert_eq!(driver.card.counts().mkeys, 0);
    driver.assert_caught(ReservedBit, "SYNC_TPT");
}

#[test]
fn a_datagram_reaches_the_members_of_its_group() {
    let mut driver = Driver::up();
    let mut qp = driver.qp(UD, FIXED);
    let gid = Message::new(16).bytes(0, &GROUP.octets());
    assert_eq!(driver.status(0x27, 0, 0, &gid), 0);
    let index = driver.register(HCR + 0x10);
    let vector = Message::new(48).word(0, 1 << 24 | PD).bytes(9, &[V2]);
    let vector = (vector.bytes(0x10, &gid.0).word(0x20, EVERY_MEMBER))
        .word(0x24, QKEY)
        .bytes(0x2a, &GROUP_MAC);
    let send = Wqe(signalled(SEND).0.bytes(16, &vector.0)).inline(b"hello");
    // One member of an RDMA group, one of an Ethernet group, and none.
    for (members, is_heard) in [(1, true), (1 << 30 | 1, false), (0, false)] {
        let group = Message::new(128).word(4, members).bytes(0x10, &gid.0);
        driver.ok(0x26, 0, index, &group.word(0x20, qp.qpn));
        let buffer = driver.receive(&mut qp, 45);
        driver.post(&mut qp, &send);
        assert_eq!(driver.poll().len(), 1 + usize::from(is_heard));
        assert_eq!(driver.ram.get(buffer + 40, 5) == b"hello", is_heard);
        assert_eq!(driver.card.take_outgoing().len(), 1);
    }
    driver.assert_clean();
}
