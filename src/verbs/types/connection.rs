//! What two ends agree on before they exchange data.

use core::time::Duration;

use super::{Access, Error, Mtu, PairNumber, Psn, Route};

/// What one end tells the other before they connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub struct Endpoint {
    /// Its queue pair.
    pub pair: PairNumber,
    /// The sequence number of its first packet.
    pub psn: Psn,
    /// The largest payload that its link carries.
    pub mtu: Mtu,
    /// The READs and atomics that it answers at once.
    pub read_depth: u8,
}

impl Endpoint {
    /// A peer's end, from what it said.
    pub const fn new(pair: PairNumber, psn: Psn, mtu: Mtu, read_depth: u8) -> Self {
        Self {
            pair,
            psn,
            mtu,
            read_depth,
        }
    }
}

/// How to reach a peer, and how patient to be with it.
///
/// The path MTU is the smaller of the two ends', and no more READs are outstanding than the peer
/// answers at once.
#[doc(alias = "ibv_qp_attr")]
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Connection {
    pub(crate) route: Route,
    pub(crate) peer: Endpoint,
    /// Our end as the connection manager has agreed it, in place of the pair's own.
    pub(crate) local: Option<Endpoint>,
    pub(crate) access: Access,
    pub(crate) retries: u8,
    pub(crate) rnr_retries: u8,
    pub(crate) is_forced_loopback: bool,
    ack_timeout: Duration,
    rnr_delay: Duration,
}

impl Connection {
    pub(crate) const MOST_RETRIES: u8 = 7;

    /// A connection with the defaults given under each method.
    pub const fn new(route: Route, peer: Endpoint) -> Self {
        Self {
            route,
            peer,
            local: None,
            access: Access::ALL,
            retries: Self::MOST_RETRIES,
            rnr_retries: Self::MOST_RETRIES,
            is_forced_loopback: false,
            ack_timeout: Duration::from_millis(67),
            rnr_delay: Duration::from_micros(640),
        }
    }

    /// Limits what the peer may do to exposed regions. By default their own rights decide.
    #[doc(alias = "qp_access_flags")]
    pub const fn access(self, access: Access) -> Self {
        Self { access, ..self }
    }

    /// How long to wait for an acknowledgement, rounded up to 4.096 µs times a power of two.
    /// The default is 67 ms.
    #[doc(alias = "timeout")]
    pub const fn ack_timeout(self, ack_timeout: Duration) -> Self {
        Self {
            ack_timeout,
            ..self
        }
    }

    /// How often to send again after a timeout, from 0 to the default of 7.
    #[doc(alias = "retry_cnt")]
    pub const fn retries(self, retries: u8) -> Self {
        Self { retries, ..self }
    }

    /// How often to send again when the peer has no receive posted, from 0 to 6. The default, 7,
    /// means for ever.
    #[doc(alias = "rnr_retry")]
    pub const fn rnr_retries(self, rnr_retries: u8) -> Self {
        Self {
            rnr_retries,
            ..self
        }
    }

    /// How long the peer should wait when we have no receive posted, rounded up to what the wire
    /// can say, from 10 µs to 655 ms. The default is 640 µs.
    #[doc(alias = "min_rnr_timer")]
    pub const fn rnr_delay(self, rnr_delay: Duration) -> Self {
        Self { rnr_delay, ..self }
    }

    /// Whether packets turn round inside the card, and so need no link. By default they do not.
    ///
    /// It is for two RC pairs that both ask for it, on a route to the port's own address, where
    /// [`Nic::has_forced_loopback`](crate::Nic::has_forced_loopback).
    pub const fn forced_loopback(self, is_forced_loopback: bool) -> Self {
        Self {
            is_forced_loopback,
            ..self
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.is_forced_loopback && self.route.next_hop != self.route.source_mac {
            return Err(Error::Invalid(
                "forced loopback needs a route to the port's own address",
            ));
        }
        Error::check_range("the retry count", self.retries, 0, Self::MOST_RETRIES)?;
        Error::check_range(
            "the RNR retry count",
            self.rnr_retries,
            0,
            Self::MOST_RETRIES,
        )
    }

    /// The timeout is 4.096 µs times two to this power. Zero would mean none at all.
    pub(crate) fn ack_timeout_code(&self) -> u8 {
        (1..31)
            .find(|code| Duration::from_nanos(4096 << code) >= self.ack_timeout)
            .unwrap_or(31)
    }

    /// The codes count 10 µs times 1, 2, 3, 4, 6, 8, 12, 16 and so on. Zero is the longest.
    pub(crate) fn rnr_delay_code(&self) -> u8 {
        let tens = |code: u8| {
            if code == 1 {
                1
            } else {
                (2 + u64::from(code % 2)) << (code / 2 - 1)
            }
        };
        (1..=31)
            .find(|&code| Duration::from_micros(10 * tens(code)) >= self.rnr_delay)
            .unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use core::net::Ipv4Addr;

    use super::*;
    use crate::dma::Mapping;
    use crate::verbs::types::{Address, Mac, Source};

    fn connection() -> Connection {
        let epoch = Mapping::of_nothing(1 << 14).epoch;
        let (ip, mac) = (Ipv4Addr::new(192, 0, 2, 1), Mac([2; 6]));
        let source = Source {
            epoch,
            index: 0,
            generation: 0,
            address: Address::new(ip),
            mac,
        };
        let peer = Endpoint::new(PairNumber::new(2), Psn::new(0), Mtu::Bytes1024, 1);
        Connection::new(source.route(ip, mac).unwrap(), peer)
    }

    #[test]
    fn times_round_up_to_the_specifications_codes() {
        let default = connection();
        assert_eq!(
            (default.ack_timeout_code(), default.rnr_delay_code()),
            (14, 12)
        );
        for (micros, code) in [
            (0, 1),
            (20, 2),
            (21, 3),
            (50, 5),
            (491_520, 31),
            (491_521, 0),
        ] {
            assert_eq!(
                default
                    .rnr_delay(Duration::from_micros(micros))
                    .rnr_delay_code(),
                code
            );
        }
        assert_eq!(default.ack_timeout(Duration::ZERO).ack_timeout_code(), 1);
        assert_eq!(default.ack_timeout(Duration::MAX).ack_timeout_code(), 31);
    }
}
