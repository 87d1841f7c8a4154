//! A disk's shape, abilities and names.

use super::DiskOperations;
use crate::Error;

/// What a [`Disk`](super::Disk) says of itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub struct DiskInfo {
    /// The bytes in a block: a power of two from 512 to 65536.
    pub block_size: u32,
    /// The blocks on the disk, of which there is at least one.
    pub block_count: u64,
    /// The most blocks in one read or write.
    pub most_blocks: u32,
    /// The most blocks in one [`Deallocate`](super::DiskOperation::Deallocate).
    pub most_deallocated_blocks: u32,
    /// The most blocks in one [`WriteZeroes`](super::DiskOperation::WriteZeroes).
    pub most_zeroed_blocks: u32,
    /// The operations that it has. It is never given another.
    pub operations: DiskOperations,
    /// A persistent disk's own name, which no other disk has. With one, hosts know the disk through
    /// any card and port.
    pub serial_number: Option<u128>,
    /// The NGUID that its maker gave it, which NVMe hosts are told.
    pub nguid: Option<u128>,
    /// The EUI-64 that its maker gave it, which NVMe hosts are told.
    pub eui64: Option<u64>,
}

impl DiskInfo {
    /// A disk that reads, writes and flushes any number of blocks at once, and has no serial number.
    pub const fn new(block_size: u32, block_count: u64) -> Self {
        Self {
            block_size,
            block_count,
            most_blocks: u32::MAX,
            most_deallocated_blocks: u32::MAX,
            most_zeroed_blocks: u32::MAX,
            operations: DiskOperations::READ
                .and(DiskOperations::WRITE)
                .and(DiskOperations::FLUSH),
            serial_number: None,
            nguid: None,
            eui64: None,
        }
    }

    /// Holds each figure to its range.
    pub(crate) fn check(&self) -> Result<(), Error> {
        Error::check_range("the block size", self.block_size, 512, 65536)?;
        if !self.block_size.is_power_of_two() {
            return Err(Error::Invalid("the block size must be a power of two"));
        }
        Error::check_range("the disk's blocks", self.block_count, 1, u64::MAX)?;
        let least = (self.most_blocks)
            .min(self.most_deallocated_blocks)
            .min(self.most_zeroed_blocks);
        Error::check_range("the most blocks in a request", least, 1, u32::MAX)
    }
}
