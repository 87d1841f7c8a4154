//! Disks: what a storage target needs of one, and a disk in memory.
//!
//! A [`Disk`] is shared. Each core that serves it opens a [`DiskQueue`] of its own, and submits
//! [`Operation`]s there. Nothing here knows a storage protocol.

#![forbid(unsafe_code)]

mod disk;
mod error;
mod incarnation;
mod lease;
mod operation;
mod ram_disk;

pub use disk::{Disk, DiskInfo, DiskQueue};
pub use error::DiskError;
pub use incarnation::Incarnation;
pub use lease::Lease;
pub use operation::{Operation, Operations};
pub use ram_disk::{RamDisk, RamDiskQueue};
