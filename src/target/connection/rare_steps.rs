//! The steps that no plain read or write takes.

use super::HostConnection;
use super::request::{IoRequest, Step, Task, Wait};
use crate::block::DiskQueue;
use crate::target::abort_board::WideAbort;
use crate::target::buffers::RequestIndex;
use crate::target::group::GroupResources;
use crate::target::protocol::{AbortScope, Action, CommandEnding, Protocol, TaskKind};
use crate::{Driver, Region};

impl<D: Driver, P: Protocol> HostConnection<D, P> {
    /// Takes one step, and says what the request then waits for.
    #[inline(never)]
    pub(super) fn take_rare_step(
        &mut self,
        index: RequestIndex,
        group: &mut GroupResources<impl DiskQueue>,
    ) -> Wait {
        let IoRequest {
            task: Some(task),
            command,
            ..
        } = &mut self.requests[index.get()]
        else {
            return Wait::Event;
        };
        let (next, wait) = match task.step {
            Step::Compare => {
                if task.ending == CommandEnding::Done {
                    let disk = &mut group.disks.get(task.disk).queue;
                    task.ending = compare(task, index, &self.context.buffers.region, disk);
                }
                (Step::Settle, Wait::Nothing)
            }
            Step::Settle if task.sends_in_flight > 0 => (Step::Settle, Wait::Event),
            Step::Settle => {
                if let Some(lease) = task.lease.take() {
                    group.disks.get(task.disk).queue.release(lease);
                }
                // So that a long command on a disk that is always ready does not hold the core.
                (Step::Resume, Wait::NextTurn)
            }
            Step::Hold => (Step::Resume, Wait::Wake),
            Step::Resume => {
                let buffer = &mut self.context.buffers.message(index);
                let action = self.context.protocol.resume(command, task.ending, buffer);
                if !matches!(action, Action::Nothing) {
                    task.ending = CommandEnding::Done;
                }
                (task.begin(action, buffer), Wait::Nothing)
            }
            Step::Announce => {
                let fence = WideAbort {
                    scope: AbortScope::Fence,
                    initiator: self.context.initiator,
                };
                match group.aborts.try_announce_to_all(fence) {
                    true => (Step::AwaitAborted, Wait::NextTurn),
                    false => (Step::Announce, Wait::NextTurn),
                }
            }
            Step::AwaitAborted => {
                let is_settled = match task.kind {
                    TaskKind::Abort(Some(AbortScope::Command(_))) => true,
                    TaskKind::Abort(Some(AbortScope::Target(_) | AbortScope::Reset(_))) => {
                        group.aborts.is_settled(None)
                    }
                    _ => group.aborts.is_settled(Some(self.context.initiator)),
                };
                match self.context.awaited > 0 || !is_settled {
                    true => (Step::AwaitAborted, Wait::NextTurn),
                    false => (Step::Answer, Wait::Nothing),
                }
            }
            common => (common, Wait::Nothing),
        };
        task.step = next;
        wait
    }
}

fn compare(
    task: &Task,
    index: RequestIndex,
    buffers: &Region,
    disk: &mut impl DiskQueue,
) -> CommandEnding {
    let (offset, len) = task.expected;
    let start = index.message().start + usize::from(offset);
    match disk.compare(task.lease(), buffers, start..start + usize::from(len)) {
        Ok(true) => CommandEnding::Done,
        Ok(false) => CommandEnding::Miscompare,
        Err(error) => CommandEnding::DiskFailed(error),
    }
}
