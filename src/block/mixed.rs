//! One type for disks of two kinds.

use core::ops::Range;
use core::task::Poll;

use super::{
    Disk, DiskCounters, DiskError, DiskInfo, DiskOperation, DiskQueue, Health, Incarnation, Lease,
};
use crate::{Error, Region};

/// A disk of one kind or another, so that one target can serve both. Its queue is `Mixed` too.
#[derive(Clone, Copy, Debug)]
pub enum Mixed<A, B> {
    /// One of the first kind.
    First(A),
    /// One of the second.
    Second(B),
}

macro_rules! forward {
    ($mixed:expr, $inner:ident => $call:expr) => {
        match $mixed {
            Mixed::First($inner) => $call,
            Mixed::Second($inner) => $call,
        }
    };
}

impl<A: Disk, B: Disk> Disk for Mixed<A, B> {
    type Queue<'a>
        = Mixed<A::Queue<'a>, B::Queue<'a>>
    where
        Self: 'a;

    fn info(&self) -> DiskInfo {
        forward!(self, disk => disk.info())
    }

    fn incarnation(&self) -> Option<&Incarnation> {
        forward!(self, disk => disk.incarnation())
    }

    fn poll_health(&self) -> Poll<Result<Health, DiskError>> {
        forward!(self, disk => disk.poll_health())
    }

    fn counters(&self) -> DiskCounters {
        forward!(self, disk => disk.counters())
    }

    fn open_queue(&self) -> Result<Self::Queue<'_>, Error> {
        match self {
            Self::First(disk) => disk.open_queue().map(Mixed::First),
            Self::Second(disk) => disk.open_queue().map(Mixed::Second),
        }
    }
}

impl<A: DiskQueue, B: DiskQueue> DiskQueue for Mixed<A, B> {
    #[inline(always)]
    fn reserve(&mut self, operation: DiskOperation) -> Option<Lease> {
        forward!(self, queue => queue.reserve(operation))
    }

    #[inline(always)]
    fn take_data(
        &mut self,
        lease: &Lease,
        source: &Region,
        range: Range<usize>,
    ) -> Result<(), Error> {
        forward!(self, queue => queue.take_data(lease, source, range))
    }

    fn compare(
        &mut self,
        lease: &Lease,
        expected: &Region,
        range: Range<usize>,
    ) -> Result<bool, DiskError> {
        forward!(self, queue => queue.compare(lease, expected, range))
    }

    #[inline(always)]
    fn submit(
        &mut self,
        id: u64,
        operation: DiskOperation,
        lease: &Lease,
    ) -> Poll<Result<(), DiskError>> {
        forward!(self, queue => queue.submit(id, operation, lease))
    }

    #[inline(always)]
    fn poll(&mut self, each: impl FnMut(u64, Result<(), DiskError>)) {
        forward!(self, queue => queue.poll(each));
    }

    #[inline(always)]
    fn release(&mut self, lease: Lease) {
        forward!(self, queue => queue.release(lease));
    }
}
