//! What one end brings to a connection.

use core::time::Duration;

use super::wire::{QpParameters, TimeoutExponent};
use crate::{Access, Connection, Endpoint, Error, Mtu, Route};

/// The private data for the peer, and our parameters.
#[derive(Clone, Copy, Debug)]
#[must_use]
#[doc(alias = "rdma_conn_param")]
pub struct Offer<'a> {
    private_data: &'a [u8],
    pub(super) retries: u8,
    rnr_retries: u8,
    /// The most that we retry, whatever the peer asks for.
    own_rnr_retries: u8,
    pub(super) ack_timeout: Option<Duration>,
    rnr_delay: Option<Duration>,
    access: Access,
}

/// What the two ends have said to each other.
pub(super) struct Negotiated {
    pub(super) route: Route,
    pub(super) ours: QpParameters,
    pub(super) theirs: QpParameters,
    pub(super) mtu: Mtu,
    pub(super) retries: u8,
    pub(super) ack_timeout: TimeoutExponent,
}

impl<'a> Offer<'a> {
    /// With up to 56 bytes of private data to connect, or 196 to accept.
    pub const fn new(private_data: &'a [u8]) -> Self {
        Self {
            private_data,
            retries: Connection::MOST_RETRIES,
            rnr_retries: Connection::MOST_RETRIES,
            own_rnr_retries: Connection::MOST_RETRIES,
            ack_timeout: None,
            rnr_delay: None,
            access: Access::ALL,
        }
    }

    /// As [`Connection::retries`], for both ends. The end that connects decides.
    #[doc(alias = "retry_count")]
    pub const fn retries(self, retries: u8) -> Self {
        Self { retries, ..self }
    }

    /// How long a pair waits for an acknowledgement before it sends again, rounded up as by
    /// [`Connection::ack_timeout`]. A pair fails once its peer has been silent for this time
    /// and for each of the [retries](Self::retries).
    ///
    /// The end that connects sets it for both, to 537 ms by default. The end that accepts can set
    /// another for its own pair alone.
    #[doc(alias("RDMA_OPTION_ID_ACK_TIMEOUT", "rdma_set_ack_timeout"))]
    pub const fn ack_timeout(mut self, ack_timeout: Duration) -> Self {
        self.ack_timeout = Some(ack_timeout);
        self
    }

    /// As [`Connection::rnr_delay`]: how long the peer waits when we have no receive posted. Each
    /// end sets its own.
    #[doc(alias("min_rnr_timer", "rdma_set_min_rnr_timer"))]
    pub const fn rnr_delay(mut self, rnr_delay: Duration) -> Self {
        self.rnr_delay = Some(rnr_delay);
        self
    }

    /// As [`Connection::rnr_retries`], for the peer when we have no receive posted.
    #[doc(alias = "rnr_retry_count")]
    pub const fn rnr_retries(self, rnr_retries: u8) -> Self {
        Self {
            rnr_retries,
            ..self
        }
    }

    /// Our sends fail in the end when the peer has no receive, even if it asks us to retry for ever.
    pub(crate) const fn with_bounded_rnr_retries(mut self) -> Self {
        self.own_rnr_retries = Connection::MOST_RETRIES - 1;
        self
    }

    /// As [`Connection::access`].
    pub const fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// Checks the offer, and pads its private data.
    pub(super) fn check<const LEN: usize>(&self) -> Result<[u8; LEN], Error> {
        Error::check_range("the retry count", self.retries, 0, Connection::MOST_RETRIES)?;
        Error::check_range(
            "the RNR retry count",
            self.rnr_retries,
            0,
            Connection::MOST_RETRIES,
        )?;
        padded(self.private_data)
    }

    pub(super) fn parameters(&self, guid: u64, own: Endpoint) -> QpParameters {
        QpParameters {
            guid,
            pair: own.pair,
            psn: own.psn,
            responder_resources: own.read_depth,
            initiator_depth: own.read_depth,
            rnr_retries: self.rnr_retries,
        }
    }

    pub(super) fn connection(&self, own: Endpoint, agreed: &Negotiated) -> Connection {
        let [local, peer] = agreed.ours.ends(&agreed.theirs, agreed.mtu, own.read_depth);
        let mut connection = Connection::new(agreed.route, peer)
            .access(self.access)
            .retries(agreed.retries)
            .rnr_retries(agreed.theirs.rnr_retries.min(self.own_rnr_retries));
        // Zero asks for no timeout at all, and one lost packet would then stall the pair for good.
        let callers = (agreed.ack_timeout.0 > 0).then(|| agreed.ack_timeout.duration());
        if let Some(timeout) = self.ack_timeout.or(callers) {
            connection = connection.ack_timeout(timeout);
        }
        if let Some(delay) = self.rnr_delay {
            connection = connection.rnr_delay(delay);
        }
        connection.local = Some(local);
        connection
    }
}

pub(super) fn padded<const LEN: usize>(bytes: &[u8]) -> Result<[u8; LEN], Error> {
    Error::check_range(
        "the private data's length",
        bytes.len() as u64,
        0,
        LEN as u64,
    )?;
    Ok(core::array::from_fn(|at| {
        bytes.get(at).copied().unwrap_or(0)
    }))
}
