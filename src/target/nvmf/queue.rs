//! One queue of a host's, which has a connection to itself: decoding its capsules, passing each
//! command to the code for it, and encoding the completions.

use core::net::IpAddr;

use super::admin::Events;
use super::command::{NvmeCommand, Plan, Progress};
use super::controllers::QueueRecord;
use super::subsystem::Subsystem;
use super::survey::count;
use super::wire::{
    CAPSULE_DATA_BYTES, Completion, DataPointer, ENTRY_BYTES, QueueRequest, Status, Submission,
};
use super::{fabrics, io};
use crate::dma::Shared;
use crate::target::buffers::{AnswerBuffer, MessageBuffer};
use crate::target::disks::DiskIndex;
use crate::target::protocol::{
    Action, Answer, CommandEnding, CommandOrder, Disconnect, Piece, PlainIo, Protocol, TaskKind,
};

/// What its Connect has made a queue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum QueueKind {
    Unconnected,
    Discovery,
    Admin,
    Io,
}

pub(super) struct HostQueue {
    pub(super) subsystem: Shared<Subsystem>,
    /// Its place among the subsystem's queues.
    pub(super) place: usize,
    pub(super) address: IpAddr,
    pub(super) id: u16,
    pub(super) kind: QueueKind,
    /// The entries of its submission queue. Connect may lower it.
    pub(super) size: u16,
    /// Where in that queue the next command is, from which a host reckons its room.
    head: u16,
    pub(super) events: Events,
}

impl HostQueue {
    /// The subsystem has a record of it in `place`, which goes when it is dropped.
    pub(super) fn new(
        subsystem: Shared<Subsystem>,
        place: usize,
        address: IpAddr,
        request: QueueRequest,
    ) -> Self {
        Self {
            subsystem,
            place,
            address,
            id: request.id,
            kind: QueueKind::Unconnected,
            size: request.depth as u16,
            head: 0,
            events: Events::default(),
        }
    }

    /// Takes an entry off the submission queue.
    #[inline(always)]
    fn advance_head(&mut self) {
        self.head = if self.head + 1 < self.size {
            self.head + 1
        } else {
            0
        };
    }

    /// A command that is not of the NVM command set, or has come too soon.
    #[cold]
    fn plan_other(&mut self, command: &mut NvmeCommand, buffer: &mut MessageBuffer<'_>) -> Plan {
        match self.kind {
            _ if command.entry.is_fused => Err(Status::INVALID_FIELD),
            _ if command.entry.opcode == fabrics::OPCODE => self.plan_fabrics(command),
            QueueKind::Admin | QueueKind::Discovery => self.plan_admin(command, buffer),
            QueueKind::Unconnected | QueueKind::Io => Err(Status::COMMAND_SEQUENCE_ERROR),
        }
    }

    fn go_on(
        &mut self,
        command: &mut NvmeCommand,
        ending: CommandEnding,
        buffer: &mut MessageBuffer<'_>,
    ) -> Plan {
        let namespaces = &self.subsystem.namespaces;
        let namespace = namespaces.get(command.entry.namespace);
        match core::mem::replace(&mut command.progress, Progress::Done) {
            // One disk's failure must not leave the others' caches unwritten.
            Progress::Flushing { after } => {
                command.status = command.status_after(ending);
                let next = io::flush_next(command, namespaces, after);
                if matches!(next, Action::Nothing) && self.kind != QueueKind::Io {
                    self.end_shutdown();
                }
                Ok(next)
            }
            _ if ending != CommandEnding::Done => Ok(Action::Nothing),
            Progress::Done => Ok(Action::Nothing),
            Progress::Blocks { first, count } => {
                Ok(io::next_blocks(command, namespace?, first, count))
            }
            Progress::RangesArriving { at } => io::deallocate(command, namespace?, buffer, at),
            Progress::Ranges { at, left, done } => Ok(io::deallocate_next(
                command,
                namespace?,
                buffer,
                (at, left, done),
            )),
            Progress::ShuttingDown => Ok(self.flush_for_shutdown(command)),
            Progress::Connecting { at } => self.connect(command, buffer, at),
            Progress::Surveying(ticket) => self.log_page_after(ticket, command, buffer),
            Progress::Padding(len) => Ok(super::admin::pad_log_page(command, buffer, len)),
            Progress::AwaitingEvent { resets } => self.report_event(command, resets),
        }
    }

    #[cold]
    fn refuse_capsule(&self) -> Disconnect {
        count(&mut self.subsystem.findings.lock().target.malformed_capsules);
        Disconnect::without_notice("a capsule is shorter than a command, or has too much data")
    }

    /// Any answer on an admin queue shows that its host is there, as that to a Keep Alive does.
    #[cold]
    fn restart_timer(&self) {
        if self.kind != QueueKind::Unconnected {
            self.subsystem.controllers.lock().restart_timer(self.place);
        }
    }
}

impl Drop for HostQueue {
    fn drop(&mut self) {
        self.subsystem.controllers.lock().remove_queue(self.place);
        self.subsystem.call_control_core();
    }
}

/// The entry of a capsule of `len` bytes, unless no capsule may be that long.
#[inline(always)]
fn parse_capsule(buffer: &MessageBuffer<'_>, len: usize) -> Option<Submission> {
    let data_len = len.wrapping_sub(ENTRY_BYTES);
    if data_len > CAPSULE_DATA_BYTES {
        return None;
    }
    Some(Submission::parse(buffer.get(0), data_len))
}

fn action_of(plan: Plan, command: &mut NvmeCommand) -> Action {
    plan.unwrap_or_else(|status| {
        command.status = status;
        Action::Nothing
    })
}

impl Protocol for HostQueue {
    const NAME: &str = "nvme";
    const TARGET_MEMORY: (u64, usize) = (Subsystem::PAGES, size_of::<Option<QueueRecord>>());

    type Command = NvmeCommand;

    fn decode(
        &mut self,
        buffer: &MessageBuffer<'_>,
        len: usize,
        command: &mut NvmeCommand,
    ) -> Result<TaskKind, Disconnect> {
        let entry = parse_capsule(buffer, len).ok_or_else(|| self.refuse_capsule())?;
        *command = NvmeCommand::new(entry);
        self.advance_head();
        let disk = match self.subsystem.namespaces.get(entry.namespace) {
            Ok(namespace) if self.kind == QueueKind::Io => namespace.disk,
            _ => DiskIndex::NONE,
        };
        Ok(TaskKind::Command {
            tag: entry.id.into(),
            order: CommandOrder::Simple,
            disk,
        })
    }

    #[inline(always)]
    fn decode_plain(
        &mut self,
        buffer: &MessageBuffer<'_>,
        len: usize,
        command: &mut NvmeCommand,
    ) -> Option<PlainIo> {
        *command = NvmeCommand::new(parse_capsule(buffer, len)?);
        if self.kind != QueueKind::Io || command.entry.is_fused {
            return None;
        }
        let io = io::plan_plain(&command.entry, &self.subsystem.namespaces)?;
        self.advance_head();
        Some(io)
    }

    fn plan(&mut self, command: &mut NvmeCommand, buffer: &mut MessageBuffer<'_>) -> Action {
        let entry = &command.entry;
        let plan = match self.kind {
            QueueKind::Io if entry.opcode != fabrics::OPCODE && !entry.is_fused => {
                io::plan(command, &self.subsystem.namespaces)
            }
            _ => self.plan_other(command, buffer),
        };
        action_of(plan, command)
    }

    fn resume(
        &mut self,
        command: &mut NvmeCommand,
        ending: CommandEnding,
        buffer: &mut MessageBuffer<'_>,
    ) -> Action {
        action_of(self.go_on(command, ending, buffer), command)
    }

    fn next_piece(
        command: &mut NvmeCommand,
        _: &mut MessageBuffer<'_>,
        most: u32,
    ) -> Option<Piece> {
        match &mut command.entry.data {
            DataPointer::Keyed(memory) if memory.len > 0 => Some(Piece::Remote(memory.take(most))),
            DataPointer::InCapsule { offset, len } if u32::from(*len) >= most => {
                let start = *offset;
                (*offset, *len) = (start + most as u16, *len - most as u16);
                Some(Piece::Inline(start.into()))
            }
            _ => None,
        }
    }

    /// Its plan has checked the length.
    #[inline(always)]
    fn only_piece(command: &NvmeCommand, _: &MessageBuffer<'_>, _: u32) -> Option<Piece> {
        match command.entry.data {
            DataPointer::Keyed(memory) => Some(Piece::Remote(memory)),
            DataPointer::InCapsule { offset, .. } => Some(Piece::Inline(offset.into())),
            DataPointer::Invalid(_) => None,
        }
    }

    #[inline(always)]
    fn encode(
        &mut self,
        command: &NvmeCommand,
        ending: CommandEnding,
        _: u32,
        buffer: &mut AnswerBuffer<'_>,
    ) -> Answer {
        if self.kind != QueueKind::Io {
            self.restart_timer();
        }
        let completion = Completion {
            result: command.result,
            queue_head: self.head,
            queue_id: self.id,
            id: command.entry.id,
            status: command.status_after(ending),
        };
        buffer.write(0, &completion.emit());
        Answer {
            len: Completion::BYTES,
            invalidate: command.entry.invalidate,
        }
    }
}
