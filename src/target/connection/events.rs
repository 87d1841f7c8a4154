//! The events that wake a request, and its end.

use core::hint::cold_path;

use super::request::{Aborted, Step, Task, Wait};
use super::steps::{RequestContext, Running};
use super::{ConnectionStage, HostConnection};
use crate::Driver;
use crate::block::{DiskError, DiskQueue};
use crate::target::buffers::RequestIndex;
use crate::target::disks::DiskIndex;
use crate::target::group::GroupResources;
use crate::target::protocol::{CommandEnding, Protocol};

impl<D: Driver, P: Protocol> HostConnection<D, P> {
    /// A message of `len` bytes has arrived in a request's buffer.
    #[inline(always)]
    pub(in crate::target) fn on_message(&mut self, index: RequestIndex, len: usize) {
        if self.is_open() {
            let requests = &mut *self.requests;
            requests[index.get()].message_len = len as u32;
            self.arrivals.push(requests, index);
        }
    }

    /// Skips the rest of an aborted task's steps, once the card and the disk are done with it.
    #[cold]
    #[inline(never)]
    pub(super) fn end_aborted(
        &mut self,
        index: RequestIndex,
        group: &mut GroupResources<impl DiskQueue>,
    ) -> Result<(), Wait> {
        let request = &mut self.requests[index.get()];
        let task = request.task.as_mut();
        let Some(task) = task.filter(|it| it.sends_in_flight == 0 && it.step != Step::Execute)
        else {
            return Err(Wait::Event);
        };
        // Its answer could not be posted, so nothing but the pair's end shows that its data has gone.
        if task.has_unreported_send && self.stage != ConnectionStage::PairDestroyed {
            return Err(Wait::NextTurn);
        }
        if task.aborted == Some(Aborted::WithAnswer) {
            (task.ending, task.step) = (CommandEnding::Aborted, Step::Answer);
            let command = &mut request.command;
            return (self.context).take_steps(
                Running {
                    index,
                    task,
                    command,
                },
                false,
                &mut group.disks,
            );
        }
        if self.stage == ConnectionStage::Open {
            if !(self.context.pair).receive(index, self.context.buffers.spans(index).0) {
                return Err(Wait::SendRoom);
            }
            self.context.credits_owed += 1;
        }
        self.context.end(&mut request.task, group);
        Ok(())
    }

    /// One of a request's sends has completed.
    #[inline(always)]
    pub(in crate::target) fn on_send_completion(
        &mut self,
        index: RequestIndex,
        group: &mut GroupResources<impl DiskQueue>,
    ) {
        self.context.pair.on_completions(1);
        let requests = &mut *self.requests;
        let Some(request) = requests.get_mut(index.get()) else {
            return;
        };
        let Some(task) = &mut request.task else {
            return;
        };
        task.sends_in_flight -= 1;
        match task.step {
            _ if task.sends_in_flight > 0 => {}
            Step::Answered => self.context.end(&mut request.task, group),
            _ => self.runnable.push_unless_listed(requests, index),
        }
    }

    #[inline(always)]
    pub(in crate::target) fn on_disk_completion(
        &mut self,
        index: RequestIndex,
        result: Result<(), DiskError>,
    ) {
        let requests = &mut *self.requests;
        let request = requests.get_mut(index.get());
        if let Some(task) = request.and_then(|request| request.task.as_mut())
            && task.step == Step::Execute
        {
            task.step = task.after_executing(result);
            self.runnable.push_unless_listed(requests, index);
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
            // A bad lease has set the step itself.
            if task.take_lease(lease).is_ok() {
                task.step = task.after_reserving();
            }
        }
        waiting.pop(&mut self.requests);
        self.runnable.push(&mut self.requests, index);
        true
    }
}

impl<D: Driver, P> RequestContext<D, P> {
    /// Ends a task that neither the card nor the disk is busy with.
    #[inline(always)]
    fn end(&mut self, place: &mut Option<Task>, group: &mut GroupResources<impl DiskQueue>) {
        let Some(task) = place else { return };
        if let Some(lease) = task.lease.take() {
            group.disks.get(task.disk).queue.release(lease);
        }
        self.pair.on_completions(task.has_unreported_send.into());
        self.started -= u32::from(task.has_started);
        if task.holds_others_back {
            cold_path();
            self.barriers -= 1;
        }
        if task.is_awaited {
            cold_path();
            self.awaited -= 1;
            group.aborts.remove_awaited(self.initiator);
        }
        *place = None;
    }
}
