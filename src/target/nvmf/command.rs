//! A command, from its capsule's arrival to its completion.

use super::survey::SurveyTicket;
use super::wire::{DataPointer, ENTRY_BYTES, Status, Submission};
use crate::target::protocol::{Action, CommandEnding};

/// What a command needs next, or the status that it fails with.
pub(super) type Plan = Result<Action, Status>;

/// How far a command of several actions has come.
#[derive(Clone, Copy)]
pub(super) enum Progress {
    /// It has no action left.
    Done,
    /// Its Connect data is at this offset in its buffer.
    Connecting { at: u16 },
    /// It shuts its controller down, whose I/O queues have yet to end.
    ShuttingDown,
    /// The namespaces with higher ids have yet to be flushed.
    Flushing { after: u32 },
    /// These blocks have yet to be read, written or zeroed.
    Blocks { first: u64, count: u32 },
    /// Its list of ranges is at this offset, and has yet to be checked.
    RangesArriving { at: u16 },
    /// So many ranges are left, from this offset on. `done` blocks of the first are deallocated.
    Ranges { at: u16, left: u16, done: u32 },
    /// Its log page is made once this survey has ended.
    Surveying(SurveyTicket),
    /// So many zeros follow the end of its log page.
    Padding(u32),
    /// It reports the next event, unless the controller is reset again first.
    AwaitingEvent { resets: u32 },
}

pub(super) struct NvmeCommand {
    pub(super) entry: Submission,
    pub(super) progress: Progress,
    /// What its completion says, unless it fails on the way.
    pub(super) status: Status,
    pub(super) result: u64,
}

impl Default for NvmeCommand {
    fn default() -> Self {
        Self::new(Submission::parse(&[0; _], 0))
    }
}

impl NvmeCommand {
    #[inline]
    pub(super) fn new(entry: Submission) -> Self {
        Self {
            entry,
            progress: Progress::Done,
            status: Status::SUCCESS,
            result: 0,
        }
    }

    /// Ends it well, with `result` in its completion.
    pub(super) fn answer_with(&mut self, result: impl Into<u64>) -> Plan {
        self.result = result.into();
        Ok(Action::Nothing)
    }

    /// Has the `len` bytes of its data put in its buffer, and then resumes it. `progress` is given
    /// their offset there.
    pub(super) fn gather(&mut self, len: u32, progress: impl FnOnce(u16) -> Progress) -> Plan {
        self.entry.can_take(len)?;
        let (at, len) = match self.entry.data {
            DataPointer::InCapsule { offset, .. } => (offset, 0),
            _ => (ENTRY_BYTES as u16, len),
        };
        self.progress = progress(at);
        let offset = at.into();
        Ok(Action::Fetch { offset, len })
    }

    /// The status that an action's ending gives it.
    #[inline(always)]
    pub(super) fn status_after(&self, ending: CommandEnding) -> Status {
        match ending {
            CommandEnding::Done => self.status,
            _ => self.status_after_failure(ending),
        }
    }

    #[cold]
    #[inline(never)]
    fn status_after_failure(&self, ending: CommandEnding) -> Status {
        match ending {
            CommandEnding::Done => self.status,
            CommandEnding::DiskFailed(error) => {
                Status::of_disk(error, self.entry.opcode == super::io::opcode::READ)
            }
            CommandEnding::TooFewPieces => Status::SGL_LENGTH_INVALID,
            CommandEnding::Miscompare => Status::INTERNAL_ERROR,
            CommandEnding::Aborted => Status::ABORTED,
        }
    }
}
