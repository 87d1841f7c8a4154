//! The two traits that a disk implements.

use core::ops::Range;
use core::task::Poll;

use super::{DiskError, DiskOperation, DiskOperations, Incarnation, Lease};
use crate::{Error, Region};

/// Blocks that targets serve. Several targets, on several cores, may share one.
#[doc(alias = "BlockDevice", alias = "bdev")]
pub trait Disk {
    /// One core's way to the disk.
    type Queue<'a>: DiskQueue
    where
        Self: 'a;

    /// The disk's shape and abilities, which never change.
    fn info(&self) -> DiskInfo;

    /// A disk that loses its contents with the power returns one, and the same each time. Hosts
    /// then never take new contents for old ones. A disk that wraps another passes the call on.
    fn incarnation(&self) -> Option<&Incarnation> {
        None
    }

    /// Opens a queue for one poll group. Dropping the queue closes it.
    fn open_queue(&self) -> Result<Self::Queue<'_>, Error>;
}

/// A queue on a [`Disk`], which one core owns. No method may wait.
///
/// An operation lives through these steps, and any number of operations may be anywhere in them:
///
/// | | Read | Write | Flush |
/// |---|---|---|---|
/// | 1 | `reserve` | `reserve` | `reserve` |
/// | 2 | `submit`, and `poll` until it ends | The card, or `copy_in`, fills the lease | `submit`, and `poll` until it ends |
/// | 3 | The card sends from the lease | `submit`, and `poll` until it ends | |
/// | 4 | `release` | `release` | `release` |
///
/// An operation that fails or is aborted skips to `release`, but never while it is submitted.
///
/// When the card fails, the queue is dropped with its leases outstanding. It must then finish or
/// cancel what was submitted. The leases' memory is safe to use again once the card has been closed.
pub trait DiskQueue {
    /// Sets aside all that `operation` needs, so that submitting it cannot fail for lack of room.
    /// `None` means "ask again later". An idle disk must grant any operation within its limits.
    fn reserve(&mut self, operation: DiskOperation) -> Option<Lease>;

    /// Copies a write's data, which came inside its command, to the lease's memory.
    fn copy_in(&mut self, lease: &Lease, source: &Region, range: Range<usize>)
    -> Result<(), Error>;

    /// Starts the operation that `lease` was reserved for. If it is not ready at once,
    /// [`Self::poll`] later reports its end under `id`.
    fn submit(
        &mut self,
        id: u64,
        operation: DiskOperation,
        lease: &Lease,
    ) -> Poll<Result<(), DiskError>>;

    /// Calls `each` with the id and the result of every operation that has ended, in any order.
    ///
    /// It is called once in each turn of the poll group, so a device's doorbell can be rung here
    /// for all that was submitted since.
    fn poll(&mut self, each: impl FnMut(u64, Result<(), DiskError>));

    /// Ends an operation. Neither the card nor the target will touch its memory again.
    fn release(&mut self, lease: Lease);
}

/// What a [`Disk`] says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub struct DiskInfo {
    /// The bytes in a block: a power of two from 512 to 65536.
    pub block_size: u32,
    /// The blocks on the disk, of which there is at least one.
    pub block_count: u64,
    /// The most blocks in one read or write.
    pub most_blocks: u32,
    /// The operations that it has. It is never given another.
    pub operations: DiskOperations,
    /// A persistent disk's own name, which no other disk has. With one, hosts know the disk through
    /// any card and port.
    pub serial_number: Option<u128>,
}

impl DiskInfo {
    /// A disk that reads, writes and flushes any number of blocks at once, and has no serial number.
    pub const fn new(block_size: u32, block_count: u64) -> Self {
        Self {
            block_size,
            block_count,
            most_blocks: u32::MAX,
            operations: DiskOperations::READ
                .and(DiskOperations::WRITE)
                .and(DiskOperations::FLUSH),
            serial_number: None,
        }
    }

    /// Holds each figure to its range.
    pub(crate) fn check(&self) -> Result<(), Error> {
        Error::check_range("the block size", self.block_size, 512, 65536)?;
        if !self.block_size.is_power_of_two() {
            return Err(Error::Invalid("the block size must be a power of two"));
        }
        Error::check_range("the disk's blocks", self.block_count, 1, u64::MAX)?;
        Error::check_range(
            "the most blocks in a request",
            self.most_blocks,
            1,
            u32::MAX,
        )
    }
}
