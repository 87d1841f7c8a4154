//! Disks: what a storage target needs of one, and a disk in memory.
//!
//! A [`Disk`] is shared. Each core that serves it opens a [`DiskQueue`] of its own, and submits
//! [`DiskOperation`]s there. Nothing here knows a storage protocol.
//!
//! ```
//! use core::{ops::Range, task::Poll};
//!
//! use bluebell::block::{Disk, DiskError, DiskInfo, DiskQueue, Lease, DiskOperation, DiskOperations};
//! use bluebell::{Error, Region};
//!
//! /// A read-only disk of the bytes in a memory region.
//! struct Rom(Region);
//!
//! impl Disk for Rom {
//!     type Queue<'a> = &'a Rom;
//!
//!     fn info(&self) -> DiskInfo {
//!         let mut info = DiskInfo::new(512, self.0.len() as u64 / 512);
//!         info.operations = DiskOperations::READ;
//!         info
//!     }
//!
//!     fn open_queue(&self) -> Result<&Rom, Error> {
//!         Ok(self)
//!     }
//! }
//!
//! impl DiskQueue for &Rom {
//!     fn reserve(&mut self, operation: DiskOperation) -> Option<Lease> {
//!         let DiskOperation::Read { first, .. } = operation else {
//!             unreachable!("a disk is only given the operations that it lists")
//!         };
//!         Some(Lease::new(0, &self.0, first as usize * 512))
//!     }
//!
//!     fn take_data(&mut self, _: &Lease, _: &Region, _: Range<usize>) -> Result<(), Error> {
//!         Err(Error::Invalid("the disk is read-only"))
//!     }
//!
//!     fn submit(&mut self, _: u64, _: DiskOperation, _: &Lease) -> Poll<Result<(), DiskError>> {
//!         Poll::Ready(Ok(())) // The lease names the blocks themselves.
//!     }
//!
//!     fn poll(&mut self, _: impl FnMut(u64, Result<(), DiskError>)) {}
//!
//!     fn release(&mut self, _: Lease) {}
//! }
//! ```

mod disk;
mod disks;
mod error;
mod health;
mod incarnation;
mod info;
mod lease;
mod mixed;
mod operation;
mod ram_disk;
#[cfg(feature = "ssd")]
pub mod ssd;

pub use disk::{Disk, DiskQueue};
pub use disks::{Disks, MOST_DISKS};
pub use error::DiskError;
pub use health::{DiskCounters, Health};
pub use incarnation::Incarnation;
pub use info::DiskInfo;
pub use lease::Lease;
pub use mixed::Mixed;
pub use operation::{DiskOperation, DiskOperations};
pub use ram_disk::{RamDisk, RamDiskQueue};
