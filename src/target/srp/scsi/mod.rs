//! A SCSI disk: what each command asks for. Nothing here touches a card or a disk.

mod opcodes;
mod pages;
mod reply;
mod sense;
#[cfg(test)]
mod tests;

use opcodes::{BlockCommand, ScsiCommand, UnitCommand};
pub(super) use reply::ReplyData;
pub(super) use sense::Sense;

use super::bytes::get;
use super::identity::UnitIdentity;
use crate::block::DiskOperation;

/// A command descriptor block. A shorter one is followed by bytes that mean nothing.
pub(super) type Cdb = [u8; 16];

/// A logical unit's number, in its 8-byte form.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lun(pub(super) u64);

impl Lun {
    /// The low 40 bits of `number`, in SAM-5's long extended flat space addressing.
    pub(super) const fn long_flat(number: u64) -> Self {
        Self(0xe2 << 56 | (number & ((1 << 40) - 1)) << 16)
    }
}

/// What the disk says of itself.
#[derive(Clone, Copy, Debug)]
pub(super) struct LogicalUnit {
    pub(super) block_size: u32,
    pub(super) blocks: u64,
    /// In one command. They have fewer than 2^32 bytes.
    pub(super) most_blocks: u32,
    pub(super) is_write_protected: bool,
    pub(super) identity: UnitIdentity,
}

/// What a command asks of the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DiskAccess {
    pub(super) operation: DiskOperation,
    /// The bytes that travel to or from the initiator.
    pub(super) bytes: u32,
}

impl DiskAccess {
    const FLUSH: Self = Self {
        operation: DiskOperation::Flush,
        bytes: 0,
    };
}

impl LogicalUnit {
    pub(super) fn is_at(&self, lun: Lun) -> bool {
        lun == self.identity.lun
    }

    /// What the disk must do for a command, if anything. Data that the target answers with itself
    /// is left in `reply`. `attention` is taken when the command reports it.
    #[inline]
    pub(super) fn interpret(
        &self,
        lun: Lun,
        cdb: &Cdb,
        attention: &mut Option<Sense>,
        reply: &mut ReplyData,
    ) -> Result<Option<DiskAccess>, Sense> {
        // REQUEST SENSE, INQUIRY and REPORT LUNS work in any condition.
        if !matches!(cdb[0], 0x03 | 0x12 | 0xa0) {
            self.take_condition(lun, attention).map_or(Ok(()), Err)?;
        }
        match opcodes::identify(cdb)? {
            (ScsiCommand::Blocks(command), cdb_bytes) => self.access(command, cdb, cdb_bytes),
            (ScsiCommand::Unit(command), cdb_bytes) => {
                self.interpret_other((command, cdb_bytes), (lun, cdb), attention, reply)
            }
        }
    }

    /// What keeps the unit at `lun` from carrying a command out.
    #[inline]
    fn take_condition(&self, lun: Lun, attention: &mut Option<Sense>) -> Option<Sense> {
        match self.is_at(lun) {
            true => attention.take(),
            false => Some(Sense::LUN_NOT_SUPPORTED),
        }
    }

    /// A command that names no blocks.
    #[cold]
    fn interpret_other(
        &self,
        (command, cdb_bytes): (UnitCommand, usize),
        (lun, cdb): (Lun, &Cdb),
        attention: &mut Option<Sense>,
        reply: &mut ReplyData,
    ) -> Result<Option<DiskAccess>, Sense> {
        let allocation = match command {
            UnitCommand::Nothing => return Ok(None),
            // The disk stays ready, so to stop it is only to flush it, unless NO_FLUSH is set.
            UnitCommand::StartStop => return Ok((cdb[4] == 0).then_some(DiskAccess::FLUSH)),
            // The default self-test is whether the disk can flush.
            UnitCommand::SendDiagnostic => {
                return Ok((cdb[1] & 0x04 != 0).then_some(DiskAccess::FLUSH));
            }
            UnitCommand::RequestSense => {
                let sense = self.take_condition(lun, attention).unwrap_or(Sense::NONE);
                match cdb[1] {
                    0 => reply.push(&sense.fixed()),
                    _ => reply.push(&sense.descriptor()),
                }
                4..5
            }
            UnitCommand::Inquiry => {
                self.inquiry(cdb, self.is_at(lun), reply)?;
                3..5
            }
            UnitCommand::ModeSense => {
                self.mode_sense(cdb, cdb_bytes == 10, reply)?;
                if cdb_bytes == 10 { 7..9 } else { 4..5 }
            }
            UnitCommand::ReadCapacity10 => {
                reply.resize(8);
                reply.set(0..4, (self.blocks - 1).min(u32::MAX.into()));
                reply.set(4..8, self.block_size.into());
                return Ok(None);
            }
            UnitCommand::ReadCapacity16 => {
                reply.resize(32);
                reply.set(0..8, self.blocks - 1);
                reply.set(8..12, self.block_size.into());
                10..14
            }
            UnitCommand::ReportLuns => {
                reply.resize(8);
                match cdb[2] {
                    0x00 | 0x02 => reply.push(&self.identity.lun.0.to_be_bytes()),
                    // Only the well-known logical units, and there are none.
                    0x01 => {}
                    _ => return Err(Sense::invalid_field(2)),
                }
                let listed = reply.len() - 8;
                reply.set(0..4, listed as u64);
                6..10
            }
            UnitCommand::ReportOpcodes => {
                opcodes::report(cdb, reply)?;
                6..10
            }
        };
        reply.resize(reply.len().min(get(cdb, allocation) as usize));
        Ok(None)
    }

    /// A command that names a range of blocks.
    #[inline]
    fn access(
        &self,
        command: BlockCommand,
        cdb: &Cdb,
        cdb_bytes: usize,
    ) -> Result<Option<DiskAccess>, Sense> {
        let fua = cdb[1] & 0x08 != 0;
        let (first, count, fua, count_byte) = match cdb_bytes {
            6 if cdb[4] == 0 => (get(cdb, 1..4), 256, false, 4),
            6 => (get(cdb, 1..4), cdb[4].into(), false, 4),
            10 => (get(cdb, 2..6), get(cdb, 7..9) as u32, fua, 7),
            12 => (get(cdb, 2..6), get(cdb, 6..10) as u32, fua, 6),
            _ => (get(cdb, 2..10), get(cdb, 10..14) as u32, fua, 10),
        };
        if first >= self.blocks || u64::from(count) > self.blocks - first {
            return Err(Sense::LBA_OUT_OF_RANGE);
        }
        let operation = match command {
            BlockCommand::Synchronize => return Ok(Some(DiskAccess::FLUSH)),
            _ if count == 0 => return Ok(None),
            _ if count > self.most_blocks => return Err(Sense::invalid_field(count_byte)),
            BlockCommand::Write => DiskOperation::Write { first, count, fua },
            _ => DiskOperation::Read {
                first,
                count,
                fua: fua || command == BlockCommand::Verify,
            },
        };
        let bytes = match command {
            BlockCommand::Verify => 0,
            _ => count * self.block_size,
        };
        Ok(Some(DiskAccess { operation, bytes }))
    }
}
