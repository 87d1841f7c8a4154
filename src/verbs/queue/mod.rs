//! The datapath: queue pairs, completion queues and shared receive queues, and what is in flight.
//!
//! A post writes a descriptor to the card's ring, and the request's id and memory to a *shadow ring*
//! beside it. A poll reads a CQ entry, finds the pair's *tracker* in the CQ's table, and takes the
//! request from its shadow ring.
//!
//! [`Pair`], [`Cq`] and [`Srq`] are typed handles. Each wraps a plain value, such as `UntypedPair`,
//! that knows neither the type of pair nor the size of buffers. The control path works on those.

mod close_gate;
mod completion;
mod cq;
mod in_use;
mod pair;
mod post;
mod registry;
mod shadow;
mod srq;
mod srq_tracker;
mod tracker;
mod transfers;
mod work;

pub use completion::Completion;
pub use cq::Cq;
pub use pair::{Link, Pair};
pub use srq::Srq;
pub use transfers::Transfers;
pub use work::{Recv, Work};

pub(crate) use cq::CqHandle;
pub(super) use cq::{CqReservation, CqRing, CqState, StopCause, UntypedCq};
pub(super) use in_use::InUse;
pub(super) use pair::{UntypedLink, UntypedPair};
pub(crate) use post::BatchingPair;
pub(super) use post::{Producer, SendRules};
pub(super) use registry::{MOST_ADDRESSES, Registry};
pub(super) use srq::UntypedSrq;
pub(super) use srq_tracker::SrqTracker;
pub(super) use tracker::{PairTracker, Phase};
