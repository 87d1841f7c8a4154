//! What a disk is asked to do, and which of those things it can.

use super::DiskError;

/// What a disk is asked to do. A range of blocks is never empty, and never leaves the disk.
///
/// Later releases add operations. A disk is only given those that it lists in its [`DiskOperations`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[doc(alias = "BlockRequest")]
#[non_exhaustive]
pub enum DiskOperation {
    /// Put blocks in the lease's memory.
    Read {
        /// The first block.
        first: u64,
        /// How many.
        count: u32,
        /// Force unit access: read the medium, once any cached write of these blocks is on it.
        fua: bool,
    },
    /// Store the blocks that are in the lease's memory.
    Write {
        /// The first block.
        first: u64,
        /// How many.
        count: u32,
        /// Force unit access: end only once they are durable.
        fua: bool,
    },
    /// Make durable every write that has ended so far, on any of the disk's queues.
    Flush,
    /// Let the disk forget blocks. It may keep them, and what they read as is its own choice.
    #[doc(alias("discard", "trim", "unmap"))]
    Deallocate {
        /// The first block.
        first: u64,
        /// How many.
        count: u32,
    },
    /// Make blocks read as zeros, with no data from the host.
    WriteZeroes {
        /// The first block.
        first: u64,
        /// How many.
        count: u32,
        /// Force unit access: end only once the zeros are durable.
        fua: bool,
        /// The disk may deallocate the blocks, if they then read as zeros.
        may_deallocate: bool,
    },
}

impl DiskOperation {
    /// Whether the host's data must arrive before the disk can start.
    pub(crate) fn takes_data(self) -> bool {
        matches!(self, Self::Write { .. })
    }
}

/// A set of kinds of [`DiskOperation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
pub struct DiskOperations(u32);

impl DiskOperations {
    /// [`DiskOperation::Read`].
    pub const READ: Self = Self(1);
    /// [`DiskOperation::Write`]. A disk without it is write-protected.
    pub const WRITE: Self = Self(1 << 1);
    /// [`DiskOperation::Flush`]. A disk without it has no cache, so a host's flush succeeds at once.
    pub const FLUSH: Self = Self(1 << 2);
    /// [`DiskOperation::Deallocate`]. A disk without it keeps the blocks that a host discards.
    pub const DEALLOCATE: Self = Self(1 << 3);
    /// [`DiskOperation::WriteZeroes`].
    pub const WRITE_ZEROES: Self = Self(1 << 4);

    /// The operations of both sets.
    #[must_use]
    pub const fn and(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Whether it has every operation in `other`.
    pub const fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Whether a disk with this set is given `operation`.
    #[inline]
    pub(crate) fn allows(self, operation: DiskOperation) -> bool {
        self.contains(match operation {
            DiskOperation::Read { .. } => Self::READ,
            DiskOperation::Write { .. } => Self::WRITE,
            DiskOperation::Flush => Self::FLUSH,
            DiskOperation::Deallocate { .. } => Self::WRITE.and(Self::DEALLOCATE),
            DiskOperation::WriteZeroes { .. } => Self::WRITE.and(Self::WRITE_ZEROES),
        })
    }

    /// How an operation that it does not allow ends, without reaching the disk.
    pub(crate) fn result_without(self, operation: DiskOperation) -> Result<(), DiskError> {
        match operation {
            DiskOperation::Read { .. } => Err(DiskError::Unsupported),
            DiskOperation::Flush => Ok(()),
            _ if !self.contains(Self::WRITE) => Err(DiskError::WriteProtected),
            DiskOperation::Deallocate { .. } => Ok(()),
            _ => Err(DiskError::Unsupported),
        }
    }
}
