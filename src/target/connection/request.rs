//! One request's way from its command to its answer.
//!
//! | Request | Steps |
//! |---|---|
//! | Read | Start, Reserve, Submit, Execute, Deliver, Answer, Answered |
//! | Write | Start, Reserve, Gather, Submit, Execute, Answer, Answered |
//! | A reply that the protocol makes | Start, Deliver, Drain, Answer, Answered |
//! | Abort | Start, AwaitAborted, Answer, Answered |
//!
//! A disk that is ready at once skips Execute.

use core::task::Poll;

use super::HostConnection;
use super::list::ListLink;
use super::transfer::{self, Transfer};
use crate::Driver;
use crate::block::{DiskError, DiskQueue, Lease, Operation, Operations};
use crate::target::batch::{PlannedSend, SendKind};
use crate::target::buffers::RequestIndex;
use crate::target::group::GroupResources;
use crate::target::protocol::{
    AbortScope, Action, CommandOrder, Ending, HostMemory, Protocol, TaskKind,
};

/// The fixed place that goes with one receive buffer.
pub(in crate::target) struct IoRequest<C> {
    pub(super) link: ListLink,
    /// Of the message that is waiting to be decoded.
    pub(super) message_len: u32,
    /// Absent between the completion of one answer and the decoding of the next message.
    pub(super) task: Option<Task>,
    /// The protocol's side of that task.
    pub(super) command: C,
}

impl<C: Default> IoRequest<C> {
    pub(in crate::target) fn idle() -> Self {
        Self {
            link: ListLink::UNLISTED,
            message_len: 0,
            task: None,
            command: C::default(),
        }
    }
}

/// A command or an abort, until it has ended.
pub(super) struct Task {
    pub(super) kind: TaskKind,
    pub(super) step: Step,
    has_started: bool,
    /// It means nothing before [`Step::Reserve`].
    operation: Operation,
    /// The disk's memory, which stays lent until the last send that names it has completed.
    pub(super) lease: Option<Lease>,
    pub(super) transfer: Transfer,
    pub(super) sends_in_flight: u32,
    /// What its answer will say.
    pub(super) ending: Ending,
    pub(super) aborted: Option<Aborted>,
    /// An abort is answered only after this has ended.
    pub(super) is_awaited: bool,
}

/// How a task that has been aborted ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aborted {
    /// Its own host has given it up, or its connection is closing.
    Silently,
    /// Its host is still waiting for it.
    WithAnswer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// It waits for the commands that must come before it.
    Start,
    /// It needs a lease from the disk.
    Reserve,
    /// A write's data is on its way from the host.
    Gather,
    /// The disk is given the operation.
    Submit,
    /// The disk is at work, which cannot be aborted.
    Execute,
    /// Data is on its way to the host.
    Deliver,
    /// An abort waits for the commands that it reached.
    AwaitAborted,
    /// Its sends must complete before it is answered: an RDMA READ can be overtaken by the answer,
    /// and a reply is in the buffer that is about to be posted again.
    Drain,
    Answer,
    /// It ends when its sends have completed.
    Answered,
}

/// What a request that can go no further is waiting for.
pub(super) enum Wait {
    /// A completion that names it, or its next message.
    Event,
    Order,
    DiskRoom,
    SendRoom,
    Aborted,
}

impl Task {
    #[inline]
    pub(super) fn new(kind: TaskKind) -> Self {
        Self {
            kind,
            step: Step::Start,
            has_started: false,
            operation: Operation::Flush,
            lease: None,
            transfer: Transfer::new(0, 0),
            ending: Ending::Done,
            sends_in_flight: 0,
            aborted: None,
            is_awaited: false,
        }
    }

    /// Takes on what the protocol has planned, and returns the first step of that.
    #[inline]
    fn begin(&mut self, action: Action, index: RequestIndex, disk: Operations) -> Step {
        match action {
            Action::Nothing => Step::Answer,
            Action::Reply { offset, len } => {
                self.transfer = Transfer::new(index.message().start + offset, len);
                Step::Deliver
            }
            Action::Disk { operation, len } => match disk.result_if_absent(operation) {
                Some(result) => self.after_executing(result),
                None => {
                    (self.operation, self.transfer) = (operation, Transfer::new(0, len));
                    Step::Reserve
                }
            },
        }
    }

    #[inline]
    fn after_reserving(&mut self, lease: Lease) -> Step {
        self.transfer.offset = lease.offset();
        self.lease = Some(lease);
        match self.operation.takes_data() {
            true => Step::Gather,
            false => Step::Submit,
        }
    }

    #[inline]
    fn after_executing(&mut self, result: Result<(), DiskError>) -> Step {
        match result {
            Ok(()) if self.transfer.len > 0 => Step::Deliver,
            Ok(()) => Step::Answer,
            Err(error) => {
                self.ending = Ending::DiskFailed(error);
                Step::Answer
            }
        }
    }

    /// `None` for an abort, which waits for no command and holds none back.
    #[inline]
    fn order(&self) -> Option<CommandOrder> {
        match self.kind {
            TaskKind::Command { order, .. } => Some(order),
            TaskKind::Abort(_) => None,
        }
    }

    /// Whether later commands wait for it.
    #[inline]
    fn is_barrier(&self) -> bool {
        self.order().is_some_and(|it| it != CommandOrder::Simple)
    }

    #[inline]
    fn keeps_its_place(&self) -> bool {
        self.order()
            .is_some_and(|it| it != CommandOrder::HeadOfQueue)
    }

    /// Whether it may start beside that many tasks, of which that many are barriers.
    #[inline]
    pub(super) fn may_start(&self, started: u32, barriers: u32) -> bool {
        match self.order() {
            Some(CommandOrder::Simple) => barriers == 0,
            Some(CommandOrder::Ordered) => started == 0,
            Some(CommandOrder::HeadOfQueue) | None => true,
        }
    }
}

impl<D: Driver, P: Protocol> HostConnection<D, P> {
    /// Takes a request as far as it can go.
    #[inline]
    pub(super) fn step(
        &mut self,
        index: RequestIndex,
        was_first_in_line: bool,
        group: &mut GroupResources<impl DiskQueue>,
    ) -> Wait {
        let is_open = self.is_open();
        let IoRequest {
            task: Some(task),
            command,
            ..
        } = &mut self.requests[index.get()]
        else {
            return Wait::Event;
        };
        if let Some(aborted) = task.aborted {
            if task.sends_in_flight > 0 || task.step == Step::Execute {
                return Wait::Event;
            }
            if aborted == Aborted::WithAnswer {
                (task.step, task.ending) = (Step::Answer, Ending::Aborted);
            } else {
                if is_open {
                    if !group.batch.has_room() {
                        return Wait::SendRoom;
                    }
                    group.batch.add_receive(index);
                    self.credits_owed += 1;
                }
                self.end(index, group);
                return Wait::Event;
            }
        }

        loop {
            task.step = match task.step {
                Step::Start => {
                    let is_behind = !was_first_in_line && !self.waiting_for_order.is_empty();
                    if is_behind && task.keeps_its_place()
                        || !task.may_start(self.started, self.barriers)
                    {
                        return Wait::Order;
                    }
                    task.has_started = true;
                    self.started += 1;
                    self.barriers += u32::from(task.is_barrier());
                    match task.kind {
                        TaskKind::Abort(None) => Step::Answer,
                        TaskKind::Abort(Some(_)) => Step::AwaitAborted,
                        TaskKind::Command { .. } => {
                            let buffer = &mut self.buffers.message(index);
                            let action = self.protocol.plan(command, buffer);
                            task.begin(action, index, group.disk_operations)
                        }
                    }
                }
                // A command that the disk has refused must not be starved by younger ones.
                Step::Reserve if !group.waiting_for_disk.is_empty() => return Wait::DiskRoom,
                Step::Reserve => match group.disk.reserve(task.operation) {
                    Some(lease) => task.after_reserving(lease),
                    None => return Wait::DiskRoom,
                },
                Step::Gather | Step::Deliver => {
                    let (buffers, sends) = (&mut self.buffers, &mut self.send_queue);
                    match transfer::advance::<P>((task, command), index, (buffers, sends), group) {
                        Ok(next) => next,
                        Err(wait) => return wait,
                    }
                }
                Step::Submit => {
                    let lease = task.lease.as_ref().expect("it has been reserved");
                    match (group.disk).submit(self.index.id_of(index), task.operation, lease) {
                        Poll::Ready(result) => task.after_executing(result),
                        Poll::Pending => Step::Execute,
                    }
                }
                Step::AwaitAborted => {
                    let is_local =
                        matches!(task.kind, TaskKind::Abort(Some(AbortScope::Command(_))));
                    if self.awaited > 0 || !is_local && !group.aborts.is_settled() {
                        return Wait::Aborted;
                    }
                    Step::Answer
                }
                Step::Drain if task.sends_in_flight == 0 => Step::Answer,
                Step::Answer => {
                    if !self.send_queue.has_room(&group.batch) {
                        return Wait::SendRoom;
                    }
                    group.batch.add_receive(index);
                    let credits = core::mem::take(&mut self.credits_owed) + 1;
                    let answer = P::encode(command, task.ending, credits);
                    self.buffers.store(index.answer(), &answer);
                    let send = PlannedSend {
                        request: index,
                        kind: SendKind::Message,
                        region: self.buffers.handle,
                        offset: index.answer(),
                        host: HostMemory {
                            len: answer.len as u32,
                            ..HostMemory::EMPTY
                        },
                    };
                    self.send_queue.add(&mut group.batch, send);
                    task.sends_in_flight += 1;
                    task.step = Step::Answered;
                    return Wait::Event;
                }
                Step::Execute | Step::Drain | Step::Answered => return Wait::Event,
            };
        }
    }

    /// One of a request's sends has completed, or never will.
    #[inline]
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

    pub(in crate::target) fn is_waiting_for_disk(&self) -> bool {
        !self.waiting_for_disk.is_empty()
    }

    /// Asks the disk again for the oldest request that it had no room for. Returns whether it had now.
    pub(in crate::target) fn retry_reservation(&mut self, disk: &mut impl DiskQueue) -> bool {
        let Some(index) = self.waiting_for_disk.first() else {
            return false;
        };
        if let Some(task) = &mut self.requests[index.get()].task {
            let Some(lease) = disk.reserve(task.operation) else {
                return false;
            };
            task.step = task.after_reserving(lease);
        }
        self.waiting_for_disk.pop(&mut self.requests);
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
            group.disk.release(lease);
        }
        if task.has_started {
            self.started -= 1;
            self.barriers -= u32::from(task.is_barrier());
        }
        if task.is_awaited {
            self.awaited -= 1;
            group.aborts.remove_awaited();
        }
        *place = None;
    }
}
