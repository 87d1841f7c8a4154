//! A connection's turn: the requests that events have woken go on, and then its new messages start.

use core::hint::cold_path;

use super::HostConnection;
use super::request::{IoRequest, Task, Wait};
use super::steps::Running;
use crate::Driver;
use crate::block::DiskQueue;
use crate::target::abort_board::WideAbort;
use crate::target::buffers::RequestIndex;
use crate::target::group::GroupResources;
use crate::target::protocol::{AbortScope, Protocol, TaskKind};

/// Why a run of plain reads and writes has ended.
enum PlainRun {
    /// No message is left that could be decoded now.
    Done,
    /// The last has met an obstacle, and is in a list.
    HeldUp,
    /// The oldest message is something else, or may have to wait for others.
    Interrupted,
}

/// What came of decoding the oldest message.
enum Decoded {
    /// There is none that can be taken in this turn.
    Nothing,
    /// It has made some request runnable.
    Runnable,
    /// The same, and the group must apply this to its other connections.
    WideAbort(WideAbort),
}

impl<D: Driver, P: Protocol> HostConnection<D, P> {
    /// Moves on every request that can move, and posts what they need under one doorbell.
    ///
    /// It stops early to return an abort that the group must now apply to its other connections.
    #[inline(always)]
    pub(in crate::target) fn take_turn(
        &mut self,
        group: &mut GroupResources<impl DiskQueue>,
    ) -> Option<WideAbort> {
        self.context.pair.begin_turn();
        (self.runnable).append(&mut self.requests, &mut self.waiting_for_turn);
        let abort = loop {
            if self.has_waiting_requests() {
                self.resume_woken(group);
            }
            if self.arrivals.is_empty() {
                break None;
            }
            match self.start_plain_io(group) {
                PlainRun::Done => break None,
                PlainRun::HeldUp => continue,
                PlainRun::Interrupted => {}
            }
            match self.decode_oldest(group) {
                Decoded::Nothing => break None,
                Decoded::Runnable => {}
                Decoded::WideAbort(abort) => break Some(abort),
            }
        };
        self.end_turn();
        abort
    }

    #[inline(always)]
    fn has_waiting_requests(&self) -> bool {
        !self.runnable.is_empty()
            || !self.waiting_to_send.is_empty()
            || !self.waiting_for_order.is_empty()
    }

    /// Takes on the requests whose wait is over, until there is none.
    #[inline(never)]
    fn resume_woken(&mut self, group: &mut GroupResources<impl DiskQueue>) {
        loop {
            while let Some(index) = self.next_waiting() {
                self.resume(index, true, group);
            }
            if self.runnable.is_empty() {
                return;
            }
            while let Some(index) = self.runnable.first() {
                let IoRequest {
                    link,
                    task,
                    command,
                    ..
                } = &mut self.requests[index.get()];
                self.runnable.remove_first(link);
                let Some(task) = task else { continue };
                let request = &mut Running {
                    index,
                    task,
                    command,
                };
                match self.context.finish_plain(request, &mut group.disks) {
                    Ok(()) | Err(Wait::Event) => {}
                    Err(Wait::Nothing) => self.resume(index, false, group),
                    Err(wait) => self.park(index, wait, false, group),
                }
            }
        }
    }

    /// Takes any request on, a step at a time. One that `was_first_in_line`, at the front of a list of
    /// waiting requests, is not sent behind those that are still there.
    #[inline(never)]
    fn resume(
        &mut self,
        index: RequestIndex,
        was_first_in_line: bool,
        group: &mut GroupResources<impl DiskQueue>,
    ) {
        let IoRequest { task, command, .. } = &mut self.requests[index.get()];
        let Some(task) = task else { return };
        task.is_plain = false;
        let outcome = if task.aborted.is_some() {
            self.end_aborted(index, group)
        } else {
            let is_behind = !was_first_in_line && !self.waiting_for_order.is_empty();
            self.context.take_steps(
                Running {
                    index,
                    task,
                    command,
                },
                is_behind,
                &mut group.disks,
            )
        };
        if let Err(wait) = outcome {
            self.park(index, wait, was_first_in_line, group);
        }
    }

    /// The oldest request whose wait for the send queue, or for earlier commands, is over.
    #[inline(always)]
    fn next_waiting(&mut self) -> Option<RequestIndex> {
        if !self.waiting_to_send.is_empty() && self.context.pair.has_room() {
            return self.waiting_to_send.pop(&mut self.requests);
        }
        let next = self.requests[self.waiting_for_order.first()?.get()]
            .task
            .as_ref()?;
        match next.may_start(self.context.started, self.context.barriers) {
            true => self.waiting_for_order.pop(&mut self.requests),
            false => None,
        }
    }

    /// The oldest message, if it can be decoded now. The host can send it as soon as it has the last
    /// answer from the same buffer, so it may have to wait for that answer's completion.
    #[inline(always)]
    fn next_message(&self) -> Option<RequestIndex> {
        let is_free = |index: &RequestIndex| self.requests[index.get()].task.is_none();
        self.arrivals.first().filter(is_free)
    }

    /// Takes the oldest messages for as long as they are plain reads and writes that nothing holds
    /// up, each as far as it can go.
    #[inline(never)]
    fn start_plain_io(&mut self, group: &mut GroupResources<impl DiskQueue>) -> PlainRun {
        if self.context.barriers > 0
            || !self.waiting_for_order.is_empty()
            || self.aborted_arrivals > 0
        {
            return PlainRun::Interrupted;
        }
        while let Some(index) = self.arrivals.first() {
            let (request, context) = (&mut self.requests[index.get()], &mut self.context);
            if request.task.is_some() {
                break;
            }
            let (buffer, len) = (context.buffers.message(index), request.message_len as usize);
            let command = &mut request.command;
            let Some(io) = context.protocol.decode_plain(&buffer, len, command) else {
                return PlainRun::Interrupted;
            };
            self.arrivals.remove_first(&mut request.link);
            group.commands += 1;
            context.started += 1;
            let (disk, task) = (
                group.disks.get(io.disk),
                request.task.insert(Task::plain(io)),
            );
            let request = &mut Running {
                index,
                task,
                command,
            };
            let outcome = match io.is_write {
                true => context.write(request, io.operation(), disk),
                false => context.read(request, io.operation(), disk),
            };
            match outcome {
                Ok(()) | Err(Wait::Event) => {}
                Err(wait) => {
                    cold_path();
                    self.park(index, wait, false, group);
                    return PlainRun::HeldUp;
                }
            }
        }
        PlainRun::Done
    }

    /// Makes a runnable task of the oldest message, whatever it is.
    #[inline(never)]
    fn decode_oldest(&mut self, group: &mut GroupResources<impl DiskQueue>) -> Decoded {
        let Some(index) = self.next_message() else {
            return Decoded::Nothing;
        };
        let (request, context) = (&mut self.requests[index.get()], &mut self.context);
        let (buffer, len) = (context.buffers.message(index), request.message_len as usize);
        let kind = match context.protocol.decode(&buffer, len, &mut request.command) {
            Ok(kind) => kind,
            Err(disconnect) => {
                self.disconnect(disconnect);
                return Decoded::Runnable;
            }
        };
        let mut decoded = Decoded::Runnable;
        if let TaskKind::Abort(Some(scope)) = kind {
            if !matches!(scope, AbortScope::Command(_)) {
                let initiator = self.context.initiator;
                let abort = WideAbort { scope, initiator };
                if !group.aborts.try_announce(abort) {
                    // It stays the oldest message, and is decoded again in the next turn.
                    return Decoded::Nothing;
                }
                decoded = Decoded::WideAbort(abort);
            }
            self.abort_own(scope, &group.aborts);
        }
        self.arrivals.pop(&mut self.requests);
        group.commands += 1;
        self.requests[index.get()].task = Some(Task::new(kind));
        if self.aborted_arrivals > 0 {
            self.abort_arrival(index, &group.aborts);
        }
        self.runnable.push(&mut self.requests, index);
        decoded
    }

    /// Puts a request in the list of those that wait for the same thing.
    #[inline(never)]
    fn park(
        &mut self,
        index: RequestIndex,
        wait: Wait,
        was_first_in_line: bool,
        group: &mut GroupResources<impl DiskQueue>,
    ) {
        let list = match wait {
            Wait::Event => return,
            Wait::RareStep => {
                let wait = self.take_rare_step(index, group);
                return self.park(index, wait, was_first_in_line, group);
            }
            Wait::Nothing => &mut self.runnable,
            Wait::Order => &mut self.waiting_for_order,
            Wait::NextTurn => &mut self.waiting_for_turn,
            Wait::Wake => &mut self.waiting_for_wake,
            Wait::DiskRoom(disk) => {
                group.disks.get(disk).waiting.push(self.index());
                &mut self.waiting_for_disk[disk.get()]
            }
            Wait::SendRoom if was_first_in_line => {
                return self.waiting_to_send.push_front(&mut self.requests, index);
            }
            Wait::SendRoom => &mut self.waiting_to_send,
        };
        list.push(&mut self.requests, index);
    }

    /// Whether it needs another turn, even if no event comes.
    #[inline]
    pub(in crate::target) fn has_work(&self) -> bool {
        !self.runnable.is_empty()
            || !self.waiting_for_turn.is_empty()
            || self.next_message().is_some()
            || (!self.waiting_to_send.is_empty() || self.own_send.is_some())
                && self.context.pair.will_have_room()
    }
}
