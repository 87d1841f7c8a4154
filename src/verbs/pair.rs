//! Queue pairs, and their types.

use core::fmt;
use core::marker::PhantomData;

use super::backend::PairSpec;
use super::books::Books;
use super::cq::CqState;
use super::flame::Flame;
use super::post::{Producer, SendRules};
use super::public::{Cq, Domain, Driver, Endpoint, PairNumber, PairState};
use crate::dma::{Epoch, Lent, Shared};
use crate::sizing::{Grant, Transport};

trait Sealed {}

/// [`Rc`], [`Uc`] or [`Ud`]. It decides which requests a pair accepts.
#[expect(private_bounds, reason = "sealed")]
pub trait PairType: Sealed + Copy + Send + Sync + fmt::Debug + 'static {
    /// The same, for the sizing rules.
    const TRANSPORT: Transport;
}

/// A type of pair that has one peer: [`Rc`] or [`Uc`].
pub trait Connected: PairType {}

macro_rules! pair_types {
    ($($(#[$doc:meta])* $visibility:vis $name:ident = $transport:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        $visibility struct $name;

        impl Sealed for $name {}

        impl PairType for $name {
            const TRANSPORT: Transport = Transport::$transport;
        }
    )*};
}

pair_types! {
    /// A reliable connection: SEND, WRITE, READ and atomics, acknowledged and in order.
    pub Rc = Rc;
    /// An unreliable connection: SEND and WRITE, with no acknowledgement.
    pub Uc = Uc;
    /// Unreliable datagrams of at most one MTU, to and from any peer.
    pub Ud = Ud;
    /// Management datagrams.
    pub(crate) Qp1 = Management;
    /// Whole Ethernet frames.
    pub(crate) Ethernet = Ethernet;
}

impl Connected for Rc {}
impl Connected for Uc {}

impl Ud {
    /// The room that each receive leaves for the packet's IP header, ahead of the payload. It
    /// counts in [`Completion::bytes`](crate::Completion::bytes). An IPv4 header is in its last 20.
    pub const HEADER_BYTES: usize = 40;
}

/// A queue pair of type `T`, whose requests take buffers of `N` bytes.
///
/// Dropping it is safe, and its requests still complete, but its memory is taken until the card is
/// closed: use [`Nic::destroy_pair`](crate::Nic::destroy_pair).
#[repr(C)]
pub struct Pair<D: Driver, T: PairType, const N: usize> {
    pub(super) send: Producer<D::SendRing>,
    pub(super) recv: Producer<D::RecvRing>,
    pub(super) doorbells: D::Doorbells,
    pub(super) flame: Option<Flame<D::Doorbells>>,
    pub(super) epoch: Epoch,
    pub(super) books: Shared<Books>,
    pub(super) spec: PairSpec,
    pub(super) rules: SendRules,
    pub(super) endpoint: Endpoint,
    /// The state that we last asked for. The card may have moved on to an error by itself.
    pub(super) state: PairState,
    /// Gone once the card has destroyed the pair.
    pub(super) rings: Option<Lent>,
    pub(super) cq: Shared<CqState>,
    pub(super) domain: Domain,
    pub(super) transport: PhantomData<T>,
}

impl<D: Driver, T: PairType, const N: usize> Pair<D, T, N> {
    /// Its number, as completions and events give it.
    pub fn number(&self) -> PairNumber {
        self.endpoint.pair
    }

    /// The [context](crate::Request::context) that it was created with.
    pub fn context(&self) -> u64 {
        self.books.context
    }

    /// What to tell the peer. A reset changes it.
    pub fn endpoint(&self) -> Endpoint {
        self.endpoint
    }

    pub(crate) fn state(&self) -> PairState {
        self.state
    }

    /// Whether it has [BlueFlame](crate::Request::blueflame). It goes without if the card has none,
    /// the board cannot map it, or the driver is [`ConnectX`](crate::ConnectX).
    pub fn has_blueflame(&self) -> bool {
        self.flame.is_some()
    }

    /// What it was granted.
    pub fn grant(&self) -> Grant {
        self.spec.grant
    }
}

impl<D: Driver, T: PairType, const N: usize> fmt::Debug for Pair<D, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Pair<{:?}>({})", T::TRANSPORT, self.number().get())
    }
}

/// A queue pair with a CQ of its own, from [`Nic::create_link`](crate::Nic::create_link).
pub struct Link<D: Driver, T: PairType, const N: usize> {
    /// Where requests are posted.
    pub pair: Pair<D, T, N>,
    /// Where they come back.
    pub cq: Cq<D, N>,
}

impl<D: Driver, T: PairType, const N: usize> fmt::Debug for Link<D, T, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Link")
            .field(&self.pair)
            .field(&self.cq)
            .finish()
    }
}
