//! One SRP channel: decoding its commands, and encoding their answers.

use super::scsi::{LogicalUnit, ReplyData, Sense};
use super::wire::{
    DESCRIPTOR_BYTES, DataDirection, Iu, Logout, ManagementCode, ManagementFunction, Placement,
    Residual, Response, ResponseStatus, SrpCommand, Tag, TaskManagement, parse_descriptor,
};
use crate::block::DiskOperation;
use crate::log::log;
use crate::target::buffers::{MESSAGE_BYTES, MessageBuffer};
use crate::target::disks::DiskIndex;
use crate::target::protocol::{
    AbortScope, Action, Answer, CommandEnding, Disconnect, Piece, Protocol, TaskKind, Then,
};

/// The most descriptors that a command may leave in the initiator's memory.
const MOST_FETCHED: u32 = 65536;
/// The data that the target makes up goes at the end of the IU's buffer. Descriptors end before it.
const REPLY_OFFSET: usize = MESSAGE_BYTES - ReplyData::MOST_BYTES;

const DISK: DiskIndex = DiskIndex(0);
const NO_DATA: (DataDirection, u32) = (DataDirection::In, 0);

const _: () = assert!(REPLY_OFFSET.is_multiple_of(DESCRIPTOR_BYTES));
const _: () = assert!(Iu::HEAD_BYTES + u8::MAX as usize * DESCRIPTOR_BYTES <= REPLY_OFFSET);

pub(super) struct SrpChannel {
    unit: LogicalUnit,
    /// Where its commands have their immediate data, if its login asked for any.
    immediate_offset: Option<u16>,
    /// What the next command must be told.
    attention: Option<Sense>,
    /// Where the start of each IU is copied to be parsed.
    head: [u8; Iu::HEAD_BYTES],
}

/// A command or a task management request, until it is answered.
pub(super) struct SrpTask {
    tag: Tag,
    command: SrpCommand,
    /// The data that the CDB asks for, once it has been interpreted.
    wanted: (DataDirection, u32),
    /// What its response says, unless it fails on the way.
    status: ResponseStatus,
}

impl Default for SrpTask {
    fn default() -> Self {
        Self {
            tag: Tag(0),
            command: SrpCommand::NONE,
            wanted: NO_DATA,
            status: ResponseStatus::Good,
        }
    }
}

impl SrpTask {
    #[inline]
    fn residual(&self, wanted: (DataDirection, u32)) -> Residual {
        let offered = (self.command.buffer.direction, self.command.buffer.len);
        Residual { offered, wanted }
    }
}

impl SrpChannel {
    pub(super) fn new(unit: LogicalUnit, immediate_offset: Option<u16>) -> Self {
        Self {
            unit,
            immediate_offset,
            attention: None,
            head: [0; _],
        }
    }

    #[cold]
    fn manage(&self, tag: Tag, request: TaskManagement, task: &mut SrpTask) -> TaskKind {
        let scope = match request.function {
            None => Err(ManagementCode::NotSupported),
            Some(_) if !self.unit.is_at(request.lun) => Err(ManagementCode::Failed),
            Some(ManagementFunction::AbortTask(Tag(named))) => Ok(AbortScope::Command(named)),
            Some(ManagementFunction::AbortTaskSet) => Ok(AbortScope::Initiator(DISK)),
            Some(ManagementFunction::ClearTaskSet) => Ok(AbortScope::Target(DISK)),
            Some(ManagementFunction::LunReset) => Ok(AbortScope::Reset(DISK)),
        };
        *task = SrpTask {
            tag,
            status: ResponseStatus::Managed(scope.err().unwrap_or(ManagementCode::Complete)),
            ..SrpTask::default()
        };
        TaskKind::Abort(scope.ok())
    }

    /// What a command needs, or the sense data that refuses it.
    #[inline]
    fn interpret(
        &mut self,
        task: &mut SrpTask,
        buffer: &mut MessageBuffer<'_>,
    ) -> Result<Action, Sense> {
        let command = &task.command;
        if command.is_unsupported {
            return Err(Sense::INVALID_FIELD_IN_IU);
        }
        let mut reply = ReplyData::new();
        let access =
            (self.unit).interpret(command.lun, &command.cdb, &mut self.attention, &mut reply)?;
        task.wanted = match access {
            Some(it) if matches!(it.operation, DiskOperation::Write { .. }) => {
                (DataDirection::Out, it.bytes)
            }
            Some(it) => (DataDirection::In, it.bytes),
            None => (DataDirection::In, reply.bytes().len() as u32),
        };
        let (direction, len) = task.wanted;
        let (offered, _) = task.residual(task.wanted).towards(direction);
        match access {
            // Part of a write is never stored.
            _ if direction == DataDirection::Out && offered < len => {
                Err(Sense::INVALID_FIELD_IN_IU)
            }
            Some(access) => Ok(Action::Disk {
                disk: DISK,
                operation: access.operation,
                len: len.min(offered),
                then: Then::Answer,
            }),
            None => {
                buffer.write(REPLY_OFFSET, reply.bytes());
                Ok(Action::Reply {
                    offset: REPLY_OFFSET,
                    then: Then::Answer,
                    len: len.min(offered),
                })
            }
        }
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
    const TARGET_MEMORY: (u64, usize) = (0, 0);

    type Command = SrpTask;

    #[inline]
    fn decode(
        &mut self,
        buffer: &MessageBuffer<'_>,
        len: usize,
        task: &mut SrpTask,
    ) -> Result<TaskKind, Disconnect> {
        let head = &mut self.head[..len.min(Iu::HEAD_BYTES)];
        buffer.read(0, head);
        match Iu::parse(head).map_err(log_out)? {
            Iu::Command(tag) => {
                match SrpCommand::parse(head, len, self.immediate_offset) {
                    Ok(command) => task.command = command,
                    Err(reason) => return Err(log_out(reason)),
                }
                (task.tag, task.wanted, task.status) = (tag, NO_DATA, ResponseStatus::Good);
                let (Tag(tag), order) = (tag, task.command.order);
                Ok(TaskKind::Command {
                    tag,
                    order,
                    disk: DISK,
                })
            }
            Iu::Management(tag, request) => Ok(self.manage(tag, request, task)),
            Iu::Logout => Err(Disconnect::without_notice("the initiator logged out")),
        }
    }

    #[inline]
    fn plan(&mut self, task: &mut SrpTask, buffer: &mut MessageBuffer<'_>) -> Action {
        self.interpret(task, buffer).unwrap_or_else(|sense| {
            task.status = ResponseStatus::CheckCondition(sense);
            Action::Nothing
        })
    }

    fn resume(&mut self, _: &mut SrpTask, _: CommandEnding, _: &mut MessageBuffer<'_>) -> Action {
        Action::Nothing
    }

    #[inline]
    fn next_piece(task: &mut SrpTask, buffer: &mut MessageBuffer<'_>, _: u32) -> Option<Piece> {
        match &mut task.command.buffer.placement {
            Placement::Immediate(at) => Some(Piece::Inline((*at).into())),
            Placement::Listed { at, count, .. } if *count > 0 => {
                let mut descriptor = [0; DESCRIPTOR_BYTES];
                buffer.read((*at).into(), &mut descriptor);
                (*at, *count) = (*at + DESCRIPTOR_BYTES as u16, *count - 1);
                Some(Piece::Remote(parse_descriptor(&descriptor)))
            }
            Placement::Listed { at, count, rest } => {
                if !(1..=MOST_FETCHED).contains(&(rest.len / DESCRIPTOR_BYTES as u32)) {
                    return None;
                }
                let part = rest.take(REPLY_OFFSET as u32);
                (*at, *count) = (0, (part.len as usize / DESCRIPTOR_BYTES) as u16);
                Some(Piece::Descriptors(part))
            }
        }
    }

    #[inline(always)]
    fn encode(&mut self, task: &SrpTask, ending: CommandEnding, credits: u32) -> Answer {
        let check = |sense| (ResponseStatus::CheckCondition(sense), NO_DATA);
        let (status, moved) = match ending {
            CommandEnding::Done => (task.status, task.wanted),
            CommandEnding::DiskFailed(error) => check(Sense::of_disk(error, &task.command.cdb)),
            CommandEnding::TooFewPieces | CommandEnding::Miscompare => {
                check(Sense::INVALID_FIELD_IN_IU)
            }
            CommandEnding::Aborted => (ResponseStatus::TaskAborted, NO_DATA),
        };
        let response = Response {
            tag: task.tag,
            credits,
            status,
            residual: task.residual(moved),
        };
        response.emit()
    }

    fn note_reset(&mut self, _: DiskIndex) {
        self.attention = Some(Sense::LUN_WAS_RESET);
    }
}
