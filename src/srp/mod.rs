//! An SRP target: a disk that Linux's `ib_srp` logs in to, over RoCE.
//!
//! ```
//! use bluebell::{Domain, Driver, Error, MIB, cm, srp};
//!
//! async fn disk<D: Driver>(manager: &cm::Manager<'_, D>, domain: &Domain) -> Result<(), Error> {
//!     let block = manager.nic().memory().block(64 * MIB)?;
//!     let mut disk = srp::RamDisk::new(manager.nic(), domain, block, 512).await?;
//!     Err(srp::serve(manager, domain, &mut disk, srp::Settings::new()).await)
//! }
//! ```

#![forbid(unsafe_code)]

mod bytes;
mod channel;
mod control;
mod device;
mod identity;
mod ram_disk;
mod scsi;
mod settings;
mod subnet;
mod target;
mod wire;

pub use control::serve;
pub use device::{BlockDevice, BlockError, BlockRequest, Ticket};
pub use identity::Incarnation;
pub use ram_disk::RamDisk;
pub use settings::{ChannelMemory, Settings, channel_memory};
pub use subnet::Subnet;

/// The highest that [`Settings::connections`] may be.
pub const MOST_CONNECTIONS: u32 = 128;
/// The highest that [`Settings::queue_depth`] may be.
pub const MOST_QUEUE_DEPTH: u32 = 512;
