//! Queue pairs.

use core::fmt;
use core::marker::PhantomData;

use super::{Cq, CqState, PairTracker, Producer, Recv, SendRules, UntypedCq, Work};
use crate::dma::{Epoch, Lent, Shared};
use crate::sizing::Grant;
use crate::verbs::backend::{BlueFlame, Driver, PairSpec};
use crate::verbs::memory::Domain;
use crate::verbs::types::{Endpoint, PairNumber, PairState, PairType, Rejected};

/// A queue pair of any type, whatever the size of its buffers.
///
/// It has its cache lines to itself, wherever the program keeps it. All that a lone send reads
/// comes first, and on mlx5 in one of them.
#[repr(C, align(64))]
pub(in crate::verbs) struct UntypedPair<D: Driver> {
    pub(in crate::verbs) tracker: Shared<PairTracker>,
    pub(in crate::verbs) doorbells: D::Doorbells,
    pub(in crate::verbs) send: Producer<D::SendRing>,
    pub(in crate::verbs) recv: Producer<D::RecvRing>,
    pub(in crate::verbs) blueflame: Option<BlueFlame<D::Doorbells>>,
    pub(in crate::verbs) epoch: Epoch,
    pub(in crate::verbs) spec: PairSpec,
    pub(in crate::verbs) rules: SendRules,
    pub(in crate::verbs) endpoint: Endpoint,
    /// The state that we last asked for. The card may have moved on to an error by itself.
    pub(in crate::verbs) state: PairState,
    /// Gone once the card has destroyed the pair.
    pub(in crate::verbs) rings: Option<Lent>,
    pub(in crate::verbs) cq: Shared<CqState>,
    pub(in crate::verbs) domain: Domain,
}

impl<D: Driver> UntypedPair<D> {
    pub(in crate::verbs) fn number(&self) -> PairNumber {
        self.endpoint.pair
    }
}

/// A queue pair of type `T`, whose requests take buffers of `N` bytes.
///
/// Dropping it is safe, and its requests still complete, but its memory is taken until the card is
/// closed: use [`Nic::destroy_pair`](crate::Nic::destroy_pair).
#[doc(alias("ibv_qp", "QP"))]
pub struct Pair<D: Driver, T: PairType, const N: usize> {
    pub(in crate::verbs) untyped: UntypedPair<D>,
    transport: PhantomData<T>,
}

impl<D: Driver, T: PairType, const N: usize> Pair<D, T, N> {
    /// It panics unless it was made for this type of pair, on a CQ for this size of buffer.
    /// A poll relies on that when it gives a buffer back.
    pub(in crate::verbs) fn new(untyped: UntypedPair<D>) -> Self {
        assert!(untyped.spec.transport == T::TRANSPORT && untyped.cq.buffer_bytes == N);
        Self {
            untyped,
            transport: PhantomData,
        }
    }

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
    #[doc(alias = "ibv_post_send")]
    #[inline(always)]
    pub fn post<'a, I>(&mut self, batch: I) -> Result<(), Rejected<I::IntoIter>>
    where
        I: IntoIterator<Item = Work<'a, T, N>>,
    {
        self.untyped.post_sends(batch.into_iter(), true)
    }

    /// Like [`Self::post`], but without asking for a CQ entry: the requests come back with the next
    /// one that does. A request that fills the queue always asks, so that it cannot stay full.
    #[doc(alias = "ibv_post_send")]
    #[inline(always)]
    pub fn post_unsignalled<'a, I>(&mut self, batch: I) -> Result<(), Rejected<I::IntoIter>>
    where
        I: IntoIterator<Item = Work<'a, T, N>>,
    {
        self.untyped.post_sends(batch.into_iter(), false)
    }

    /// Posts a batch of receives. Post some before connecting, or the first message finds none.
    #[doc(alias = "ibv_post_recv")]
    #[inline(always)]
    pub fn post_recv<'a, I>(&mut self, batch: I) -> Result<(), Rejected<I::IntoIter>>
    where
        I: IntoIterator<Item = Recv<'a, N>>,
    {
        self.untyped.post_recvs(batch.into_iter())
    }

    /// Its number, as completions and events give it.
    #[doc(alias = "qp_num")]
    pub fn number(&self) -> PairNumber {
        self.untyped.number()
    }

    /// The [context](crate::Request::context) that it was created with.
    #[doc(alias = "qp_context")]
    pub fn context(&self) -> u64 {
        self.untyped.tracker.context
    }

    /// What to tell the peer. A reset changes it.
    pub fn endpoint(&self) -> Endpoint {
        self.untyped.endpoint
    }

    pub(crate) fn state(&self) -> PairState {
        self.untyped.state
    }

    /// Whether it has [BlueFlame](crate::Request::blueflame). It goes without if the card has none,
    /// or the board cannot map it.
    pub fn has_blueflame(&self) -> bool {
        self.untyped.blueflame.is_some()
    }

    /// The depths and sizes that it was granted.
    #[doc(alias = "ibv_qp_cap")]
    pub fn grant(&self) -> Grant {
        self.untyped.spec.grant
    }
}

impl<D: Driver, T: PairType, const N: usize> fmt::Debug for Pair<D, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pair<{:?}>({})", T::TRANSPORT, self.number().get())
    }
}

/// What a [`Link`] is made from.
pub(in crate::verbs) struct UntypedLink<D: Driver> {
    pub(in crate::verbs) pair: UntypedPair<D>,
    pub(in crate::verbs) cq: UntypedCq<D>,
}

impl<D: Driver> UntypedLink<D> {
    pub(in crate::verbs) fn typed<T: PairType, const N: usize>(self) -> Link<D, T, N> {
        Link {
            pair: Pair::new(self.pair),
            cq: Cq::new(self.cq),
        }
    }
}

/// A queue pair with a CQ of its own, from [`Nic::create_link`](crate::Nic::create_link).
pub struct Link<D: Driver, T: PairType, const N: usize> {
    /// Where requests are posted.
    pub pair: Pair<D, T, N>,
    /// Where they come back.
    pub cq: Cq<D, N>,
}

impl<D: Driver, T: PairType, const N: usize> Link<D, T, N> {
    pub(in crate::verbs) fn untyped(self) -> UntypedLink<D> {
        UntypedLink {
            pair: self.pair.untyped,
            cq: self.cq.untyped,
        }
    }
}

impl<D: Driver, T: PairType, const N: usize> fmt::Debug for Link<D, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Link")
            .field(&self.pair)
            .field(&self.cq)
            .finish()
    }
}
