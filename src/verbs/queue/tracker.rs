//! What a queue pair shares with its CQ: its number, what it has in flight, and whether it has stopped.

#![expect(
    unsafe_code,
    reason = "a request is released only once the card has let go of its pair"
)]

use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::{AtomicBool, AtomicU8};

use super::SrqTracker;
use super::close_gate::CloseGate;
use super::shadow::{ShadowEntries, ShadowEntry, ShadowRing};
use crate::dma::{Epoch, Links, Mapping, Member, MemoryError, Shared, Span};
use crate::sizing::Grant;
use crate::sizing::footprint;
use crate::verbs::backend::PairTag;
use crate::verbs::memory::{Domain, Reach};
use crate::verbs::types::{Kind, PairNumber};

/// How far the poll has got with a pair that was reset or destroyed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::verbs) enum Phase {
    Live,
    /// The card has reset the pair, and has written its last CQ entry.
    Stopped,
    /// The poll has seen that. It reads the entries written before, and then flushes the rest.
    Draining,
    /// The same, for a pair that was already destroyed then. Its index is freed afterwards.
    Leaving,
}

/// The poll's view of a pair. It outlives the [`Pair`](super::Pair), until every request is back.
///
/// All that the poll's fast path reads comes first, in one cache line.
#[repr(C, align(64))]
pub(in crate::verbs) struct PairTracker {
    pub(in crate::verbs) send: ShadowRing,
    pub(in crate::verbs) recv: ShadowRing,
    pub(in crate::verbs) context: u64,
    pub(in crate::verbs) number: PairNumber,
    /// What the pair's CQ entries carry.
    pub(in crate::verbs) pair_tag: PairTag,
    pub(in crate::verbs) gate: CloseGate,
    /// The static memory that the pair's key covers. It is here since a post reads the gate anyway.
    memory: Span,
    /// The shared queue that it takes its receives from, or with `is_srq` that it stands for.
    pub(in crate::verbs) srq: Option<Shared<SrqTracker>>,
    pub(in crate::verbs) is_srq: bool,
    /// A raw pair on mlx5 has no tag to check, and a number that an ordinary pair may have too.
    pub(in crate::verbs) is_anonymous: bool,
    /// Its index in its CQ's table.
    pub(in crate::verbs) table_index: u16,
    /// The CQ entries that the pair has reserved.
    pub(in crate::verbs) reserved: u32,
    phase: AtomicU8,
    /// Like `Phase::Stopped`, but for good. It may be set in any phase.
    pub(in crate::verbs) destroyed: AtomicBool,
    /// It is among the pairs that its CQ's poll has yet to notice.
    pub(in crate::verbs) is_reported: AtomicBool,
    /// The card has said that it holds no more of the shared queue's receives.
    pub(in crate::verbs) has_left_srq: AtomicBool,
    /// For the card's registry.
    links: Links<Self>,
    /// Absent for the tracker that stands at every unused index.
    epoch: Option<Epoch>,
}

impl PairTracker {
    /// A tracker in which nothing is ever in flight.
    pub(in crate::verbs) const fn empty() -> Self {
        Self::with(
            None,
            Span::EMPTY,
            ShadowEntries::NONE,
            ShadowEntries::NONE,
            0,
        )
    }

    const fn with(
        epoch: Option<Epoch>,
        memory: Span,
        send: ShadowEntries,
        recv: ShadowEntries,
        reserved: u32,
    ) -> Self {
        Self {
            send: ShadowRing::new(send),
            recv: ShadowRing::new(recv),
            srq: None,
            is_srq: false,
            number: PairNumber::new(0),
            context: 0,
            pair_tag: PairTag(0),
            is_anonymous: false,
            table_index: 0,
            reserved,
            phase: AtomicU8::new(Phase::Live as u8),
            destroyed: AtomicBool::new(false),
            is_reported: AtomicBool::new(false),
            has_left_srq: AtomicBool::new(false),
            gate: CloseGate::new(),
            memory,
            links: Links::new(),
            epoch,
        }
    }

    #[inline(never)]
    pub(in crate::verbs) fn new(
        mapping: Mapping,
        grant: &Grant,
    ) -> Result<Shared<Self>, MemoryError> {
        let (sends, recvs) = (grant.send.ring_entries, grant.recv.ring_entries);
        Shared::with_table(
            mapping.memory,
            footprint::shadow_ring_bytes(&grant.send, &grant.recv),
            |table| {
                // SAFETY: the table has a shadow entry for each entry of both rings.
                let (send, recv) = unsafe {
                    let recv = table.cast::<ShadowEntry>().add(sends as usize);
                    (
                        ShadowEntries::new(table.cast(), sends),
                        ShadowEntries::new(recv, recvs),
                    )
                };
                Self::with(
                    Some(mapping.epoch),
                    mapping.memory.span(),
                    send,
                    recv,
                    grant.reserved.total(),
                )
            },
        )
    }

    /// The send ring's shadow entries, for a tracker from [`Self::new`]. They start its table, so a
    /// post that has the tracker's address need not load theirs.
    #[inline(always)]
    pub(super) fn send_entries(this: &Shared<Self>) -> ShadowEntries {
        this.send.entries.starting_at(this.table().cast())
    }

    /// Gives a shared receive queue an index in its CQ's table, where it is flushed as a pair is.
    pub(in crate::verbs) fn of_srq(
        mapping: Mapping,
        srq: Shared<SrqTracker>,
        depth: u32,
        table_index: u16,
    ) -> Result<Shared<Self>, MemoryError> {
        let mut tracker = Self::with(
            Some(mapping.epoch),
            mapping.memory.span(),
            ShadowEntries::NONE,
            ShadowEntries::NONE,
            depth,
        );
        (tracker.srq, tracker.is_srq, tracker.table_index) = (Some(srq), true, table_index);
        Shared::new(mapping.memory, tracker)
    }

    /// What its queue, which is of `domain`, may be given.
    #[inline(always)]
    pub(super) fn reach<'a>(&'a self, domain: &'a Domain) -> Reach<'a> {
        Reach {
            memory: &self.memory,
            domain,
        }
    }

    #[inline]
    pub(in crate::verbs) fn is_in(&self, phase: Phase) -> bool {
        self.phase.load(Acquire) == phase as u8
    }

    /// The pair moves from `Live` to `Stopped`, and the poll makes every other move.
    pub(in crate::verbs) fn enter(&self, phase: Phase) {
        self.phase.store(phase as u8, Release);
    }

    /// For the consumer: whether anything is in flight.
    pub(in crate::verbs) fn is_busy(&self) -> bool {
        match &self.srq {
            Some(srq) if self.is_srq => srq.any().is_some(),
            _ => self.send.oldest().or(self.recv.oldest()).is_some(),
        }
    }

    /// A shadow ring that has requests in flight, and their kind.
    ///
    /// # Safety
    ///
    /// The caller is the consumer, and the card has let go of the pair or shared queue. The caller
    /// reaps at least one of the requests before it calls again.
    pub(super) unsafe fn unfinished(&self) -> Option<(&ShadowRing, Kind)> {
        if let (Some(srq), true) = (&self.srq, self.is_srq) {
            // SAFETY: the caller's promise.
            return Some((unsafe { srq.take(srq.any()?) }, Kind::Recv));
        }
        [(&self.send, Kind::Send), (&self.recv, Kind::Recv)]
            .into_iter()
            .find(|(shadow, _)| shadow.oldest().is_some())
    }

    /// For the consumer, once all is flushed: the counters start again, as the card's do.
    pub(in crate::verbs) fn restart(&self) {
        self.send.restart();
        self.recv.restart();
        self.enter(Phase::Live);
    }
}

impl Member for PairTracker {
    fn key(&self) -> u64 {
        u64::from(self.is_anonymous || self.is_srq) << u32::BITS | u64::from(self.number.get())
    }

    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

impl Drop for PairTracker {
    /// Drops what was never polled, unless the card may still have it.
    fn drop(&mut self) {
        if !self.epoch.is_some_and(Epoch::is_over) && !self.destroyed.load(Acquire) {
            return;
        }
        // SAFETY: we are the last owner, and the card has destroyed the queue or been reset. A
        // buffer's size matters only to its use.
        unsafe {
            while let Some((shadow, _)) = self.unfinished() {
                drop(shadow.reap::<0>(shadow.tail(), false));
            }
        }
    }
}
