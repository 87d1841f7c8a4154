//! Why an operation on a disk failed.

use core::fmt;

/// Why an operation failed. Each protocol has its own way to tell the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[doc(alias = "BlockError")]
#[non_exhaustive]
pub enum DiskError {
    /// These blocks could not be read or written.
    Medium,
    /// The disk cannot serve yet. Hosts try again.
    NotReady,
    /// The disk takes no writes.
    WriteProtected,
    /// The disk does not have the operation.
    Unsupported,
    /// The device itself has failed.
    Hardware,
}

impl fmt::Display for DiskError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Medium => "the blocks could not be read or written",
            Self::NotReady => "the disk is not ready",
            Self::WriteProtected => "the disk is write-protected",
            Self::Unsupported => "the disk does not have the operation",
            Self::Hardware => "the disk has failed",
        })
    }
}

impl core::error::Error for DiskError {}
