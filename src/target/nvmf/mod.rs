//! An NVMe over Fabrics target: disks that a host reaches with `nvme connect -t rdma`, over RoCE.
//!
//! ```
//! use bluebell::block::RamDisk;
//! use bluebell::{Domain, Driver, Error, MIB, cm, nvmf};
//!
//! async fn disk<D: Driver>(manager: &cm::Manager<'_, D>, domain: &Domain) -> Result<(), Error> {
//!     let block = manager.nic().memory().block(64 * MIB)?;
//!     let disk = RamDisk::new(manager.nic(), domain, block, 512).await?;
//!     Err(nvmf::serve(manager, domain, &disk, nvmf::Settings::new()).await)
//! }
//! ```
//!
//! The target is one subsystem, with a namespace for each disk, and a discovery controller that
//! lists it. [`serve`] does everything on one core. [`Target`] spreads the I/O over several.

mod admin;
mod command;
mod controllers;
mod fabrics;
mod io;
mod namespace;
mod nqn;
mod queue;
mod service;
mod settings;
mod subsystem;
mod survey;
mod target;
mod wire;

pub use nqn::{MOST_NQN_BYTES, check_nqn, default_nqn};
pub use settings::{Settings, queue_memory};
pub use target::{PollGroup, Target, serve};

pub use super::footprint::ConnectionMemory as QueueMemory;
pub use super::footprint::GroupPlan;
pub use super::turn::{BusyStreak, Turn};

/// The highest that [`Settings::connections`] may be.
pub const MOST_CONNECTIONS: u32 = super::MOST_CONNECTIONS;
/// The most poll groups of one [`Target`], and so the highest that [`Settings::cores`] may be.
pub const MOST_POLL_GROUPS: u32 = super::MOST_POLL_GROUPS;
/// The highest that [`Settings::queue_depth`] may be.
pub const MOST_QUEUE_DEPTH: u32 = 512;
/// The most names in [`Settings::hosts`].
pub const MOST_HOSTS: usize = 32;

/// The entries of an admin queue, as Linux makes it.
const ADMIN_QUEUE_DEPTH: u32 = 32;
/// The most data in one command.
const MOST_TRANSFER_BYTES: u32 = 1 << 20;
/// NVMe 1.4.
const VERSION: u32 = 0x0001_0400;
