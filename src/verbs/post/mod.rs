//! Posting. All of it is inlined into the caller, where most checks fold away.

mod recv;
mod send;

use core::hint::cold_path;

use super::backend::Segment;
use super::books::{Ledger, Phase, Slots};
use super::counter::Counter;
use super::data::MOST_BYTES;
use super::public::{Data, Driver, Pair, PairType, PostError, Rejected};

/// The posting side of one ring.
pub(super) struct Producer<R> {
    ring: R,
    slots: Slots,
    head: Counter,
    /// A request may start at any counter before this. It lags behind the poll until it is reached.
    limit: Counter,
    /// The reservation, plus every entry so far that was not the first of its request. Requests
    /// are what is limited: that many of the largest size always fit the ring.
    allowance: u32,
}

impl<R> Producer<R> {
    pub(super) fn new(ring: R, ledger: &Ledger, reserved: u32) -> Self {
        Self {
            ring,
            slots: ledger.slots,
            head: Counter::ZERO,
            limit: Counter::ZERO,
            allowance: reserved,
        }
    }

    /// Sends the next post down the slow path, which looks at the pair's state.
    pub(super) fn pause(&mut self) {
        self.limit = self.head;
    }

    fn catch_up(
        &mut self,
        ledger: &Ledger,
        head: Counter,
        depth: u32,
    ) -> Result<Counter, PostError> {
        let limit = ledger.reaped().plus(self.allowance);
        if limit.since(head) <= 0 {
            return Err(PostError::Full { depth });
        }
        self.limit = limit;
        Ok(limit)
    }
}

/// The request at which a batch stopped.
struct Stop<R> {
    cause: PostError,
    posted: u32,
    request: R,
}

impl<D: Driver, T: PairType, const N: usize> Pair<D, T, N> {
    #[inline(always)]
    fn unless_stale(&self, head: Counter, limit: Counter) -> Counter {
        if self.epoch.is_over() {
            cold_path();
            return head;
        }
        limit
    }

    fn check_open(&self, state_allows: bool) -> Result<(), PostError> {
        reject_if(self.epoch.is_over(), PostError::Stale)?;
        reject_if(!state_allows, PostError::NotReady(self.state))?;
        reject_if(!self.books.is_in(Phase::Live), PostError::Draining)
    }
}

#[inline(always)]
fn reject_if(condition: bool, cause: PostError) -> Result<(), PostError> {
    if condition {
        cold_path();
        return Err(cause);
    }
    Ok(())
}

/// The segments of data that is a list, or empty.
#[inline(always)]
fn listed<'a, const N: usize>(
    data: &'a Data<'_, N>,
    most: u32,
) -> Result<&'a [Segment], PostError> {
    let (list, parts) = (data.listed(), data.listed().len() as u32);
    reject_if(data.len > MOST_BYTES, PostError::OutOfBounds)?;
    reject_if(parts > most, PostError::TooManyParts { parts, most })?;
    Ok(list)
}

/// The request of a batch of one. The compiler sees into it only if there is no loop around it.
#[inline(always)]
fn lone<I: Iterator>(batch: &mut I) -> Option<I::Item> {
    if batch.size_hint().1 == Some(1) {
        batch.next()
    } else {
        None
    }
}

#[inline(always)]
fn conclude<I: Iterator>(stop: Option<Stop<I::Item>>, rest: I) -> Result<(), Rejected<I>> {
    match stop {
        None => Ok(()),
        Some(Stop {
            cause,
            posted,
            request,
        }) => Err(Rejected {
            cause,
            posted,
            request: Some(request),
            rest,
        }),
    }
}
