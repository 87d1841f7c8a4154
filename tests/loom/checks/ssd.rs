//! A drive's reset, between the control core and a queue, and its cache's record, between two queues.
//!
//! These types are private, so their files are compiled here, with a token for the ring.

#![allow(dead_code, reason = "the library uses the rest")]

#[path = "../../../src/block/ssd/cache.rs"]
mod cache;
#[path = "../../../src/block/ssd/signals.rs"]
mod signals;

mod command {
    pub(super) type RingPlace = ();
}
mod ring {
    pub(super) struct Ring<R> {
        pub(super) place: (),
        pub(super) life: u32,
        pub(super) registers: Option<R>,
    }

    impl<R> Ring<R> {
        pub(super) fn rewind(&mut self, life: u32) {
            core::model::touch(&super::ENTRIES);
            self.life = life;
        }
    }
}

use core::model::{on_two_cores, touch, wait_until};

use cache::CacheRecord;
use ring::Ring;
use signals::{IoRing, Signals};

use crate::card::{Window, memory};
use crate::{Check, site};

pub(crate) const CHECKS: &[Check] = &[
    Check {
        name: "a drive's ring is rewound after its stop, and used after its creation",
        run: reset,
        guards: &[
            site("ssd/signals.rs", "fn announce("),
            site("ssd/signals.rs", "notice.load"),
            site("ssd/signals.rs", "rewound.store"),
            site("ssd/signals.rs", "rewound.load"),
            site("ssd/signals.rs", "fn mark_created("),
            site("ssd/signals.rs", "fn exists_in("),
        ],
    },
    Check {
        name: "a flush fails if another queue's write was lost",
        run: lost_write,
        guards: &[
            site("ssd/cache.rs", "fn catch_up("),
            site("ssd/cache.rs", "losses.load"),
        ],
    },
    Check {
        name: "a flush fails if a lost write was recorded late",
        run: late_write,
        // It needs no ordering, only that a flush passes over a queue that has not caught up.
        guards: &[],
    },
];

/// The ring's memory. The control core touches it in the drive's place.
static ENTRIES: u8 = 0;

fn reset() {
    let ring = Ring::<Window> {
        place: (),
        life: 0,
        registers: None,
    };
    let (signals, shared) = (Signals::default(), IoRing::new(ring, 1));
    let mut own = shared.ring.lock();
    on_two_cores(
        || {
            touch(&ENTRIES);
            signals.announce(|notice| notice.life += 1);
            wait_until(|| shared.awaits_creation(1));
            touch(&ENTRIES);
            shared.mark_created(1);
        },
        || {
            wait_until(|| signals.notice().life == 1);
            shared.rewind(&mut own, 1);
            wait_until(|| shared.exists_in(1));
            touch(&ENTRIES);
        },
    );
}

/// The drive lost its cache with a write of queue 0 in it. Both queues then catch up.
fn lost_write() {
    let record = CacheRecord::new(memory(), 2).unwrap();
    record.on_write(0);
    on_two_cores(
        || record.catch_up(0, 1),
        || {
            record.catch_up(1, 1);
            assert!(!record.end_flush(record.begin_flush(), 1));
        },
    );
}

/// Queue 0 stalls for the whole reset, with a write that the drive had answered before it crashed.
fn late_write() {
    let record = CacheRecord::new(memory(), 2).unwrap();
    record.catch_up(1, 1);
    let flush = || record.end_flush(record.begin_flush(), 1);
    on_two_cores(|| record.on_write(0), || _ = flush());
    assert!(!flush());
}
