//! Aborting a connection's commands. This alone looks at all of its requests.

use super::HostConnection;
use super::request::{Aborted, Step, Task};
use crate::Driver;
use crate::target::abort_board::{AbortWatcher, WideAbort};
use crate::target::buffers::RequestIndex;
use crate::target::protocol::{AbortScope, Protocol, TaskKind};

impl<D: Driver, P: Protocol> HostConnection<D, P> {
    /// Aborts the commands that came before an abort on this connection.
    #[cold]
    pub(super) fn abort_own(&mut self, scope: AbortScope, aborts: &AbortWatcher) {
        self.abort_awaited(scope, aborts, |task, tag| {
            let is_named = match scope {
                AbortScope::Command(named) => named == tag,
                _ => task.named_disks() & scope.disks() != 0,
            };
            // An answer that has been posted stays ahead of the abort's own, on the same pair.
            if !is_named || task.step == Step::Answered {
                return false;
            }
            task.aborted = match scope {
                // SCSI has the initiator end these by itself, but Linux waits for each to time out.
                // An answer ahead of the reset's own is one that any initiator must expect.
                AbortScope::Reset(_) => task.aborted.or(Some(Aborted::WithAnswer)),
                _ => Some(Aborted::Silently),
            };
            true
        });
    }

    /// Does this connection's part of an abort that came on another, or of a fence.
    pub(in crate::target) fn abort_for_another(&mut self, abort: WideAbort, aborts: &AbortWatcher) {
        let scope = abort.scope;
        let is_for_one_initiator = matches!(scope, AbortScope::Initiator(_) | AbortScope::Fence);
        if is_for_one_initiator && abort.initiator != self.context.initiator {
            return;
        }
        self.abort_awaited(scope, aborts, |task, _| match scope {
            AbortScope::Fence => task.named_disks() != 0 && task.step != Step::Answered,
            _ if task.named_disks() & scope.disks() == 0 => false,
            // An answer on this pair is in no order with the abort's, so even a posted one is awaited.
            _ => {
                task.aborted.get_or_insert(Aborted::WithAnswer);
                true
            }
        });
        if self.aborted_arrivals == 0 {
            self.aborted_disks = 0;
        }
        self.aborted_disks |= scope.disks();
        for _ in self.aborted_arrivals..self.arrivals.count(&self.requests) {
            self.aborted_arrivals += 1;
            aborts.add_awaited(self.context.initiator);
        }
    }

    /// Aborts what has just been decoded from a message that came before another connection's abort.
    #[cold]
    pub(super) fn abort_arrival(&mut self, index: RequestIndex, aborts: &AbortWatcher) {
        self.aborted_arrivals -= 1;
        match &mut self.requests[index.get()].task {
            Some(task) if task.named_disks() != 0 => {
                let is_reached = task.named_disks() & self.aborted_disks != 0;
                (task.aborted, task.is_awaited) = (is_reached.then_some(Aborted::WithAnswer), true);
                self.context.awaited += 1;
            }
            _ => aborts.remove_awaited(self.context.initiator),
        }
    }

    /// A closed connection decodes nothing more, so no abort is to wait for its messages.
    #[cold]
    pub(in crate::target) fn release_arrivals(&mut self, aborts: &AbortWatcher) {
        for _ in 0..core::mem::take(&mut self.aborted_arrivals) {
            aborts.remove_awaited(self.context.initiator);
        }
    }

    /// Aborts every task, since the connection is closing.
    pub(super) fn abort_all(&mut self) {
        for task in self.requests.iter_mut().flat_map(|it| &mut it.task) {
            task.aborted = Some(Aborted::Silently);
        }
        self.wake_all();
    }

    /// Gives `abort` each command and its tag. It returns whether the abort waits for that command.
    fn abort_awaited(
        &mut self,
        scope: AbortScope,
        aborts: &AbortWatcher,
        mut abort: impl FnMut(&mut Task, u64) -> bool,
    ) {
        for task in self.requests.iter_mut().flat_map(|it| &mut it.task) {
            if let TaskKind::Command { tag, .. } = task.kind
                && abort(task, tag)
                && !task.is_awaited
            {
                task.is_awaited = true;
                self.context.awaited += 1;
                aborts.add_awaited(self.context.initiator);
            }
        }
        if let AbortScope::Reset(disk) = scope {
            self.context.protocol.note_reset(disk);
        }
        self.wake_all();
    }

    /// Has the tasks in every list look again at what they wait for. Those that still wait keep their
    /// order. A task that is in no list has a completion to come, which wakes it.
    fn wake_all(&mut self) {
        let others = [
            &mut self.waiting_for_order,
            &mut self.waiting_for_turn,
            &mut self.waiting_for_wake,
        ];
        let lists = [&mut self.waiting_to_send].into_iter();
        for list in lists.chain(&mut self.waiting_for_disk).chain(others) {
            self.runnable.append(&mut self.requests, list);
        }
    }
}
