//! SCSI disks: what each command asks for. Nothing here touches a card or a disk.

mod compound;
mod opcodes;
mod pages;
mod reply;
mod sense;
#[cfg(test)]
mod tests;
mod units;

pub(super) use compound::{Compound, HELD_BYTES, unmap_descriptor};
use opcodes::{BlockCommand, ScsiCommand};
pub(super) use reply::ReplyData;
pub(super) use sense::Sense;
pub(super) use units::{Attentions, LogicalUnits};

use super::bytes::get;
use super::identity::UnitIdentity;
use crate::block::{DiskInfo, DiskOperation, DiskOperations};
use crate::target::disks::DiskIndex;
use crate::target::protocol::PlainIo;

/// The most data in one command.
const MOST_TRANSFER_BYTES: u32 = 16 << 20;

/// A command descriptor block. A shorter one is followed by bytes that mean nothing.
pub(super) type Cdb = [u8; 16];

/// A logical unit's number, in its 8-byte form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lun(pub(super) u64);

impl Lun {
    /// The number of a disk's place, in peripheral device addressing.
    pub(super) const fn of_place(disk: DiskIndex) -> Self {
        Self((disk.0 as u64) << 48)
    }

    /// The only place that it can be the number of.
    const fn place(self) -> DiskIndex {
        DiskIndex((self.0 >> 48) as u8)
    }

    /// The low 40 bits of `number`, in SAM-5's long extended flat space addressing.
    pub(super) const fn long_flat(number: u64) -> Self {
        Self(0xe2 << 56 | (number & ((1 << 40) - 1)) << 16)
    }
}

/// What a disk says of itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct LogicalUnit {
    pub(super) block_size: u32,
    blocks: u64,
    /// In one read or write. They have fewer than 2^32 bytes.
    pub(super) most_blocks: u32,
    pub(super) most_deallocated_blocks: u32,
    pub(super) most_zeroed_blocks: u32,
    pub(super) operations: DiskOperations,
    identity: UnitIdentity,
}

/// What a command needs before it is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Need {
    /// Only its [`ReplyData`], which may have no bytes.
    Reply,
    Disk(DiskAccess),
    /// It is a [`Compound`], of which nothing has been checked yet.
    Steps,
}

/// One operation on the disk. Unlike a [`DiskOperation`], its plain fields stay in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DiskAccess {
    pub(super) kind: AccessKind,
    first: u64,
    count: u32,
    fua: bool,
    /// The bytes that travel to or from the initiator.
    pub(super) bytes: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AccessKind {
    Read,
    Write,
    Flush,
}

impl DiskAccess {
    const FLUSH: Self = Self {
        kind: AccessKind::Flush,
        first: 0,
        count: 0,
        fua: false,
        bytes: 0,
    };

    /// Unless it moves no data.
    #[inline(always)]
    pub(super) fn plain(self, tag: u64, disk: DiskIndex) -> Option<PlainIo> {
        (self.bytes > 0).then_some(PlainIo {
            tag,
            disk,
            is_write: self.kind == AccessKind::Write,
            first: self.first,
            count: self.count,
            fua: self.fua,
            len: self.bytes,
        })
    }

    pub(super) fn operation(self) -> DiskOperation {
        let (first, count, fua) = (self.first, self.count, self.fua);
        match self.kind {
            AccessKind::Read => DiskOperation::Read { first, count, fua },
            AccessKind::Write => DiskOperation::Write { first, count, fua },
            AccessKind::Flush => DiskOperation::Flush,
        }
    }
}

/// A run of blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Extent {
    pub(super) first: u64,
    pub(super) count: u32,
}

impl LogicalUnit {
    pub(super) const fn new(info: &DiskInfo, identity: UnitIdentity) -> Self {
        let most_transferred = MOST_TRANSFER_BYTES / info.block_size;
        Self {
            block_size: info.block_size,
            blocks: info.block_count,
            most_blocks: match info.most_blocks < most_transferred {
                true => info.most_blocks,
                false => most_transferred,
            },
            most_deallocated_blocks: info.most_deallocated_blocks,
            most_zeroed_blocks: info.most_zeroed_blocks,
            operations: info.operations,
            identity,
        }
    }

    fn has(&self, command: ScsiCommand) -> bool {
        match command {
            ScsiCommand::Unmap => self.operations.contains(DiskOperations::DEALLOCATE),
            ScsiCommand::WriteSame => self.can_hold_a_block(),
            ScsiCommand::Blocks(_) | ScsiCommand::Unit(_) => true,
        }
    }

    /// The blocks that a CDB names, if the disk has them, and the CDB's byte that counts them.
    #[inline(always)]
    fn extent(&self, cdb: &Cdb, cdb_bytes: usize) -> Result<(Extent, usize), Sense> {
        let (first, count, count_byte) = match cdb_bytes {
            6 if cdb[4] == 0 => (get(cdb, 1..4), 256, 4),
            6 => (get(cdb, 1..4), cdb[4].into(), 4),
            10 => (get(cdb, 2..6), get(cdb, 7..9) as u32, 7),
            12 => (get(cdb, 2..6), get(cdb, 6..10) as u32, 6),
            _ => (get(cdb, 2..10), get(cdb, 10..14) as u32, 10),
        };
        if first >= self.blocks || u64::from(count) > self.blocks - first {
            return Err(Sense::LBA_OUT_OF_RANGE);
        }
        Ok((Extent { first, count }, count_byte))
    }

    /// A command that names a range of blocks.
    #[inline(always)]
    fn access(&self, command: BlockCommand, cdb: &Cdb, cdb_bytes: usize) -> Result<Need, Sense> {
        let (Extent { first, count }, count_byte) = self.extent(cdb, cdb_bytes)?;
        let is_verify = command == BlockCommand::Verify;
        let kind = match command {
            BlockCommand::Synchronize => return Ok(Need::Disk(DiskAccess::FLUSH)),
            BlockCommand::Verify if cdb[1] & opcodes::BYTE_CHECK != 0 => return Ok(Need::Steps),
            _ if count == 0 => return Ok(Need::Reply),
            _ if count > self.most_blocks => return Err(Sense::invalid_field(count_byte)),
            BlockCommand::Write => AccessKind::Write,
            _ => AccessKind::Read,
        };
        Ok(Need::Disk(DiskAccess {
            kind,
            first,
            count,
            fua: is_verify || cdb_bytes != 6 && cdb[1] & 0x08 != 0,
            bytes: if is_verify {
                0
            } else {
                count * self.block_size
            },
        }))
    }
}
