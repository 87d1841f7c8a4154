//! No way of posting hangs a queue or loses a buffer.

use std::ptr::NonNull;

use bluebell::{
    Access, Block, Data, Ops, PairState, PostError, Rc, Recv, Returned, Work, block_on,
};

use crate::rig::{EXACT, N, Rig, SMALL, contents, ids, panics, pattern, unwind};

#[test]
fn a_batch_rings_one_doorbell_and_makes_one_entry() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL);
    let to = rig.region(&[0], Access::WRITE);
    let write = |id| Work::write_inline(b"x", to.remote()).id(id);
    let work_done = || (rig.counts().doorbells, rig.counts().cqes);

    a.pair.post((0..0).map(write)).unwrap();
    assert_eq!(work_done(), (0, 0));
    a.pair.post((0..5).map(write)).unwrap();
    assert_eq!(work_done(), (1, 1));
    a.pair
        .post_unsignalled([write(5), write(6).signalled(), write(7)])
        .unwrap();
    assert_eq!(work_done(), (2, 2));
    assert_eq!(ids(&rig.reap_ok(&mut a.cq, 7)), [0, 1, 2, 3, 4, 5, 6]);
    a.pair.post([write(8)]).unwrap();
    assert_eq!(ids(&rig.reap_ok(&mut a.cq, 2)), [7, 8]);

    let (mut all, _peer) = rig.connected(Rc, SMALL.signal_all());
    all.pair.post_unsignalled((0..4).map(write)).unwrap();
    assert_eq!(work_done(), (4, 7));
}

#[test]
fn a_full_queue_returns_the_rest_of_the_batch() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL.depth(EXACT));
    let to = rig.region(&[0; N], Access::WRITE);
    let full = u64::from(EXACT);
    let write = |id| Work::write(rig.buffer(&[id as u8]), to.remote()).id(id);
    let batch = Vec::from_iter((0..full + 3).map(write));

    let mut rest = a.pair.post(batch).unwrap_err();
    assert!(matches!(rest.cause(), PostError::Full { depth: EXACT, .. }));
    assert_eq!(rest.posted(), EXACT as usize);
    assert_eq!(
        rest.next().unwrap().into_memory().into_buffer().unwrap()[0],
        EXACT as u8
    );

    // The card has had its acknowledgements, but only a poll frees a slot.
    let rest = a.pair.post(rest).unwrap_err();
    assert_eq!(
        ids(&rig.reap_ok(&mut a.cq, EXACT as usize)),
        Vec::from_iter(0..full)
    );
    a.pair.post(rest).unwrap();
    assert_eq!(ids(&rig.reap_ok(&mut a.cq, 2)), [full + 1, full + 2]);
}

#[test]
fn unsignalled_sends_of_any_length_cannot_starve_the_ring() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL.depth(5).inline(200));
    let to = rig.region(&[0; 200], Access::WRITE);
    let depth = a.pair.grant().reserved.send as usize;
    let (bytes, mut in_flight) = (pattern(0, 200), 0);
    for len in (0..200).cycle().step_by(37).take(500) {
        let work = Work::write_inline(&bytes[..len], to.remote());
        if let Err(rest) = a.pair.post_unsignalled([work]) {
            assert_eq!(
                in_flight, depth,
                "short requests count as much as long ones"
            );
            rig.reap_ok(&mut a.cq, depth);
            in_flight = 0;
            a.pair.post_unsignalled(rest).unwrap();
        }
        in_flight += 1;
    }
}

#[test]
fn a_read_takes_at_most_30_parts_whatever_was_granted() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL.send_sge(32));
    let (local, remote) = (
        rig.region(&[0; 32], Access::LOCAL),
        rig.region(&pattern(9, 32), Access::ALL),
    );
    let mut list = rig.nic.memory().lists::<N>(1, 33).unwrap().get().unwrap();
    (0..31).for_each(|at| list.push(local.part(at..at + 1)).unwrap());

    let mut rejected = a
        .pair
        .post([Work::read(list, remote.remote())])
        .unwrap_err();
    assert!(matches!(
        rejected.cause(),
        PostError::TooManyParts {
            parts: 31,
            most: 30,
            ..
        }
    ));
    let Returned::List(mut list) = rejected.next().unwrap().into_memory() else {
        panic!("the list comes back")
    };
    assert!(list.pop().is_some());
    a.pair.post([Work::read(list, remote.remote())]).unwrap();
    rig.one(&mut a.cq);
    assert_eq!(contents(&local)[..31], [pattern(9, 30), vec![0]].concat());
}

#[test]
fn what_does_not_fit_is_rejected_by_name_and_the_queue_goes_on() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL.ops(Ops::Rdma).recv_depth(0));
    let region = rig.region(&[0; 64], Access::ALL);
    let to = region.remote();
    let mut list = rig.nic.memory().lists::<N>(1, 2).unwrap().get().unwrap();
    (0..2).for_each(|at| list.push(region.part(at..at + 1)).unwrap());
    let mut rejection = |work| a.pair.post([work]).unwrap_err().cause().to_string();

    let out_of_bounds = PostError::OutOfBounds.to_string();
    assert_eq!(
        rejection(Work::write(rig.buffer(&[]).part(1..N + 1), to)),
        out_of_bounds
    );
    assert_eq!(
        rejection(Work::write(region.part(usize::MAX..usize::MAX), to)),
        out_of_bounds
    );
    assert_eq!(
        rejection(Work::write(list, to)),
        "the list has 2 parts, and this request takes at most 1"
    );
    assert_eq!(
        rejection(Work::write_inline(&[0; 29], to)),
        "the request needs a 80-byte descriptor, and the queue has 64"
    );
    assert_eq!(
        rejection(Work::read(Data::none(), to).immediate(1)),
        PostError::ImmediateNotAllowed.to_string()
    );
    let cause = a
        .pair
        .post_recv([Recv::new(Data::none())])
        .unwrap_err()
        .cause();
    assert_eq!(cause, PostError::NoReceiveQueue);

    // To the card, a segment of no bytes would be one of 2 GiB.
    a.pair
        .post([Work::write(rig.buffer(&[]).part(5..5), to)])
        .unwrap();
    assert!(rig.one(&mut a.cq).into_buffer().is_some());
}

#[test]
fn a_list_refuses_what_it_cannot_hold() {
    let rig = Rig::new();
    let mut lists = rig.nic.memory().lists::<N>(2, 1).unwrap();
    let (mut list, mut other) = (lists.get().unwrap(), lists.get().unwrap());
    other.push(rig.buffer(&[])).unwrap();
    assert!(matches!(
        list.push(other).unwrap_err().into_memory(),
        Returned::List(_)
    ));
    assert!(list.push(Data::none()).is_err() && list.push(rig.buffer(&[]).part(0..N + 1)).is_err());
    list.push(rig.buffer(&[]).part(0..9)).unwrap();
    assert!(
        list.push(rig.buffer(&[]))
            .unwrap_err()
            .into_memory()
            .into_buffer()
            .is_some()
    );
    assert_eq!((list.len(), list.bytes()), (1, 9));
}

#[test]
fn a_pair_takes_receives_but_no_sends_before_it_is_connected() {
    let rig = Rig::new();
    let mut link = rig.link(Rc, SMALL);
    link.pair.post_recv([Recv::new(rig.buffer(&[]))]).unwrap();
    let cause = link
        .pair
        .post([Work::send_inline(b"x")])
        .unwrap_err()
        .cause();
    assert_eq!(cause, PostError::NotReady(PairState::Init));
}

#[test]
fn a_raw_post_leaves_the_books_to_its_caller() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL);
    let (mut block, from) = (
        rig.nic.memory().block(3000).unwrap(),
        rig.region(&pattern(4, 3000), Access::READ),
    );
    // SAFETY: the block is left alone until the request has completed.
    let data = unsafe { Data::raw(NonNull::from(&mut block[..])) };
    a.pair.post([Work::read(data, from.remote())]).unwrap();
    assert!(matches!(
        rig.one(&mut a.cq).into_memory(),
        Returned::Nothing
    ));
    assert_eq!(block[..], pattern(4, 3000));
}

#[test]
fn a_callback_that_panics_neither_repeats_nor_loses_a_completion() {
    let rig = Rig::new();
    let (mut a, mut b) = rig.connected(Rc, SMALL);
    b.pair
        .post_recv((0..6).map(|id| Recv::new(rig.buffer(&[])).id(id)))
        .unwrap();
    a.pair
        .post((0..4).map(|id| Work::send_inline(b"x").id(id)))
        .unwrap();
    for cq in [&mut a.cq, &mut b.cq] {
        let poll = || {
            cq.poll(|done| {
                if done.id() == 1 {
                    unwind()
                }
            })
        };
        assert!(panics(poll));
        assert_eq!(ids(&rig.reap_ok(cq, 2)), [2, 3]);
    }
}

/// A batch that says it has `claimed` requests.
struct Claiming<I>(I, Option<usize>);

impl<I: Iterator> Iterator for Claiming<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        self.0.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (0, self.1)
    }
}

#[test]
fn a_batch_goes_round_the_ring_whatever_it_says_of_its_length() {
    let rig = Rig::new();
    let (mut a, mut b) = rig.connected(Rc, SMALL.inline(200));
    let (bytes, mut pool) = (pattern(3, 200), rig.nic.memory().buffers::<N>(7).unwrap());
    let claims = [
        None,
        Some(0),
        Some(1),
        Some(2),
        Some(7),
        Some(9),
        Some(usize::MAX),
    ];
    for (claimed, first) in claims.into_iter().cycle().zip((0..700).step_by(7)) {
        let (batch, len) = (first..first + 7, |id| id as usize * 13 % 200);
        let recvs = (batch.clone()).map(|id| Recv::new(pool.get().unwrap()).id(id));
        b.pair.post_recv(Claiming(recvs, claimed)).unwrap();
        let sends = (batch.clone()).map(|id| Work::send_inline(&bytes[..len(id)]).id(id));
        a.pair.post(Claiming(sends, claimed)).unwrap();

        assert_eq!(
            ids(&rig.reap_ok(&mut a.cq, 7)),
            Vec::from_iter(batch.clone())
        );
        for (done, id) in rig.reap_ok(&mut b.cq, 7).into_iter().zip(batch) {
            assert_eq!((done.id(), done.bytes()), (id, len(id)));
            let buffer = done.into_buffer().unwrap();
            assert_eq!(buffer[..len(id)], bytes[..len(id)]);
            pool.put(buffer).unwrap();
        }
    }
}

#[test]
fn a_batch_that_panics_ends_there_and_its_pair_goes_on() {
    let rig = Rig::new();
    let (mut a, mut b) = rig.connected(Rc, SMALL);
    let [mut sends, mut recvs] = [(); 2].map(|()| rig.nic.memory().buffers::<N>(3).unwrap());
    assert!(panics(|| {
        let batch = (0..4).map(|id| Recv::new(recvs.get().unwrap_or_else(unwind)).id(id));
        b.pair.post_recv(batch).is_ok()
    }));
    assert!(panics(|| {
        let mut pool = sends.local();
        let batch = (0..4).map(|id| Work::send(pool.get().unwrap_or_else(unwind)).id(id));
        a.pair.post(batch).is_ok()
    }));
    for (cq, pool) in [(&mut a.cq, sends), (&mut b.cq, recvs)] {
        assert_eq!(pool.available(), 0);
        assert_eq!(ids(&rig.reap_ok(cq, 3)), [0, 1, 2]);
        assert_eq!(pool.available(), 3);
    }
}

#[test]
fn a_batch_that_says_it_has_one_counts_all_that_it_posted() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL.depth(EXACT));
    let batch = (0..100).map(|_| Work::send_inline(b"x"));
    let rejected = a.pair.post(Claiming(batch, Some(1))).unwrap_err();
    let posted = EXACT as usize;
    assert_eq!(
        (rejected.posted(), rejected.count()),
        (posted, 100 - posted)
    );
}

#[test]
fn a_message_over_the_cards_limit_is_refused_and_the_pair_goes_on() {
    let rig = Rig::new();
    assert_eq!(rig.nic.limits().max_msg_sz(), 1 << 30);
    let (mut a, _b) = rig.connected(Rc, SMALL);
    // Its pages are never touched, so they take no memory.
    let block = Block::from(vec![0; (1 << 30) + 1].leak());
    let huge = block_on(rig.nic.register(&rig.domain, block, Access::ALL)).unwrap();
    let (whole, to) = (|| huge.part(0..huge.len()), huge.remote());
    let mut list = rig.nic.memory().lists::<N>(1, 1).unwrap().get().unwrap();
    list.push(whole()).unwrap();
    for work in [
        Work::send(whole()),
        Work::read(whole(), to),
        Work::write(list, to),
    ] {
        assert_eq!(
            a.pair.post([work]).unwrap_err().to_string(),
            "the message has 1073741825 bytes, and the card's limit is 1073741824"
        );
    }
    a.pair.post([Work::write_inline(b"x", to)]).unwrap();
    rig.one(&mut a.cq);

    // A pair that has failed flushes the longest message without moving it.
    block_on(rig.nic.flush(&mut a.pair)).unwrap();
    a.pair.post([Work::send(huge.part(0..1 << 30))]).unwrap();
}

#[test]
fn a_forgotten_local_pool_hands_nothing_out_twice() {
    let rig = Rig::new();
    let mut pool = rig.nic.memory().buffers::<N>(2).unwrap();
    let mut local = pool.local();
    assert!(local.put(rig.buffer(&[])).is_err());
    let taken = local.get().unwrap();
    std::mem::forget(local);
    assert!(pool.get().is_none());
    pool.put(taken).unwrap();
    assert_eq!(pool.available(), 1);
}
