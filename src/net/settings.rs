//! How an interface is configured.

use core::net::Ipv4Addr;

use super::Subnet;
use crate::verbs::types::DEFAULT_LINK_MTU;
use crate::{Address, Error, FlowControl, Mtu, RoceVersion};

/// A static IPv4 address, and how its port is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Settings {
    pub(super) ip: Ipv4Addr,
    prefix: u8,
    gateway: Option<Ipv4Addr>,
    pub(super) address: Address,
    pub(super) mtu: u32,
    pub(super) flow_control: Option<FlowControl>,
}

impl Settings {
    /// The largest MTU that the interface's buffers hold.
    pub(super) const MOST_MTU: u32 = 9600;

    /// This address, in a subnet of `prefix` bits. It is on port 1, untagged, with no gateway and an
    /// MTU of 1500. Flow control stays as the card has it, which at first is pause frames.
    pub const fn new(ip: Ipv4Addr, prefix: u8) -> Self {
        Self {
            ip,
            prefix,
            gateway: None,
            address: Address::of(crate::Gid(ip.to_ipv6_mapped().octets())),
            mtu: DEFAULT_LINK_MTU,
            flow_control: None,
        }
    }

    /// Sets the router for peers outside the subnet.
    pub const fn gateway(self, gateway: Ipv4Addr) -> Self {
        Self {
            gateway: Some(gateway),
            ..self
        }
    }

    /// As [`Address::port`].
    pub const fn port(self, port: u8) -> Self {
        Self {
            address: self.address.port(port),
            ..self
        }
    }

    /// As [`Address::vlan`].
    pub const fn vlan(self, id: u16) -> Self {
        Self {
            address: self.address.vlan(id),
            ..self
        }
    }

    /// As [`Address::priority`]. With 0, a connection that is accepted takes its caller's.
    pub const fn priority(self, priority: u8) -> Self {
        Self {
            address: self.address.priority(priority),
            ..self
        }
    }

    /// As [`Address::traffic_class`]. With 0, a connection that is accepted takes its caller's.
    pub const fn traffic_class(self, traffic_class: u8) -> Self {
        Self {
            address: self.address.traffic_class(traffic_class),
            ..self
        }
    }

    /// As [`Address::version`].
    pub const fn version(self, version: RoceVersion) -> Self {
        Self {
            address: self.address.version(version),
            ..self
        }
    }

    /// Sets the most bytes in an IP packet, up to 9600. A function that may not set the port may
    /// get less, as with [`Nic::set_link_mtu`](crate::Nic::set_link_mtu).
    pub const fn mtu(self, mtu: u32) -> Self {
        Self { mtu, ..self }
    }

    /// Sets the port's flow control, as [`Nic::set_flow_control`](crate::Nic::set_flow_control) does.
    pub const fn flow_control(self, flow_control: FlowControl) -> Self {
        Self {
            flow_control: Some(flow_control),
            ..self
        }
    }

    /// Checks all that can be checked without a card.
    pub fn check(&self) -> Result<(), Error> {
        self.address.check()?;
        Error::check_range("the prefix length", self.prefix, 1, 32)?;
        let least = Mtu::Bytes256.bytes() + Mtu::HEADERS;
        Error::check_range("the MTU", self.mtu, least, Self::MOST_MTU)?;
        if !self.is_host(self.ip) {
            return Err(Error::Invalid(
                "the address is not one that a host can have",
            ));
        }
        let is_neighbour = |ip| self.is_on_link(ip) && self.is_host(ip) && ip != self.ip;
        if !self.gateway.is_none_or(is_neighbour) {
            return Err(Error::Invalid(
                "the gateway must be another host in the address's subnet",
            ));
        }
        Ok(())
    }

    fn host_bits(&self) -> u32 {
        u32::MAX.unbounded_shr(self.prefix.into())
    }

    pub(super) fn is_on_link(&self, ip: Ipv4Addr) -> bool {
        Subnet::new(self.ip.into(), self.prefix).contains(ip.into())
    }

    /// Whether it names one host. A subnet of two addresses has no broadcast one.
    pub(super) fn is_host(&self, ip: Ipv4Addr) -> bool {
        let is_subnets_own = self.prefix < 31
            && self.is_on_link(ip)
            && [0, self.host_bits()].contains(&(ip.to_bits() & self.host_bits()));
        let is_special =
            ip.is_unspecified() || ip.is_multicast() || ip.is_broadcast() || ip.is_loopback();
        !(is_special || is_subnets_own)
    }

    /// Whose Ethernet address a packet for `peer` goes to.
    pub(super) fn next_hop(&self, peer: Ipv4Addr) -> Result<Ipv4Addr, Error> {
        match self.gateway {
            _ if !self.is_host(peer) => Err(Error::Invalid("the peer's address is not a host's")),
            _ if self.is_on_link(peer) => Ok(peer),
            Some(gateway) => Ok(gateway),
            None => Err(Error::Invalid(
                "the peer is outside the subnet, and there is no gateway",
            )),
        }
    }
}
