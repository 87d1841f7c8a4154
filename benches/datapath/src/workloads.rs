//! The measured loops. They do the work of `benches/peer/bench.c`.
//!
//! With `MANY`, each batch goes to the next of several pairs.

#![forbid(unsafe_code)]

use core::array;

use bluebell::{Cq, Driver, Pair, Rc, Recv, Remote, Work};

use crate::supply::{BUFFER, PLACES, Store, Style, Supply};

pub(crate) const BATCH: u64 = 32;
const POLL: usize = 16;
pub(crate) const WRITE_BYTES: usize = 8;
pub(crate) const INLINE_BYTES: usize = 32;

pub(crate) type Queue<D> = Pair<D, Rc, BUFFER>;
pub(crate) type Post<D> = fn(&mut [Queue<D>], &mut Store, &Lap);
pub(crate) type Reap<D> = fn(&mut Cq<D, BUFFER>, &mut Store, &Lap) -> u64;

/// What changes from lap to lap, or is hidden from the compiler.
pub(crate) struct Lap {
    pub(crate) first_id: u64,
    pub(crate) end_id: u64,
    pub(crate) remote: Remote,
    pub(crate) inline: [[u8; BUFFER]; PLACES],
}

/// A failure ends the run, as the peer's `CHECK` does.
#[inline(always)]
pub(crate) fn check<T>(outcome: Option<T>) -> T {
    outcome.expect("a check of the benchmark's")
}

/// Calls `post` for each batch of a lap, with its pair and its first id.
#[inline(always)]
fn batches<D: Driver, const MANY: bool>(
    pairs: &mut [Queue<D>],
    lap: &Lap,
    size: u64,
    mut post: impl FnMut(&mut Queue<D>, u64),
) {
    let (mut id, end, mut turn) = (lap.first_id, lap.end_id, 0);
    assert!(pairs.len().is_power_of_two());
    while id != end {
        post(&mut pairs[turn], id);
        id += size;
        if MANY {
            turn = (turn + 1) & (pairs.len() - 1);
        }
    }
}

pub(crate) fn write<D: Driver, S: Style, const MANY: bool, const PER_DOORBELL: u64>(
    pairs: &mut [Queue<D>],
    store: &mut Store,
    lap: &Lap,
) {
    let (mut supply, remote) = (S::supply(store), lap.remote);
    batches::<D, MANY>(pairs, lap, PER_DOORBELL, |pair, first| {
        let batch = (0..PER_DOORBELL).map(|index| {
            let id = first + index;
            Work::write(supply.take(id, WRITE_BYTES), remote.offset(id * 8)).id(id)
        });
        check(pair.post(batch).ok());
    });
}

/// Like [`write()`], but each batch is built in memory first.
pub(crate) fn write_array<D: Driver, S: Style>(
    pairs: &mut [Queue<D>],
    store: &mut Store,
    lap: &Lap,
) {
    let (mut supply, remote) = (S::supply(store), lap.remote);
    batches::<D, false>(pairs, lap, BATCH, |pair, first| {
        let batch: [_; BATCH as usize] = array::from_fn(|index| {
            let id = first + index as u64;
            Work::write(supply.take(id, WRITE_BYTES), remote.offset(id * 8)).id(id)
        });
        check(pair.post(batch).ok());
    });
}

/// Gathers each batch of a lap in an array of its own.
pub(crate) fn gather_transfers(store: &mut Store, lap: &Lap) {
    let (mut pool, remote) = (store.pool.local(), lap.remote);
    let firsts = (lap.first_id..).step_by(BATCH as usize);
    for (batch, first) in store.transfers.iter_mut().zip(firsts) {
        for id in first..first + BATCH {
            let pushed = batch.push(id, check(pool.get()), WRITE_BYTES, remote.offset(id * 8));
            check(pushed.ok());
        }
    }
}

/// Like [`write()`], from the arrays of [`gather_transfers`].
pub(crate) fn write_transfers<D: Driver>(pairs: &mut [Queue<D>], store: &mut Store, _: &Lap) {
    for batch in store.transfers.iter_mut() {
        check(pairs[0].post(batch.writes()).ok());
    }
}

/// Like [`write()`], but each batch is an array of four, written out.
pub(crate) fn write_short_array<D: Driver, S: Style>(
    pairs: &mut [Queue<D>],
    store: &mut Store,
    lap: &Lap,
) {
    let (mut supply, remote) = (S::supply(store), lap.remote);
    batches::<D, false>(pairs, lap, 4, |pair, id| {
        let mut write =
            |id| Work::write(supply.take(id, WRITE_BYTES), remote.offset(id * 8)).id(id);
        check(
            pair.post([write(id), write(id + 1), write(id + 2), write(id + 3)])
                .ok(),
        );
    });
}

pub(crate) fn send_inline<D: Driver, const MANY: bool>(
    pairs: &mut [Queue<D>],
    _: &mut Store,
    lap: &Lap,
) {
    batches::<D, MANY>(pairs, lap, 1, |pair, id| {
        let bytes = &lap.inline[id as usize % PLACES][..INLINE_BYTES];
        check(pair.post([Work::send_inline(bytes).id(id)]).ok());
    });
}

pub(crate) fn recv<D: Driver, S: Style, const MANY: bool>(
    pairs: &mut [Queue<D>],
    store: &mut Store,
    lap: &Lap,
) {
    let mut supply = S::supply(store);
    batches::<D, MANY>(pairs, lap, BATCH, |pair, first| {
        let batch = (0..BATCH).map(|index| {
            let id = first + index;
            Recv::new(supply.take(id, BUFFER)).id(id)
        });
        check(pair.post_recv(batch).ok());
    });
}

/// Reaps a lap, and returns the sum of its ids and lengths.
pub(crate) fn reap<D: Driver, S: Style>(
    cq: &mut Cq<D, BUFFER>,
    store: &mut Store,
    lap: &Lap,
) -> u64 {
    let (mut sum, mut supply) = (0, S::supply(store));
    for _ in 0..(lap.end_id - lap.first_id) as usize / POLL {
        let reaped = cq.poll_at_most(POLL, |done| {
            check(done.is_ok().then_some(()));
            sum += done.id() + done.bytes() as u64;
            supply.take_back(done);
        });
        check((reaped == Ok(POLL)).then_some(()));
    }
    sum
}
