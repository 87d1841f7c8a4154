//! A SCSI disk: what each command asks for. Nothing here touches a card or a device.

mod opcodes;
mod pages;
mod reply;
mod sense;
#[cfg(test)]
mod tests;

use opcodes::Operation;
pub(super) use reply::Reply;
pub(super) use sense::Sense;

use super::BlockRequest;
use super::bytes::get;
use super::identity::Identity;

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
pub(super) struct Disk {
    pub(super) block_size: u32,
    pub(super) blocks: u64,
    /// In one command. They have fewer than 2^32 bytes.
    pub(super) most_blocks: u32,
    pub(super) identity: Identity,
}

/// What a command asks of the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Job {
    pub(super) request: BlockRequest,
    /// The bytes that travel to or from the initiator.
    pub(super) bytes: u32,
}

impl Job {
    const FLUSH: Self = Self {
        request: BlockRequest::Flush,
        bytes: 0,
    };
}

impl Disk {
    pub(super) fn is_at(&self, lun: Lun) -> bool {
        lun == self.identity.lun
    }

    /// What the device must do for a command, if anything. Data that the target answers with itself
    /// is left in `reply`. `attention` is taken when the command reports it.
    pub(super) fn interpret(
        &self,
        lun: Lun,
        cdb: &Cdb,
        attention: &mut Option<Sense>,
        reply: &mut Reply,
    ) -> Result<Option<Job>, Sense> {
        let mut condition = || match self.is_at(lun) {
            true => attention.take(),
            false => Some(Sense::LUN_NOT_SUPPORTED),
        };
        // REQUEST SENSE, INQUIRY and REPORT LUNS work in any condition.
        if !matches!(cdb[0], 0x03 | 0x12 | 0xa0) {
            condition().map_or(Ok(()), Err)?;
        }
        let (operation, cdb_bytes) = opcodes::identify(cdb)?;
        let allocation = match operation {
            Operation::Nothing => return Ok(None),
            Operation::Read | Operation::Write | Operation::Verify | Operation::Synchronize => {
                return self.access(operation, cdb, cdb_bytes);
            }
            // The disk stays ready, so to stop it is only to flush it, unless NO_FLUSH is set.
            Operation::StartStop => return Ok((cdb[4] == 0).then_some(Job::FLUSH)),
            // The default self-test is whether the device can flush.
            Operation::SendDiagnostic => return Ok((cdb[1] & 0x04 != 0).then_some(Job::FLUSH)),
            Operation::RequestSense => {
                let sense = condition().unwrap_or(Sense::NONE);
                match cdb[1] {
                    0 => reply.push(&sense.fixed()),
                    _ => reply.push(&sense.descriptor()),
                }
                4..5
            }
            Operation::Inquiry => {
                self.inquiry(cdb, self.is_at(lun), reply)?;
                3..5
            }
            Operation::ModeSense => {
                self.mode_sense(cdb, cdb_bytes == 10, reply)?;
                if cdb_bytes == 10 { 7..9 } else { 4..5 }
            }
            Operation::ReadCapacity10 => {
                reply.resize(8);
                reply.set(0..4, (self.blocks - 1).min(u32::MAX.into()));
                reply.set(4..8, self.block_size.into());
                return Ok(None);
            }
            Operation::ReadCapacity16 => {
                reply.resize(32);
                reply.set(0..8, self.blocks - 1);
                reply.set(8..12, self.block_size.into());
                10..14
            }
            Operation::ReportLuns => {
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
            Operation::ReportOpcodes => {
                opcodes::report(cdb, reply)?;
                6..10
            }
        };
        reply.resize(reply.len().min(get(cdb, allocation) as usize));
        Ok(None)
    }

    /// A command that names a range of blocks.
    fn access(
        &self,
        operation: Operation,
        cdb: &Cdb,
        cdb_bytes: usize,
    ) -> Result<Option<Job>, Sense> {
        let (first_field, count_field) = match cdb_bytes {
            6 => (1..4, 4..5),
            10 => (2..6, 7..9),
            12 => (2..6, 6..10),
            _ => (2..10, 10..14),
        };
        let too_many = Sense::invalid_field(count_field.start);
        let first = get(cdb, first_field);
        let (count, fua) = match (cdb_bytes, get(cdb, count_field) as u32) {
            (6, 0) => (256, false),
            (6, count) => (count, false),
            (_, count) => (count, cdb[1] & 0x08 != 0),
        };
        if first >= self.blocks || u64::from(count) > self.blocks - first {
            return Err(Sense::LBA_OUT_OF_RANGE);
        }
        let request = match operation {
            Operation::Synchronize => return Ok(Some(Job::FLUSH)),
            _ if count == 0 => return Ok(None),
            _ if count > self.most_blocks => return Err(too_many),
            Operation::Write => BlockRequest::Write { first, count, fua },
            _ => BlockRequest::Read {
                first,
                count,
                fua: fua || operation == Operation::Verify,
            },
        };
        let bytes = match operation {
            Operation::Verify => 0,
            _ => count * self.block_size,
        };
        Ok(Some(Job { request, bytes }))
    }
}
