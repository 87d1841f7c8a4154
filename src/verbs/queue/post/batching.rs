//! Posting requests one at a time, and ringing the doorbell for all of them later.
//!
//! Each call is compiled for its own operation, which a batch of mixed requests cannot be.

#![expect(unsafe_code, reason = "a request is written only inside the window")]

use super::writer::{Place, Writer};
use crate::platform::{Barrier, Registers};
use crate::verbs::backend::{Descriptor, Driver, RecvRing, SendRing};
use crate::verbs::queue::{Pair, Recv, Work};
use crate::verbs::types::{PairType, PostError};

/// A pair whose requests wait for [`Self::ring`]. A request that is refused is dropped, and
/// `ring` says why. Within a window only `ring` looks at the close gate, since only it touches the card.
#[doc(alias("ibv_wr_start", "ibv_wr_complete"))]
pub(crate) struct BatchingPair<D: Driver, T: PairType, const N: usize> {
    pair: Pair<D, T, N>,
    /// The latest send, which alone has not been handed over.
    last: Option<Descriptor>,
    has_unannounced_receives: bool,
    refusal: Option<PostError>,
}

// SAFETY: the descriptor points into the pair's own ring.
unsafe impl<D: Driver, T: PairType, const N: usize> Send for BatchingPair<D, T, N> where
    Pair<D, T, N>: Send
{
}

impl<D: Driver, T: PairType, const N: usize> BatchingPair<D, T, N> {
    pub(crate) fn new(pair: Pair<D, T, N>) -> Self {
        Self {
            pair,
            last: None,
            has_unannounced_receives: false,
            refusal: None,
        }
    }

    /// Returns whether the send was taken.
    #[inline(always)]
    pub(crate) fn add_send(&mut self, work: Work<'_, T, N>) -> bool {
        let pair = &mut self.pair.untyped;
        if pair.send.next >= pair.send.end
            && let Err(cause) = pair.open_send_window()
        {
            refuse(&mut self.refusal, cause);
            return false;
        }
        pair.send.ring.specialise(
            #[inline(always)]
            |ring| {
                let mut writer = Writer::at(pair, ring, Place::of(&pair.send));
                // SAFETY: the window has room.
                let descriptor = match unsafe { writer.put(work, false) } {
                    Ok((descriptor, _)) => descriptor,
                    Err((cause, _)) => {
                        refuse(&mut self.refusal, cause);
                        return false;
                    }
                };
                match ring.may_run_before_doorbell() {
                    // SAFETY: `last` was written just before.
                    true => unsafe { writer.follow(&mut self.last, descriptor) },
                    false => self.last = Some(descriptor),
                }
                true
            },
        )
    }

    /// Returns whether the receive was taken. The card learns of it before it runs any later send,
    /// which may invite a message.
    #[inline(always)]
    pub(crate) fn add_recv(&mut self, recv: Recv<'_, N>) -> bool {
        let pair = &mut self.pair.untyped;
        if pair.recv.next >= pair.recv.end
            && let Err(cause) = pair.open_recv_window()
        {
            refuse(&mut self.refusal, cause);
            return false;
        }
        // SAFETY: the window has room.
        if let Err((cause, _)) = unsafe { pair.put_recv_in_window(recv) } {
            refuse(&mut self.refusal, cause);
            return false;
        }
        match self.pair.untyped.send.ring.may_run_before_doorbell() {
            true => self.announce_receives(),
            false => self.has_unannounced_receives = true,
        }
        true
    }

    #[inline(always)]
    fn announce_receives(&mut self) {
        let pair = &self.pair.untyped;
        // The messages that were in their memory may have been read in place.
        pair.doorbells.barrier(Barrier::Read);
        // SAFETY: every entry before the head has been written.
        unsafe { (pair.recv.ring).update_record(&pair.doorbells, pair.recv.head()) };
    }

    /// Tells the card of all that has been added. The last send asks for a CQ entry.
    #[inline(always)]
    pub(crate) fn ring(&mut self) -> Result<(), PostError> {
        if core::mem::take(&mut self.has_unannounced_receives) {
            self.announce_receives();
        }
        // SAFETY: it is the latest descriptor, and the only one that has not been handed over.
        let was_open = (self.last.take())
            .is_none_or(|last| unsafe { self.pair.untyped.finish_batch(last, true) });
        match self.refusal {
            None if was_open => Ok(()),
            _ => Err(self.refusal.take().unwrap_or(PostError::Stale)),
        }
    }

    pub(crate) fn into_pair(mut self) -> Pair<D, T, N> {
        // If the card has been closed, the pair's next use says so.
        let _ = self.ring();
        self.pair
    }
}

#[cold]
#[inline(never)]
fn refuse(refusal: &mut Option<PostError>, cause: PostError) {
    *refusal = Some(cause);
}
