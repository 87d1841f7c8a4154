//! Why there is no connection.

use core::fmt;

use super::wire::{REJECT_DATA, Reject, reason};
use crate::Error;
use crate::verbs::types::error;

/// A peer's refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "RDMA_CM_EVENT_REJECTED")]
pub struct Rejection(pub(super) Reject);

impl Rejection {
    /// The InfiniBand specification's number for it: 8 if nobody listens on the port, and 28 if the
    /// listener itself refused.
    pub fn reason(&self) -> u16 {
        self.0.reason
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
        let rejection = match self {
            Self::Rejected(rejection) => rejection.reason(),
            Self::TimedOut => return f.write_str("the connection timed out"),
            Self::Disconnected => return f.write_str("the peer disconnected"),
            Self::Moved => return f.write_str("the way to the peer moved to another MAC address"),
            Self::Local(error) => return error.fmt(f),
        };
        let meaning = match rejection {
            reason::NO_RESOURCES => "it has no room",
            reason::TIMEOUT => "it gave up waiting",
            reason::INVALID_SERVICE_ID => "nobody listens on that port",
            reason::STALE_CONNECTION => "it has an older connection to this queue pair",
            reason::INVALID_MTU => "its link has a smaller MTU",
            reason::CONSUMER => "its listener refused",
            _ => "it found fault with the message",
        };
        write!(
            f,
            "the peer rejected the connection: {meaning} (reason {rejection})"
        )
    }
}

error!(for Failure);
