//! The API that is the same on every card, and the bookkeeping that makes it safe.
//!
//! Each part imports only those below it:
//!
//! | Part | Job |
//! |---|---|
//! | `nic` | The control path: opens a card, and creates and destroys everything else |
//! | `queue` | The datapath: posting, polling, and what is in flight |
//! | `memory` | Protection domains, memory regions, and the data of a request |
//! | `backend` | What a family of cards supplies |
//! | `types` | Plain values |

pub(crate) mod backend;
pub(crate) mod memory;
mod nic;
mod queue;
pub(crate) mod types;

pub use backend::Driver;
pub use memory::{Data, Domain, List, Region, Returned, View};
pub use nic::Nic;
pub use queue::{Completion, Cq, Link, Pair, Recv, Srq, Transfers, Work};
pub use types::{
    Access, Address, CommandError, Connected, Connection, CqError, CqNumber, CreateError,
    Destination, Endpoint, Error, Event, FlowControl, Gid, Kind, Mac, Mtu, Operation, PairNumber,
    PairState, PairStatus, PairType, Port, PortCounter, PortCounters, PostError, Psn, QKey, Rc,
    Refused, Rejected, Remote, RemoteKey, RoceVersion, Route, Source, SrqNumber, Status, Uc, Ud,
};

pub(crate) use memory::{MessageRegion, RegionHandle, RegionSpan, SharedRegion};
pub(crate) use nic::Discard;
pub(crate) use queue::BatchingPair;
pub(crate) use queue::CqHandle;
