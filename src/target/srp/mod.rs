//! An SRP target: disks that Linux's `ib_srp` logs in to, over RoCE.
//!
//! ```
//! use bluebell::{Domain, Driver, Error, MIB, cm, srp};
//!
//! async fn disk<D: Driver>(manager: &cm::Manager<'_, D>, domain: &Domain) -> Result<(), Error> {
//!     let block = manager.nic().memory().block(64 * MIB)?;
//!     let disk = srp::RamDisk::new(manager.nic(), domain, block, 512).await?;
//!     Err(srp::serve(manager, domain, &disk, srp::Settings::new()).await)
//! }
//! ```
//!
//! [`serve`] does everything on one core. [`Target`] spreads the I/O over several.

mod bytes;
mod channel;
mod identity;
mod scsi;
mod settings;
mod steps;
mod target;
mod wire;

pub use settings::{Settings, channel_memory};
pub use target::{PollGroup, Target, serve};

pub use super::footprint::ConnectionMemory as ChannelMemory;
pub use super::footprint::GroupPlan;
pub use super::turn::{BusyStreak, Turn};
pub use crate::block::RamDisk;
pub use crate::net::Subnet;

/// The highest that [`Settings::connections`] may be.
pub const MOST_CONNECTIONS: u32 = super::MOST_CONNECTIONS;
/// The most poll groups of one [`Target`], and so the highest that [`Settings::cores`] may be.
pub const MOST_POLL_GROUPS: u32 = super::MOST_POLL_GROUPS;
/// The highest that [`Settings::queue_depth`] may be.
pub const MOST_QUEUE_DEPTH: u32 = 512;
