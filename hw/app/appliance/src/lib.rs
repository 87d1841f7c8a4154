//! The appliance: SSDs and a RAM disk, served over NVMe over Fabrics and SRP, and rping.
//!
//! Nothing here knows the board, so the same code runs on the host against the model.

#![no_std]
#![forbid(unsafe_code)]

#[macro_use(log)]
extern crate bluebell;

pub mod block;
pub mod rping;
pub mod selftest;

mod announce;
mod budget;
mod control_path;
mod cores;
mod disks;
mod drives;
mod failure;
mod link;
mod machine;
mod network;
mod run;
mod serve;
mod settings;
mod targets;

pub use announce::READY;
pub use budget::{Budget, Service};
pub use cores::{CoreLimit, MOST_CORES, most_cores};
pub use failure::{Failure, Problem};
pub use machine::Machine;
pub use network::AWAITING_LEASE;
pub use run::run;
pub use serve::PASSED;
pub use settings::{
    Disk, Ipv4, MOST_ALLOWED, MOST_SSDS, Network, Nqn, Nvme, Reach, Rping, Serial, Settings, Srp,
    Ssd, Static,
};
