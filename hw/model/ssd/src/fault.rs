//! What can be made to go wrong.

/// A fault, for [`Drive::inject`](crate::Drive::inject). Each lasts until
/// [`Drive::mend`](crate::Drive::mend), unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It carries out no command, until it is reset. If it is mended first, it catches up.
    Hang,
    /// It carries out no I/O command, however often it is reset.
    HangIo,
    /// It crashes: it sets CSTS.CFS and hangs until it is reset, and may lose what is in its cache.
    Fatal,
    /// It leaves the bus, with its power on. Once mended, it answers after its function is reset.
    Vanish,
    /// It goes on working when it is disabled, so only a reset of its function stops it.
    IgnoreDisable,
    /// It does not become ready when it is enabled.
    NeverReady,
    /// It never finishes a shutdown.
    NeverShutDown,
    /// Reading or writing this block fails.
    MediaError {
        /// The namespace's id.
        namespace: u32,
        /// The block.
        block: u64,
    },
    /// The next I/O command ends with this status code, under its type.
    FailNext(u16),
    /// The next I/O command is never carried out, and the others are.
    LoseNext,
    /// The next I/O command stays in flight, and a completion with this id is posted.
    WrongId(u16),
    /// The next I/O command is completed twice.
    RepeatCompletion,
    /// The next I/O completion names another queue.
    WrongQueue,
    /// Each completion has a head that is outside the queue.
    WrongHead,
    /// It answers a flush, and leaves its cache as it is.
    IgnoreFlush,
    /// It treats a FUA write as any other.
    IgnoreFua,
}
