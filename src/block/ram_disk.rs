//! A disk in memory.

use core::fmt;
use core::ops::Range;
use core::task::Poll;

use super::{
    Disk, DiskError, DiskInfo, DiskOperation, DiskOperations, DiskQueue, Incarnation, Lease,
};
use crate::verbs::{RegionHandle, SharedRegion};
use crate::{Access, Block, Domain, Driver, Error, MIB, Nic, Refused, Region};

/// The CPU clears no more than this at once, so that other requests do not wait long.
const MOST_CLEARED_BYTES: u32 = MIB as u32;

/// A volatile disk, which the card reads and writes in place. Peers get no right to its memory.
///
/// To hosts each one is a new disk, whatever bytes it starts with. Deallocated blocks read as zeros.
pub struct RamDisk {
    region: SharedRegion,
    info: DiskInfo,
    incarnation: Incarnation,
}

impl RamDisk {
    /// Makes a disk of `block`, with the bytes that it has, which are a multiple of `block_size`.
    ///
    /// The block comes back with the error as it does from [`Nic::register`].
    pub async fn new<D: Driver>(
        nic: &Nic<D>,
        domain: &Domain,
        block: Block,
        block_size: u32,
    ) -> Result<Self, Refused<Option<Block>>> {
        let bytes = block.len() as u64;
        let mut info = DiskInfo::new(block_size, bytes.div_ceil(block_size.max(1).into()));
        if let Err(error) = info.check() {
            return Err(Refused::new(error, Some(block)));
        }
        if !bytes.is_multiple_of(block_size.into()) {
            let error = Error::Invalid("the disk's size must be a multiple of its block size");
            return Err(Refused::new(error, Some(block)));
        }
        info.operations = (info.operations)
            .and(DiskOperations::DEALLOCATE)
            .and(DiskOperations::WRITE_ZEROES);
        info.most_deallocated_blocks = MOST_CLEARED_BYTES / block_size;
        info.most_zeroed_blocks = info.most_deallocated_blocks;
        Ok(Self {
            region: SharedRegion::new(nic.register(domain, block, Access::LOCAL).await?),
            info,
            incarnation: Incarnation::new(),
        })
    }

    /// Readies the disk, with its contents, for a card that has been closed and opened again. Its
    /// hosts carry on with it, and it keeps its owner. See [`Nic::renew`].
    pub async fn renew<D: Driver>(&mut self, nic: &Nic<D>, domain: &Domain) -> Result<(), Error> {
        nic.renew(self.region.get_mut(), domain).await
    }

    /// Gives the block back, with the disk's contents.
    ///
    /// After a card has been closed, `nic` is the one that was opened next on the same memory.
    pub async fn into_block<D: Driver>(self, nic: &Nic<D>) -> Result<Block, Refused<Self>> {
        let revoked = nic.revoke(self.region.into_inner()).await;
        revoked.map_err(|refused| {
            let region = SharedRegion::new(refused.value);
            Refused::new(refused.error, Self { region, ..self })
        })
    }
}

impl Disk for RamDisk {
    type Queue<'a> = RamDiskQueue<'a>;

    fn info(&self) -> DiskInfo {
        self.info
    }

    fn incarnation(&self) -> Option<&Incarnation> {
        Some(&self.incarnation)
    }

    fn open_queue(&self) -> Result<RamDiskQueue<'_>, Error> {
        Ok(RamDiskQueue {
            disk: self,
            blocks: self.region.handle(),
            block_size: self.info.block_size as usize,
        })
    }
}

impl fmt::Debug for RamDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RamDisk").field(&self.info).finish()
    }
}

/// A queue on a [`RamDisk`]. Its leases name the blocks themselves, so every operation has ended as
/// soon as it is submitted.
#[derive(Debug)]
pub struct RamDiskQueue<'a> {
    disk: &'a RamDisk,
    // Copies, which spare each request a pointer's load.
    blocks: RegionHandle,
    block_size: usize,
}

impl RamDiskQueue<'_> {
    #[cold]
    fn clear(&self, first: u64, count: u32) -> Result<(), DiskError> {
        let start = (first as usize).saturating_mul(self.block_size);
        let range = start..start.saturating_add(count as usize * self.block_size);
        (self.disk.region.clear(range)).map_err(|_| DiskError::Hardware)
    }
}

impl DiskQueue for RamDiskQueue<'_> {
    #[inline(always)]
    fn reserve(&mut self, operation: DiskOperation) -> Option<Lease> {
        Some(match operation {
            DiskOperation::Read { first, .. } | DiskOperation::Write { first, .. } => {
                let offset = (first as usize).saturating_mul(self.block_size);
                Lease::within(0, self.blocks, offset)
            }
            _ => Lease::without_data(0),
        })
    }

    #[inline]
    fn take_data(
        &mut self,
        lease: &Lease,
        source: &Region,
        range: Range<usize>,
    ) -> Result<(), Error> {
        self.disk.region.copy_from(lease.offset(), source, range)
    }

    fn compare(
        &mut self,
        lease: &Lease,
        expected: &Region,
        range: Range<usize>,
    ) -> Result<bool, DiskError> {
        let matches = self.disk.region.matches(lease.offset(), expected, range);
        matches.map_err(|_| DiskError::Hardware)
    }

    #[inline(always)]
    fn submit(
        &mut self,
        _: u64,
        operation: DiskOperation,
        _: &Lease,
    ) -> Poll<Result<(), DiskError>> {
        Poll::Ready(match operation {
            DiskOperation::Deallocate { first, count }
            | DiskOperation::WriteZeroes { first, count, .. } => self.clear(first, count),
            _ => Ok(()),
        })
    }

    fn poll(&mut self, _: impl FnMut(u64, Result<(), DiskError>)) {}

    #[inline]
    fn release(&mut self, _: Lease) {}
}
