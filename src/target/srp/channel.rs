//! One SRP channel: decoding its commands, and encoding their answers.

use core::hint::cold_path;

use super::scsi::{AccessKind, Attentions, HELD_BYTES, LogicalUnits, Lun, Need, ReplyData, Sense};
use super::steps::{HELD_OFFSET, Progress, Steps};
use super::wire::{
    DESCRIPTOR_BYTES, DataDirection, Iu, Logout, ManagementCode, ManagementFunction, Placement,
    Residual, Response, ResponseStatus, SrpCommand, Tag, TaskManagement, emit_descriptor,
    parse_descriptor,
};
use crate::dma::Shared;
use crate::log::log;
use crate::target::buffers::{AnswerBuffer, MESSAGE_BYTES, MessageBuffer};
use crate::target::disks::DiskIndex;
use crate::target::protocol::{
    AbortScope, Action, Answer, CommandEnding, CommandOrder, Disconnect, Piece, PlainIo, Protocol,
    TaskKind, Then,
};

/// The most descriptors that a command may leave in the initiator's memory.
const MOST_FETCHED: u32 = 65536;
/// The data that the target makes up goes at the end of the IU's buffer. Descriptors end before it.
const REPLY_OFFSET: usize = MESSAGE_BYTES - ReplyData::MOST_BYTES;

const NO_DATA: (DataDirection, u32) = (DataDirection::In, 0);

const _: () = assert!(REPLY_OFFSET.is_multiple_of(DESCRIPTOR_BYTES));
const _: () = assert!(HELD_OFFSET.is_multiple_of(DESCRIPTOR_BYTES));
const _: () = assert!(Iu::HEAD_BYTES + u8::MAX as usize * DESCRIPTOR_BYTES <= REPLY_OFFSET);

pub(super) struct SrpChannel {
    units: Shared<LogicalUnits>,
    /// The LUN that was last looked up, and its disk.
    recent: (Lun, DiskIndex),
    /// Where its commands have their immediate data, if its login asked for any.
    immediate_offset: Option<u16>,
    attentions: Attentions,
}

/// A command or a task management request, until it is answered.
pub(super) struct SrpTask {
    tag: Tag,
    disk: DiskIndex,
    command: SrpCommand,
    /// It means nothing unless the command takes [`Steps`].
    progress: Progress,
    /// The data that the CDB asks for, once it has been interpreted.
    wanted: (DataDirection, u32),
    /// What its response says, unless it fails on the way.
    status: ResponseStatus,
}

// Every credit has one, so more would raise the memory that released settings need.
const _: () = assert!(size_of::<SrpTask>() <= 96);

impl Default for SrpTask {
    fn default() -> Self {
        Self {
            tag: Tag(0),
            disk: DiskIndex::NONE,
            command: SrpCommand::NONE,
            progress: Progress::default(),
            wanted: NO_DATA,
            status: ResponseStatus::Good,
        }
    }
}

impl SrpTask {
    #[inline(always)]
    fn set(&mut self, tag: Tag, disk: DiskIndex, command: SrpCommand) {
        (self.tag, self.disk, self.command) = (tag, disk, command);
        (self.wanted, self.status) = (NO_DATA, ResponseStatus::Good);
    }

    #[inline]
    fn residual(&self, wanted: (DataDirection, u32)) -> Residual {
        let offered = (self.command.buffer.direction, self.command.buffer.len);
        Residual { offered, wanted }
    }

    /// Notes the data that the CDB asks for, and returns how much of it the initiator offers.
    #[inline]
    fn want(&mut self, direction: DataDirection, len: u32) -> u32 {
        self.wanted = (direction, len);
        let (offered, _) = self.residual(self.wanted).towards(direction);
        offered.min(len)
    }

    #[cold]
    #[inline(never)]
    fn status_after_failure(&self, ending: CommandEnding) -> ResponseStatus {
        ResponseStatus::CheckCondition(match ending {
            CommandEnding::Done => return self.status,
            CommandEnding::Aborted => return ResponseStatus::TaskAborted,
            CommandEnding::DiskFailed(error) => Sense::of_disk(error, &self.command.cdb),
            CommandEnding::TooFewPieces => Sense::INVALID_FIELD_IN_IU,
            CommandEnding::Miscompare => Sense::MISCOMPARE,
        })
    }

    #[inline]
    fn refuse(&mut self, sense: Sense) -> Action {
        self.status = ResponseStatus::CheckCondition(sense);
        Action::Nothing
    }
}

impl SrpChannel {
    pub(super) fn new(units: Shared<LogicalUnits>, immediate_offset: Option<u16>) -> Self {
        Self {
            recent: (Lun(0), units.find(Lun(0))),
            units,
            immediate_offset,
            attentions: Attentions::default(),
        }
    }

    #[inline(always)]
    fn disk_at(&mut self, lun: Lun) -> DiskIndex {
        if lun != self.recent.0 {
            cold_path();
            self.recent = (lun, self.units.find(lun));
        }
        self.recent.1
    }

    #[cold]
    fn manage(&self, tag: Tag, request: TaskManagement, task: &mut SrpTask) -> TaskKind {
        let disk = self.units.find(request.lun);
        let scope = match request.function {
            None => Err(ManagementCode::NotSupported),
            Some(_) if disk == DiskIndex::NONE => Err(ManagementCode::Failed),
            Some(ManagementFunction::AbortTask(Tag(named))) => Ok(AbortScope::Command(named)),
            Some(ManagementFunction::AbortTaskSet) => Ok(AbortScope::Initiator(disk)),
            Some(ManagementFunction::ClearTaskSet) => Ok(AbortScope::Target(disk)),
            Some(ManagementFunction::LunReset) => Ok(AbortScope::Reset(disk)),
        };
        *task = SrpTask {
            tag,
            status: ResponseStatus::Managed(scope.err().unwrap_or(ManagementCode::Complete)),
            ..SrpTask::default()
        };
        TaskKind::Abort(scope.ok())
    }

    /// The CDB is read again for each step, which spares every request the room to keep more.
    fn steps<'a, 'b>(
        &'a self,
        task: &'a mut SrpTask,
        buffer: &'a mut MessageBuffer<'b>,
    ) -> Result<Steps<'a, 'b>, Sense> {
        let unit = self.units.get(task.disk).ok_or(Sense::LUN_NOT_SUPPORTED)?;
        let command = unit.compound(&task.command.cdb)?;
        let wanted = unit.data_bytes(command);
        if task.want(DataDirection::Out, wanted) < wanted {
            return Err(Sense::INVALID_FIELD_IN_IU);
        }
        Ok(Steps {
            unit,
            disk: task.disk,
            command,
            progress: &mut task.progress,
            placement: &mut task.command.buffer.placement,
            buffer,
        })
    }
}

#[cold]
fn log_out(reason: Logout) -> Disconnect {
    log!(info, "srp: the target logs out: {:?}", reason);
    Disconnect {
        why: "the target logged out",
        notice: Some(reason.emit()),
    }
}

impl Protocol for SrpChannel {
    const NAME: &str = "srp";
    /// The page of its logical units.
    const TARGET_MEMORY: (u64, usize) = (1, 0);

    type Command = SrpTask;

    fn decode(
        &mut self,
        buffer: &MessageBuffer<'_>,
        len: usize,
        task: &mut SrpTask,
    ) -> Result<TaskKind, Disconnect> {
        let head = buffer.get(0);
        match Iu::parse(head, len).map_err(log_out)? {
            Iu::Command(tag, lun) => {
                let command =
                    SrpCommand::parse(head, len, self.immediate_offset).map_err(log_out)?;
                task.set(tag, self.disk_at(lun), command);
                let (Tag(tag), order, disk) = (tag, command.order, task.disk);
                Ok(TaskKind::Command { tag, order, disk })
            }
            Iu::Management(tag, request) => Ok(self.manage(tag, request, task)),
            Iu::Logout => Err(Disconnect::without_notice("the initiator logged out")),
        }
    }

    #[inline(always)]
    fn decode_plain(
        &mut self,
        buffer: &MessageBuffer<'_>,
        len: usize,
        task: &mut SrpTask,
    ) -> Option<PlainIo> {
        let head = buffer.get(0);
        let Ok(Iu::Command(tag, lun)) = Iu::parse(head, len) else {
            return None;
        };
        let disk = self.disk_at(lun);
        task.set(
            tag,
            disk,
            SrpCommand::parse(head, len, self.immediate_offset).ok()?,
        );
        let command = &task.command;
        if command.is_unsupported || command.order != CommandOrder::Simple {
            return None;
        }
        let io = (self.units.access(disk, &command.cdb, self.attentions)?).plain(tag.0, disk)?;
        let wanted = match io.is_write {
            true => (DataDirection::Out, io.len),
            false => (DataDirection::In, io.len),
        };
        if wanted != (command.buffer.direction, command.buffer.len) {
            return None;
        }
        task.wanted = wanted;
        Some(io)
    }

    fn plan(&mut self, task: &mut SrpTask, buffer: &mut MessageBuffer<'_>) -> Action {
        if task.command.is_unsupported {
            return task.refuse(Sense::INVALID_FIELD_IN_IU);
        }
        let (cdb, mut reply) = (&task.command.cdb, ReplyData::new());
        match (self.units).interpret(task.disk, cdb, &mut self.attentions, &mut reply) {
            Ok(Need::Disk(access)) => {
                let direction = match access.kind {
                    AccessKind::Write => DataDirection::Out,
                    AccessKind::Read | AccessKind::Flush => DataDirection::In,
                };
                let len = task.want(direction, access.bytes);
                // Part of a write is never stored.
                if direction == DataDirection::Out && len < access.bytes {
                    return task.refuse(Sense::INVALID_FIELD_IN_IU);
                }
                Action::Disk {
                    disk: task.disk,
                    operation: access.operation(),
                    len,
                    then: Then::Answer,
                }
            }
            Ok(Need::Reply) => {
                buffer.write(REPLY_OFFSET, reply.bytes());
                Action::Reply {
                    offset: REPLY_OFFSET,
                    len: task.want(DataDirection::In, reply.bytes().len() as u32),
                    then: Then::Answer,
                }
            }
            // Fetching nothing leads straight to `resume`.
            Ok(Need::Steps) => {
                task.progress = Progress::default();
                Action::Fetch { offset: 0, len: 0 }
            }
            Err(sense) => task.refuse(sense),
        }
    }

    fn resume(
        &mut self,
        task: &mut SrpTask,
        ending: CommandEnding,
        buffer: &mut MessageBuffer<'_>,
    ) -> Action {
        if ending != CommandEnding::Done {
            return Action::Nothing;
        }
        let action = self.steps(task, buffer).and_then(Steps::next);
        action.unwrap_or_else(|sense| task.refuse(sense))
    }

    fn next_piece(task: &mut SrpTask, buffer: &mut MessageBuffer<'_>, most: u32) -> Option<Piece> {
        match &mut task.command.buffer.placement {
            Placement::Immediate(at) => Some(Piece::Inline((*at).into())),
            Placement::Listed { at, count, .. } if *count > 0 => {
                let piece = parse_descriptor(buffer.get::<DESCRIPTOR_BYTES>((*at).into()));
                if piece.len > most {
                    // The rest stays described in the same place.
                    let mut rest = piece;
                    rest.take(most);
                    buffer.write((*at).into(), &emit_descriptor(rest));
                } else {
                    (*at, *count) = (*at + DESCRIPTOR_BYTES as u16, *count - 1);
                }
                Some(Piece::Remote(piece))
            }
            Placement::Listed { at, count, rest } => {
                if !(1..=MOST_FETCHED).contains(&(rest.len / DESCRIPTOR_BYTES as u32)) {
                    return None;
                }
                // So little may be data that is fetched to the same buffer.
                let room = match most as usize <= HELD_BYTES {
                    true => HELD_OFFSET,
                    false => REPLY_OFFSET,
                };
                let part = rest.take(room as u32);
                (*at, *count) = (0, (part.len as usize / DESCRIPTOR_BYTES) as u16);
                Some(Piece::Descriptors(part))
            }
        }
    }

    #[inline(always)]
    fn only_piece(task: &SrpTask, buffer: &MessageBuffer<'_>, len: u32) -> Option<Piece> {
        match task.command.buffer.placement {
            Placement::Immediate(at) => Some(Piece::Inline(at.into())),
            Placement::Listed { count: 0, .. } => None,
            Placement::Listed { at, .. } => {
                let first = parse_descriptor(buffer.get::<DESCRIPTOR_BYTES>(at.into()));
                (first.len >= len).then_some(Piece::Remote(first))
            }
        }
    }

    #[inline(always)]
    fn encode(
        &mut self,
        task: &SrpTask,
        ending: CommandEnding,
        credits: u32,
        buffer: &mut AnswerBuffer<'_>,
    ) -> Answer {
        let (status, moved) = match ending {
            CommandEnding::Done => (task.status, task.wanted),
            _ => (task.status_after_failure(ending), NO_DATA),
        };
        let response = Response {
            tag: task.tag,
            credits,
            status,
            residual: task.residual(moved),
        };
        Answer {
            len: response.emit(
                #[inline(always)]
                |offset, bytes| buffer.write(offset, bytes),
            ),
            invalidate: None,
        }
    }

    fn note_reset(&mut self, disk: DiskIndex) {
        self.attentions.note_reset(disk);
    }
}
