//! Posting a batch of sends: finding room, and ringing the doorbell once.

#![expect(unsafe_code, reason = "a request is written only inside the window")]

use core::hint::cold_path;

use super::writer::{Descriptor, Writer};
use super::{bound, conclude, lone};
use crate::locals::Finally;
use crate::verbs::backend::{Driver, SendRing};
use crate::verbs::queue::close_gate::CloseGate;
use crate::verbs::queue::{Producer, UntypedPair, Work};
use crate::verbs::types::{PairState, PairType, PostError, Rejected};

/// A request that is refused comes back, with the reason.
type Put<'a, T, const N: usize> = Result<(), (PostError, Work<'a, T, N>)>;

/// What a post knows when it comes to ring the doorbell.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    /// The pair has no BlueFlame.
    Plain,
    /// There is one request, which BlueFlame can carry.
    Lone,
    Batch,
}

impl<D: Driver> UntypedPair<D> {
    /// `T` is the pair's type, and `N` the size of buffer that its CQ was made for. With `signal`,
    /// the last request asks for a CQ entry.
    #[inline(always)]
    pub(in crate::verbs::queue) fn post_sends<'a, I, T: PairType, const N: usize>(
        &mut self,
        mut batch: I,
        signal: bool,
    ) -> Result<(), Rejected<I>>
    where
        I: Iterator<Item = Work<'a, T, N>>,
    {
        let mut posted = 0;
        if let Some(work) = lone(&mut batch) {
            if let Err(stopped) = self.post_lone(work, signal) {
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

    /// Marks the close gate until the result is run, and says what `look` then found there.
    #[inline(always)]
    fn begin_ringing(
        &mut self,
        look: impl FnOnce(&CloseGate, &Producer<D::SendRing>) -> bool,
    ) -> (Finally<&mut Self, impl FnMut(&mut &mut Self)>, bool) {
        let found = self
            .tracker
            .gate
            .begin_ringing(|gate| look(gate, &self.send));
        let end = |pair: &mut &mut Self| pair.tracker.gate.end_ringing();
        (Finally::new(self, end), found)
    }

    /// None of the caller's code runs during this, so one look at the gate serves both to find room
    /// and to ring the doorbell.
    #[inline(always)]
    fn post_lone<'a, T: PairType, const N: usize>(
        &mut self,
        work: Work<'a, T, N>,
        signal: bool,
    ) -> Put<'a, T, N> {
        let (mut pair, is_plain) =
            self.begin_ringing(|gate, send| gate.admits(send.next, send.plain_end));
        // SAFETY: the gate is marked, and has just been looked at.
        let posted = unsafe { pair.put_lone(work, signal, is_plain) };
        pair.run();
        posted
    }

    /// # Safety
    ///
    /// The gate is marked, and `is_plain` only if it then admitted a request before `plain_end`.
    #[inline(always)]
    unsafe fn put_lone<'a, T: PairType, const N: usize>(
        &mut self,
        work: Work<'a, T, N>,
        signal: bool,
        is_plain: bool,
    ) -> Put<'a, T, N> {
        if !is_plain {
            cold_path();
            if let Err(cause) = self.find_send_room() {
                return Err((cause, work));
            }
            if self.blueflame.is_some() {
                // SAFETY: the window has room.
                return unsafe { self.put_and_finish(work, signal, Ending::Lone) };
            }
        }
        // SAFETY: the window has room.
        unsafe { self.put_and_finish(work, signal, Ending::Plain) }
    }

    /// # Safety
    ///
    /// The window has room, and the gate is marked and was found open since.
    #[inline(always)]
    unsafe fn put_and_finish<'a, T: PairType, const N: usize>(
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

    /// Writes a batch, and hands over all of it but the `last` descriptor.
    #[inline(always)]
    fn put_sends<'a, T: PairType, const N: usize>(
        &mut self,
        batch: &mut impl Iterator<Item = Work<'a, T, N>>,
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
                let (descriptor, entries) = unsafe { writer.put_by_kind(work) }?;
                // SAFETY: `last` was written just before it.
                unsafe { writer.follow(last, descriptor) };
                if entries > 1 {
                    break;
                }
            }
        }
        for work in batch {
            if let Err(cause) = self.find_send_room() {
                return Err((cause, work));
            }
            let mut writer = Writer::new(self);
            // SAFETY: the window has room, and `last` was written just before.
            unsafe {
                let (descriptor, _) = writer.put(work, false)?;
                writer.follow(last, descriptor);
            }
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

    /// Hands the card every request that has been written, and rings its doorbell.
    ///
    /// # Safety
    ///
    /// `last` is the last of them, and the only one that has not been handed over. The gate is
    /// marked, and was found open since.
    #[inline(always)]
    unsafe fn finish(&mut self, last: Descriptor<D>, signal: bool, ending: Ending) {
        let (ring, head) = (&self.send.ring, self.send.head());
        // SAFETY: the caller's promise.
        unsafe {
            if signal {
                ring.signal(last);
                self.send.shadow.signal(ring.position(last));
            }
            ring.hand_over(&self.doorbells, last);
            match &mut self.blueflame {
                Some(register) if ending != Ending::Plain => ring.ring_blueflame(
                    &self.doorbells,
                    register,
                    head,
                    last,
                    ending == Ending::Lone,
                ),
                _ => ring.ring_doorbell(&self.doorbells, head, last),
            }
        }
    }

    #[inline(always)]
    fn find_send_room(&mut self) -> Result<(), PostError> {
        match self.has_room(&self.send, 1) {
            true => Ok(()),
            false => self.open_send_window(),
        }
    }

    #[cold]
    #[inline(never)]
    fn open_send_window(&mut self) -> Result<(), PostError> {
        self.check_open(matches!(
            self.state,
            PairState::ReadyToSend | PairState::Error
        ))?;
        self.send
            .open_window(&self.tracker.send, self.spec.grant.reserved.send)?;
        self.send.ring.start_lap(self.send.lap);
        if self.blueflame.is_none() {
            self.send.plain_end = self.send.end;
        }
        Ok(())
    }
}
