//! Why there is no connection.

use core::fmt;

use super::Reason;
use super::wire::{REJECT_DATA, Reject};
use crate::Error;
use crate::verbs::types::error;

/// A peer's refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "RDMA_CM_EVENT_REJECTED")]
pub struct Rejection(pub(super) Reject);

impl Rejection {
    /// Why: [`Reason::InvalidServiceId`] if nobody listens on the port, and
    /// [`Reason::ConsumerReject`] if the listener itself refused.
    pub fn cause(&self) -> Reason {
        self.0.reason
    }

    /// The InfiniBand specification's number for the [cause](Self::cause).
    pub fn reason(&self) -> u16 {
        self.cause().code()
    }

    /// What the listener said, padded with zeros.
    pub fn private_data(&self) -> &[u8; REJECT_DATA] {
        &self.0.private_data
    }
}

/// Why a connection was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(alias("RDMA_CM_EVENT_UNREACHABLE", "RDMA_CM_EVENT_CONNECT_ERROR"))]
pub enum Failure {
    /// The peer refused it, or gave up on it.
    Rejected(Rejection),
    /// The peer did not answer, or we took too long to.
    TimedOut,
    /// The peer left before it was complete.
    Disconnected,
    /// The peer's address, or the gateway's, moved to another Ethernet address just as the pair was
    /// given the old one. Reset the pair, and try again.
    Moved,
    /// Our own end failed.
    Local(Error),
}

/// So `?` works on every error of the library, in a function that also connects.
impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Local(error.into())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(rejection) => {
                write!(f, "the peer rejected the connection: {}", rejection.cause())
            }
            Self::TimedOut => f.write_str("the connection timed out"),
            Self::Disconnected => f.write_str("the peer disconnected"),
            Self::Moved => f.write_str("the way to the peer moved to another MAC address"),
            Self::Local(error) => error.fmt(f),
        }
    }
}

error!(for Failure);
