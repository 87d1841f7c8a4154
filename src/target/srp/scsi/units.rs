//! A target's logical units, and the commands that any LUN answers.

use super::opcodes::{self, ScsiCommand, UnitCommand};
use super::{Cdb, DiskAccess, LogicalUnit, Lun, Need, ReplyData, Sense, pages};
use crate::Error;
use crate::block::MOST_DISKS;
use crate::target::disks::DiskIndex;
use crate::target::srp::bytes::get;

/// The units that a channel has yet to report a reset of, as a set of disks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::target::srp) struct Attentions(u32);

impl Attentions {
    pub(in crate::target::srp) fn note_reset(&mut self, disk: DiskIndex) {
        self.0 |= disk.bit();
    }

    fn take(&mut self, disk: DiskIndex) -> Option<Sense> {
        let was_reset = self.0 & disk.bit() != 0;
        self.0 &= !disk.bit();
        was_reset.then_some(Sense::LUN_WAS_RESET)
    }
}

/// Each disk's unit, in the disk's place.
pub(in crate::target::srp) struct LogicalUnits([Option<LogicalUnit>; MOST_DISKS]);

impl LogicalUnits {
    pub(in crate::target::srp) const fn new() -> Self {
        Self([None; MOST_DISKS])
    }

    /// Hosts would take two units of one name for two paths to one disk, so that is refused.
    pub(in crate::target::srp) fn add(
        &mut self,
        disk: DiskIndex,
        unit: LogicalUnit,
    ) -> Result<(), Error> {
        let new = unit.identity;
        let mut others = self.0.iter().flatten().map(|other| other.identity);
        if others.any(|other| other.lun == new.lun || other.wwn() == new.wwn()) {
            return Err(Error::Invalid(
                "two disks in the list have the same serial number",
            ));
        }
        self.0[disk.get()] = Some(unit);
        Ok(())
    }

    #[inline]
    pub(in crate::target::srp) fn get(&self, disk: DiskIndex) -> Option<&LogicalUnit> {
        self.0.get(disk.get())?.as_ref()
    }

    /// The disk at `lun`, or [`DiskIndex::NONE`].
    #[inline(never)]
    pub(in crate::target::srp) fn find(&self, lun: Lun) -> DiskIndex {
        let is_there = |&disk: &DiskIndex| self.get(disk).is_some_and(|it| it.identity.lun == lun);
        // Only a volatile disk has to be searched for.
        (Some(lun.place()).filter(is_there))
            .or_else(|| (0..MOST_DISKS as u8).map(DiskIndex).find(is_there))
            .unwrap_or(DiskIndex::NONE)
    }

    /// What a command needs. Data that the target answers with itself is left in `reply`. The
    /// unit's attention is taken when the command reports it.
    pub(in crate::target::srp) fn interpret(
        &self,
        disk: DiskIndex,
        cdb: &Cdb,
        attentions: &mut Attentions,
        reply: &mut ReplyData,
    ) -> Result<Need, Sense> {
        let unit = self.get(disk);
        // REQUEST SENSE, INQUIRY and REPORT LUNS work in any condition.
        if (unit.is_none() || attentions.0 != 0) && !matches!(cdb[0], 0x03 | 0x12 | 0xa0) {
            self.take_condition(disk, attentions).map_or(Ok(()), Err)?;
        }
        match (opcodes::identify(cdb)?, unit) {
            ((ScsiCommand::Blocks(command), cdb_bytes), Some(unit)) => {
                unit.access(command, cdb, cdb_bytes)
            }
            ((ScsiCommand::Unit(command), cdb_bytes), _) => {
                match self.interpret_other((command, cdb_bytes), (disk, cdb), attentions, reply)? {
                    true => Ok(Need::Disk(DiskAccess::FLUSH)),
                    false => Ok(Need::Reply),
                }
            }
            (_, None) => Err(Sense::LUN_NOT_SUPPORTED),
            (_, Some(_)) => Ok(Need::Steps),
        }
    }

    /// What [`Self::interpret`] gives, if the command names blocks and nothing is in its way.
    #[inline(always)]
    pub(in crate::target::srp) fn access(
        &self,
        disk: DiskIndex,
        cdb: &Cdb,
        attentions: Attentions,
    ) -> Option<DiskAccess> {
        let unit = self.get(disk).filter(|_| attentions.0 == 0)?;
        let (ScsiCommand::Blocks(command), cdb_bytes) = opcodes::identify(cdb).ok()? else {
            return None;
        };
        match unit.access(command, cdb, cdb_bytes) {
            Ok(Need::Disk(access)) => Some(access),
            _ => None,
        }
    }

    /// What keeps a unit from carrying a command out.
    #[cold]
    fn take_condition(&self, disk: DiskIndex, attentions: &mut Attentions) -> Option<Sense> {
        match self.get(disk) {
            Some(_) => attentions.take(disk),
            None => Some(Sense::LUN_NOT_SUPPORTED),
        }
    }

    /// A command that names no blocks. Returns whether it needs a flush.
    fn interpret_other(
        &self,
        (command, cdb_bytes): (UnitCommand, usize),
        (disk, cdb): (DiskIndex, &Cdb),
        attentions: &mut Attentions,
        reply: &mut ReplyData,
    ) -> Result<bool, Sense> {
        let unit = self.get(disk).ok_or(Sense::LUN_NOT_SUPPORTED);
        let allocation = match command {
            UnitCommand::Nothing => return Ok(false),
            // The disk stays ready, so to stop it is only to flush it, unless NO_FLUSH is set.
            UnitCommand::StartStop => return Ok(cdb[4] == 0),
            // The default self-test is whether the disk can flush.
            UnitCommand::SendDiagnostic => return Ok(cdb[1] & 0x04 != 0),
            UnitCommand::RequestSense => {
                let sense = self.take_condition(disk, attentions).unwrap_or(Sense::NONE);
                match cdb[1] {
                    0 => reply.push(&sense.fixed()),
                    _ => reply.push(&sense.descriptor()),
                }
                4..5
            }
            UnitCommand::Inquiry => {
                match (cdb[1] != 0, cdb[2]) {
                    (true, page) => unit?.vital_page(page, reply)?,
                    (false, 0) => pages::standard_inquiry(unit.is_ok(), reply),
                    (false, _) => return Err(Sense::invalid_field(2)),
                }
                3..5
            }
            UnitCommand::ModeSense => {
                unit?.mode_sense(cdb, cdb_bytes == 10, reply)?;
                if cdb_bytes == 10 { 7..9 } else { 4..5 }
            }
            UnitCommand::ReadCapacity10 => {
                unit?.short_capacity(reply);
                return Ok(false);
            }
            UnitCommand::ReadCapacity16 => {
                unit?.long_capacity(reply);
                10..14
            }
            UnitCommand::ReportLuns => {
                self.report(cdb, reply)?;
                6..10
            }
            UnitCommand::ReportOpcodes => {
                opcodes::report(unit?, cdb, reply)?;
                6..10
            }
        };
        reply.resize(reply.len().min(get(cdb, allocation) as usize));
        Ok(false)
    }

    /// REPORT LUNS.
    fn report(&self, cdb: &Cdb, reply: &mut ReplyData) -> Result<(), Sense> {
        reply.resize(8);
        match cdb[2] {
            0x00 | 0x02 => {
                for unit in self.0.iter().flatten() {
                    reply.push(&unit.identity.lun.0.to_be_bytes());
                }
            }
            // Only the well-known logical units, and there are none.
            0x01 => {}
            _ => return Err(Sense::invalid_field(2)),
        }
        let listed = reply.len() - 8;
        reply.set(0..4, listed as u64);
        Ok(())
    }
}
