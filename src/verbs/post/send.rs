//! Posting to the send queue.

use core::hint::cold_path;
use core::mem::{self, ManuallyDrop};

use super::writer::{Descriptor, Writer};
use super::{Producer, bound, conclude, lone};
use crate::locals::Finally;
use crate::verbs::backend::SendRing;
use crate::verbs::gate::Gate;
use crate::{Driver, Pair, PairState, PairType, PostError, Rejected, Work};

/// A request that is refused comes back, with the reason.
type Put<'a, T, const N: usize> = Result<(), (PostError, Work<'a, T, N>)>;

/// What a post knows when it comes to tell the card.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    /// The pair has no BlueFlame.
    Plain,
    Lone,
    Batch,
}

impl<D: Driver, T: PairType, const N: usize> Pair<D, T, N> {
    /// Posts a batch of requests under one doorbell. Their memory moves into the queue, and each
    /// comes back from the CQ's poll.
    ///
    /// The last request asks for a CQ entry, which completes those before it too. If the
    /// iterator panics, the batch ends there.
    ///
    /// A posted buffer is out of reach until then:
    ///
    /// ```compile_fail,E0382
    /// # use bluebell::*;
    /// fn touch<D: Driver>(pair: &mut Pair<D, Rc, 64>, mut buffer: Buffer<64>) {
    ///     let _ = pair.post([Work::send(buffer)]);
    ///     buffer[0] = 1;
    /// }
    /// ```
    ///
    /// And a pair takes only what its type can do:
    ///
    /// ```compile_fail,E0271
    /// # use bluebell::*;
    /// fn read<D: Driver>(pair: &mut Pair<D, Uc, 64>, buffer: Buffer<64>, from: Remote) {
    ///     let _ = pair.post([Work::read(buffer, from)]);
    /// }
    /// ```
    #[inline(always)]
    pub fn post<'a, I>(&mut self, batch: I) -> Result<(), Rejected<I::IntoIter>>
    where
        I: IntoIterator<Item = Work<'a, T, N>>,
    {
        self.post_sends(batch.into_iter(), true)
    }

    /// Like [`Self::post`], but without asking for a CQ entry: the requests come back with the next
    /// one that does. A request that fills the queue always asks, so that it cannot stay full.
    #[inline(always)]
    pub fn post_unsignalled<'a, I>(&mut self, batch: I) -> Result<(), Rejected<I::IntoIter>>
    where
        I: IntoIterator<Item = Work<'a, T, N>>,
    {
        self.post_sends(batch.into_iter(), false)
    }

    #[inline(always)]
    fn post_sends<'a, I>(&mut self, mut batch: I, signal: bool) -> Result<(), Rejected<I>>
    where
        I: Iterator<Item = Work<'a, T, N>>,
    {
        let mut posted = 0;
        if let Some(work) = lone(&mut batch) {
            if let Err(stopped) = self.post_one(work, signal) {
                return conclude(Some(stopped), true, 0, batch);
            }
            // Its size was only a hint. Where the compiler sees that it was right, the rest goes.
            posted = 1;
        }

        let (start, mut was_open) = (self.send.requests(), true);
        let mut posting = Finally::new(
            (&mut *self, None),
            #[inline(always)]
            |(pair, last)| {
                if let Some(last) = *last {
                    // SAFETY: it is the latest of those just written.
                    was_open = unsafe { pair.finish_batch(last, signal) };
                }
            },
        );
        let (pair, last) = &mut *posting;
        let stopped = pair.put_sends(&mut batch, last).err();
        posting.run();
        posted += self.send.requests().since(start) as u32;
        conclude(stopped, was_open, posted, batch)
    }

    /// Marks the gate until the result is run, and says what `look` then found there.
    #[inline(always)]
    fn begin_ringing(
        &mut self,
        look: impl FnOnce(&Gate, &Producer<D::SendRing>) -> bool,
    ) -> (Finally<&mut Self, impl FnMut(&mut &mut Self)>, bool) {
        let found = self.books.gate.begin_ringing(|gate| look(gate, &self.send));
        let end = |pair: &mut &mut Self| pair.books.gate.end_ringing();
        (Finally::new(self, end), found)
    }

    #[inline(always)]
    fn post_one<'a>(&mut self, work: Work<'a, T, N>, signal: bool) -> Put<'a, T, N> {
        let (mut pair, is_admitted) =
            self.begin_ringing(|gate, send| gate.admits(send.next, send.plain_end));
        // SAFETY: the gate is marked, and has just been looked at.
        let posted = unsafe { pair.put_one(work, signal, is_admitted) };
        pair.run();
        posted
    }

    /// # Safety
    ///
    /// The gate is marked, and `is_admitted` only if it then admitted a plain request.
    #[inline(always)]
    unsafe fn put_one<'a>(
        &mut self,
        work: Work<'a, T, N>,
        signal: bool,
        is_admitted: bool,
    ) -> Put<'a, T, N> {
        if !is_admitted {
            cold_path();
            if let Err(cause) = self.send_window() {
                return Err((cause, work));
            }
            if D::SPECIALISES && self.flame.is_some() {
                let work = ManuallyDrop::new(work);
                // SAFETY: the window is open, and `work` is kept only if its copy is forgotten.
                let posted = unsafe { self.post_by_flame(work.duplicate(), signal) };
                return posted.map_err(|cause| (cause, ManuallyDrop::into_inner(work)));
            }
        }
        // SAFETY: the window is open.
        unsafe { self.put_and_finish(work, signal, Ending::Plain) }
    }

    /// A request that is refused is forgotten.
    ///
    /// # Safety
    ///
    /// The window has room.
    #[inline(never)]
    unsafe fn post_by_flame(
        &mut self,
        work: Work<'_, T, N>,
        signal: bool,
    ) -> Result<(), PostError> {
        // SAFETY: the caller's promise.
        unsafe { self.put_and_finish(work, signal, Ending::Lone) }.map_err(|(cause, work)| {
            mem::forget(work);
            cause
        })
    }

    /// # Safety
    ///
    /// The window has room.
    #[inline(always)]
    unsafe fn put_and_finish<'a>(
        &mut self,
        work: Work<'a, T, N>,
        signal: bool,
        ending: Ending,
    ) -> Put<'a, T, N> {
        // SAFETY: the caller's promise, and no other descriptor waits.
        unsafe {
            let (last, _) = Writer::new(self).put(work, signal)?;
            self.finish(last, !signal && self.send.is_full(), ending);
        }
        Ok(())
    }

    /// Returns whether the card was still open, and so has been told of the batch.
    ///
    /// # Safety
    ///
    /// `last` is as for [`Self::finish`].
    #[inline(always)]
    unsafe fn finish_batch(&mut self, last: Descriptor<D>, signal: bool) -> bool {
        let (mut pair, is_open) = self.begin_ringing(|gate, _| gate.is_open());
        if is_open {
            let signal = signal || pair.send.is_full();
            // SAFETY: the caller's promise, and the gate is marked.
            unsafe { pair.finish(last, signal, Ending::Batch) };
        }
        pair.run();
        is_open
    }

    /// Writes a batch, and releases all of it but the `last` descriptor.
    #[inline(always)]
    fn put_sends<'a, I: Iterator<Item = Work<'a, T, N>>>(
        &mut self,
        batch: &mut I,
        last: &mut Option<Descriptor<D>>,
    ) -> Put<'a, T, N> {
        if let Some(count) = bound(batch)
            && (self.has_room(&self.send, count)
                || self.open_send_window().is_ok() && self.has_room(&self.send, count))
        {
            // A batch that fits the window needs no more looks at it.
            let mut writer = Writer::new(self);
            for _ in 0..count {
                let Some(work) = batch.next() else {
                    return Ok(());
                };
                // SAFETY: the window has an entry for each, until one takes several.
                let (descriptor, entries) = unsafe { writer.sort_and_put(work) }?;
                // SAFETY: `last` was written just before it.
                unsafe { writer.follow(last, descriptor) };
                if entries > 1 {
                    break;
                }
            }
        }
        for work in batch {
            self.put_after(last, work)?;
        }
        Ok(())
    }

    /// Writes one request of a batch, whose `last` it becomes.
    #[inline(always)]
    fn put_after<'a>(
        &mut self,
        last: &mut Option<Descriptor<D>>,
        work: Work<'a, T, N>,
    ) -> Put<'a, T, N> {
        if let Err(cause) = self.send_window() {
            return Err((cause, work));
        }
        let mut writer = Writer::new(self);
        // SAFETY: the window is open, and `last` was written just before.
        unsafe {
            let (descriptor, _) = writer.put(work, false)?;
            writer.follow(last, descriptor);
        }
        Ok(())
    }

    /// Hands the card every request that has been written.
    ///
    /// # Safety
    ///
    /// `last` is the last of them, and the only one that is not released. The gate is marked,
    /// and was found open since.
    #[inline(always)]
    unsafe fn finish(&mut self, last: Descriptor<D>, signal: bool, ending: Ending) {
        let ring = &self.send.ring;
        // SAFETY: the caller's promise.
        unsafe {
            if signal {
                ring.signal(last);
                self.send.slots.signal(ring.position(last));
            }
            ring.release(&self.doorbells, last);
            match &mut self.flame {
                Some(flame) if D::SPECIALISES && ending != Ending::Plain => {
                    let (head, lone) = (self.send.head(), ending == Ending::Lone);
                    ring.announce_by_flame(&self.doorbells, flame, head, last, lone);
                }
                _ => ring.announce(&self.doorbells, self.send.head(), last),
            }
        }
    }

    #[inline(always)]
    fn send_window(&mut self) -> Result<(), PostError> {
        if self.has_room(&self.send, 1) {
            return Ok(());
        }
        self.open_send_window()
    }

    #[cold]
    #[inline(never)]
    fn open_send_window(&mut self) -> Result<(), PostError> {
        self.check_open(matches!(
            self.state,
            PairState::ReadyToSend | PairState::Error
        ))?;
        self.send
            .catch_up(&self.books.send, self.spec.grant.reserved.send)?;
        self.send.ring.turn(self.send.lap);
        if self.flame.is_none() {
            self.send.plain_end = self.send.end;
        }
        Ok(())
    }
}
