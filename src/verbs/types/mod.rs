//! Plain values: addresses, operations, statuses, events and errors. They own nothing on the card.

mod access;
mod address;
mod connection;
mod errors;
mod event;
mod numbers;
mod operation;
mod pair;
mod port;
mod port_counters;
mod post_error;
mod route;
mod status;

pub use access::{Access, Remote, RemoteKey};
pub use address::{Address, Gid, Mac, RoceVersion};
pub use connection::{Connection, Endpoint};
pub use errors::{CommandError, CqError, CreateError, Error, Refused};
pub use event::Event;
pub use numbers::{CqNumber, PairNumber, Psn, QKey, SrqNumber};
pub use operation::Operation;
pub use pair::{Connected, PairState, PairStatus, PairType, Rc, Uc, Ud};
pub use port::{FlowControl, Mtu, Port};
pub use port_counters::{PortCounter, PortCounters};
pub use post_error::{PostError, Rejected};
pub use route::{Destination, Route, Source};
pub use status::{Kind, Status};

pub(crate) use access::LocalKey;
pub(crate) use errors::error;
pub(crate) use numbers::DomainNumber;
pub(crate) use operation::{Flags, Payload, Segment, WorkHeader};
pub(crate) use pair::{Ethernet, Qp1};
pub(crate) use port::{DEFAULT_LINK_MTU, MOST_PORTS};
pub(crate) use route::MOST_GROUPS;
pub(crate) use status::{Outcome, SCATTERED_BYTES};
