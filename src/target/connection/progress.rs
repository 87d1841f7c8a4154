//! Moving a request on: its steps, and the completions that wake it.

use core::task::Poll;

use super::request::{Aborted, IoRequest, Step, Wait};
use super::{HostConnection, transfer};
use crate::Driver;
use crate::block::{DiskError, DiskQueue};
use crate::target::batch::{PlannedSend, SendKind};
use crate::target::buffers::RequestIndex;
use crate::target::disks::DiskIndex;
use crate::target::group::GroupResources;
use crate::target::protocol::{CommandEnding, HostMemory, Protocol, TaskKind};

impl<D: Driver, P: Protocol> HostConnection<D, P> {
    /// Takes a request as far as it can go. `was_first_in_line` if it comes from the front of a list
    /// of waiting requests, so that it is not sent behind those that are still there.
    #[inline]
    pub(super) fn step(
        &mut self,
        index: RequestIndex,
        was_first_in_line: bool,
        group: &mut GroupResources<impl DiskQueue>,
    ) -> Wait {
        match self.step_until_answer(index, was_first_in_line, group) {
            Ok(()) => self.answer(index, group),
            Err(wait) => wait,
        }
    }

    #[inline(always)]
    fn step_until_answer(
        &mut self,
        index: RequestIndex,
        was_first_in_line: bool,
        group: &mut GroupResources<impl DiskQueue>,
    ) -> Result<(), Wait> {
        let IoRequest {
            task: Some(task),
            command,
            ..
        } = &mut self.requests[index.get()]
        else {
            return Err(Wait::Event);
        };
        if task.aborted.is_some() {
            return self.end_aborted(index, group);
        }

        // The steps of a read stand in its order, so that it runs through them with no jump table.
        loop {
            if task.step == Step::Start {
                let is_behind = !was_first_in_line && !self.waiting_for_order.is_empty();
                if is_behind && task.keeps_its_place()
                    || !task.may_start(self.started, self.barriers)
                {
                    return Err(Wait::Order);
                }
                task.has_started = true;
                self.started += 1;
                self.barriers += u32::from(task.is_barrier());
                task.step = match task.kind {
                    TaskKind::Abort(None) => Step::Answer,
                    TaskKind::Abort(Some(_)) => Step::AwaitAborted,
                    TaskKind::Command { .. } => {
                        let buffer = &mut self.buffers.message(index);
                        let action = self.protocol.plan(command, buffer);
                        task.begin(action, index, &mut group.disks)
                    }
                };
            }
            if matches!(task.step, Step::Reserve | Step::Submit) {
                let disk = group.disks.get(task.disk);
                if task.step == Step::Reserve {
                    // A command that the disk has refused must not be starved by younger ones.
                    if !disk.waiting.is_empty() {
                        return Err(Wait::DiskRoom(task.disk));
                    }
                    let Some(lease) = disk.queue.reserve(task.operation) else {
                        return Err(Wait::DiskRoom(task.disk));
                    };
                    task.step = task.after_reserving(lease);
                }
                if task.step == Step::Submit {
                    let lease = task.lease.as_ref().expect("it has been reserved");
                    let id = self.index.id_of(index);
                    task.step = match disk.queue.submit(id, task.operation, lease) {
                        Poll::Ready(result) => task.after_executing(result),
                        Poll::Pending => Step::Execute,
                    };
                }
            }
            if matches!(task.step, Step::Gather | Step::Deliver) {
                let queues = (&mut self.buffers, &mut self.send_queue);
                task.step = transfer::advance::<P>((task, command), index, queues, group)?;
            }
            if task.step == Step::Answer {
                return Ok(());
            }
            match task.step {
                Step::Drain if task.sends_in_flight == 0 => task.step = task.after_action,
                Step::Execute | Step::Drain | Step::Answered => return Err(Wait::Event),
                Step::Compare
                | Step::Settle
                | Step::Resume
                | Step::Hold
                | Step::Announce
                | Step::AwaitAborted => return Err(self.take_rare_step(index, group)),
                Step::Start
                | Step::Reserve
                | Step::Gather
                | Step::Submit
                | Step::Deliver
                | Step::Answer => {}
            }
        }
    }

    /// Posts a request's receive again, and answers it.
    #[inline(always)]
    fn answer(&mut self, index: RequestIndex, group: &mut GroupResources<impl DiskQueue>) -> Wait {
        if !self.send_queue.has_room(&group.batch) {
            return Wait::SendRoom;
        }
        let request = &mut self.requests[index.get()];
        let Some(task) = &mut request.task else {
            return Wait::Event;
        };
        group.batch.add_receive(index);
        let credits = core::mem::take(&mut self.credits_owed) + 1;
        let answer = (self.protocol).encode(&request.command, task.ending, credits);
        self.buffers.store(index.answer(), &answer);
        let mut send = PlannedSend {
            request: index,
            kind: SendKind::Message,
            region: self.buffers.handle,
            offset: index.answer(),
            host: HostMemory {
                len: answer.len as u32,
                ..HostMemory::EMPTY
            },
        };
        if let Some(key) = answer.invalidate {
            (send.kind, send.host.at.key) = (SendKind::InvalidatingMessage, key);
        }
        self.send_queue.add(&mut group.batch, send);
        task.sends_in_flight += 1;
        task.step = Step::Answered;
        Wait::Event
    }

    /// Skips the rest of an aborted task's steps, once the card and the disk are done with it.
    /// It succeeds if the task is now to be answered.
    #[cold]
    fn end_aborted(
        &mut self,
        index: RequestIndex,
        group: &mut GroupResources<impl DiskQueue>,
    ) -> Result<(), Wait> {
        let task = self.requests[index.get()].task.as_mut();
        let Some(task) = task.filter(|it| it.sends_in_flight == 0 && it.step != Step::Execute)
        else {
            return Err(Wait::Event);
        };
        if task.aborted == Some(Aborted::WithAnswer) {
            task.ending = CommandEnding::Aborted;
            return Ok(());
        }
        if self.is_open() {
            if !group.batch.has_room() {
                return Err(Wait::SendRoom);
            }
            group.batch.add_receive(index);
            self.credits_owed += 1;
        }
        self.end(index, group);
        Err(Wait::Event)
    }

    /// One of a request's sends has completed, or never will.
    #[inline(always)]
    pub(in crate::target) fn on_send_completion(
        &mut self,
        index: RequestIndex,
        group: &mut GroupResources<impl DiskQueue>,
    ) {
        self.send_queue.in_flight -= 1;
        let request = self.requests.get_mut(index.get());
        let Some(task) = request.and_then(|request| request.task.as_mut()) else {
            return;
        };
        task.sends_in_flight -= 1;
        match task.step {
            _ if task.sends_in_flight > 0 => {}
            Step::Answered => self.end(index, group),
            _ => self.wake(index),
        }
    }

    #[inline]
    pub(in crate::target) fn on_disk_completion(
        &mut self,
        index: RequestIndex,
        result: Result<(), DiskError>,
    ) {
        let request = self.requests.get_mut(index.get());
        if let Some(task) = request.and_then(|request| request.task.as_mut())
            && task.step == Step::Execute
        {
            task.step = task.after_executing(result);
            self.wake(index);
        }
    }

    pub(in crate::target) fn is_waiting_for(&self, disk: DiskIndex) -> bool {
        !self.waiting_for_disk[disk.get()].is_empty()
    }

    /// Asks a disk again for the oldest request that it had no room for. Returns whether it had now.
    pub(in crate::target) fn retry_reservation(
        &mut self,
        disk: DiskIndex,
        queue: &mut impl DiskQueue,
    ) -> bool {
        let waiting = &mut self.waiting_for_disk[disk.get()];
        let Some(index) = waiting.first() else {
            return false;
        };
        if let Some(task) = &mut self.requests[index.get()].task {
            let Some(lease) = queue.reserve(task.operation) else {
                return false;
            };
            task.step = task.after_reserving(lease);
        }
        waiting.pop(&mut self.requests);
        self.wake(index);
        true
    }

    /// Has the next turn look at a request, unless it is in a list already.
    #[inline]
    pub(super) fn wake(&mut self, index: RequestIndex) {
        if !self.requests[index.get()].link.is_listed() {
            self.runnable.push(&mut self.requests, index);
        }
    }

    /// Ends a task that neither the card nor the disk is busy with.
    #[inline]
    fn end(&mut self, index: RequestIndex, group: &mut GroupResources<impl DiskQueue>) {
        let place = &mut self.requests[index.get()].task;
        let Some(task) = place else { return };
        if let Some(lease) = task.lease.take() {
            group.disks.get(task.disk).queue.release(lease);
        }
        if task.has_started {
            self.started -= 1;
            self.barriers -= u32::from(task.is_barrier());
        }
        if task.is_awaited {
            self.awaited -= 1;
            group.aborts.remove_awaited(self.initiator);
        }
        *place = None;
    }
}
