//! A buffer that is dropped on another core than its pool's.

use core::model::{on_two_cores, touch, wait_for};

use crate::card::{BYTES, memory};
use crate::{Check, Site, site};

pub(crate) const LOCK: &[Site] = &[
    site("dma/lock.rs", "fn try_lock("),
    site("dma/lock.rs", "fn drop("),
];

pub(crate) const CHECKS: &[Check] = &[
    Check {
        name: "a dropped buffer comes back after its last use",
        run: dropped,
        guards: LOCK,
    },
    Check {
        name: "a dropped pool is freed once, with its last buffer",
        run: outlived,
        guards: LOCK,
    },
];

fn dropped() {
    let mut pool = memory().buffers::<BYTES>(2).unwrap();
    let buffers = [(); 2].map(|()| pool.get().unwrap());
    let (addresses, mut back) = (buffers.each_ref().map(|it| it.as_ptr()), Vec::new());
    on_two_cores(
        || buffers.into_iter().for_each(|buffer| touch(&*buffer)),
        || {
            for _ in addresses {
                let buffer = wait_for(|| pool.get());
                touch(&*buffer);
                back.push(buffer);
            }
        },
    );
    assert!(
        addresses
            .iter()
            .all(|&out| back.iter().any(|it| it.as_ptr() == out))
    );
    assert_eq!(pool.available(), 0);
}

fn outlived() {
    let memory = memory();
    let free_bytes = memory.free_bytes();
    let mut pool = memory.buffers::<BYTES>(2).unwrap();
    let buffer = pool.get().unwrap();
    on_two_cores(
        || drop(pool),
        || {
            assert!(memory.free_bytes() < free_bytes);
            drop(buffer);
        },
    );
    assert_eq!(memory.free_bytes(), free_bytes);
}
