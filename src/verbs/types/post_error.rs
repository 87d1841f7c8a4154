//! Why a post stopped, and what it gives back.

use core::fmt;

use super::error;
use super::{Error, PairState};

/// Why a request was not posted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PostError {
    /// As many requests are in flight as the pair has reserved. Poll, and post again.
    #[non_exhaustive]
    Full {
        /// The reservation.
        depth: u32,
    },
    /// The pair's state does not allow it: connect or activate it first.
    NotReady(PairState),
    /// The pair has been reset, and its CQ has not been polled empty since.
    Draining,
    /// The card has been closed.
    Stale,
    /// The list has too many parts.
    #[non_exhaustive]
    TooManyParts {
        /// Its parts.
        parts: u32,
        /// The most that this pair takes for this operation.
        most: u32,
    },
    /// The descriptor is larger than the pair was sized for.
    #[non_exhaustive]
    DescriptorTooLarge {
        /// Its size, with any inline data.
        bytes: usize,
        /// The pair's largest.
        most: u32,
    },
    /// The datagram is longer than the MTU.
    #[non_exhaustive]
    DatagramTooLong {
        /// Its length.
        bytes: usize,
        /// The MTU.
        most: u32,
    },
    /// The message is longer than the card's [limit](crate::sizing::Limits::max_msg_sz).
    #[non_exhaustive]
    MessageTooLong {
        /// Its length.
        bytes: usize,
        /// The limit.
        most: u32,
    },
    /// The card no longer has the address that the datagram's route starts from, or never had it.
    StaleRoute,
    /// The pair takes its receives from a shared queue: post them there.
    SharedReceives,
    /// The pair was created with a receive depth of 0.
    NoReceiveQueue,
    /// The range is outside its buffer or region, or has 2 GiB or more.
    OutOfBounds,
    /// The buffer is of another static memory than the one that the card was opened on.
    ForeignBuffer,
    /// The region or view has no key in the queue's domain: it is of another domain or card, it was
    /// revoked, or its card has been closed since.
    ForeignRegion,
    /// A READ or an atomic was given immediate data.
    ImmediateNotAllowed,
    /// A key to invalidate was given to a request that is not a SEND, or that has immediate data.
    InvalidateNotAllowed,
    /// The card has no atomics.
    NoAtomics,
    /// The pair has [`scatter_to_cqe`](crate::Request::scatter_to_cqe), and the receive is not a
    /// whole buffer of at least 32 bytes.
    NotWholeBuffer,
}

impl fmt::Display for PostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full { depth } => write!(f, "the queue is full, at its depth of {depth}"),
            Self::NotReady(state) => {
                write!(f, "the queue pair is not ready: its state is {state:?}")
            }
            Self::Draining => f.write_str("the queue pair has been reset: poll its CQ first"),
            Self::Stale => f.write_str("the queue pair is stale: its card has been closed"),
            Self::TooManyParts { parts, most } => {
                write!(
                    f,
                    "the list has {parts} parts, and this request takes at most {most}"
                )
            }
            Self::DescriptorTooLarge { bytes, most } => {
                write!(
                    f,
                    "the request needs a {bytes}-byte descriptor, and the queue has {most}"
                )
            }
            Self::DatagramTooLong { bytes, most } => {
                write!(f, "the datagram has {bytes} bytes, and the MTU is {most}")
            }
            Self::MessageTooLong { bytes, most } => {
                write!(
                    f,
                    "the message has {bytes} bytes, and the card's limit is {most}"
                )
            }
            Self::StaleRoute => {
                f.write_str("the route's address has been removed, or is of a closed or other card")
            }
            Self::SharedReceives => {
                f.write_str("the queue pair's receives are shared: post them on its SRQ")
            }
            Self::NoReceiveQueue => f.write_str("the queue pair has a receive depth of 0"),
            Self::OutOfBounds => f.write_str("the range is outside its memory, or 2 GiB or longer"),
            Self::ForeignBuffer => f.write_str("the buffer is not of this card's static memory"),
            Self::ForeignRegion => f.write_str(
                "the region has no key in this queue's domain: it is another's, or was revoked",
            ),
            Self::ImmediateNotAllowed => f.write_str("READs and atomics carry no immediate data"),
            Self::InvalidateNotAllowed => {
                f.write_str("only a SEND without immediate data can invalidate a key")
            }
            Self::NoAtomics => f.write_str("the card has no atomics"),
            Self::NotWholeBuffer => {
                f.write_str("scatter to CQE takes only whole buffers, of at least 32 bytes")
            }
        }
    }
}

/// A batch that was not posted to its end.
///
/// It iterates over the rejected request and those after it, so they can be posted later, or their
/// memory taken back. Dropping it, or turning it into an [`Error`], sends their buffers back to
/// their pools.
#[doc(alias = "bad_wr")]
pub struct Rejected<I: Iterator> {
    pub(in crate::verbs) cause: PostError,
    pub(in crate::verbs) posted: u32,
    pub(in crate::verbs) request: Option<I::Item>,
    pub(in crate::verbs) rest: I,
}

impl<I: Iterator> Rejected<I> {
    /// Why the batch stopped.
    pub fn cause(&self) -> PostError {
        self.cause
    }

    /// The requests before that. They are posted, and will complete. If the card was closed during
    /// the post they come back flushed, even from a CQ that has already said that it is stale.
    pub fn posted(&self) -> usize {
        self.posted as usize
    }
}

impl<I: Iterator> Iterator for Rejected<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        self.request.take().or_else(|| self.rest.next())
    }
}

impl<I: Iterator> fmt::Debug for Rejected<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} after {} posted", self.cause, self.posted)
    }
}

impl<I: Iterator> fmt::Display for Rejected<I> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

error!(for PostError, Error::Post);
error!(<I: Iterator> for Rejected<I>, |rejected| Error::Post(rejected.cause));
