//! Posting receives, on a pair's own queue or on a shared one.

#![expect(
    unsafe_code,
    reason = "a receive is written only to a free entry that holds it"
)]

use super::{bound, conclude, listed, lone, reject_if};
use crate::locals::{Cached, Finally};
use crate::verbs::backend::{Driver, PairSpec, Position, RecvRing, RingCounter};
use crate::verbs::memory::{Domain, Reach};
use crate::verbs::queue::shadow::ShadowEntries;
use crate::verbs::queue::{PairTracker, Producer, Recv, UntypedPair, UntypedSrq};
use crate::verbs::types::{PairState, PostError, Rejected, SCATTERED_BYTES};

/// A receive that is refused comes back, with the reason.
type Put<'a, const N: usize> = Result<(), (PostError, Recv<'a, N>)>;

/// What a ring takes.
#[derive(Clone, Copy)]
struct RecvRules<'p> {
    reach: Reach<'p>,
    parts: u32,
    scatters: bool,
}

impl<'p> RecvRules<'p> {
    #[inline(always)]
    fn of(spec: &PairSpec, tracker: &'p PairTracker, domain: &'p Domain) -> Self {
        Self {
            reach: tracker.reach(domain),
            parts: spec.grant.recv.granted_sge,
            scatters: spec.scatters,
        }
    }
}

impl<D: Driver> UntypedPair<D> {
    /// `N` is the size of buffer that the pair's CQ was made for.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(in crate::verbs::queue) fn post_recvs<'a, I, const N: usize>(
        &mut self,
        mut batch: I,
    ) -> Result<(), Rejected<I>>
    where
        I: Iterator<Item = Recv<'a, N>>,
    {
        let start = self.recv.head();
        let mut pair = Finally::new(
            &mut *self,
            #[inline(always)]
            |pair| {
                let head = pair.recv.head();
                if head != start {
                    // SAFETY: the entries were just written.
                    unsafe { pair.recv.ring.update_record(&pair.doorbells, head) };
                }
            },
        );
        let stopped = pair.put_recvs(&mut batch).err();
        pair.run();
        let posted = self.recv.head().since(start) as u32;
        conclude(stopped, self.tracker.gate.is_open(), posted, batch)
    }

    #[inline(always)]
    fn put_recvs<'a, const N: usize>(
        &mut self,
        batch: &mut impl Iterator<Item = Recv<'a, N>>,
    ) -> Put<'a, N> {
        if let Some(recv) = lone(batch) {
            self.put_recv(recv)?;
        } else if let Some(count) = bound(batch)
            && (self.has_room(&self.recv, count)
                || self.open_recv_window().is_ok() && self.has_room(&self.recv, count))
        {
            let Producer { ring, shadow, .. } = self.recv;
            let rules = RecvRules::of(&self.spec, &self.tracker, &self.domain);
            let mut next = Cached::new(&mut self.recv.next);
            let has_ended = ring.specialise(
                #[inline(always)]
                |ring| {
                    for _ in 0..count {
                        let Some(recv) = batch.next() else {
                            return Ok(true);
                        };
                        // SAFETY: the window has an entry for each.
                        unsafe { put(&ring, shadow, *next, rules, recv) }?;
                        *next = next.plus(1);
                    }
                    Ok(false)
                },
            )?;
            if has_ended {
                return Ok(());
            }
        }
        for recv in batch {
            self.put_recv(recv)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn put_recv<'a, const N: usize>(&mut self, recv: Recv<'a, N>) -> Put<'a, N> {
        if !self.has_room(&self.recv, 1)
            && let Err(cause) = self.open_recv_window()
        {
            return Err((cause, recv));
        }
        // SAFETY: it has room now.
        unsafe { self.put_recv_in_window(recv) }
    }

    /// # Safety
    ///
    /// The window has room.
    #[inline(always)]
    pub(super) unsafe fn put_recv_in_window<'a, const N: usize>(
        &mut self,
        recv: Recv<'a, N>,
    ) -> Put<'a, N> {
        let Producer {
            ring, shadow, next, ..
        } = self.recv;
        // SAFETY: the caller's promise.
        unsafe {
            put(
                &ring,
                shadow,
                next,
                RecvRules::of(&self.spec, &self.tracker, &self.domain),
                recv,
            )
        }?;
        self.recv.next = next.plus(1);
        Ok(())
    }

    #[cold]
    #[inline(never)]
    pub(super) fn open_recv_window(&mut self) -> Result<(), PostError> {
        self.check_open(self.state != PairState::Reset)?;
        reject_if(self.spec.srq.is_some(), PostError::SharedReceives)?;
        reject_if(
            self.spec.grant.reserved.recv == 0,
            PostError::NoReceiveQueue,
        )?;
        self.recv
            .open_window(&self.tracker.recv, self.spec.grant.reserved.recv)
    }
}

/// Checks a receive, and writes its descriptor and its shadow entry.
///
/// # Safety
///
/// The caller is the ring's producer, and the entry at `at` is free. The `rules` are its own.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn put<'a, const N: usize>(
    ring: &impl RecvRing,
    shadow: ShadowEntries,
    at: Position,
    rules: RecvRules<'_>,
    recv: Recv<'a, N>,
) -> Put<'a, N> {
    if let Err(cause) = recv.data.check_within(rules.reach) {
        return Err((cause, recv));
    }
    // The poll would not know where else to copy a message to.
    if !(recv.data.is_whole_buffer() && N >= SCATTERED_BYTES) && rules.scatters {
        return Err((PostError::NotWholeBuffer, recv));
    }
    // SAFETY: the caller's promise. An entry holds the granted segments, and at least one.
    unsafe {
        if recv.data.is_one_segment() {
            ring.write(at, &[recv.data.segment()]);
        } else {
            match listed(&recv.data, rules.parts) {
                Ok(segments) => ring.write(at, segments),
                Err(cause) => return Err((cause, recv)),
            }
        }
        shadow.fill_recv(at, recv.id, recv.data);
    }
    Ok(())
}

impl<D: Driver> UntypedSrq<D> {
    /// `N` is the size of buffer that the queue's CQ was made for.
    #[inline]
    pub(in crate::verbs::queue) fn post_recvs<'a, I, const N: usize>(
        &mut self,
        mut batch: I,
    ) -> Result<(), Rejected<I>>
    where
        I: Iterator<Item = Recv<'a, N>>,
    {
        let start = self.posted;
        let mut srq = Finally::new(&mut *self, |srq| {
            if srq.posted != start {
                let head = RingCounter::ZERO.plus(srq.posted);
                // SAFETY: the entries were just written.
                unsafe { srq.ring.update_record(&srq.doorbells, head) };
            }
        });
        let stopped = batch.try_for_each(|recv| srq.put(recv)).err();
        srq.run();
        let posted = self.posted.wrapping_sub(start);
        conclude(stopped, self.table_entry.gate.is_open(), posted, batch)
    }

    #[inline(always)]
    fn put<'a, const N: usize>(&mut self, recv: Recv<'a, N>) -> Put<'a, N> {
        if !self.table_entry.gate.is_open() {
            return Err((PostError::Stale, recv));
        }
        if let Err(cause) = recv.data.check_within(self.table_entry.reach(&self.domain)) {
            return Err((cause, recv));
        }
        let Some([index, next]) = self.tracker.next_two(self.posted, self.depth) else {
            return Err((PostError::Full { depth: self.depth }, recv));
        };
        let at = Position::FIRST.plus(index.into());
        // SAFETY: we are the producer, the entry is free, and it holds `sge` segments.
        unsafe {
            if recv.data.is_one_segment() {
                self.ring.write_linked(at, next, &[recv.data.segment()]);
            } else {
                match listed(&recv.data, self.sge) {
                    Ok(segments) => self.ring.write_linked(at, next, segments),
                    Err(cause) => return Err((cause, recv)),
                }
            }
            self.tracker.fill(at, recv.id, recv.data);
        }
        self.posted = self.posted.wrapping_add(1);
        Ok(())
    }
}
