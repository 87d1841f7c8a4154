//! Posting to the receive queue.

use super::{Producer, bound, conclude, listed, lone, reject_if};
use crate::locals::{Cached, Finally};
use crate::verbs::backend::{PairSpec, RecvRing, SCATTERED_BYTES};
use crate::verbs::counter::Position;
use crate::verbs::ledger::Slots;
use crate::{Driver, Pair, PairState, PairType, PostError, Recv, Rejected};

/// A receive that is refused comes back, with the reason.
type Put<'a, const N: usize> = Result<(), (PostError, Recv<'a, N>)>;

/// What a ring takes.
#[derive(Clone, Copy)]
struct Rules {
    parts: u32,
    scatters: bool,
}

impl Rules {
    #[inline(always)]
    fn of(spec: &PairSpec) -> Self {
        Self {
            parts: spec.grant.recv.granted_sge,
            scatters: spec.scatters,
        }
    }
}

impl<D: Driver, T: PairType, const N: usize> Pair<D, T, N> {
    /// Posts a batch of receives. Post some before connecting, or the first message finds none.
    #[inline(always)]
    pub fn post_recv<'a, I>(&mut self, batch: I) -> Result<(), Rejected<I::IntoIter>>
    where
        I: IntoIterator<Item = Recv<'a, N>>,
    {
        let (mut batch, start) = (batch.into_iter(), self.recv.head());
        let mut pair = Finally::new(
            &mut *self,
            #[inline(always)]
            |pair| {
                let head = pair.recv.head();
                if head != start {
                    // SAFETY: the entries were just written.
                    unsafe { pair.recv.ring.announce(&pair.doorbells, head) };
                }
            },
        );
        let stopped = pair.put_recvs(&mut batch).err();
        pair.run();
        let posted = self.recv.head().since(start) as u32;
        conclude(stopped, self.books.gate.is_open(), posted, batch)
    }

    #[inline(always)]
    fn put_recvs<'a>(&mut self, batch: &mut impl Iterator<Item = Recv<'a, N>>) -> Put<'a, N> {
        if let Some(recv) = lone(batch) {
            self.put_recv(recv)?;
        } else if let Some(count) = bound(batch)
            && (self.has_room(&self.recv, count)
                || self.open_recv_window().is_ok() && self.has_room(&self.recv, count))
        {
            let Producer { ring, slots, .. } = self.recv;
            let rules = Rules::of(&self.spec);
            let mut next = Cached::new(&mut self.recv.next);
            for _ in 0..count {
                let Some(recv) = batch.next() else {
                    return Ok(());
                };
                // SAFETY: the window has an entry for each.
                unsafe { put(&ring, slots, *next, rules, recv) }?;
                *next = next.plus(1);
            }
        }
        for recv in batch {
            self.put_recv(recv)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn put_recv<'a>(&mut self, recv: Recv<'a, N>) -> Put<'a, N> {
        if !self.has_room(&self.recv, 1)
            && let Err(cause) = self.open_recv_window()
        {
            return Err((cause, recv));
        }
        let Producer {
            ring, slots, next, ..
        } = self.recv;
        // SAFETY: `next` is inside the window.
        unsafe { put(&ring, slots, next, Rules::of(&self.spec), recv) }?;
        self.recv.next = next.plus(1);
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn open_recv_window(&mut self) -> Result<(), PostError> {
        self.check_open(self.state != PairState::Reset)?;
        reject_if(self.spec.srq.is_some(), PostError::SharedReceives)?;
        reject_if(
            self.spec.grant.reserved.recv == 0,
            PostError::NoReceiveQueue,
        )?;
        self.recv
            .catch_up(&self.books.recv, self.spec.grant.reserved.recv)
    }
}

/// Checks a receive, and writes its descriptor and its slot.
///
/// # Safety
///
/// The caller is the ring's producer, and the entry at `at` is free. The `rules` are its own.
#[inline(always)]
unsafe fn put<'a, const N: usize>(
    ring: &impl RecvRing,
    slots: Slots,
    at: Position,
    rules: Rules,
    recv: Recv<'a, N>,
) -> Put<'a, N> {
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
        slots.fill_recv(at, recv.id, recv.data);
    }
    Ok(())
}
