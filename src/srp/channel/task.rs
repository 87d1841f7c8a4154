//! One request's way from its IU to its response.

use core::task::{Poll, ready};

use super::port::{Port, SlotNumber};
use super::transfer::Transfer;
use crate::Driver;
use crate::srp::scsi::{Disk, Job, Reply, Sense};
use crate::srp::wire::{
    Attribute, Command, Direction, Function, Management, ManagementCode, Outcome, Residual, Tag,
};
use crate::srp::{BlockDevice, BlockRequest, Ticket};

/// What the target knows of one receive. Its response may still be on its way when the next IU
/// arrives, and that task starts only once the response has got there.
#[derive(Default)]
pub(in crate::srp) struct Slot {
    pub(super) task: Option<Task>,
    /// The device's memory, which stays lent until the last request that names it has completed.
    ticket: Option<Ticket>,
    /// Its requests on the send queue.
    pub(super) in_flight: u32,
    /// Task management is waiting for it to come to rest.
    pub(super) is_awaited: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Task {
    pub(super) tag: Tag,
    /// Absent for task management.
    pub(super) attribute: Option<Attribute>,
    pub(super) abort: Option<Abort>,
    pub(super) residual: Residual,
    pub(super) step: Step,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Abort {
    /// Its own channel has given it up, or is closing.
    Silently,
    /// Its initiator is still waiting for it.
    WithStatus,
}

#[derive(Clone, Copy)]
pub(super) enum Step {
    Interpret(Command),
    Reserve(BlockRequest, Transfer),
    /// A write's data is on its way to the device.
    Gather(Ticket, Transfer),
    /// The device is at work, which cannot be aborted. A read has its transfer still to come.
    Execute(Ticket, Option<Transfer>),
    Deliver(Transfer),
    Manage(Management),
    /// Task management waits for what it has aborted.
    Await(Function),
    Answer(Outcome),
}

/// What the tasks of one channel share for one turn.
pub(super) struct Turn<'a, D: Driver, B> {
    pub(super) port: &'a mut Port<D>,
    pub(super) device: &'a mut B,
    pub(super) disk: &'a Disk,
    pub(super) attention: &'a mut Option<Sense>,
    /// An older task has been refused, and younger ones must not starve it.
    pub(super) device_is_full: bool,
}

/// What a task needs its channel for.
pub(super) enum Need {
    Abort(Function),
    Await(Function),
    /// It has ended, with this answer or none.
    End(Option<Outcome>),
}

impl Task {
    pub(super) fn new(tag: Tag, step: Step) -> Self {
        let mut residual = Residual::NONE;
        let mut attribute = None;
        if let Step::Interpret(command) = step {
            residual.offered = (command.buffer.direction, command.buffer.len);
            attribute = Some(command.attribute);
        }
        Self {
            tag,
            attribute,
            abort: None,
            residual,
            step,
        }
    }

    pub(super) fn has_started(&self) -> bool {
        !matches!(self.step, Step::Interpret(_) | Step::Manage(_))
    }

    fn fail(&mut self, sense: Sense) -> Step {
        self.residual.wanted.1 = 0;
        Step::Answer(Outcome::CheckCondition(sense))
    }

    fn interpret<D: Driver, B>(
        &mut self,
        command: &Command,
        slot: SlotNumber,
        turn: &mut Turn<'_, D, B>,
    ) -> Step {
        if command.is_unsupported {
            return self.fail(Sense::INVALID_FIELD_IN_IU);
        }
        let mut reply = Reply::new();
        let (disk, cdb) = (turn.disk, &command.cdb);
        let job = match disk.interpret(command.lun, cdb, turn.attention, &mut reply) {
            Ok(job) => job,
            Err(sense) => return self.fail(sense),
        };
        let direction = match job.map(|job| job.request) {
            Some(BlockRequest::Write { .. }) => Direction::Out,
            _ => Direction::In,
        };
        let wanted = job.map_or(reply.bytes().len() as u32, |job| job.bytes);
        self.residual.wanted = (direction, wanted);
        let (offered, _) = self.residual.towards(direction);
        let transfer = Transfer::new(direction, command.buffer.placement, wanted.min(offered));
        match job {
            // Part of a write is never stored.
            Some(_) if direction == Direction::Out && offered < wanted => {
                Step::Answer(Outcome::CheckCondition(Sense::INVALID_FIELD_IN_IU))
            }
            Some(Job { request, .. }) => Step::Reserve(request, transfer),
            None => {
                turn.port.write(slot.reply(), reply.bytes());
                Step::Deliver(transfer)
            }
        }
    }
}

impl Slot {
    /// Takes the task as far as it can go by itself.
    pub(super) fn advance<D: Driver, B: BlockDevice>(
        &mut self,
        slot: SlotNumber,
        turn: &mut Turn<'_, D, B>,
    ) -> Poll<Need> {
        let Self {
            task: Some(task),
            in_flight,
            ..
        } = self
        else {
            return Poll::Pending;
        };
        let at_rest = |in_flight: &u32| match in_flight {
            0 => Poll::Ready(()),
            _ => Poll::Pending,
        };
        loop {
            if let Some(abort) = task.abort
                && !matches!(task.step, Step::Execute(..))
            {
                ready!(at_rest(in_flight));
                task.residual.wanted.1 = 0;
                let answer = (abort == Abort::WithStatus).then_some(Outcome::TaskAborted);
                return Poll::Ready(Need::End(answer));
            }
            task.step = match &mut task.step {
                &mut Step::Interpret(command) => {
                    ready!(at_rest(in_flight));
                    task.interpret(&command, slot, turn)
                }
                &mut Step::Reserve(request, transfer) => {
                    if !turn.device_is_full {
                        self.ticket = turn.device.reserve(request);
                    }
                    match (self.ticket, request) {
                        (None, _) => {
                            turn.device_is_full = true;
                            return Poll::Pending;
                        }
                        (Some(ticket), BlockRequest::Read { .. }) => {
                            Step::Execute(ticket, Some(transfer))
                        }
                        (Some(ticket), BlockRequest::Write { .. }) => {
                            Step::Gather(ticket, transfer)
                        }
                        (Some(ticket), BlockRequest::Flush) => Step::Execute(ticket, None),
                    }
                }
                Step::Gather(ticket, transfer) => {
                    let memory = Some(turn.device.memory(*ticket));
                    let posted = ready!(transfer.advance(turn.port, slot, in_flight, memory));
                    match posted {
                        Ok(()) => ready!(at_rest(in_flight).map(|()| Step::Execute(*ticket, None))),
                        Err(sense) => task.fail(sense),
                    }
                }
                &mut Step::Execute(ticket, read) => {
                    match (ready!(turn.device.execute(ticket)), read) {
                        (Ok(()), Some(transfer)) => Step::Deliver(transfer),
                        (Ok(()), None) => Step::Answer(Outcome::Good),
                        (Err(error), _) => task.fail(Sense::of_device(error, read.is_some())),
                    }
                }
                Step::Deliver(transfer) => {
                    let memory = self.ticket.map(|ticket| turn.device.memory(ticket));
                    match ready!(transfer.advance(turn.port, slot, in_flight, memory)) {
                        Ok(()) => Step::Answer(Outcome::Good),
                        Err(sense) => task.fail(sense),
                    }
                }
                &mut Step::Manage(Management { lun, function }) => {
                    ready!(at_rest(in_flight));
                    match function {
                        None => Step::Answer(Outcome::Managed(ManagementCode::NotSupported)),
                        Some(_) if !turn.disk.is_at(lun) => {
                            Step::Answer(Outcome::Managed(ManagementCode::Failed))
                        }
                        Some(function) => {
                            task.step = Step::Await(function);
                            return Poll::Ready(Need::Abort(function));
                        }
                    }
                }
                &mut Step::Await(function) => return Poll::Ready(Need::Await(function)),
                &mut Step::Answer(outcome) => {
                    // A SEND follows the WRITEs before it, but may overtake a READ's data. A good
                    // command has no READ left. One that others wait for must have let go of its blocks.
                    if outcome != Outcome::Good || task.attribute != Some(Attribute::Simple) {
                        ready!(at_rest(in_flight));
                    }
                    return Poll::Ready(Need::End(Some(outcome)));
                }
            };
        }
    }

    /// Lets go of what the last task held, once the card is done with it.
    pub(super) fn settle(&mut self, device: &mut impl BlockDevice) {
        if self.in_flight > 0 || self.task.as_ref().is_some_and(Task::has_started) {
            return;
        }
        if let Some(ticket) = self.ticket.take() {
            device.release(ticket);
        }
        self.is_awaited &= self.task.as_ref().is_some_and(|task| task.abort.is_some());
    }
}
