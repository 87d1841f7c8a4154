//! Posting. All of it is inlined into the caller, where most checks fold away.
//!
//! A debug build calls the largest steps instead, as it does the poll. A copy of them for each post in
//! a function takes minutes to compile.

mod batching;
mod recv;
mod send;
mod writer;

use core::hint::cold_path;

pub(crate) use batching::BatchingPair;
pub(in crate::verbs) use writer::SendRules;

use crate::verbs::backend::{Driver, Position, RingCounter};
use crate::verbs::memory::{Data, MOST_BYTES};
use crate::verbs::queue::shadow::{ShadowEntries, ShadowRing};
use crate::verbs::queue::{Phase, UntypedPair};
use crate::verbs::types::{PostError, Rejected, Segment};

/// The posting side of one ring.
///
/// It posts inside a window: free entries that do not wrap the ring. So a request costs one
/// comparison, and only at the window's end does it look at the poll's progress and the pair's state.
///
/// What a lone send reads comes first.
#[repr(C)]
pub(in crate::verbs) struct Producer<R> {
    /// Where the next request starts. After a long request it may be past the ring's end.
    next: Position,
    /// The counter of the ring's first entry.
    lap: RingCounter,
    /// A request may start at any counter before this. It lags behind the poll, as the window does.
    limit: RingCounter,
    ring: R,
    /// The window's end. A lone send finds it in the close gate.
    end: Position,
    /// The reservation, plus every entry so far that was not the first of its request. Requests
    /// are what is limited: that many of the largest size always fit the ring.
    allowance: u32,
    shadow: ShadowEntries,
}

impl<R> Producer<R> {
    pub(in crate::verbs) fn new(ring: R, shadow: &ShadowRing, reserved: u32) -> Self {
        Self {
            ring,
            shadow: shadow.entries,
            next: Position::FIRST,
            end: Position::FIRST,
            lap: RingCounter::ZERO,
            limit: RingCounter::ZERO,
            allowance: reserved,
        }
    }

    #[inline(always)]
    fn head(&self) -> RingCounter {
        self.lap.at(self.next)
    }

    /// A count that goes up by one with each request, however long.
    #[inline(always)]
    fn requests(&self) -> RingCounter {
        self.head().plus(self.allowance.wrapping_neg())
    }

    /// Whether it was full when it last looked at the poll's progress.
    #[inline(always)]
    fn is_full(&self) -> bool {
        self.limit.since(self.head()) <= 0
    }

    /// Opens the next window.
    #[inline(always)]
    fn open_window(&mut self, shadow: &ShadowRing, depth: u32) -> Result<(), PostError> {
        let (head, mask) = (self.head(), self.shadow.mask);
        self.limit = shadow.reaped().plus(self.allowance);
        let room = self.limit.since(head);
        reject_if(room <= 0, PostError::Full { depth })?;
        (self.lap, self.next) = (head.lap(mask), head.position(mask));
        let ring_end = Position::FIRST.plus(mask.entries());
        self.end = ring_end.min(self.next.plus(room.cast_unsigned()));
        Ok(())
    }
}

impl<D: Driver> UntypedPair<D> {
    /// Sends the next post down the slow path, which looks at the pair's state.
    pub(in crate::verbs) fn pause(&mut self) {
        (self.send.end, self.recv.end) = (Position::FIRST, Position::FIRST);
        self.tracker.gate.admit_until(Position::FIRST);
    }

    /// Whether the window of one of our rings has that many entries, at least one.
    #[inline(always)]
    fn has_room<R>(&self, producer: &Producer<R>, entries: u32) -> bool {
        let last = producer.next.plus(entries - 1);
        last < producer.end && self.tracker.gate.is_open()
    }

    #[inline(always)]
    fn check_open(&self, state_allows: bool) -> Result<(), PostError> {
        reject_if(!self.tracker.gate.is_open(), PostError::Stale)?;
        reject_if(!state_allows, PostError::NotReady(self.state))?;
        reject_if(!self.tracker.is_in(Phase::Live), PostError::Draining)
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

/// The request of a batch that says it has just one. Posting it outside any loop lets the compiler
/// see which operation it is.
#[inline(always)]
fn lone<I: Iterator>(batch: &mut I) -> Option<I::Item> {
    if batch.size_hint().1 == Some(1) {
        batch.next()
    } else {
        None
    }
}

/// The most requests that a batch says it has, unless that is none or more than any ring takes.
#[inline(always)]
fn bound(batch: &impl Iterator) -> Option<u32> {
    let most = u16::try_from(batch.size_hint().1?).ok()?;
    (most > 0).then_some(most.into())
}

/// The outcome of a batch, which `stopped` at a request or else fails only if the card was closed
/// before it had heard of those that were `posted`.
#[inline(always)]
fn conclude<I: Iterator>(
    stopped: Option<(PostError, I::Item)>,
    was_open: bool,
    posted: u32,
    rest: I,
) -> Result<(), Rejected<I>> {
    let (cause, request) = match stopped {
        None if was_open || posted == 0 => return Ok(()),
        None => (PostError::Stale, None),
        Some((cause, request)) => (cause, Some(request)),
    };
    Err(Rejected {
        cause,
        posted,
        request,
        rest,
    })
}
