//! What can go wrong, with the numbers.

use core::fmt;
use core::time::Duration;

use super::{PairState, PostError, Status};
use crate::dma::MemoryError;
use crate::log::log;
use crate::platform::PlatformError;
use crate::sizing::{Cause, Refusal, Tried};
use crate::task::Elapsed;

/// Why a control operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The card's limits rule the request out.
    Sizing(Refusal),
    /// Static memory could not be had.
    Memory(MemoryError),
    /// The card's firmware demands more pages than the static memory has.
    #[non_exhaustive]
    CardNeedsMemory {
        /// The 4 KiB pages that it demands, so far.
        pages: u64,
        /// The bytes of static memory that would meet that demand.
        needed: u64,
        /// The bytes that were free for it.
        free: u64,
    },
    /// The card refused a command.
    Command(CommandError),
    /// The card, or a peer, did not answer in time.
    #[non_exhaustive]
    Timeout {
        /// The command or step.
        waiting_for: &'static str,
        /// How long it was given.
        after: Duration,
    },
    /// A port's link did not come up in time.
    #[non_exhaustive]
    NoLink {
        /// The port, counting from 1.
        port: u8,
        /// How long it was given.
        after: Duration,
    },
    /// The card has failed. Close it and open it again.
    #[non_exhaustive]
    CardFailed {
        /// Its health syndrome, or `None` if it no longer answers at all.
        syndrome: Option<u8>,
    },
    /// Something else has reset or disabled the card's firmware: another function's driver, or a
    /// tool. Close the card and open it again.
    CardTakenDown,
    /// The card gave an answer that cannot be right.
    BadReply(&'static str),
    /// The card lacks something, or is set up without it.
    Unsupported(&'static str),
    /// The board failed.
    Platform(PlatformError),
    /// The handle is from before the card was closed.
    Stale,
    /// The handle belongs to another card.
    OtherCard,
    /// The object is still in use, as described.
    Busy(&'static str),
    /// An argument makes no sense, as described.
    Invalid(&'static str),
    /// The interface's DHCP lease has ended, as described. Close the interface and open it again.
    AddressLost(&'static str),
    /// A number is outside its range.
    #[non_exhaustive]
    OutOfRange {
        /// What it counts.
        what: &'static str,
        /// The number that was asked for.
        value: u64,
        /// The least that it may be.
        least: u64,
        /// The most that it may be.
        most: u64,
    },
    /// The pair is in a state that does not allow this. Reset it first.
    WrongState(PairState),
    /// A poll failed.
    Cq(CqError),
    /// A post was rejected.
    Post(PostError),
    /// A request ended with this status.
    Failed(Status),
}

impl Error {
    /// The sizing rules' name for this error, if they have one.
    pub const fn sizing_cause(&self) -> Option<Cause> {
        match self {
            Self::Sizing(refusal) => Some(refusal.cause()),
            Self::Memory(MemoryError::Short { .. }) | Self::CardNeedsMemory { .. } => {
                Some(Cause::OutOfMemory)
            }
            Self::Command(refusal) if refusal.refuses_queue => Some(Cause::QpRefused),
            _ => None,
        }
    }

    /// Whether the card certainly did not act on the command that failed this way.
    pub(crate) fn left_card_unchanged(&self) -> bool {
        // All but the first arise before a command is sent.
        matches!(
            self,
            Self::Command(_)
                | Self::Memory(_)
                | Self::Busy(_)
                | Self::Invalid(_)
                | Self::OutOfRange { .. }
                | Self::Platform(_)
        )
    }

    /// There are `most` of `what` already.
    pub(crate) fn exhausted(what: &'static str, most: usize) -> Self {
        let most = most as u64;
        Self::OutOfRange {
            what,
            value: most + 1,
            least: 0,
            most,
        }
    }

    pub(crate) fn check_range<T: Into<u64>>(
        what: &'static str,
        value: T,
        least: T,
        most: T,
    ) -> Result<(), Self> {
        let (value, least, most) = (value.into(), least.into(), most.into());
        if (least..=most).contains(&value) {
            return Ok(());
        }
        Err(Self::OutOfRange {
            what,
            value,
            least,
            most,
        })
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sizing(refusal) => refusal.fmt(f),
            Self::Memory(error) => error.fmt(f),
            Self::CardNeedsMemory {
                pages,
                needed,
                free,
            } => write!(
                f,
                "the card demands {pages} pages: that needs {needed} bytes of static memory, \
                 and {free} were free"
            ),
            Self::Command(error) => error.fmt(f),
            Self::Timeout { waiting_for, after } => {
                write!(
                    f,
                    "gave up waiting for {waiting_for} after {} ms",
                    after.as_millis() as u64
                )
            }
            Self::NoLink { port, after } => write!(
                f,
                "port {port} has no link after {} ms: check its cable and the far end",
                after.as_millis() as u64
            ),
            Self::CardFailed {
                syndrome: Some(syndrome),
            } => {
                write!(
                    f,
                    "the card has failed, with health syndrome {syndrome:#04x}"
                )
            }
            Self::CardFailed { syndrome: None } => f.write_str("the card no longer answers"),
            Self::CardTakenDown => {
                f.write_str("the card's firmware was reset or disabled from elsewhere")
            }
            Self::BadReply(what) => write!(f, "the card's answer cannot be right: {what}"),
            Self::Unsupported(what)
            | Self::Busy(what)
            | Self::Invalid(what)
            | Self::AddressLost(what) => f.write_str(what),
            Self::Platform(error) => write!(f, "the board failed: {error}"),
            Self::Stale => f.write_str("the handle is stale: its card has been closed"),
            Self::OtherCard => f.write_str("the handle belongs to another card"),
            Self::OutOfRange {
                what,
                value,
                least,
                most,
            } => {
                write!(f, "{what} must be from {least} to {most}, not {value}")
            }
            Self::WrongState(state) => write!(f, "the queue pair is in state {state:?}: reset it"),
            Self::Cq(error) => error.fmt(f),
            Self::Post(error) => error.fmt(f),
            Self::Failed(status) => write!(f, "a request ended with status {status}"),
        }
    }
}

/// A command that the card refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CommandError {
    pub(crate) command: &'static str,
    pub(crate) status: u8,
    pub(crate) meaning: &'static str,
    pub(crate) syndrome: u32,
    /// A healthy card would not create a queue, which a smaller one may cure.
    pub(crate) refuses_queue: bool,
}

impl CommandError {
    /// The vendor's name for the command, such as `CREATE_QP`.
    pub const fn command(&self) -> &'static str {
        self.command
    }

    /// The status that the card returned.
    pub const fn status(&self) -> u8 {
        self.status
    }

    /// The number by which the vendor can tell which check failed. A ConnectX-3 gives none, so 0.
    pub const fn syndrome(&self) -> u32 {
        self.syndrome
    }
}

impl fmt::Display for CommandError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            command,
            status,
            meaning,
            syndrome,
            ..
        } = self;
        write!(
            f,
            "the card refused {command}: {meaning} (status {status:#04x}"
        )?;
        match syndrome {
            // mlx4 has none.
            0 => f.write_str(")"),
            _ => write!(f, ", syndrome {syndrome:#x})"),
        }
    }
}

/// Why a CQ can no longer be polled. Destroy its pairs and then the CQ: every buffer comes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CqError {
    /// The card had a completion and no room for it.
    Overrun,
    /// The card could not write to the ring.
    Access,
    /// An entry named a pair, a request or a length that was never posted, or came out of turn.
    BadEntry,
    /// The card has been closed, and every buffer has already come back.
    Stale,
}

impl fmt::Display for CqError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Overrun => "the CQ overran",
            Self::Access => "the card could not write to the CQ",
            Self::BadEntry => "the card completed something that was never posted",
            Self::Stale => "the CQ is stale: its card has been closed",
        })
    }
}

/// A queue pair that could not be had at any depth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CreateError {
    /// The send depths tried.
    pub tried: Tried,
    /// Why the last attempt failed.
    pub error: Error,
}

impl fmt::Display for CreateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "no queue pair at depth {}: {}",
            self.tried.last(),
            self.error
        )
    }
}

/// An error, with the value that the failed call had taken.
#[non_exhaustive]
pub struct Refused<T> {
    /// What went wrong.
    pub error: Error,
    /// The value, still the caller's.
    pub value: T,
    /// The step of [`Nic::open`](crate::Nic::open) that failed, such as "initialise the card".
    pub step: Option<&'static str>,
}

impl<T> Refused<T> {
    pub(crate) fn new(error: impl Into<Error>, value: T) -> Self {
        Self {
            error: error.into(),
            value,
            step: None,
        }
    }

    pub(crate) fn at(self, step: &'static str) -> Self {
        log!(error, "bring-up cannot {}: {}", step, self.error);
        Self {
            step: Some(step),
            ..self
        }
    }
}

impl<T> fmt::Debug for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<T> fmt::Display for Refused<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(step) = self.step {
            write!(f, "cannot {step}: ")?;
        }
        self.error.fmt(f)
    }
}

/// Makes a type an error that logs in the same words as it displays, and that `?` turns into an
/// [`Error`].
macro_rules! error {
    ($(<$($generic:ident $(: $bound:path)?),*>)? for $type:ty $(, $convert:expr)?) => {
        impl$(<$($generic $(: $bound)?),*>)? core::error::Error for $type {}

        impl$(<$($generic $(: $bound)?),*>)? defmt::Format for $type {
            fn format(&self, f: defmt::Formatter<'_>) {
                defmt::Display2Format(self).format(f);
            }
        }

        $crate::verbs::types::error!(@from [$(<$($generic $(: $bound)?),*>)?] $type $(, $convert)?);
    };
    (@from [$($generics:tt)*] $type:ty) => {};
    (@from [$($generics:tt)*] $type:ty, $convert:expr) => {
        impl$($generics)* From<$type> for $crate::verbs::types::Error {
            fn from(error: $type) -> Self {
                let convert: fn($type) -> Self = $convert;
                convert(error)
            }
        }
    };
}
pub(crate) use error;

error!(for Error);
error!(for CommandError, Error::Command);
error!(for CqError, Error::Cq);
error!(for Elapsed, |Elapsed { after }| Error::Timeout {
    waiting_for: "a call under `timeout`",
    after,
});
error!(for CreateError, |failure| failure.error);
error!(<T> for Refused<T>, |refused| refused.error);
error!(@from [] Refusal, Error::Sizing);
error!(@from [] MemoryError, Error::Memory);
error!(@from [] PlatformError, Error::Platform);
