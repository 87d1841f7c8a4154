//! The device-neutral API, and all the bookkeeping that makes it safe.
//!
//! A back end supplies only commands and layouts, through [`backend`].

pub(crate) mod address;
pub(crate) mod backend;
mod books;
pub(crate) mod completion;
pub(crate) mod connection;
pub(crate) mod counter;
mod cq;
mod data;
pub(crate) mod error;
pub(crate) mod event;
pub(crate) mod flame;
mod gate;
mod held;
mod ledger;
mod list;
mod nic;
pub(crate) mod pair;
mod post;
mod region;
mod registry;
mod rejected;
mod srq;
pub(crate) mod work;

pub(crate) use nic::{DEFAULT_LINK_MTU, MOST_PORTS};
pub(crate) use region::RegionHandle;

pub(crate) mod public {
    pub use super::address::{
        Address, Destination, FlowControl, Gid, Mac, Mtu, Port, RoceVersion, Route, Source,
    };
    pub use super::backend::Driver;
    pub use super::completion::{Completion, Kind, Status};
    pub use super::connection::{
        Connection, Endpoint, PairNumber, PairState, PairStatus, Psn, QKey,
    };
    pub use super::cq::{Cq, CqNumber};
    pub use super::data::{Data, Returned};
    pub use super::error::{CommandError, CqError, CreateError, Error, Refused};
    pub use super::event::Event;
    pub use super::list::List;
    pub use super::nic::{Domain, Nic};
    pub use super::pair::{Connected, Link, Pair, PairType, Rc, Uc, Ud};
    pub use super::region::{Access, Region, Remote, RemoteKey};
    pub use super::rejected::{PostError, Rejected};
    pub use super::srq::{Srq, SrqNumber};
    pub use super::work::{Recv, Work};
}
