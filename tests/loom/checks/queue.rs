//! A post on one core, and its poll on another.
//!
//! A request that the card completes reaches the poll by way of the card, whose barriers
//! `cargo xtask test barriers` checks. So here the card orders the two, and what is at stake is the
//! way back: a post must not fill an entry that the poll is still reading. `close` has the way
//! there without the card.

#![expect(clippy::result_large_err, reason = "a rejected request comes back")]

use core::model::{on_two_cores, wait_until};
use core::sync::atomic::AtomicU16;
use core::sync::atomic::Ordering::{Acquire, Release};

use bluebell::{
    Completion, Connection, Cq, Data, Mlx5, PostError, Rc, Recv, Rejected, Request, Status, Work,
    block_on,
};

use crate::card::{BYTES, Card, DEPTH, Rig};
use crate::{Check, Site, site};

const TAIL: &[Site] = &[
    site("backend/counter.rs", "fn store("),
    site("backend/counter.rs", "fn load("),
];

pub(crate) const CHECKS: &[Check] = &[
    Check {
        name: "a send reuses an entry only after its poll",
        run: sends,
        guards: TAIL,
    },
    Check {
        name: "a receive reuses an entry only after its poll",
        run: receives,
        guards: TAIL,
    },
    Check {
        name: "a shared receive reuses an entry only after its poll",
        run: shared_receives,
        guards: &[
            site("queue/srq_tracker.rs", "fn take("),
            site("queue/srq_tracker.rs", "fn next_two("),
        ],
    },
    Check {
        name: "a reset pair takes posts only after its flush",
        run: reset,
        guards: &[
            site("queue/tracker.rs", "fn enter("),
            site("queue/tracker.rs", "fn is_in("),
        ],
    },
];

/// The requests hold no buffer, since one that is dropped would order the cores by its pool's lock.
fn send(id: u64) -> [Work<'static, Rc, BYTES>; 1] {
    [Work::send(Data::none()).id(id)]
}

fn recv(id: u64) -> [Recv<'static, BYTES>; 1] {
    [Recv::new(Data::none()).id(id)]
}

/// Posts again for as long as the poll is in the way.
fn insist<I: Iterator>(mut post: impl FnMut() -> Result<(), Rejected<I>>) {
    wait_until(|| match post().map_err(|rejected| rejected.cause()) {
        Ok(()) => true,
        Err(PostError::Full { .. } | PostError::Draining) => false,
        Err(other) => panic!("{other}"),
    });
}

fn outcome(done: Completion<BYTES>) -> (u64, Status) {
    (done.id(), done.status())
}

/// Posts one request more than the ring has entries, while the other core completes and polls them.
fn go_round<I: Iterator>(
    cq: &mut Cq<Mlx5<Card>, BYTES>,
    ring_entries: u32,
    mut post: impl FnMut(u64) -> Result<(), Rejected<I>>,
    complete: impl Fn(u16),
) {
    let (ids, seen_by_card) = (0..=ring_entries as u16, AtomicU16::new(0));
    on_two_cores(
        || {
            for id in ids.clone() {
                insist(|| post(id.into()));
                seen_by_card.store(id + 1, Release);
            }
        },
        || {
            for id in ids.clone() {
                wait_until(|| seen_by_card.load(Acquire) > id);
                complete(id);
                let polled =
                    cq.poll(|done| assert_eq!(outcome(done), (id.into(), Status::Success)));
                assert_eq!(polled, Ok(1));
            }
        },
    );
}

fn sends() {
    let Rig { pair, cq, card, .. } = &mut Rig::new();
    let (entries, complete) = (pair.grant().send.ring_entries, |id| card.complete(id, None));
    go_round(cq, entries, |id| pair.post(send(id)), complete);
}

fn receives() {
    let Rig { pair, cq, card, .. } = &mut Rig::new();
    let entries = pair.grant().recv.ring_entries;
    let complete = |id| card.complete(id, Some(0));
    go_round(cq, entries, |id| pair.post_recv(recv(id)), complete);
}

fn shared_receives() {
    let Rig {
        cq,
        card,
        nic,
        domain,
        ..
    } = &mut Rig::new();
    // One entry of its ring is spare.
    let mut srq = block_on(nic.create_srq(domain, cq, DEPTH - 1, 1)).unwrap();
    let request = Request::new().depth(DEPTH).recv_depth(0);
    let _pair = block_on(nic.create_pair_on(Rc, domain, &srq, request)).unwrap();
    let complete = |id| card.complete(id % DEPTH as u16, Some(0));
    go_round(cq, DEPTH, |id| srq.post_recv(recv(id)), complete);
}

/// The poll flushes the old request and restarts the ring, and the next post takes the same entry.
fn reset() {
    let Rig {
        pair,
        cq,
        card,
        nic,
        route,
        ..
    } = &mut Rig::new();
    pair.post(send(1)).unwrap();
    let mut ended = Vec::new();
    on_two_cores(
        || {
            block_on(nic.reset(pair)).unwrap();
            let connection = Connection::new(*route, pair.endpoint());
            block_on(nic.connect(pair, connection)).unwrap();
            insist(|| pair.post(send(2)));
        },
        || wait_until(|| cq.poll(|done| ended.push(outcome(done))).unwrap() > 0),
    );
    card.complete(0, None);
    cq.poll(|done| ended.push(outcome(done))).unwrap();
    assert_eq!(ended, [(1, Status::Flushed), (2, Status::Success)]);
}
