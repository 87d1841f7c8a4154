//! The queues and addresses that a card has in one epoch. The queues share this, and may outlive
//! the [`Nic`](crate::Nic).

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::{CqState, PairTracker};
use crate::dma::{Epoch, Lock, Mapping, MemoryError, Shared, SharedTree};
use crate::verbs::backend::EventListener;
use crate::verbs::types::{CqError, CqNumber, PairNumber, Route};

/// A route names its source by one byte.
pub(in crate::verbs) const MOST_ADDRESSES: usize = 1 << u8::BITS;

struct Cqs {
    by_number: SharedTree<CqState>,
    /// The failure of a CQ that is not here yet: it can come before the create command returns.
    unclaimed: Option<(CqNumber, CqError)>,
}

pub(in crate::verbs) struct Registry {
    epoch: Epoch,
    /// Every pair that may still have completions, even if it is destroyed, by its number. Raw
    /// pairs and shared queues are here too, under keys that are no pair's number.
    pairs: Lock<SharedTree<PairTracker>>,
    /// The CQs that the card has. Keeping one whose handle was dropped keeps the buffers that it has
    /// in flight, until [`Self::release_cqs`].
    cqs: Lock<Cqs>,
    /// For each entry of the card's GID table, how many addresses have been removed from it.
    removals: [AtomicU32; MOST_ADDRESSES],
}

impl Registry {
    pub(in crate::verbs) fn new(mapping: Mapping) -> Result<Shared<Self>, MemoryError> {
        let registry = Self {
            epoch: mapping.epoch,
            pairs: Lock::new(SharedTree::new()),
            cqs: Lock::new(Cqs {
                by_number: SharedTree::new(),
                unclaimed: None,
            }),
            removals: [const { AtomicU32::new(0) }; _],
        };
        Shared::new(mapping.memory, registry)
    }

    pub(super) fn add_pair(&self, tracker: &Shared<PairTracker>) {
        self.pairs.lock().insert(tracker.clone());
    }

    pub(super) fn remove_pair(&self, tracker: &Shared<PairTracker>) {
        self.pairs.lock().remove(tracker);
    }

    /// Whether a completion may yet come with this number.
    pub(in crate::verbs) fn has_pair(&self, number: PairNumber) -> bool {
        self.pairs.lock().get(number.get().into()).is_some()
    }

    pub(in crate::verbs) fn pair_count(&self) -> usize {
        self.pairs.lock().len()
    }

    pub(in crate::verbs) fn add_cq(&self, cq: &Shared<CqState>) {
        let mut cqs = self.cqs.lock();
        cqs.by_number.insert(cq.clone());
        if let Some((_, error)) = cqs.unclaimed.take_if(|(number, _)| *number == cq.number) {
            cq.fail(error);
        }
    }

    pub(in crate::verbs) fn remove_cq(&self, cq: &Shared<CqState>) {
        self.cqs.lock().by_number.remove(cq);
    }

    /// Lets go of every CQ, so that those whose handles were dropped give their buffers back.
    pub(in crate::verbs) fn release_cqs(&self) {
        let mut cqs = self.cqs.lock();
        while cqs.by_number.pop().is_some() {}
    }

    pub(in crate::verbs) fn shut_gates(&self) {
        (self.pairs.lock().iter()).for_each(|tracker| tracker.gate.shut());
    }

    /// Waits for the posts that found their gate open, and have yet to ring their doorbell.
    pub(in crate::verbs) fn wait_for_doorbells(&self) {
        while (self.pairs.lock().iter()).any(|tracker| tracker.gate.is_ringing()) {
            core::hint::spin_loop();
        }
    }

    /// What tells the address that is now at `index` from those that were there before.
    #[inline]
    pub(in crate::verbs) fn generation(&self, index: u8) -> u32 {
        self.removals[usize::from(index)].load(Relaxed)
    }

    pub(in crate::verbs) fn remove_address(&self, index: u8) {
        self.removals[usize::from(index)].fetch_add(1, Relaxed);
    }

    /// Whether this card still has the address that `route` starts from.
    #[inline]
    pub(in crate::verbs) fn has_source(&self, route: &Route) -> bool {
        route.epoch == self.epoch && route.generation == self.generation(route.source_index)
    }
}

impl EventListener for Registry {
    fn cq_failed(&self, cq: CqNumber, error: CqError) {
        let mut cqs = self.cqs.lock();
        match cqs.by_number.get(cq.0.into()) {
            Some(state) => state.fail(error),
            None => cqs.unclaimed = Some((cq, error)),
        }
    }

    fn last_wqe_reached(&self, pair: PairNumber) {
        if let Some(tracker) = self.pairs.lock().get(pair.get().into()) {
            tracker.has_left_srq.store(true, Release);
        }
    }
}
