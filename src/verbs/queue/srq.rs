//! Shared receive queues.

use core::fmt;

use super::{CqState, PairTracker, Recv, SrqTracker};
use crate::dma::{Epoch, Lent, Shared};
use crate::verbs::backend::Driver;
use crate::verbs::memory::Domain;
use crate::verbs::types::{Rejected, SrqNumber};

/// A shared receive queue, whatever the size of its buffers.
pub(in crate::verbs) struct UntypedSrq<D: Driver> {
    pub(in crate::verbs) ring: D::RecvRing,
    /// The receives posted so far. It wraps.
    pub(in crate::verbs) posted: u32,
    pub(in crate::verbs) depth: u32,
    pub(in crate::verbs) sge: u32,
    pub(in crate::verbs) tracker: Shared<SrqTracker>,
    /// For its barriers.
    pub(in crate::verbs) doorbells: D::Doorbells,
    pub(in crate::verbs) epoch: Epoch,
    pub(in crate::verbs) number: SrqNumber,
    /// What stands for it in the CQ's table.
    pub(in crate::verbs) table_entry: Shared<PairTracker>,
    /// Gone once the card has destroyed the queue.
    pub(in crate::verbs) pages: Option<Lent>,
    pub(in crate::verbs) cq: Shared<CqState>,
    pub(in crate::verbs) domain: Domain,
}

/// A shared receive queue. Many pairs draw on it, so that idle ones need no buffers of their own.
///
/// It belongs to one CQ, as its pairs do. A receive comes back there, in any order, with the number
/// of the pair that took it. Dropping it is safe, but its memory is taken until the card is closed:
/// use [`Nic::destroy_srq`](crate::Nic::destroy_srq).
#[doc(alias = "ibv_srq")]
pub struct Srq<D: Driver, const N: usize> {
    pub(in crate::verbs) untyped: UntypedSrq<D>,
}

impl<D: Driver, const N: usize> Srq<D, N> {
    /// It panics unless its CQ is for this size of buffer.
    pub(in crate::verbs) fn new(untyped: UntypedSrq<D>) -> Self {
        assert_eq!(untyped.cq.buffer_bytes, N);
        Self { untyped }
    }

    /// The number by which [`Event::SrqFailed`](crate::Event::SrqFailed) names it.
    pub fn number(&self) -> SrqNumber {
        self.untyped.number
    }

    /// Posts a batch of receives.
    #[doc(alias = "ibv_post_srq_recv")]
    #[inline]
    pub fn post_recv<'a, I>(&mut self, batch: I) -> Result<(), Rejected<I::IntoIter>>
    where
        I: IntoIterator<Item = Recv<'a, N>>,
    {
        self.untyped.post_recvs(batch.into_iter())
    }
}

impl<D: Driver, const N: usize> fmt::Debug for Srq<D, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Srq").field(&self.untyped.number.0).finish()
    }
}
