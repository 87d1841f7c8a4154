//! An interface's addresses, and the way from them to a peer.

use core::net::{IpAddr, Ipv4Addr};

use super::Subnet;
use crate::{Error, Mac};

/// One of our addresses, with its subnet and its router.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Network {
    pub(super) subnet: Subnet,
    pub(super) gateway: Option<IpAddr>,
}

pub(super) fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

impl Network {
    pub(super) const fn new(own: IpAddr, prefix: u8) -> Self {
        Self {
            subnet: Subnet::new(own, prefix),
            gateway: None,
        }
    }

    pub(super) fn link_local(mac: Mac) -> Self {
        Self::new(mac.link_local().into(), 10)
    }

    pub(super) fn own(&self) -> IpAddr {
        self.subnet.address()
    }

    pub(super) fn check(&self) -> Result<(), Error> {
        let (what, bits) = match self.own() {
            IpAddr::V4(_) => ("the prefix length", 32),
            IpAddr::V6(_) => ("the IPv6 prefix length", 128),
        };
        Error::check_range(what, self.subnet.prefix(), 1, bits)?;
        let is_router = |ip| self.is_neighbour(ip) || is_link_local(ip);
        Err(Error::Invalid(match self.own() {
            own if !self.is_host(own) => "the address is not one that a host can have",
            own if is_link_local(own) => {
                "the IPv6 address cannot be link-local: the interface makes that one itself"
            }
            _ if self.gateway.is_none_or(is_router) => return Ok(()),
            IpAddr::V4(_) => "the gateway must be another host in the address's subnet",
            IpAddr::V6(_) => {
                "the IPv6 gateway must be link-local, or another host in the address's subnet"
            }
        }))
    }

    /// Whether it names one host.
    pub(super) fn is_host(&self, ip: IpAddr) -> bool {
        let is_special = match ip {
            IpAddr::V4(ip) => ip.is_broadcast() || self.is_subnets_own(ip),
            IpAddr::V6(ip) => ip.to_ipv4_mapped().is_some(),
        };
        !(is_special || ip.is_unspecified() || ip.is_multicast() || ip.is_loopback())
    }

    /// Whether it is the subnet's first address or its last. A subnet of two has no broadcast one.
    fn is_subnets_own(&self, ip: Ipv4Addr) -> bool {
        let host_bits = u32::MAX.unbounded_shr(self.subnet.prefix().into());
        self.subnet.prefix() < 31
            && self.subnet.contains(ip.into())
            && [0, host_bits].contains(&(ip.to_bits() & host_bits))
    }

    /// Whether it names another host in the subnet.
    pub(super) fn is_neighbour(&self, ip: IpAddr) -> bool {
        self.subnet.contains(ip) && self.is_host(ip) && ip != self.own()
    }

    /// Whose Ethernet address a packet for `peer` goes to.
    pub(super) fn next_hop(&self, peer: IpAddr) -> Result<IpAddr, Error> {
        match self.gateway {
            _ if !self.is_host(peer) => Err(Error::Invalid("the peer's address is not a host's")),
            _ if self.subnet.contains(peer) => Ok(peer),
            Some(gateway) => Ok(gateway),
            None => Err(Error::Invalid(
                "the peer is outside the subnet, and there is no gateway",
            )),
        }
    }
}

/// The addresses that an interface answers at.
#[derive(Clone, Copy)]
pub(super) struct Addresses {
    pub(super) ipv4: Option<Network>,
    pub(super) ipv6: Option<Network>,
    /// Present with `ipv6`.
    pub(super) link_local: Option<Network>,
}

impl Addresses {
    /// The one from which we talk to `peer`.
    pub(super) fn facing(&self, peer: IpAddr) -> Option<Network> {
        match peer {
            IpAddr::V4(_) => self.ipv4,
            _ if is_link_local(peer) => self.link_local,
            _ => self.ipv6,
        }
    }

    pub(super) fn has(&self, ip: IpAddr) -> bool {
        self.facing(ip).is_some_and(|network| network.own() == ip)
    }

    pub(super) fn is_neighbour(&self, ip: IpAddr) -> bool {
        self.facing(ip).is_some_and(|it| it.is_neighbour(ip))
    }

    /// Whether it names a host that we have an address to answer from.
    pub(super) fn is_peer(&self, ip: IpAddr) -> bool {
        self.facing(ip).is_some_and(|network| network.is_host(ip))
    }
}
