//! Rings, keys and completions.

use std::sync::Mutex;

use bluebell_model::{Barrier, Fault};

use crate::rig::Done::*;
use crate::rig::*;

#[test]
fn rings_and_their_counters_wrap() {
    let mut rig = Rig::up();
    let cq = rig.cq(4, 128);
    let (mut qp, buffer) = (rig.looped(cq), rig.alloc(100));
    for round in 0..70_000u32 {
        let (index, payload) = (qp.sent, round.to_be_bytes().repeat(25));
        let len = 1 + round % 100;
        rig.post_receive(&mut qp, &[(buffer, 100)]);
        rig.post(&mut qp, Wqe::new(SEND).inline(&payload[..len as usize]));
        assert_eq!(rig.poll(&mut qp), [Received(2, len), Sent(index)]);
        assert_eq!(rig.ram.get(buffer, len as usize), payload[..len as usize]);
    }
    rig.assert_clean();
}

#[test]
fn a_batch_takes_one_doorbell_and_only_signalled_requests_complete() {
    let mut rig = Rig::up();
    let (mut a, _) = rig.pair(RC, LINK);
    let write = Wqe::new(WRITE).remote(rig.alloc(972), rig.key);
    // The last is the largest descriptor there is, with a `ds` of 0x3f.
    rig.post_all(
        &mut a,
        [write.clone().flags(0), Wqe::new(0), write.inline(&[1; 972])],
    );
    assert_eq!(rig.poll(&mut a), [Sent(1), Sent(2)]);
    assert_eq!(
        (rig.card.counts().doorbells, rig.card.counts().cqes),
        (1, 2)
    );
    rig.assert_clean();
}

#[test]
fn a_paged_key_maps_any_start_address() {
    let mut rig = Rig::up();
    let (mut a, _) = rig.pair(RC, LINK);
    let pages = rig.alloc(0x6000).next_multiple_of(0x2000);
    let start = 0x7000_0000_1ff0;
    let command = (rig
        .mkey(ALL_RIGHTS | 0x100)
        .long(0x20, start)
        .long(0x28, 32))
    .word(0x44, 1)
    .word(0x48, 13)
    .word(0x60, 1)
    .long(0x110, pages + 0x2000)
    .long(0x118, pages);
    let (rkey, data) = (rig.create_key(command), pattern(32));
    rig.post(&mut a, Wqe::new(WRITE).remote(start, rkey).inline(&data));
    assert_eq!(
        [rig.ram.get(pages + 0x3ff0, 16), rig.ram.get(pages, 16)].concat(),
        data
    );
    rig.assert_clean();
}

#[test]
fn a_key_allows_only_what_it_says() {
    let mut rig = Rig::up();
    let (target, other_pd) = (rig.alloc(8), rig.create(simple(0x800, 0)));
    let window = |rig: &Rig, rights| rig.mkey(rights).long(0x20, target).long(0x28, 8);
    let good = rig.create_key(window(&rig, ALL_RIGHTS));
    let read_only = rig.create_key(window(&rig, ALL_RIGHTS & !0x2000));
    let foreign = rig.create_key(window(&rig, ALL_RIGHTS).word(0x1c, other_pd));
    let revoked = rig.create_key(window(&rig, ALL_RIGHTS));
    rig.ok(simple(0x202, revoked >> 8));
    let keys = [good ^ 1, read_only, foreign, revoked].map(|key| (target, key));
    for (address, rkey) in keys
        .into_iter()
        .chain([(target + 1, good), (target - 1, good)])
    {
        let (mut a, b) = rig.pair(RC, LINK);
        rig.post(
            &mut a,
            Wqe::new(WRITE).remote(address, rkey).inline(&[1; 8]),
        );
        assert_eq!(rig.poll(&mut a), [SendFailed(0x13)]);
        assert_eq!((rig.state(&a), rig.state(&b)), (6, 6));
        let event = rig.events().pop().unwrap();
        assert_eq!((event[1], word(&event, 56)), (0x11, b.qpn));
        assert_eq!(rig.ram.get(target, 8), [0; 8]);
    }
    rig.assert_clean();
}

#[test]
fn local_errors_have_their_syndromes() {
    let mut rig = Rig::up();
    let (buffer, key) = (rig.alloc(16), rig.key);
    for (len, lkey, sender, receiver) in [
        (8, key ^ 1, 0x04, None),
        (0, key, 0x01, None),
        (9, key, 0x12, Some(ReceiveFailed(0x01))),
    ] {
        let (mut a, mut b) = rig.pair(RC, LINK);
        rig.expect(&mut b, 8);
        rig.post(&mut a, Wqe::new(SEND).data(buffer, len, lkey));
        assert_eq!(rig.poll(&mut a), [SendFailed(sender)]);
        assert_eq!(rig.poll(&mut b).pop(), receiver);
    }
}

#[test]
fn the_error_state_flushes_old_and_new_work_and_reset_starts_over() {
    let mut rig = Rig::up();
    let cq = rig.cq(16, 64);
    let mut qp = rig.looped(cq);
    rig.card.inject(Fault::DropFrames(1));
    rig.expect(&mut qp, 8);
    rig.post(&mut qp, Wqe::new(SEND).flags(0));
    rig.ok(simple(0x507, qp.qpn));
    assert_eq!(rig.poll(&mut qp), [SendFailed(5), ReceiveFailed(5)]);
    rig.post(&mut qp, Wqe::new(SEND).flags(0));
    rig.expect(&mut qp, 8);
    rig.card.advance(MILLISECOND);
    assert_eq!(rig.poll(&mut qp), [SendFailed(5), ReceiveFailed(5)]);

    rig.ok(simple(0x50a, qp.qpn));
    (qp.sent, qp.received) = (0, 0);
    rig.ram.put(qp.record, &[0; 8]);
    rig.connect(&qp, rig.address_of(&qp), LINK);
    rig.expect(&mut qp, 8);
    rig.post(&mut qp, Wqe::new(SEND));
    assert_eq!(rig.poll(&mut qp), [Received(2, 0), Sent(0)]);
    rig.assert_clean();
}

#[test]
fn a_resize_ends_the_old_ring_and_counts_on_in_the_new() {
    let mut rig = Rig::up();
    let cq = rig.cq(4, 64);
    let mut qp = rig.looped(cq);
    let ring = rig.cq_ring(16 * 64);
    let resize = (Message::command(0x403, 0x110).word(4, 1).word(8, qp.cq.cqn))
        .word(12, 7)
        .word(0x1c, 4 << 24)
        .long(0x110, ring);
    rig.card.inject(Fault::RefuseResize);
    assert_eq!(rig.status(resize.clone()), 0x0f);
    rig.card.clear_faults();

    rig.post_all(&mut qp, vec![Wqe::new(0); 2]);
    rig.ok(resize);
    assert_eq!(rig.poll(&mut qp), [Sent(0), Sent(1), Resized]);
    (qp.cq.ring, qp.cq.size) = (ring, 16);
    rig.post_all(&mut qp, vec![Wqe::new(0); 15]);
    assert_eq!(rig.poll(&mut qp), (2..17).map(Sent).collect::<Vec<_>>());
    assert_eq!(rig.ok(simple(0x402, qp.cq.cqn))[0x1c], 4);
    rig.assert_clean();
}

#[test]
fn weak_ordering_hides_a_body_until_the_read_barrier() {
    let mut rig = Rig::up();
    let (mut a, _) = rig.pair(RC, LINK);
    rig.card.set_weak_ordering(true);
    rig.post(&mut a, Wqe::new(0));
    rig.submit(0, &simple(0x80d, 0));
    let seen = |rig: &Rig| {
        (
            rig.ram.get(a.cq.ring + 60, 4),
            rig.ram.get(COMMAND_QUEUE + 32, 1),
        )
    };
    assert_eq!(rig.status_own(0), 0);
    assert_eq!(seen(&rig), (vec![0xa5, 0xa5, 0xa5, 0], vec![0xa5]));
    rig.card.barrier(Barrier::Read);
    assert_eq!(seen(&rig), (vec![0; 4], vec![0]));
}

/// Each step takes the lock anew, so the other threads' barriers fall between any two.
#[test]
fn threads_on_their_own_queues_raise_no_false_alarm() {
    let mut rig = Rig::up();
    let qps = [(); 3].map(|()| {
        let cq = rig.cq(4, 64);
        rig.looped(cq)
    });
    let rig = Mutex::new(rig);
    let step = || {
        std::thread::yield_now();
        rig.lock().unwrap()
    };
    std::thread::scope(|scope| {
        for mut qp in qps {
            scope.spawn(move || {
                let buffer = step().alloc(4096);
                for round in 0..1000u16 {
                    step().write_receive(&mut qp, &[(buffer + u64::from(round), 2)]);
                    let wqe = Wqe::new(SEND).inline(&round.to_be_bytes());
                    let doorbell = step().write_wqe(&mut qp, wqe);
                    step().card.barrier(Barrier::Write);
                    step().write_receive_record(&qp);
                    step().write_record(&qp);
                    step().card.barrier(Barrier::Doorbell);
                    step().write_uar(0x800, &doorbell);
                    assert_eq!(step().poll(&mut qp), [Received(2, 2), Sent(round)]);
                }
            });
        }
    });
    step().assert_clean();
}
