//! Sharing, entry sizes and resizing, and that a CQ cannot overrun.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use bluebell::{
    Access, Cq, CqError, CqRequest, Data, Error, Grant, MIB, Pair, Rc, Recv, Status, Work,
    block_on, poll_once,
};
use bluebell_sim::Fault;

use crate::family::{CQ_ENTRIES, SPARE};
use crate::rig::{Card, EXACT, N, Rig, SMALL, ids, profile};

fn cq(rig: &Rig, request: CqRequest) -> Cq<Card, N> {
    block_on(rig.nic.create_cq(request)).unwrap()
}

/// A pair on `cq` whose peer is on a CQ of its own.
fn writer(rig: &Rig, cq: &Cq<Card, N>, depth: u32) -> Pair<Card, Rc, N> {
    let mut pair = rig.pair(cq, SMALL.depth(depth).recv_depth(0).signal_all());
    rig.join(&mut pair, &mut rig.link(Rc, SMALL).pair);
    pair
}

fn write(pair: &mut Pair<Card, Rc, N>, ids: std::ops::Range<u64>) {
    let nowhere = bluebell::Remote {
        address: 0,
        key: bluebell::RemoteKey(0),
    };
    pair.post(ids.map(|id| Work::write(Data::none(), nowhere).id(id)))
        .unwrap();
}

#[test]
fn hundreds_of_pairs_share_a_cq_of_either_entry_size() {
    for (changes, size) in CQ_ENTRIES {
        let rig = Rig::with(&profile(changes), 32 * MIB);
        // Each pair reserves all that its ring was rounded up to.
        let each = (2 + SPARE).next_power_of_two() - SPARE;
        let mut cq = cq(&rig, CqRequest::new(300 * each).entry_size(size).pairs(300));
        assert_eq!(cq.geometry().entry_size, size);
        let mut pairs = Vec::from_iter((0..300).map(|_| writer(&rig, &cq, 2)));
        for _ in 0..4 {
            pairs
                .iter_mut()
                .zip(0..)
                .for_each(|(pair, index)| write(pair, 2 * index..2 * index + 2));
            for done in rig.reap_ok(&mut cq, 600) {
                assert_eq!(done.pair(), pairs[done.id() as usize / 2].number());
            }
        }
    }
}

#[test]
fn a_cq_takes_no_more_pairs_than_it_was_made_for() {
    let rig = Rig::new();
    let cq = cq(&rig, CqRequest::new(1000).pairs(2));
    let _pairs = [rig.pair(&cq, SMALL), rig.pair(&cq, SMALL)];
    let failure = block_on(rig.nic.create_pair(Rc, &rig.domain, &cq, SMALL)).unwrap_err();
    assert!(matches!(
        failure.error,
        Error::OutOfRange {
            value: 3,
            most: 2,
            ..
        }
    ));
}

#[test]
fn a_flush_of_everything_that_can_be_posted_fits_the_cq() {
    let rig = Rig::new();
    // Rounding gives rings of 512 and 1024, and the CQ holds 1023.
    let (mut a, _b) = rig.connected(Rc, SMALL.depth(300).recv_depth(600));
    rig.inject(Fault::LinkDown);
    let sends = a
        .pair
        .post_unsignalled((0..600).map(|_| Work::send_inline(b"x")))
        .unwrap_err();
    let recvs = a
        .pair
        .post_recv((0..2000).map(|_| Recv::new(Data::none())))
        .unwrap_err();
    assert_eq!((sends.posted(), recvs.posted()), (423, 600));
    block_on(rig.nic.flush(&mut a.pair)).unwrap();
    assert_eq!(rig.statuses(&mut a.cq, 1023), [Status::Flushed; 1023]);
}

#[test]
fn posting_from_the_callback_cannot_overrun_a_full_cq() {
    let rig = Rig::new();
    let mut cq = cq(&rig, CqRequest::new(511));
    let mut pair = writer(&rig, &cq, 511);
    assert_eq!(cq.unreserved(), 0);
    write(&mut pair, 0..511);
    let mut next = 0;
    while next < 3000 {
        let repost = |done: crate::rig::Done| {
            assert_eq!(done.id(), next);
            write(&mut pair, next + 511..next + 512);
            next += 1;
        };
        assert_eq!(cq.poll(repost), Ok(512));
    }
}

#[test]
fn a_cq_that_never_runs_dry_still_lets_a_destroyed_pair_go() {
    let rig = Rig::new();
    let mut cq = cq(&rig, CqRequest::new(511));
    let mut busy = writer(&rig, &cq, 8);
    let unreserved = cq.unreserved();
    block_on(rig.nic.destroy_pair(writer(&rig, &cq, 8))).unwrap();
    assert!(cq.unreserved() < unreserved);
    write(&mut busy, 0..8);
    for _ in 0..512 {
        assert_eq!(cq.poll_at_most(1, |_| write(&mut busy, 0..1)), Ok(1));
    }
    assert_eq!(cq.unreserved(), unreserved);
}

#[test]
fn entries_from_before_a_failure_come_before_it() {
    let rig = Rig::new();
    let mut cq = cq(&rig, CqRequest::new(511));
    let mut pair = writer(&rig, &cq, 8);
    write(&mut pair, 0..3);
    let cqn = Some(cq.number().get());
    rig.inject(Fault::CqAccessError { cqn });
    while rig.nic.poll_event().is_some() {}
    assert_eq!(
        [cq.poll(drop), cq.poll(drop)],
        [Ok(3), Err(CqError::Access)]
    );
}

#[test]
fn a_poll_keeps_to_its_budget_inside_a_run_of_unsignalled_sends() {
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL);
    write(&mut a.pair, 0..7);
    let mut seen = Vec::new();
    let counts = [0, 3, 3, 3, 3].map(|most| {
        a.cq.poll_at_most(most, |done| seen.push(done.id()))
            .unwrap()
    });
    assert_eq!((counts, seen), ([0, 3, 3, 1, 0], Vec::from_iter(0..7)));
}

#[test]
fn a_resize_loses_nothing_wherever_the_ring_stands() {
    for ((changes, size), lead) in CQ_ENTRIES.into_iter().cycle().zip(0..35) {
        let rig = Rig::with(&profile(changes), 32 * MIB);
        let mut cq = cq(&rig, CqRequest::new(15).entry_size(size));
        assert_eq!(cq.geometry().entry_size, size);
        let mut pair = writer(&rig, &cq, 15);
        let before = rig.holdings();
        for id in 0..lead {
            write(&mut pair, id..id + 1);
            rig.one(&mut cq);
        }
        for (entries, capacity) in [(1000, 1023), (20, 31), (15, 15)] {
            write(&mut pair, 0..9);
            assert_eq!(
                block_on(rig.nic.resize_cq(&cq, entries)).unwrap().capacity,
                capacity
            );
            assert_eq!(
                (cq.geometry().capacity, cq.unreserved()),
                (capacity, capacity - 15)
            );
            write(&mut pair, 9..15);
            assert_eq!(ids(&rig.reap_ok(&mut cq, 15)), Vec::from_iter(0..15));
        }
        assert_eq!(rig.holdings(), before);
    }
}

#[test]
fn a_cq_is_polled_while_it_is_resized() {
    let rig = Rig::new();
    let mut cq = cq(&rig, CqRequest::new(15));
    let mut pair = writer(&rig, &cq, 15);
    rig.inject(Fault::DelayCommand {
        opcode: None,
        by: Duration::from_millis(10),
    });
    let (mut resize, mut rounds) = (pin!(rig.nic.resize_cq(&cq, 100)), 0);
    let resized = loop {
        if let Poll::Ready(resized) = poll_once(resize.as_mut()) {
            break resized;
        }
        write(&mut pair, 0..15);
        rig.sim.advance(Duration::from_millis(1));
        rig.reap_ok(&mut cq, 15);
        rounds += 1;
    };
    assert_eq!(resized.unwrap().capacity, 127);
    assert!(rounds >= 5);
}

#[test]
fn a_refused_resize_leaves_the_cq_as_it_was() {
    let rig = Rig::new();
    let mut cq = cq(&rig, CqRequest::new(200));
    let depth = 128 - SPARE;
    let mut pair = writer(&rig, &cq, depth);
    let before = (rig.holdings(), cq.geometry(), cq.unreserved());
    let resize = |entries| block_on(rig.nic.resize_cq(&cq, entries)).unwrap_err();
    assert!(matches!(
        resize(31),
        Error::OutOfRange { value: 31, least, .. } if least == u64::from(depth)
    ));
    assert!(matches!(resize(u32::MAX), Error::Sizing(_)));
    rig.inject(Fault::RefuseResize);
    assert!(matches!(resize(1000), Error::Command(refusal) if refusal.command() == "MODIFY_CQ"));
    assert_eq!((rig.holdings(), cq.geometry(), cq.unreserved()), before);
    write(&mut pair, 0..depth.into());
    rig.reap_ok(&mut cq, depth as usize);
}

#[test]
fn a_destroyed_pair_is_polled_out_before_its_place_is_reused() {
    let rig = Rig::new();
    let mut cq = cq(&rig, CqRequest::new(255).pairs(2));
    let mut other = writer(&rig, &cq, EXACT);
    let (mut pair, mut peer) = (rig.pair(&cq, SMALL.depth(EXACT)), rig.link(Rc, SMALL));
    rig.join(&mut pair, &mut peer.pair);
    let to = rig.region(&[0; N], Access::WRITE);
    pair.post([Work::write(rig.buffer(&[]), to.remote()).id(1)])
        .unwrap();
    pair.post_unsignalled([Work::write(rig.buffer(&[]), to.remote()).id(2)])
        .unwrap();
    pair.post_recv([Recv::new(rig.buffer(&[])).id(3)]).unwrap();
    block_on(rig.nic.destroy_pair(pair)).unwrap();
    write(&mut other, 4..5);
    assert_eq!(cq.unreserved(), 255 - 2 * EXACT - 16);

    let all = rig.reap(&mut cq, 4).into_iter();
    assert!(
        all.map(|done| (done.id(), done.status(), done.into_buffer().is_some()))
            .eq([
                (1, Status::Success, true),
                (4, Status::Success, false),
                (2, Status::Flushed, true),
                (3, Status::Flushed, true),
            ])
    );
    assert_eq!(cq.unreserved(), 255 - EXACT);
    write(&mut writer(&rig, &cq, 32), 0..32);
    rig.reap_ok(&mut cq, 32);
}

#[test]
fn a_full_ring_behind_a_resize_is_read_before_its_destroyed_pair_is_flushed() {
    let rig = Rig::new();
    let mut cq = cq(&rig, CqRequest::new(15));
    let mut pair = writer(&rig, &cq, 15);
    block_on(rig.nic.resize_cq(&cq, 31)).unwrap();
    // Requests that name a region complete through the slow path, which decides when to flush.
    let to = rig.region(&[0; 8], Access::WRITE);
    pair.post((0..15).map(|_| Work::write(to.part(0..4), to.remote().offset(4))))
        .unwrap();
    block_on(rig.nic.destroy_pair(pair)).unwrap();
    assert_eq!(rig.statuses(&mut cq, 15), [Status::Success; 15]);
}

#[test]
fn a_cq_that_is_never_empty_still_lets_a_destroyed_pair_go() {
    let rig = Rig::new();
    let mut cq = cq(&rig, CqRequest::new(127));
    let (mut busy, mut pair) = (writer(&rig, &cq, EXACT), rig.pair(&cq, SMALL));
    pair.post_recv([Recv::new(rig.buffer(&[])).id(99)]).unwrap();
    write(&mut busy, 0..8);
    block_on(rig.nic.destroy_pair(pair)).unwrap();
    let mut flushed = 0;
    for _ in 0..300 {
        cq.poll_at_most(1, |done| {
            if done.id() == 99 {
                flushed += 1
            } else {
                write(&mut busy, 0..1)
            }
        })
        .unwrap();
    }
    assert_eq!((flushed, cq.unreserved()), (1, 127 - EXACT));
}

#[test]
fn a_close_in_the_middle_of_a_flush_keeps_other_pairs_completions() {
    let rig = Rig::new();
    let mut cq = cq(&rig, CqRequest::new(63));
    let (mut pair, mut other) = (rig.pair(&cq, SMALL), writer(&rig, &cq, 16));
    pair.post_recv((0..2).map(|_| Recv::new(Data::none())))
        .unwrap();
    block_on(rig.nic.destroy_pair(pair)).unwrap();
    assert_eq!(cq.poll_at_most(1, drop), Ok(1));

    // A request that names a region completes through the slow path, behind the flush.
    let to = rig.region(&[0; 8], Access::WRITE);
    other
        .post([Work::write(to.part(0..4), to.remote().offset(4))])
        .unwrap();
    let Rig { nic, _judge, .. } = rig;
    block_on(nic.close()).unwrap();
    let mut statuses = Vec::new();
    cq.poll(|done| statuses.push(done.status())).unwrap();
    assert_eq!(statuses, [Status::Flushed, Status::Success]);
}

#[test]
fn the_fast_path_reads_an_entry_only_after_its_barrier() {
    // Read too early, an entry is all 0xa5. Anywhere else the fast path would hand that to the slow
    // one; here it would pass for the first send's entry, and the second would never come back.
    const POISON: u64 = 0xa5a5;
    let rig = Rig::new();
    let (mut a, _b) = rig.connected(Rc, SMALL.depth(1000));
    for first in (0..POISON).step_by(1000) {
        let ids = first..POISON.min(first + 1000);
        write(&mut a.pair, ids.clone());
        rig.reap_ok(&mut a.cq, ids.count());
    }
    write(&mut a.pair, 0..2);
    assert_eq!(ids(&rig.reap_ok(&mut a.cq, 2)), [0, 1]);
}

#[test]
fn a_pair_takes_its_rings_and_16_bytes_for_each_send_and_20_for_each_receive() {
    let rig = Rig::with(&profile(&[]), 32 * MIB);
    let cq = cq(&rig, CqRequest::new(40_000));
    let [shallow, deep] = [1000, 8000].map(|depth| {
        let before = rig.nic.memory().free_bytes();
        let Grant { send, recv, .. } = rig.pair(&cq, SMALL.depth(depth).recv_depth(depth)).grant();
        let taken = (before - rig.nic.memory().free_bytes()) as u32;
        let slots = 16 * send.ring_entries + 20 * recv.ring_entries;
        taken - send.ring_bytes - recv.ring_bytes - slots
    });
    // A page for the doorbell record, and one for the header of the books.
    assert_eq!((shallow, deep), (8192, 8192));
}
