//! Why a run ended early.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::ops::RangeInclusive;
use std::time::Duration;

use bluebell::{Error, Status, cm};

use crate::Operation;
use crate::perftest::{RELEASE, VERSION};

/// Why a run ended early. Each message says what to change, as far as that can be known.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message says what it is")]
pub enum Failure {
    #[error("{what} is {value}, and must be from {} to {}", range.start(), range.end())]
    OutOfRange {
        what: &'static str,
        value: u32,
        range: RangeInclusive<u32>,
    },
    #[error("the server's address, {server}, {fault}")]
    ServerAddress {
        server: Ipv4Addr,
        fault: &'static str,
    },
    #[error("{0}")]
    Card(Error),
    #[error("it was interrupted")]
    Interrupted,
    #[error(
        "port {port} has no link after {after:?}: check its cable, and the port at the other end"
    )]
    NoLink { port: u8, after: Duration },

    #[error(
        "{server} did not answer in {after:?}: check its address, the VLAN and the RoCE version"
    )]
    NoServer { server: Ipv4Addr, after: Duration },
    #[error(
        "{} is there, but in {after:?} nothing listened on its RDMA CM port {}: perftest needs -R",
        server.ip(),
        server.port()
    )]
    NobodyListens {
        server: SocketAddrV4,
        after: Duration,
    },
    #[error(
        "no client connected to RDMA CM port {port} in {after:?}: perftest needs -R, and an MTU no \
         larger than ours"
    )]
    NoClient { port: u16, after: Duration },
    #[error("{0}")]
    Connection(Box<cm::Failure>),

    #[error(
        "the peer's perftest is version {0}, and only version {VERSION} is supported, which is \
         Debian 13's perftest {RELEASE}"
    )]
    Version(String),
    #[error("the two ends differ in {what}: ours is {ours}, and the peer's is {theirs}")]
    Differs {
        what: &'static str,
        ours: String,
        theirs: String,
    },
    #[error("the peer does not follow perftest's protocol: {0}")]
    Protocol(String),
    #[error("the peer did not {step} in {after:?}: {hint}")]
    Silent {
        step: &'static str,
        after: Duration,
        hint: &'static str,
    },
    #[error("the peer disconnected or stopped answering: its own output should say why")]
    PeerLeft,
    #[error("the peer gave up, and said: {0}")]
    PeerGaveUp(String),

    #[error("a {operation} failed with the status {status}{}", hint(*status))]
    Request {
        operation: Operation,
        status: Status,
    },
    #[error(
        "the card refused a request of the peer's, with the status {0}: the peer runs another \
         operation, or a larger size"
    )]
    RefusedPeer(Status),
    #[error("nothing completed for {after:?}, after {completed} messages{hint}")]
    Stalled {
        completed: u64,
        after: Duration,
        hint: &'static str,
    },
}

fn hint(status: Status) -> &'static str {
    match status {
        Status::RemoteAccess | Status::RemoteInvalidRequest | Status::RemoteOperation => {
            ": the peer runs another operation, or a smaller size"
        }
        Status::RetriesExceeded => ": the peer has gone, or the network drops the packets",
        _ => "",
    }
}

impl Failure {
    pub(crate) fn differs(what: &'static str, ours: impl ToString, theirs: impl ToString) -> Self {
        Self::Differs {
            what,
            ours: ours.to_string(),
            theirs: theirs.to_string(),
        }
    }

    /// Fails unless both ends have the same value.
    pub(crate) fn compare<T: PartialEq + ToString>(
        what: &'static str,
        ours: T,
        theirs: T,
    ) -> Result<(), Self> {
        match ours == theirs {
            true => Ok(()),
            false => Err(Self::differs(what, ours, theirs)),
        }
    }

    pub(crate) fn of_connection(failure: cm::Failure) -> Self {
        match failure {
            cm::Failure::Local(error) => Self::Card(error),
            failure => Self::Connection(Box::new(failure)),
        }
    }
}

/// So `?` works on every error of the library.
impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Card(error.into())
    }
}
