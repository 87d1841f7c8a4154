//! The steps of a command, from its start to its answer.
//!
//! A step that cannot be finished now records in the task where to go on, and says what to wait for.

use core::hint::cold_path;
use core::task::Poll;

use super::pair::HostQueuePair;
use super::request::{Step, Task, Wait};
use crate::block::{DiskOperation, DiskQueue};
use crate::target::abort_board::InitiatorIndex;
use crate::target::buffers::{Buffers, RequestIndex};
use crate::target::disks::{OpenDisk, OpenDisks};
use crate::target::protocol::{Protocol, TaskKind};
use crate::verbs::RegionSpan;
use crate::{Driver, Work};

/// What the requests of one connection share, and their steps work on.
pub(super) struct RequestContext<D: Driver, P> {
    pub(super) initiator: InitiatorIndex,
    pub(super) protocol: P,
    pub(super) pair: HostQueuePair<D>,
    pub(super) buffers: Buffers,
    /// The receives that have been posted again since the last answer.
    pub(super) credits_owed: u32,
    /// The requests that have started and not ended.
    pub(super) started: u32,
    /// Those of them that later commands must wait for.
    pub(super) barriers: u32,
    /// The requests that an abort is waiting for.
    pub(super) awaited: u32,
}

/// A request that has a task.
pub(super) struct Running<'a, P: Protocol> {
    pub(super) index: RequestIndex,
    pub(super) task: &'a mut Task,
    pub(super) command: &'a mut P::Command,
}

impl<D: Driver, P: Protocol> RequestContext<D, P> {
    /// Takes any request on from the step that it has come to, as far as it can go.
    /// It `is_behind` if earlier commands are waiting to start.
    #[inline(never)]
    pub(super) fn take_steps(
        &mut self,
        mut request: Running<'_, P>,
        is_behind: bool,
        disks: &mut OpenDisks<impl DiskQueue>,
    ) -> Result<(), Wait> {
        loop {
            let task = &mut *request.task;
            request.task.step = match task.step {
                Step::Start => self.start(&mut request, is_behind)?,
                Step::Reserve => {
                    reserve(task, task.operation, disks.get(task.disk))?;
                    task.after_reserving()
                }
                Step::Submit => {
                    let (operation, disk) = (task.operation, disks.get(task.disk));
                    self.submit(&mut request, operation, disk)?;
                    request.task.after_executing(Ok(()))
                }
                Step::Gather | Step::Deliver | Step::Reply | Step::Fetch => {
                    self.transfer(&mut request, disks)?
                }
                Step::Drain if task.sends_in_flight == 0 => task.after_action,
                Step::Answer => return self.answer(&mut request),
                Step::Execute | Step::Drain | Step::Answered => return Err(Wait::Event),
                Step::Compare
                | Step::Settle
                | Step::Resume
                | Step::Hold
                | Step::Announce
                | Step::AwaitAborted => return Err(Wait::RareStep),
            };
        }
    }

    fn start(
        &mut self,
        Running {
            index,
            task,
            command,
        }: &mut Running<'_, P>,
        is_behind: bool,
    ) -> Result<Step, Wait> {
        if is_behind && task.keeps_its_place() || !task.may_start(self.started, self.barriers) {
            return Err(Wait::Order);
        }
        (task.has_started, task.holds_others_back) = (true, task.is_barrier());
        self.started += 1;
        self.barriers += u32::from(task.holds_others_back);
        Ok(match task.kind {
            TaskKind::Abort(None) => Step::Answer,
            TaskKind::Abort(Some(_)) => Step::AwaitAborted,
            TaskKind::Command { .. } => {
                let mut buffer = self.buffers.message(*index);
                task.begin(self.protocol.plan(command, &mut buffer), &buffer)
            }
        })
    }

    /// Gives the disk the operation. It succeeds only if that has succeeded at once.
    #[inline(always)]
    pub(super) fn submit(
        &mut self,
        Running { index, task, .. }: &mut Running<'_, P>,
        operation: DiskOperation,
        disk: &mut OpenDisk<impl DiskQueue>,
    ) -> Result<(), Wait> {
        match disk
            .queue
            .submit(self.pair.ids.id_of(*index), operation, task.lease())
        {
            Poll::Ready(Ok(())) => Ok(()),
            Poll::Pending => {
                disk.has_new_operations = true;
                task.wait(Step::Execute, Wait::Event)
            }
            Poll::Ready(failure) => {
                let next = task.after_executing(failure);
                task.wait(next, Wait::Nothing)
            }
        }
    }

    /// Posts a request's receive again, and answers it.
    #[inline(always)]
    pub(super) fn answer(
        &mut self,
        Running {
            index,
            task,
            command,
        }: &mut Running<'_, P>,
    ) -> Result<(), Wait> {
        let (message, mut room) = self.buffers.spans(*index);
        if !self.pair.has_room() || !self.pair.receive(*index, message) {
            cold_path();
            return task.wait(Step::Answer, Wait::SendRoom);
        }
        let credits = core::mem::take(&mut self.credits_owed) + 1;
        let mut buffer = self.buffers.answer(*index);
        let answer = (self.protocol).encode(command, task.ending, credits, &mut buffer);
        let data = room.take(answer.len as u32).data();
        let is_posted = match answer.invalidate {
            Some(key) => self.pair.send(*index, Work::send(data).invalidate(key)),
            None => self.pair.send(*index, Work::send(data)),
        };
        if !is_posted {
            return task.wait(Step::Answer, Wait::SendRoom);
        }
        task.sends_in_flight += 1;
        task.step = Step::Answered;
        Ok(())
    }
}

/// Gets a task its lease, and returns the memory for its data.
#[inline(always)]
pub(super) fn reserve(
    task: &mut Task,
    operation: DiskOperation,
    disk: &mut OpenDisk<impl DiskQueue>,
) -> Result<RegionSpan, Wait> {
    if !disk.operations.allows(operation) {
        cold_path();
        task.data = RegionSpan::EMPTY;
        let next = task.after_executing(disk.operations.result_without(operation));
        return task.wait(next, Wait::Nothing);
    }
    // A command that the disk has refused must not be starved by younger ones.
    if disk.waiting.is_empty()
        && let Some(lease) = disk.queue.reserve(operation)
    {
        return task.take_lease(lease);
    }
    cold_path();
    task.wait(Step::Reserve, Wait::DiskRoom(task.disk))
}
