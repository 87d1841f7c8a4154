//! The memory that requests name: protection domains, regions, and the data of one request.

mod data;
mod domain;
mod handle;
mod held;
mod key;
mod list;
mod message_region;
mod reach;
mod region;
mod shared_region;
mod view;

pub use data::{Data, Returned};
pub use domain::Domain;
pub use list::List;
pub use region::Region;
pub use view::View;

pub(super) use data::MOST_BYTES;
pub(crate) use handle::{RegionHandle, RegionSpan};
pub(super) use held::Held;
pub(super) use key::{Key, KeyState};
pub(crate) use message_region::MessageRegion;
pub(super) use reach::Reach;
pub(crate) use shared_region::SharedRegion;
