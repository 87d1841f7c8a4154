//! The memory that requests name: protection domains, regions, and the data of one request.

mod data;
mod domain;
mod handle;
mod held;
mod list;
mod message_region;
mod region;
mod shared_region;

pub use data::{Data, Returned};
pub use domain::Domain;
pub use list::List;
pub use region::Region;

pub(super) use data::MOST_BYTES;
pub(crate) use handle::{RegionHandle, RegionSpan};
pub(super) use held::Held;
pub(crate) use message_region::MessageRegion;
pub(super) use region::KeyState;
pub(crate) use shared_region::SharedRegion;
