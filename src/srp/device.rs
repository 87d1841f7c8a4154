//! The storage behind the target.

use core::fmt;
use core::task::Poll;

use super::Incarnation;
use crate::Region;

/// Blocks that the target serves as a disk. No method may wait.
///
/// A request lives through these calls, and any number of requests may be anywhere in them:
///
/// | | Read | Write | Flush |
/// |---|---|---|---|
/// | 1 | `reserve` | `reserve` | `reserve` |
/// | 2 | `execute`, until it is ready | The card fills `memory` | `execute`, until it is ready |
/// | 3 | The card sends `memory` | `execute`, until it is ready | |
/// | 4 | `release` | `release` | `release` |
///
/// A request that fails or is aborted skips to `release`, but never from the middle of `execute`.
/// When the card fails, or the future of [`serve`](super::serve) is dropped, tickets may never be
/// released. Their memory is safe to use again once the card has been closed.
pub trait BlockDevice {
    /// The bytes in a block: a power of two from 512 to 65536. It is asked for once.
    fn block_size(&self) -> u32;

    /// The blocks on the device, of which there is at least one. It is asked for once.
    fn block_count(&self) -> u64;

    /// The most blocks in one request, which an idle device can always reserve. It is asked for once.
    fn most_blocks(&self) -> u32 {
        u32::MAX
    }

    /// A device that loses its contents with the power returns one, and the same each time. Hosts
    /// then never take new contents for old ones. A device that wraps another passes the call on.
    fn incarnation(&mut self) -> Option<&mut Incarnation> {
        None
    }

    /// A persistent device's own name, which no other disk has. With one, hosts know the disk
    /// through any card and port. It is asked for once.
    fn serial_number(&self) -> Option<u128> {
        None
    }

    /// Sets aside what a request needs, or returns `None` to be asked again later.
    fn reserve(&mut self, request: BlockRequest) -> Option<Ticket>;

    /// Where the data of a read or a write is: a region of the target's domain, and the offset of
    /// the first block in it. It stays the same until the ticket is released.
    ///
    /// A memory-mapped device names the blocks themselves. Any other lends staging memory.
    fn memory(&mut self, ticket: Ticket) -> (&mut Region, usize);

    /// Starts the request, or sees how it is going. It is called until it is ready, and not after.
    fn execute(&mut self, ticket: Ticket) -> Poll<Result<(), BlockError>>;

    /// Ends the request. Neither the card nor the target will touch its memory again.
    fn release(&mut self, ticket: Ticket);
}

/// What a [`BlockDevice`] is asked to do. A range is never empty, and never leaves the device.
///
/// Devices match on all of it, so it will gain no variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
pub enum BlockRequest {
    /// Put blocks in the request's memory.
    Read {
        /// The first block.
        first: u64,
        /// How many.
        count: u32,
        /// Force unit access: read the medium, once any cached write of these blocks is on it.
        fua: bool,
    },
    /// Store the blocks that are in the request's memory.
    Write {
        /// The first block.
        first: u64,
        /// How many.
        count: u32,
        /// Force unit access: be ready only once they are durable.
        fua: bool,
    },
    /// Make durable every write that has been ready so far.
    Flush,
}

/// A device's own name for a request that it has reserved. The target only hands it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, defmt::Format)]
pub struct Ticket(pub u64);

/// Why a request failed. The initiator gets it as sense data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum BlockError {
    /// These blocks could not be read or written.
    Medium,
    /// The device cannot serve yet. Initiators try again.
    NotReady,
    /// The device takes no writes.
    WriteProtected,
    /// The device itself has failed.
    Hardware,
}

impl fmt::Display for BlockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Medium => "the blocks could not be read or written",
            Self::NotReady => "the device is not ready",
            Self::WriteProtected => "the device is write-protected",
            Self::Hardware => "the device has failed",
        })
    }
}

impl core::error::Error for BlockError {}

/// Holds a device's shape to what [`BlockDevice`] says.
pub(super) fn check_shape(block_size: u32, blocks: u64) -> Result<(), crate::Error> {
    crate::Error::check_range("the block size", block_size, 512, 65536)?;
    if !block_size.is_power_of_two() {
        return Err(crate::Error::Invalid(
            "the block size must be a power of two",
        ));
    }
    crate::Error::check_range("the disk's blocks", blocks, 1, u64::MAX)
}
