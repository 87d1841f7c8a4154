//! Fast registration, and local and remote invalidation.

use bluebell_model::ViolationKind;

use crate::rig::*;

const UMR: u8 = 0x25;
const SEND_INVAL: u8 = 0x01;
const INLINE: u8 = 0x80;
const IF_FREE: u8 = 0x20;
const FREE: u64 = 1 << 29;
/// `len`, `log_page_size`, `start_addr`, `en_rinval`, the variant, `rr`, `rw` and `free`.
const REGISTER: u64 = 0x143 | 1 << 13 | 3 << 19 | FREE;
const START: u64 = 0x7000_0ff0;

/// The first of the two may change keys.
fn pair(rig: &mut Rig) -> (Qp, Qp) {
    let cq = rig.cq(256, 64);
    let (command, a) = rig.plan_qp(RC, cq);
    let qpn = rig.create(command.word(QPC + 0x70, 1 << 11));
    let (a, b) = (Qp { qpn, ..a }, rig.qp(RC));
    rig.connect(&a, rig.address_of(&b), LINK);
    rig.connect(&b, rig.address_of(&a), LINK);
    (a, b)
}

/// A free paged key with room for eight pages, under the variant that it is about to be given.
fn free_key(rig: &mut Rig) -> u32 {
    rig.create(rig.mkey(1 << 30 | 1 << 15 | 1 << 8).word(0x44, 4)) << 8 | 0x77
}

fn umr(key: u32, flags: u8, mask: u64) -> Message {
    let control = Wqe::new(UMR).0.word(12, key);
    control.bytes(0x10, &[flags]).long(0x18, mask).word(0x7c, 0)
}

/// Maps 32 bytes across two pages, and leaves the list to the caller.
fn registration(key: u32, flags: u8) -> Message {
    (umr(key, flags | IF_FREE, REGISTER).word(0x14, 4 << 16))
        .word(0x40, 0x3000)
        .word(0x44, key & 0xff)
        .word(0x4c, 1 << 24)
        .long(0x50, START)
        .long(0x58, 32)
        .word(0x78, 12)
}

fn register(key: u32, [first, second]: [u64; 2]) -> Wqe {
    let list = Message::new(64).long(0, first | 3).long(8, second | 3);
    Wqe(registration(key, INLINE).bytes(0x80, &list.0))
}

fn write(key: u32) -> Wqe {
    Wqe::new(WRITE).remote(START, key).inline(&pattern(32))
}

#[test]
fn a_registration_maps_its_pages_from_either_kind_of_list() {
    for inline in [true, false] {
        let mut rig = Rig::up();
        let ((mut a, mut b), key) = (pair(&mut rig), free_key(&mut rig));
        let (second, first) = (rig.alloc(4096), rig.alloc(4096));
        let list = rig.filled(&Message::new(64).long(0, first).long(8, second).0);
        let pointed = Wqe(registration(key, 0)).data(list, 64, rig.key);
        rig.post(
            &mut a,
            if inline {
                register(key, [first, second])
            } else {
                pointed
            },
        );
        assert_eq!(rig.poll(&mut a), [Done::Sent(0)]);
        rig.post(&mut b, write(key));
        assert_eq!(
            [rig.ram.get(first + 0xff0, 16), rig.ram.get(second, 16)].concat(),
            pattern(32)
        );
        rig.assert_clean();
    }
}

#[test]
fn a_key_that_is_free_or_invalidated_gives_no_access() {
    for invalidator in ["nobody registered it", "its owner", "the peer"] {
        let mut rig = Rig::up();
        let ((mut a, mut b), key) = (pair(&mut rig), free_key(&mut rig));
        let page = rig.alloc(4096);
        if invalidator != "nobody registered it" {
            rig.post(&mut a, register(key, [page; 2]));
        }
        if invalidator == "its owner" {
            rig.post(&mut a, Wqe(umr(key, INLINE, FREE).word(0x40, 1 << 30)));
        } else if invalidator == "the peer" {
            rig.poll(&mut a);
            rig.expect(&mut a, 8);
            rig.post(&mut b, Wqe(Wqe::new(SEND_INVAL).flags(0).0.word(12, key)));
            let entry = rig.next_cqe(&mut a.cq).unwrap();
            assert_eq!((entry[63] >> 4, word(&entry, 36)), (4, key));
        }
        rig.post(&mut b, write(key));
        assert_eq!(rig.poll(&mut b), [Done::SendFailed(0x13)], "{invalidator}");
        rig.assert_clean();
    }
}

#[test]
fn a_peer_cannot_invalidate_an_ordinary_key() {
    let mut rig = Rig::up();
    let (mut a, mut b) = pair(&mut rig);
    rig.expect(&mut a, 8);
    rig.post(&mut b, Wqe(Wqe::new(SEND_INVAL).0.word(12, rig.key)));
    assert_eq!(rig.poll(&mut b), [Done::SendFailed(0x13)]);
}

#[test]
fn a_key_in_use_cannot_be_registered_again() {
    let mut rig = Rig::up();
    let ((mut a, _), key) = (pair(&mut rig), free_key(&mut rig));
    let wqe = register(key, [rig.alloc(4096); 2]);
    rig.post_all(&mut a, [wqe.clone(), wqe]);
    assert_eq!(rig.poll(&mut a), [Done::Sent(0), Done::SendFailed(0x06)]);
}

#[test]
fn a_retry_does_not_run_a_registration_twice() {
    let mut rig = Rig::up();
    let ((mut a, _), key) = (pair(&mut rig), free_key(&mut rig));
    let page = rig.alloc(4096);
    rig.card.inject("drop-frames=1".parse().unwrap());
    let first = Wqe::new(WRITE).remote(page, rig.key).inline(b"x");
    rig.post_all(&mut a, [first, register(key, [page; 2]), write(key)]);
    rig.card.advance(10 * MILLISECOND);
    assert_eq!(rig.poll(&mut a), [0, 1, 4].map(Done::Sent));
}

#[test]
fn a_registration_needs_a_queue_pair_with_fre() {
    let mut rig = Rig::up();
    let ((_, mut b), key) = (pair(&mut rig), free_key(&mut rig));
    rig.post(&mut b, register(key, [BASE; 2]));
    rig.assert_only(ViolationKind::BadDescriptor, "fre");
}
