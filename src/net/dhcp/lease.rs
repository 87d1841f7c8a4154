//! What a server has granted, once it is checked.

use core::net::{IpAddr, Ipv4Addr};
use core::time::Duration;

use super::message::Reply;
use crate::net::addresses::Network;
use crate::{Error, Mac};

const FOR_EVER: u32 = u32::MAX;

/// An address that a DHCP server has granted, from [`Interface::lease`](crate::net::Interface::lease).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lease {
    /// The interface's address.
    pub address: Ipv4Addr,
    /// The length of its subnet's prefix.
    pub prefix: u8,
    /// The gateway: the server's first router, if that is another host in the subnet.
    pub router: Option<Ipv4Addr>,
    /// The server's identifier.
    pub server: Ipv4Addr,
    /// How long it was granted for. `None` is for ever.
    pub duration: Option<Duration>,
    /// When it ends unless it is renewed, by [`Platform::now`](crate::platform::Platform::now).
    pub expires: Option<Duration>,
}

impl Lease {
    pub(in crate::net) fn network(&self) -> Network {
        Network {
            gateway: self.router.map(IpAddr::V4),
            ..Network::new(self.address.into(), self.prefix)
        }
    }
}

/// A lease, and how to keep it. For one that never ends, each time is [`Duration::MAX`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Binding {
    pub(super) lease: Lease,
    /// Where the server's frame came from: the server itself, or its relay.
    pub(super) next_hop: Mac,
    pub(super) renew_at: Duration,
    pub(super) rebind_at: Duration,
    pub(super) ends_at: Duration,
}

fn prefix(reply: &Reply) -> Result<u8, Error> {
    match (reply.mask.map(Ipv4Addr::to_bits), reply.address.octets()[0]) {
        (Some(mask), _) if mask.leading_ones() == mask.count_ones() => Ok(mask.count_ones() as u8),
        (Some(_), _) => Err(Error::Invalid("the subnet mask has a gap")),
        // With no mask, the address's class decides.
        (None, ..128) => Ok(8),
        (None, 128..192) => Ok(16),
        (None, _) => Ok(24),
    }
}

impl Binding {
    /// What `reply` grants, counted from when it was asked for, or why it cannot be used.
    pub(super) fn new(reply: &Reply, next_hop: Mac, asked_at: Duration) -> Result<Self, Error> {
        let prefix = prefix(reply)?;
        let network = Network::new(reply.address.into(), prefix);
        network.check()?;
        if !network.is_host(reply.server.into()) || reply.server == reply.address {
            return Err(Error::Invalid(
                "the server's identifier is not another host's",
            ));
        }
        let Some(seconds @ 1..) = reply.lease_time else {
            return Err(Error::Invalid("it has no lease time"));
        };
        let time = |seconds: u32| Duration::from_secs(seconds.into());
        let duration = time(seconds);
        // RFC 2131's defaults stand in for times that are missing or out of order.
        let before =
            |end, given: Option<u32>| given.map(time).filter(|it| !it.is_zero() && *it < end);
        let rebind = before(duration, reply.rebinding_time).unwrap_or(duration * 7 / 8);
        let renew = before(rebind, reply.renewal_time).unwrap_or(rebind.min(duration / 2));
        let at = |after| (seconds != FOR_EVER).then_some(asked_at + after);
        let [renew_at, rebind_at, ends_at] =
            [renew, rebind, duration].map(|after| at(after).unwrap_or(Duration::MAX));
        let lease = Lease {
            address: reply.address,
            prefix,
            router: reply.router.filter(|&ip| network.is_neighbour(ip.into())),
            server: reply.server,
            duration: at(duration).and(Some(duration)),
            expires: at(duration),
        };
        Ok(Self {
            lease,
            next_hop,
            renew_at,
            rebind_at,
            ends_at,
        })
    }
}
