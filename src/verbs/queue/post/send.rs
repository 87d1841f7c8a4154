//! Posting a batch of sends: finding room, and ringing the doorbell once.

#![expect(unsafe_code, reason = "a request is written only inside the window")]

use core::hint::cold_path;
use core::ptr;

use super::writer::{Place, Writer};
use super::{bound, conclude, lone};
use crate::locals::Finally;
use crate::verbs::backend::{Descriptor, Driver, SendRing};
use crate::verbs::queue::close_gate::CloseGate;
use crate::verbs::queue::{PairTracker, UntypedPair, Work};
use crate::verbs::types::{PairState, PairType, PostError, Rejected};

/// A request that is refused comes back, with the reason.
type Put<'a, T, const N: usize> = Result<(), (PostError, Work<'a, T, N>)>;

/// What a post knows when it comes to ring the doorbell.
#[derive(Clone, Copy, PartialEq)]
enum Ending {
    /// The pair has no BlueFlame.
    Plain,
    /// There is one request, which BlueFlame can carry if the pair has it.
    Lone,
    Batch,
}

/// Keeps a close gate marked.
struct Mark<'g>(&'g CloseGate);

impl Drop for Mark<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.end_ringing();
    }
}

impl<D: Driver> UntypedPair<D> {
    /// `T` is the pair's type, and `N` the size of buffer that its CQ was made for. With `signal`,
    /// the last request asks for a CQ entry.
    #[cfg_attr(not(debug_assertions), inline(always))]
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

    /// Marks the close gate until the mark is dropped, and says what `look` then found there.
    ///
    /// # Safety
    ///
    /// The mark does not outlive the pair.
    #[inline(always)]
    unsafe fn begin_ringing<'g>(&self, look: impl FnOnce(&CloseGate) -> bool) -> (Mark<'g>, bool) {
        // SAFETY: the pair keeps its tracker alive, and the gate is no part of the pair itself.
        let gate = unsafe { &*ptr::from_ref(&self.tracker.gate) };
        (Mark(gate), gate.begin_ringing(look))
    }

    /// None of the caller's code runs during this, so one look at the gate serves both to find room
    /// and to ring the doorbell.
    #[inline(always)]
    fn post_lone<'a, T: PairType, const N: usize>(
        &mut self,
        work: Work<'a, T, N>,
        signal: bool,
    ) -> Put<'a, T, N> {
        let place = Place {
            shadow: PairTracker::send_entries(&self.tracker),
            next: self.send.next,
        };
        // SAFETY: the mark ends here. Until then, a request is put only where the gate has been
        // found open and the window has room.
        unsafe {
            let (mark, is_plain) = self.begin_ringing(|gate| gate.admits(place.next));
            let posted = if is_plain {
                self.put_and_finish(place, work, signal, Ending::Plain)
            } else {
                cold_path();
                match self.find_send_room_apart() {
                    Ok(()) => {
                        self.put_and_finish(Place::of(&self.send), work, signal, Ending::Lone)
                    }
                    Err(cause) => Err((cause, work)),
                }
            };
            drop(mark);
            posted
        }
    }

    /// # Safety
    ///
    /// The window has room at `place`, and the gate is marked and was found open since.
    #[inline(always)]
    unsafe fn put_and_finish<'a, T: PairType, const N: usize>(
        &mut self,
        place: Place,
        work: Work<'a, T, N>,
        signal: bool,
        ending: Ending,
    ) -> Put<'a, T, N> {
        self.send.ring.specialise(
            #[inline(always)]
            |ring| {
                // SAFETY: the caller's promise, and no other descriptor waits.
                unsafe {
                    let (last, _) = Writer::at(self, ring, place).put(work, signal)?;
                    self.finish(last, !signal && self.send.is_full(), ending);
                }
                Ok(())
            },
        )
    }

    /// Writes a batch, and hands over all of it but the `last` descriptor.
    #[inline(always)]
    fn put_sends<'a, T: PairType, const N: usize>(
        &mut self,
        batch: &mut impl Iterator<Item = Work<'a, T, N>>,
        last: &mut Option<Descriptor>,
    ) -> Put<'a, T, N> {
        if let Some(count) = bound(batch)
            && (self.has_room(&self.send, count)
                || self.open_send_window().is_ok() && self.has_room(&self.send, count))
        {
            // A batch that fits the window needs no more looks at it.
            let has_ended = self.send.ring.specialise(
                #[inline(always)]
                |ring| {
                    let mut writer = Writer::at(self, ring, Place::of(&self.send));
                    for _ in 0..count {
                        let Some(work) = batch.next() else {
                            return Ok(true);
                        };
                        // SAFETY: the window has an entry for each, until one takes several.
                        let (descriptor, entries) = unsafe { writer.put_by_kind(work) }?;
                        // SAFETY: `last` was written just before it.
                        unsafe { writer.follow(last, descriptor) };
                        if entries > 1 {
                            break;
                        }
                    }
                    Ok(false)
                },
            )?;
            if has_ended {
                return Ok(());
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
    pub(super) unsafe fn finish_batch(&mut self, last: Descriptor, signal: bool) -> bool {
        // SAFETY: the mark ends here.
        let (mark, is_open) = unsafe { self.begin_ringing(CloseGate::is_open) };
        if is_open {
            let signal = signal || self.send.is_full();
            // SAFETY: the caller's promise, and the gate is marked.
            unsafe { self.finish(last, signal, Ending::Batch) };
        }
        drop(mark);
        is_open
    }

    /// Hands the card every request that has been written, and rings its doorbell.
    ///
    /// # Safety
    ///
    /// `last` is the last of them, and the only one that has not been handed over. The gate is
    /// marked, and was found open since.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn finish(&mut self, last: Descriptor, signal: bool, ending: Ending) {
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

    /// A call, so that the code around it keeps nothing in registers for it.
    #[inline(never)]
    fn find_send_room_apart(&mut self) -> Result<(), PostError> {
        self.find_send_room()
    }

    #[cold]
    #[inline(never)]
    pub(super) fn open_send_window(&mut self) -> Result<(), PostError> {
        self.check_open(matches!(
            self.state,
            PairState::ReadyToSend | PairState::Error
        ))?;
        self.send
            .open_window(&self.tracker.send, self.spec.grant.reserved.send)?;
        self.send.ring.start_lap(self.send.lap);
        // With BlueFlame the gate admits nothing, so the test for room is also the test for that.
        if self.blueflame.is_none() {
            self.tracker.gate.admit_until(self.send.end);
        }
        Ok(())
    }
}
