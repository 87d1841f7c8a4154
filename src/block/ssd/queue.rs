//! The datapath: one core's queue on a namespace.

use core::fmt;
use core::ops::Range;
use core::task::Poll;

use super::Namespace;
use super::exchange::{Commands, RingUser};
use super::operations::{Source, Step};
use super::signals::IoRing;
use super::staging::CHUNK;
use super::tables::Tables;
use crate::block::{DiskError, DiskOperation, DiskQueue, Lease};
use crate::dma::Guard;
use crate::platform::Platform;
use crate::sizing::footprint::PAGE;
use crate::verbs::RegionHandle;
use crate::{Error, Region};

/// A queue on a [`Namespace`].
///
/// Dropping it cancels what has not reached the drive, and waits for what has. That is as long as
/// the drive takes, or if it has hung, until the timeout has passed and the drive has been stopped.
pub struct SsdQueue<'a, P: Platform> {
    ring: RingUser<'a, P::Registers>,
    commands: Commands<'a, P>,
    staging: RegionHandle,
    /// Where its chunks and its pages are in the staging memory.
    chunks: usize,
    pages: usize,
}

impl<'a, P: Platform> SsdQueue<'a, P> {
    /// Queue `index` of a namespace, which is `user` of `io_ring`.
    pub(super) fn new(
        namespace: &'a Namespace<'a, P>,
        (index, mut tables): (usize, Guard<'a, Tables>),
        (user, io_ring): (u16, &'a IoRing<P::Registers>),
    ) -> Self {
        let layout = namespace.layout;
        let ring = io_ring.ring.lock();
        tables.clear(layout.chunks, user * ring.share, ring.share);
        Self {
            commands: Commands::new(namespace, (index, tables), user * ring.share),
            ring: RingUser {
                own: (io_ring.users == 1).then_some(ring),
                shared: io_ring,
                user,
            },
            staging: namespace.region().handle(),
            chunks: layout.chunks_of(index),
            pages: layout.pages_of(index),
        }
    }
}

impl<P: Platform> DiskQueue for SsdQueue<'_, P> {
    #[inline(always)]
    fn reserve(&mut self, operation: DiskOperation) -> Option<Lease> {
        let bytes = match operation {
            DiskOperation::Read { count, .. } | DiskOperation::Write { count, .. } => {
                // One that is too long is refused when it is submitted.
                ((count as usize) << self.commands.geometry.block_shift).min(CHUNK)
            }
            _ => 0,
        };
        let staging = self.commands.geometry.staging;
        let (index, operation) = self.commands.tables.take_operation(bytes)?;
        let offset = match bytes {
            ..=PAGE => self.pages + usize::from(index) * PAGE,
            _ => self.chunks + operation.run.offset(),
        };
        (operation.source, operation.address) = (Source::Staging, staging + offset as u64);
        operation.offset = offset as u32;
        Some(match bytes {
            0 => Lease::without_data(index.into()),
            _ => Lease::within(index.into(), self.staging, offset),
        })
    }

    #[inline]
    fn take_data(
        &mut self,
        lease: &Lease,
        source: &Region,
        range: Range<usize>,
    ) -> Result<(), Error> {
        let (namespace, tables) = (self.commands.namespace, &mut self.commands.tables);
        let operation = (tables.operations.get_mut(lease.token() as usize))
            .filter(|it| it.step == Step::Reserved && it.bytes as usize == range.len())
            .ok_or(Error::Invalid("the data does not suit its lease"))?;
        let mapping = namespace.drive().attachment.mapping;
        // The drive only reads there, and static memory is never unmapped from it.
        match mapping.find(source.at(range.start, range.len())?) {
            Some(address) if address.0.is_multiple_of(4) => {
                (operation.source, operation.address) = (Source::InPlace, address.0);
                Ok(())
            }
            // Anyone can make a lease, so its own offset could name the PRP list.
            _ => namespace
                .region()
                .copy_from(operation.offset as usize, source, range),
        }
    }

    fn compare(
        &mut self,
        lease: &Lease,
        expected: &Region,
        range: Range<usize>,
    ) -> Result<bool, DiskError> {
        let operation = (self.commands.tables.operations.get(lease.token() as usize))
            .filter(|it| it.step == Step::Ended && range.len() <= it.bytes as usize)
            .ok_or(DiskError::Unsupported)?;
        let staging = self.commands.namespace.region();
        (staging.matches(operation.offset as usize, expected, range))
            .map_err(|_| DiskError::Hardware)
    }

    #[inline(always)]
    fn submit(
        &mut self,
        id: u64,
        wanted: DiskOperation,
        lease: &Lease,
    ) -> Poll<Result<(), DiskError>> {
        let (tables, index) = (&mut *self.commands.tables, lease.token() as usize);
        if let Some(operation) = tables.operations.get_mut(index)
            && operation.step == Step::Reserved
            && operation.prepare(wanted, &self.commands.geometry)
        {
            if let DiskOperation::Deallocate { first, count } = wanted {
                write_range(self.commands.namespace, operation.offset, first, count);
            }
            (operation.step, operation.id) = (Step::Submitted, id);
            tables.waiting.push(&mut tables.operations, index as u16);
            return Poll::Pending;
        }
        Poll::Ready(Err(DiskError::Unsupported))
    }

    #[inline(never)]
    fn poll(&mut self, mut each: impl FnMut(u64, Result<(), DiskError>)) {
        self.commands.turn(&mut self.ring);
        let tables = &mut *self.commands.tables;
        while let Some(index) = tables.ended.pop(&tables.operations) {
            let operation = &mut tables.operations[usize::from(index)];
            if operation.step == Step::Abandoned {
                tables.free_operation(index);
                continue;
            }
            operation.step = Step::Ended;
            each(operation.id, operation.error.map_or(Ok(()), Err));
        }
    }

    #[inline(always)]
    fn release(&mut self, lease: Lease) {
        let (tables, index) = (&mut *self.commands.tables, lease.token() as usize);
        match tables.operations.get_mut(index).map(|it| &mut it.step) {
            Some(Step::Reserved | Step::Ended) => tables.free_operation(index as u16),
            Some(step @ Step::Submitted) => *step = Step::Abandoned,
            _ => {}
        }
    }
}

/// Puts a range to deallocate in an operation's staging memory, which starts a page. Some drives
/// fetch a whole page of ranges, however few there are.
#[cold]
fn write_range(namespace: &Namespace<'_, impl Platform>, offset: u32, first: u64, count: u32) {
    let range = u128::from(first) << 64 | u128::from(count) << 32;
    let written = namespace
        .region()
        .write(offset as usize, &range.to_le_bytes());
    written.expect("every operation has a page of the staging memory");
}

impl<P: Platform> Drop for SsdQueue<'_, P> {
    fn drop(&mut self) {
        self.commands.tables.fail_waiting(DiskError::NotReady);
        self.poll(|_, _| ());
        while self.commands.tables.in_flight != 0 {
            let drive = self.commands.namespace.drive();
            drive.poll();
            drive.platform().keep_alive();
            self.poll(|_, _| ());
            core::hint::spin_loop();
        }
        let tables = &mut *self.commands.tables;
        tables.is_tainted =
            (tables.operations.iter()).any(|it| it.step != Step::Free && it.bytes != 0);
    }
}

impl<P: Platform> fmt::Debug for SsdQueue<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SsdQueue")
            .field("ring", &self.ring.shared.place.id)
            .field("in_flight", &self.commands.tables.in_flight)
            .finish_non_exhaustive()
    }
}
