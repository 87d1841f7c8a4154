//! Why a drive could not be opened, started or closed.

use core::fmt;
use core::time::Duration;

use crate::platform::PlatformError;
use crate::{Error, MemoryError};

/// Why a control operation on a drive failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SsdError {
    /// Its registers read as all ones: it has left the bus.
    Vanished,
    /// It reports a fatal status.
    Fatal,
    /// It did not answer in time.
    #[non_exhaustive]
    Timeout {
        /// The command or step.
        waiting_for: &'static str,
        /// How long it was given.
        after: Duration,
    },
    /// It refused a command.
    #[non_exhaustive]
    Command {
        /// The specification's name for the command.
        command: &'static str,
        /// The status code, under its type in bits 8 to 10.
        status: u16,
    },
    /// It gave an answer that cannot be right.
    BadReply(&'static str),
    /// It lacks something that the driver needs.
    Unsupported(&'static str),
    /// It came back from a reset with this changed.
    Changed(&'static str),
    /// It has been given up. Close it and open it again.
    GivenUp,
    /// A namespace cannot be served.
    #[non_exhaustive]
    Namespace {
        /// Its id.
        id: u32,
        /// Why not.
        fault: NamespaceFault,
    },
    /// An argument, the static memory, the board or the card is at fault.
    Other(Error),
}

/// Why a namespace cannot be served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NamespaceFault {
    /// The drive has no active namespace with that id.
    Absent,
    /// Each block has this many bytes of metadata.
    Metadata(u16),
    /// Its blocks have 2 to this power bytes, which is neither 512 nor 4096.
    BlockSize(u8),
    /// It has this command set, and not the NVM command set.
    CommandSet(u8),
}

impl fmt::Display for NamespaceFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Absent => f.write_str("does not exist, or is not attached"),
            Self::Metadata(bytes) => write!(
                f,
                "has {bytes} bytes of metadata in each block: format it with none"
            ),
            Self::BlockSize(power @ ..64) => write!(
                f,
                "has a block size of {}: format it with 512 or 4096",
                1u64 << power
            ),
            Self::BlockSize(power) => write!(f, "has a block size of 2 to the power {power}"),
            Self::CommandSet(1) => f.write_str("is a key-value store, and has no blocks"),
            Self::CommandSet(2) => f.write_str("is zoned, so it cannot be written at random"),
            Self::CommandSet(set) => write!(f, "has command set {set}, and not the NVM one"),
        }
    }
}

impl fmt::Display for SsdError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vanished => f.write_str("the drive no longer answers"),
            Self::Fatal => f.write_str("the drive reports a fatal status"),
            Self::Timeout { waiting_for, after } => write!(
                f,
                "gave up waiting for {waiting_for} after {} ms",
                after.as_millis() as u64
            ),
            Self::Command { command, status } => {
                write!(f, "the drive refused {command} with status {status:#05x}")
            }
            Self::BadReply(what) => write!(f, "the drive's answer cannot be right: {what}"),
            Self::Unsupported(what) => f.write_str(what),
            Self::Changed(what) => write!(f, "{what} changed while the drive was reset"),
            Self::GivenUp => f.write_str("the drive has been given up"),
            Self::Namespace { id, fault } => write!(f, "namespace {id} {fault}"),
            Self::Other(error) => error.fmt(f),
        }
    }
}

impl core::error::Error for SsdError {}

impl defmt::Format for SsdError {
    fn format(&self, f: defmt::Formatter<'_>) {
        defmt::Display2Format(self).format(f);
    }
}

impl From<Error> for SsdError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<MemoryError> for SsdError {
    fn from(error: MemoryError) -> Self {
        Self::Other(error.into())
    }
}

impl From<PlatformError> for SsdError {
    fn from(error: PlatformError) -> Self {
        Self::Other(error.into())
    }
}

/// An error from opening or closing a drive, with its PCI function.
#[non_exhaustive]
pub struct Failure<P> {
    /// What went wrong.
    pub error: SsdError,
    /// The function, which can be opened again.
    pub platform: P,
}

impl<P> fmt::Debug for Failure<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<P> fmt::Display for Failure<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<P> core::error::Error for Failure<P> {}

impl<P> From<Failure<P>> for SsdError {
    fn from(failure: Failure<P>) -> Self {
        failure.error
    }
}
