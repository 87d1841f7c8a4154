//! A poll-mode driver of NVMe SSDs on PCI Express.
//!
//! An [`Ssd`] is the drive's controller, and a [`Namespace`] of it is a [`Disk`](super::Disk).
//!
//! ```
//! use bluebell::block::ssd::{Namespace, Settings, Ssd, SsdError};
//! use bluebell::platform::Platform;
//! use bluebell::{Domain, Driver, Nic};
//!
//! async fn serve<P: Platform, D: Driver>(
//!     function: P,
//!     nic: &Nic<D>,
//!     domain: &Domain,
//! ) -> Result<(), SsdError> {
//!     let mut drive = Ssd::open(function, nic.memory()).await?;
//!     if drive.identity().serial() == "S4EWNX0R123456" {
//!         drive.start(Settings::new()).await?;
//!         let disk = Namespace::new(&drive, 1, nic, domain).await?;
//!         // Give `disk` to a target, and call `drive.poll()` beside it.
//!         disk.close(nic).await?;
//!     }
//!     drive.close().await?;
//!     Ok(())
//! }
//! ```

mod admin;
mod cache;
mod command;
mod control;
mod drive;
mod error;
mod exchange;
mod identify;
mod identity;
mod namespace;
mod operations;
mod queue;
mod recovery;
mod registers;
mod ring;
mod settings;
mod signals;
mod staging;
mod start;
mod tables;
mod tenants;

pub use drive::Ssd;
pub use error::{Failure, NamespaceFault, SsdError};
pub use identity::Identity;
pub use namespace::Namespace;
pub use queue::SsdQueue;
pub use settings::{MOST_QUEUES, Settings, least_memory, static_memory};

/// The PCI class, subclass and programming interface of an NVMe controller.
pub const PCI_CLASS: u32 = 0x01_08_02;
