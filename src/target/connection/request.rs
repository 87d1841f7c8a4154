//! A request's state, on the way from its command to its answer.
//!
//! | Request | Steps |
//! |---|---|
//! | Read | Start, Reserve, Submit, Execute, Deliver, Answer, Answered |
//! | Write | Start, Reserve, Gather, Submit, Execute, Answer, Answered |
//! | A reply that the protocol makes | Start, Reply, Drain, Answer, Answered |
//! | Abort | Start, AwaitAborted, Answer, Answered |
//! | Fence | Start, Announce, AwaitAborted, Answer, Answered |
//!
//! A disk that is ready at once skips Execute. An action that is not its command's last ends with
//! Settle and Resume instead of Answer, and the next action follows.

use core::hint::cold_path;

use super::list::ListLink;
use crate::block::{DiskError, DiskOperation, Lease};
use crate::target::buffers::MessageBuffer;
use crate::target::disks::DiskIndex;
use crate::target::protocol::{Action, CommandEnding, CommandOrder, PlainIo, TaskKind, Then};
use crate::verbs::RegionSpan;

/// The disk has lent memory that does not hold the data.
pub(super) const BAD_LEASE: CommandEnding = CommandEnding::DiskFailed(DiskError::Hardware);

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
    pub(super) has_started: bool,
    /// It has started, and is a barrier.
    pub(super) holds_others_back: bool,
    /// It is a [`PlainIo`], and has posted none of its data or all.
    pub(super) is_plain: bool,
    /// The step that follows its present action.
    pub(super) after_action: Step,
    /// These three mean nothing before [`Step::Reserve`].
    pub(super) disk: DiskIndex,
    pub(super) operation: DiskOperation,
    /// The bytes of that operation's that go to or come from the host.
    host_bytes: u32,
    /// For [`Step::Compare`]: an offset in its message's buffer, and a length.
    pub(super) expected: (u16, u16),
    /// The disk's memory, which stays lent until the last send that names it has completed.
    pub(super) lease: Option<Lease>,
    /// The data that has yet to be posted. It is in the lease, or else in the message's buffer.
    pub(super) data: RegionSpan,
    pub(super) sends_in_flight: u32,
    /// One more is before its answer, and has [`RequestIndex::UNREPORTED`] for its id.
    ///
    /// [`RequestIndex::UNREPORTED`]: crate::target::buffers::RequestIndex::UNREPORTED
    pub(super) has_unreported_send: bool,
    /// What its answer will say.
    pub(super) ending: CommandEnding,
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
    /// Data is on its way from the host.
    Gather,
    /// The disk is given the operation.
    Submit,
    /// The disk is at work, which cannot be aborted.
    Execute,
    /// Data is on its way to the host.
    Deliver,
    /// Data in its message's buffer is on its way to the host.
    Reply,
    /// Data is on its way from the host to that buffer.
    Fetch,
    /// What the disk has read is compared with the host's data.
    Compare,
    /// Its sends must complete, and its lease go back, before its next action.
    Settle,
    /// The protocol is asked for its next action.
    Resume,
    /// It is about to wait for the control core.
    Hold,
    /// Every poll group must be told of a fence.
    Announce,
    /// An abort or a fence waits for the commands that it reached.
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
    /// It can go on in this turn.
    Nothing,
    /// The same, but with a step that no plain read or write takes.
    RareStep,
    /// A completion that names it, or its next message.
    Event,
    Order,
    DiskRoom(DiskIndex),
    SendRoom,
    NextTurn,
    /// A word from the control core.
    Wake,
}

impl From<Then> for Step {
    #[inline]
    fn from(then: Then) -> Self {
        match then {
            Then::Answer => Self::Answer,
            Then::Resume => Self::Settle,
        }
    }
}

impl Task {
    #[inline]
    pub(super) fn new(kind: TaskKind) -> Self {
        Self {
            kind,
            step: Step::Start,
            has_started: false,
            holds_others_back: false,
            is_plain: false,
            after_action: Step::Answer,
            disk: DiskIndex::NONE,
            operation: DiskOperation::Flush,
            expected: (0, 0),
            lease: None,
            host_bytes: 0,
            data: RegionSpan::EMPTY,
            has_unreported_send: false,
            ending: CommandEnding::Done,
            sends_in_flight: 0,
            aborted: None,
            is_awaited: false,
        }
    }

    /// A plain read or write that has started.
    #[inline(always)]
    pub(super) fn plain(io: PlainIo) -> Self {
        Self {
            has_started: true,
            is_plain: true,
            disk: io.disk,
            operation: io.operation(),
            host_bytes: io.len,
            ..Self::new(TaskKind::Command {
                tag: io.tag,
                order: CommandOrder::Simple,
                disk: io.disk,
            })
        }
    }

    /// Takes on what the protocol has planned, and returns the first step of that.
    #[inline(always)]
    pub(super) fn begin(&mut self, action: Action, message: &MessageBuffer<'_>) -> Step {
        match action {
            Action::Nothing => Step::Answer,
            Action::Disk {
                disk,
                operation,
                len,
                then,
            } => {
                (self.host_bytes, self.after_action) = (len, then.into());
                (self.disk, self.operation) = (disk, operation);
                Step::Reserve
            }
            Action::Reply { offset, len, then } => {
                (self.data, self.after_action) = (message.span(offset, len), then.into());
                Step::Reply
            }
            Action::Fetch { offset, len } => {
                (self.data, self.after_action) = (message.span(offset, len), Step::Settle);
                Step::Fetch
            }
            Action::Compare {
                disk,
                read,
                offset,
                len,
            } => {
                (self.host_bytes, self.after_action) = (0, Step::Compare);
                self.expected = (offset, len);
                (self.disk, self.operation) = (disk, read);
                Step::Reserve
            }
            Action::Fence => Step::Announce,
            Action::Hold => Step::Hold,
        }
    }

    #[inline(always)]
    pub(super) fn take_lease(&mut self, lease: Lease) -> Result<RegionSpan, Wait> {
        let Some(data) = lease.span(self.host_bytes) else {
            self.lease = Some(lease);
            return self.fail(BAD_LEASE);
        };
        (self.lease, self.data) = (Some(lease), data);
        Ok(data)
    }

    pub(super) fn after_reserving(&self) -> Step {
        match self.operation.takes_data() {
            true => Step::Gather,
            false => Step::Submit,
        }
    }

    #[inline(always)]
    pub(super) fn after_executing(&mut self, result: Result<(), DiskError>) -> Step {
        match result {
            Ok(()) if self.data.len() > 0 => Step::Deliver,
            Ok(()) => self.after_action,
            Err(error) => {
                cold_path();
                self.ending = CommandEnding::DiskFailed(error);
                self.after_action
            }
        }
    }

    #[inline(always)]
    pub(super) fn lease(&self) -> &Lease {
        self.lease.as_ref().expect("it has been reserved")
    }

    /// Has it go on from `step` when `wait` is over.
    #[inline(always)]
    pub(super) fn wait<T>(&mut self, step: Step, wait: Wait) -> Result<T, Wait> {
        self.step = step;
        Err(wait)
    }

    /// Gives its present action up.
    #[inline(always)]
    pub(super) fn fail<T>(&mut self, ending: CommandEnding) -> Result<T, Wait> {
        cold_path();
        self.ending = ending;
        self.wait(Step::Drain, Wait::Nothing)
    }

    /// The disk that its command names, as a set.
    pub(super) fn named_disks(&self) -> u32 {
        match self.kind {
            TaskKind::Command { disk, .. } => disk.bit(),
            TaskKind::Abort(_) => 0,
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
    pub(super) fn is_barrier(&self) -> bool {
        self.order().is_some_and(|it| it != CommandOrder::Simple)
    }

    /// Whether it stays behind earlier commands that are waiting to start.
    #[inline]
    pub(super) fn keeps_its_place(&self) -> bool {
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
