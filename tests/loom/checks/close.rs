//! A post on one core while another closes the card.
//!
//! The post's mark on the close gate has no fence behind it, and relies on a reset outlasting a
//! store's way to the other core. Loom has no time, so it takes that as given: the reset and the
//! post's `compiler_fence` each count as a full fence. Without either, these checks fail.

use core::model::{on_two_cores, touch};

use bluebell::{Completion, CqError, PostError, Recv, Status, Work, block_on};

use crate::card::{BYTES, DEPTH, Rig, doorbells_so_far};
use crate::{Check, Site, site};

const GATE: &[Site] = &[
    site("queue/close_gate.rs", "fn end_ringing("),
    site("queue/close_gate.rs", "fn is_ringing("),
    site("queue/close_gate.rs", "compiler_fence("),
    site("checks/card.rs", "fn reset("),
];
const SHADOW_ENTRY: &[Site] = &[
    site("queue/shadow.rs", "fn fill("),
    site("queue/shadow.rs", "fn held("),
];

pub(crate) const CHECKS: &[Check] = &[
    Check {
        name: "a lone post rings no doorbell after a close",
        run: || doorbell::<1>(false),
        guards: GATE,
    },
    Check {
        name: "a lone post in an open window rings no doorbell after a close",
        run: || doorbell::<1>(true),
        guards: GATE,
    },
    Check {
        name: "a batch rings no doorbell after a close",
        run: || doorbell::<{ DEPTH as usize }>(false),
        guards: GATE,
    },
    Check {
        name: "a closed card's poll finds a send whole",
        run: || flush(true),
        guards: SHADOW_ENTRY,
    },
    Check {
        name: "a closed card's poll finds a receive whole",
        run: || flush(false),
        guards: SHADOW_ENTRY,
    },
];

/// A pair's first post opens its window, which writes to the gate as the close does.
fn doorbell<const BATCH: usize>(has_posted: bool) {
    let Rig {
        card: _card,
        mut pair,
        nic,
        cq: _cq,
        ..
    } = Rig::new();
    let mut post = || {
        let batch = [(); BATCH].map(|()| Work::send_inline(&[]));
        pair.post(batch).map_err(|rejected| rejected.cause())
    };
    if has_posted {
        post().unwrap();
    }
    let (before, mut at_close, mut posted) = (doorbells_so_far(), 0, Ok(()));
    on_two_cores(
        || posted = post(),
        || {
            block_on(nic.close()).unwrap();
            at_close = doorbells_so_far();
        },
    );
    assert_eq!(post(), Err(PostError::Stale));
    assert_eq!(doorbells_so_far(), at_close);
    let expected = [Err(PostError::Stale), Ok(())][(at_close - before) as usize];
    assert_eq!(posted, expected);
}

/// No card stands between this post and its poll, which flushes whatever the shadow ring has.
fn flush(are_sends: bool) {
    let Rig {
        card: _card,
        mut pair,
        mut cq,
        nic,
        mut pool,
        ..
    } = Rig::new();
    let buffers = [1, 2].map(|id| (pool.get().unwrap(), id));
    let (mut posted, mut flushed) = (0, Vec::new());
    let mut poll = || {
        let mut each = |done: Completion<BYTES>| {
            let (id, status) = (done.id(), done.status());
            let buffer = done.into_buffer().unwrap();
            touch(&*buffer);
            assert_eq!((u64::from(buffer[0]), status), (id, Status::Flushed));
            flushed.push((id, buffer));
        };
        while cq.poll(&mut each) != Err(CqError::Stale) {}
    };
    on_two_cores(
        || {
            let batch = buffers.into_iter().map(|(mut buffer, id)| {
                touch(&*buffer);
                buffer[0] = id as u8;
                (buffer, id)
            });
            let stopped = match are_sends {
                true => (pair.post(batch.map(|(it, id)| Work::send(it).id(id))))
                    .map_err(|rejected| rejected.posted()),
                false => (pair.post_recv(batch.map(|(it, id)| Recv::new(it).id(id))))
                    .map_err(|rejected| rejected.posted()),
            };
            posted = stopped.err().unwrap_or(2);
        },
        || {
            block_on(nic.close()).unwrap();
            poll();
        },
    );
    poll();
    assert!(flushed.iter().map(|&(id, _)| id).eq(1..=posted as u64));
}
