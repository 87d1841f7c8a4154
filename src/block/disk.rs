//! The two traits that a disk implements.

use core::ops::Range;
use core::task::Poll;

use super::{DiskCounters, DiskError, DiskInfo, DiskOperation, Health, Incarnation, Lease};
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

    /// Asks the device how it is. Call this again until it is ready, which it must come to be. The
    /// call after that asks anew. It is called on a target's control core, and may not wait.
    fn poll_health(&self) -> Poll<Result<Health, DiskError>> {
        Poll::Ready(Ok(Health::default()))
    }

    /// How often the device has let its driver down.
    fn counters(&self) -> DiskCounters {
        DiskCounters::default()
    }

    /// Opens a queue for one poll group. Dropping the queue closes it.
    fn open_queue(&self) -> Result<Self::Queue<'_>, Error>;
}

impl<B: Disk> Disk for &B {
    type Queue<'a>
        = B::Queue<'a>
    where
        Self: 'a;

    fn info(&self) -> DiskInfo {
        B::info(self)
    }

    fn incarnation(&self) -> Option<&Incarnation> {
        B::incarnation(self)
    }

    fn poll_health(&self) -> Poll<Result<Health, DiskError>> {
        B::poll_health(self)
    }

    fn counters(&self) -> DiskCounters {
        B::counters(self)
    }

    fn open_queue(&self) -> Result<Self::Queue<'_>, Error> {
        B::open_queue(self)
    }
}

/// A queue on a [`Disk`], which one core owns. No method may wait.
///
/// An operation lives through these steps, and any number of operations may be anywhere in them:
///
/// | | Read | Write | Any other |
/// |---|---|---|---|
/// | 1 | `reserve` | `reserve` | `reserve` |
/// | 2 | `submit`, and `poll` until it ends | The card, or `take_data`, fills the lease | `submit`, and `poll` until it ends |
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

    /// Gives a write all of its data, which is in the target's own memory, as when it came inside
    /// its command.
    ///
    /// Those bytes stay as they are until the operation ends or the queue is dropped. So a device
    /// that can reach them may write from there. Any other disk copies them to the lease's memory.
    fn take_data(
        &mut self,
        lease: &Lease,
        source: &Region,
        range: Range<usize>,
    ) -> Result<(), Error>;

    /// Whether what a read that has ended left in its lease starts with these bytes. It is one call
    /// of [`Region::matches`]. Without it, hosts cannot have blocks compared.
    fn compare(
        &mut self,
        _lease: &Lease,
        _expected: &Region,
        _range: Range<usize>,
    ) -> Result<bool, DiskError> {
        Err(DiskError::Unsupported)
    }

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
    /// It is called in each turn of the poll group, and again at the end of a turn that has submitted
    /// anything. So a device's doorbell can be rung here, for all that was submitted since.
    fn poll(&mut self, each: impl FnMut(u64, Result<(), DiskError>));

    /// Ends an operation. Neither the card nor the target will touch its memory again.
    fn release(&mut self, lease: Lease);
}
