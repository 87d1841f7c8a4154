//! What the engine needs of a storage protocol.

use super::buffers::{ANSWER_BYTES, MessageBuffer};
use crate::Remote;
use crate::block::{DiskError, DiskOperation};

/// One connection's side of a protocol. It turns bytes into the values below and back, and never
/// touches a queue pair or a disk.
pub(super) trait Protocol: Send {
    /// Starts the log's lines, and names the protocol's settings there.
    const NAME: &str;

    /// What the protocol keeps of a command or an abort until it is answered.
    type Command: Default + Send;

    /// Reads a message of `len` bytes into `command`.
    fn decode(
        &mut self,
        buffer: &MessageBuffer<'_>,
        len: usize,
        command: &mut Self::Command,
    ) -> Result<TaskKind, Disconnect>;

    /// Says what a command needs, once its turn has come. A reply's data goes into `buffer`.
    fn plan(&mut self, command: &mut Self::Command, buffer: &mut MessageBuffer<'_>) -> Action;

    /// Where the next part of a command's data is, or `None` if the command describes no more.
    fn next_piece(command: &mut Self::Command, buffer: &MessageBuffer<'_>) -> Option<Piece>;

    /// The answer to a command. `credits` receives have been posted again since the last answer.
    fn encode(command: &Self::Command, ending: CommandEnding, credits: u32) -> Answer;

    /// The disk has been reset, at the request of this connection or another.
    fn note_reset(&mut self);
}

/// What a message asks for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TaskKind {
    /// A command, which a later abort can name by its `tag`.
    Command { tag: u64, order: CommandOrder },
    /// An abort, which is answered once the commands in its scope can do nothing more. With no
    /// scope it aborts nothing, and is answered at once.
    Abort(Option<AbortScope>),
}

/// The end of a connection.
#[derive(Clone, Copy)]
pub(super) struct Disconnect {
    /// For the log.
    pub(super) why: &'static str,
    /// What the host is sent first.
    pub(super) notice: Option<Answer>,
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
    /// Those of the same initiator, on all its connections.
    Initiator,
    /// All.
    Target,
    /// All, and every connection is told of a reset.
    Reset,
}

/// What a command needs before it is answered.
pub(super) enum Action {
    Nothing,
    /// An operation on the disk, with `len` bytes of its data to or from the host.
    Disk {
        operation: DiskOperation,
        len: u32,
    },
    /// The host gets `len` bytes, which are at `offset` in the message's buffer.
    Reply {
        offset: usize,
        len: u32,
    },
}

/// Part of a command's data.
pub(super) enum Piece {
    /// It is in the host's memory.
    Remote(HostMemory),
    /// All of it is in the message, from this offset on.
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
            key: crate::RemoteKey(0),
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
    /// An abort ended it, and its host is still waiting for it.
    Aborted,
}

/// A message to the host.
#[derive(Clone, Copy)]
pub(super) struct Answer {
    pub(super) bytes: [u8; ANSWER_BYTES],
    pub(super) len: usize,
}
