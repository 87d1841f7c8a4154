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
            let is_named = !matches!(scope, AbortScope::Command(named) if named != tag);
            // An answer that has been posted stays ahead of the abort's own, on the same pair.
            if !is_named || task.step == Step::Answered {
                return false;
            }
            task.aborted = match scope {
                // SCSI has the initiator end these by itself, but Linux waits for each to time out.
                // An answer ahead of the reset's own is one that any initiator must expect.
                AbortScope::Reset => task.aborted.or(Some(Aborted::WithAnswer)),
                _ => Some(Aborted::Silently),
            };
            true
        });
    }

    /// Does this connection's part of an abort that came on another.
    pub(in crate::target) fn abort_for_another(&mut self, abort: WideAbort, aborts: &AbortWatcher) {
        if abort.scope == AbortScope::Initiator && abort.initiator != self.host.initiator {
            return;
        }
        // An answer on this pair is in no order with the abort's, so even a posted one is awaited.
        self.abort_awaited(abort.scope, aborts, |task, _| {
            task.aborted.get_or_insert(Aborted::WithAnswer);
            true
        });
        for _ in self.aborted_arrivals..self.arrivals.count(&self.requests) {
            self.aborted_arrivals += 1;
            aborts.add_awaited();
        }
    }

    /// Aborts what has just been decoded from a message that came before another connection's abort.
    #[cold]
    pub(super) fn abort_arrival(&mut self, index: RequestIndex, aborts: &AbortWatcher) {
        self.aborted_arrivals -= 1;
        match &mut self.requests[index.get()].task {
            Some(task) if matches!(task.kind, TaskKind::Command { .. }) => {
                (task.aborted, task.is_awaited) = (Some(Aborted::WithAnswer), true);
                self.awaited += 1;
            }
            _ => aborts.remove_awaited(),
        }
    }

    /// A closed connection decodes nothing more, so no abort is to wait for its messages.
    #[cold]
    pub(in crate::target) fn release_arrivals(&mut self, aborts: &AbortWatcher) {
        for _ in 0..core::mem::take(&mut self.aborted_arrivals) {
            aborts.remove_awaited();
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
                self.awaited += 1;
                aborts.add_awaited();
            }
        }
        if scope == AbortScope::Reset {
            self.protocol.note_reset();
        }
        self.wake_all();
    }

    /// Has the tasks in every list look again at what they wait for. Those that still wait keep their
    /// order. A task that is in no list has a completion to come, which wakes it.
    fn wake_all(&mut self) {
        for list in [
            &mut self.waiting_to_send,
            &mut self.waiting_for_disk,
            &mut self.waiting_for_order,
            &mut self.waiting_for_aborted,
        ] {
            self.runnable.append(&mut self.requests, list);
        }
    }
}
