//! What the engine needs of a storage protocol.

use super::buffers::{AnswerBuffer, MessageBuffer};
use super::disks::DiskIndex;
use crate::block::{DiskError, DiskOperation};
use crate::{Remote, RemoteKey};

/// One connection's side of a protocol. It turns bytes into the values below and back, and never
/// touches a queue pair or a disk.
pub(super) trait Protocol: Send {
    /// Starts the log's lines, and names the protocol's settings there.
    const NAME: &str;

    /// The static memory that it takes for a whole target: so many pages, and a table with so many
    /// bytes for each connection.
    const TARGET_MEMORY: (u64, usize);

    /// What the protocol keeps of a command or an abort until it is answered.
    type Command: Default + Send;

    /// Reads a message of `len` bytes into `command`.
    fn decode(
        &mut self,
        buffer: &MessageBuffer<'_>,
        len: usize,
        command: &mut Self::Command,
    ) -> Result<TaskKind, Disconnect>;

    /// Does what [`Self::decode`] and then [`Self::plan`] would, if the message is a plain read or
    /// write. Otherwise it may change only `command`.
    fn decode_plain(
        &mut self,
        buffer: &MessageBuffer<'_>,
        len: usize,
        command: &mut Self::Command,
    ) -> Option<PlainIo>;

    /// Says what a command needs, once its turn has come. A reply's data goes into `buffer`.
    fn plan(&mut self, command: &mut Self::Command, buffer: &mut MessageBuffer<'_>) -> Action;

    /// Says what a command needs next, once the card and the disk are done with an action that was
    /// not its last. [`Action::Nothing`] has it answered with that action's `ending`.
    fn resume(
        &mut self,
        command: &mut Self::Command,
        ending: CommandEnding,
        buffer: &mut MessageBuffer<'_>,
    ) -> Action;

    /// Where the next part of a command's data is, or `None` if the command describes no more.
    /// The action moves `most` bytes more, so the rest of a longer piece is for a later action.
    fn next_piece(
        command: &mut Self::Command,
        buffer: &mut MessageBuffer<'_>,
        most: u32,
    ) -> Option<Piece>;

    /// Where all `len` bytes of a plain read or write are, if they are in one piece.
    fn only_piece(command: &Self::Command, buffer: &MessageBuffer<'_>, len: u32) -> Option<Piece>;

    /// Writes the answer to a command. `credits` receives have been posted again since the last answer.
    fn encode(
        &mut self,
        command: &Self::Command,
        ending: CommandEnding,
        credits: u32,
        buffer: &mut AnswerBuffer<'_>,
    ) -> Answer;

    /// A disk has been reset, at the request of this connection or another.
    fn note_reset(&mut self, _disk: DiskIndex) {}
}

/// What a message asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TaskKind {
    /// A command, which a later abort can name by its `tag` or its `disk`.
    Command {
        tag: u64,
        order: CommandOrder,
        disk: DiskIndex,
    },
    /// An abort, which is answered once the commands in its scope can do nothing more. With no
    /// scope it aborts nothing, and is answered at once.
    Abort(Option<AbortScope>),
}

pub(super) const NOTICE_BYTES: usize = 16;

/// The end of a connection.
#[derive(Clone, Copy)]
pub(super) struct Disconnect {
    /// For the log.
    pub(super) why: &'static str,
    /// What the host is sent first.
    pub(super) notice: Option<[u8; NOTICE_BYTES]>,
}

impl Disconnect {
    pub(super) const fn without_notice(why: &'static str) -> Self {
        Self { why, notice: None }
    }
}

/// When a command may start, among those of its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CommandOrder {
    /// Once the commands of the other two kinds before it have ended.
    Simple,
    /// Once all before it have ended.
    Ordered,
    /// At once.
    HeadOfQueue,
}

/// The commands that an abort reaches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AbortScope {
    /// The one with this tag, on the same connection.
    Command(u64),
    /// Those for this disk of the same initiator, on all its connections.
    Initiator(DiskIndex),
    /// All for this disk.
    Target(DiskIndex),
    /// All for this disk, and every connection is told of a reset.
    Reset(DiskIndex),
    /// None, but it waits for those of the same initiator, on any disk. See [`Action::Fence`].
    Fence,
}

impl AbortScope {
    /// The set of disks whose commands it aborts.
    pub(super) fn disks(self) -> u32 {
        match self {
            Self::Command(_) => u32::MAX,
            Self::Initiator(disk) | Self::Target(disk) | Self::Reset(disk) => disk.bit(),
            Self::Fence => 0,
        }
    }
}

/// What a command needs before it is answered. An `offset` is in the message's buffer.
pub(super) enum Action {
    Nothing,
    /// An operation on a disk, with `len` bytes of its data to or from the host.
    Disk {
        disk: DiskIndex,
        operation: DiskOperation,
        len: u32,
        then: Then,
    },
    /// The host gets the `len` bytes at `offset`.
    Reply {
        offset: usize,
        len: u32,
        then: Then,
    },
    /// The next `len` bytes in the host's memory are put at `offset`. Then the command resumes.
    Fetch {
        offset: usize,
        len: u32,
    },
    /// What `read` gives is compared with the `len` bytes at `offset`. Then the command resumes.
    Compare {
        disk: DiskIndex,
        read: DiskOperation,
        offset: u16,
        len: u16,
    },
    /// The answer waits until the disk commands that the initiator has sent so far, on any
    /// connection, have ended. So none of them lands after a command that follows the answer.
    Fence,
    /// The command resumes when the control core wakes its connection, and perhaps sooner.
    Hold,
}

/// One read or write of a disk, with all of its data to or from the host, and then the answer.
/// Its order is [`CommandOrder::Simple`]. Nearly every command is one. Unlike an [`Action`],
/// its fields stay in registers.
#[derive(Clone, Copy)]
pub(super) struct PlainIo {
    pub(super) tag: u64,
    pub(super) disk: DiskIndex,
    pub(super) is_write: bool,
    pub(super) first: u64,
    pub(super) count: u32,
    pub(super) fua: bool,
    /// Its bytes, of which there are some.
    pub(super) len: u32,
}

impl PlainIo {
    #[inline(always)]
    pub(super) fn operation(self) -> DiskOperation {
        let (first, count, fua) = (self.first, self.count, self.fua);
        match self.is_write {
            true => DiskOperation::Write { first, count, fua },
            false => DiskOperation::Read { first, count, fua },
        }
    }
}

/// What follows an action, whether or not it fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Then {
    Answer,
    /// [`Protocol::resume`], in a later turn.
    Resume,
}

/// Part of a command's data.
pub(super) enum Piece {
    /// It is in the host's memory.
    Remote(HostMemory),
    /// All that a write to a disk takes is in the message's buffer, from this offset on.
    Inline(usize),
    /// The descriptors of the next pieces are in the host's memory. They are fetched to the start
    /// of the message's buffer before the protocol is asked again.
    Descriptors(HostMemory),
}

/// A run of the host's memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct HostMemory {
    pub(super) at: Remote,
    pub(super) len: u32,
}

impl HostMemory {
    pub(super) const EMPTY: Self = Self {
        at: Remote {
            address: 0,
            key: RemoteKey(0),
        },
        len: 0,
    };

    /// Splits off its first `most` bytes, or all that it has.
    #[inline]
    pub(super) fn take(&mut self, most: u32) -> Self {
        let (at, len) = (self.at, self.len.min(most));
        (self.at, self.len) = (at.offset(len.into()), self.len - len);
        Self { at, len }
    }
}

/// How a command ended, as far as the engine can tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CommandEnding {
    /// Its [`Action`] was carried out.
    Done,
    DiskFailed(DiskError),
    /// Its pieces hold less data than it asked to move.
    TooFewPieces,
    /// The disk's blocks differ from what they were compared with.
    Miscompare,
    /// An abort ended it, and its host is still waiting for it.
    Aborted,
}

/// How the message in an [`AnswerBuffer`] goes to the host.
#[derive(Clone, Copy)]
pub(super) struct Answer {
    pub(super) len: usize,
    /// A key of the host's that the message invalidates as it arrives.
    pub(super) invalidate: Option<RemoteKey>,
}
