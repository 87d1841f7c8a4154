//! Nothing that one pair did is taken for another's.

use std::collections::HashSet;

use bluebell::{Access, CqRequest, Data, Event, Rc, Recv, Status, Work, block_on};

use crate::rig::{N, Rig, SMALL, message};

#[test]
fn a_destroyed_pairs_message_is_not_taken_for_the_next_pairs() {
    let rig = Rig::new();
    let mut cq = block_on(rig.nic.create_cq::<N>(CqRequest::new(200))).unwrap();
    let mut srq = block_on(rig.nic.create_srq(&rig.domain, &cq, 4, 1)).unwrap();
    srq.post_recv([Recv::new(rig.buffer(&[]))]).unwrap();
    let create = |context| {
        let request = SMALL.context(context);
        block_on(rig.nic.create_pair_on(Rc, &rig.domain, &srq, request))
            .unwrap()
            .0
    };
    let (mut a, mut client) = (create(u64::MAX), rig.link(Rc, SMALL));
    rig.join(&mut a, &mut client.pair);
    client.pair.post([Work::send_inline(b"for A")]).unwrap();
    let (number, pairs) = (a.number(), rig.counts().qps);
    block_on(rig.nic.destroy_pair(a)).unwrap();

    let b = create(7);
    let done = rig.one(&mut cq);
    assert_ne!(b.number(), number);
    assert_eq!((b.context(), rig.counts().qps), (7, pairs));
    assert_eq!((done.pair(), done.context()), (number, u64::MAX));
    assert_eq!(message(done), b"for A");
}

#[test]
fn a_number_is_kept_from_every_cq_until_its_pair_is_polled_out_and_no_longer() {
    let rig = Rig::new();
    let mut cq = block_on(rig.nic.create_cq::<N>(CqRequest::new(400))).unwrap();
    let before = rig.holdings();
    let old = [(); 3].map(|()| rig.pair(&cq, SMALL)).map(|mut pair| {
        let number = pair.number();
        pair.post_recv([Recv::new(Data::none())]).unwrap();
        block_on(rig.nic.destroy_pair(pair)).unwrap();
        number
    });
    let next_number = |_| {
        let link = rig.link(Rc, SMALL);
        let number = link.pair.number();
        block_on(rig.nic.destroy_link(link, drop)).unwrap();
        number
    };
    // More than mlx4's numbers take to come round.
    let lap = || HashSet::<_>::from_iter((0..2100).map(next_number));
    assert!(lap().is_disjoint(&old.into()));

    let flushed = Vec::from_iter(rig.reap(&mut cq, 3).iter().map(|done| done.pair()));
    assert_eq!(flushed, old);
    assert!(!lap().is_disjoint(&old.into()));
    assert_eq!(rig.holdings(), before);
}

#[test]
fn a_destroyed_pairs_failure_is_not_taken_for_the_next_pairs() {
    let rig = Rig::new();
    let (mut a, b) = rig.connected(Rc, SMALL);
    let (closed, number) = (rig.region(&[0], Access::LOCAL), b.pair.number());
    a.pair
        .post([Work::write_inline(b"x", closed.remote())])
        .unwrap();
    assert_eq!(rig.statuses(&mut a.cq, 1), [Status::RemoteAccess]);
    block_on(rig.nic.destroy_link(b, drop)).unwrap();
    assert_eq!(rig.nic.counters().pair_failures, 2, "one is an event");

    let _heir = loop {
        let link = rig.link(Rc, SMALL);
        if link.pair.number() == number {
            break link;
        }
        block_on(rig.nic.destroy_link(link, drop)).unwrap();
    };
    assert!(!matches!(
        rig.nic.poll_event(),
        Some(Event::PairFailed { .. })
    ));
}

#[test]
fn every_kind_of_completion_has_its_pairs_context() {
    let rig = Rig::new();
    let mut cq = block_on(rig.nic.create_cq::<N>(CqRequest::new(200))).unwrap();
    let [mut a, mut b] = [1 << 63, 2].map(|context| rig.pair(&cq, SMALL.context(context)));
    rig.join(&mut a, &mut b);
    b.post_recv((0..4).map(|_| Recv::new(rig.buffer(&[]))))
        .unwrap();
    let send = || Work::send_inline(b"x");
    a.post([send(), send().immediate(1), send()]).unwrap();
    let contexts = [a.number(), b.number()].into_iter().zip([1 << 63, 2]);
    block_on(rig.nic.destroy_pair(b)).unwrap();
    let all = rig.reap(&mut cq, 7);
    let found = HashSet::<_>::from_iter(all.iter().map(|done| (done.pair(), done.context())));
    assert_eq!(found, HashSet::from_iter(contexts));
}
