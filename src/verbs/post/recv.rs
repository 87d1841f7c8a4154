//! Posting to the receive queue.

use core::iter;
use core::sync::atomic::Ordering::Release;

use super::{Producer, Stop, conclude, listed, lone};
use crate::verbs::backend::RecvRing;
use crate::verbs::books::Slot;
use crate::verbs::counter::{Counter, Position};
use crate::{Driver, Pair, PairState, PairType, PostError, Recv, Rejected};

impl<D: Driver, T: PairType, const N: usize> Pair<D, T, N> {
    /// Posts a batch of receives. Post some before connecting, or the first message finds none.
    #[inline(always)]
    pub fn post_recv<'a, I>(&mut self, batch: I) -> Result<(), Rejected<I::IntoIter>>
    where
        I: IntoIterator<Item = Recv<'a, N>>,
    {
        let mut batch = batch.into_iter();
        let filled = match lone(&mut batch) {
            Some(recv) => self.fill_recvs::<true>(&mut iter::once(recv)),
            None => self.fill_recvs::<false>(&mut batch),
        };
        conclude(filled, batch)
    }

    #[inline(always)]
    fn fill_recvs<'a, const LONE: bool>(
        &mut self,
        batch: &mut impl Iterator<Item = Recv<'a, N>>,
    ) -> Option<Stop<Recv<'a, N>>> {
        let Producer {
            ring,
            slots,
            head: start,
            limit,
            ..
        } = self.recv;
        let (mut head, mut limit) = (start, self.unless_stale(start, limit));

        let stopped = loop {
            let Some(recv) = batch.next() else { break None };
            if head == limit {
                match self.recv_room(head) {
                    Ok(more) => limit = more,
                    Err(cause) => break Some((cause, recv)),
                }
            }
            // SAFETY: the head is before the limit, so the entry and its slot are ours.
            unsafe {
                if let Err(cause) = self.write_recv(&ring, slots.position(head), &recv) {
                    break Some((cause, recv));
                }
                slots.at(head).write(Slot {
                    id: recv.id,
                    held: recv.data.into_held(),
                });
            }
            head = head.plus(1);
            if LONE {
                break None;
            }
        };

        if head != start {
            self.recv.head = head;
            self.books.recv.head.store(head, Release);
            // SAFETY: the entries were just written.
            unsafe { ring.announce(&self.doorbells, head) };
        }
        stopped.map(|(cause, request)| Stop {
            cause,
            posted: head.since(start) as u32,
            request,
        })
    }

    /// # Safety
    ///
    /// The entry at `at` is free.
    #[inline(always)]
    unsafe fn write_recv(
        &self,
        ring: &D::RecvRing,
        at: Position,
        recv: &Recv<'_, N>,
    ) -> Result<(), PostError> {
        let data = &recv.data;
        // SAFETY: the caller's promise. An entry holds the granted segments, and at least one.
        unsafe {
            if data.is_one_segment() {
                ring.write(at, &[data.segment()]);
            } else {
                ring.write(at, listed(data, self.spec.grant.recv.granted_sge)?);
            }
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn recv_room(&mut self, head: Counter) -> Result<Counter, PostError> {
        self.check_open(self.state != PairState::Reset)?;
        self.recv
            .catch_up(&self.books.recv, head, self.spec.grant.reserved.recv)
    }
}
