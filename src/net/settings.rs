//! How an interface is configured.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::addresses::Network;
use crate::verbs::types::DEFAULT_LINK_MTU;
use crate::{Address, Error, FlowControl, Gid, Mtu, RoceVersion};

/// What IPv6 asks of every link.
const LEAST_IPV6_MTU: u32 = 1280;
/// A DHCP server may send a packet this long.
const LEAST_DHCP_MTU: u32 = 576;

/// An interface's addresses, and how its port is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Settings {
    ipv4: Option<(Ipv4Addr, u8)>,
    gateway: Option<Ipv4Addr>,
    pub(super) uses_dhcp: bool,
    pub(super) wanted: Option<Ipv4Addr>,
    pub(super) ipv6: Option<(Ipv6Addr, u8)>,
    ipv6_gateway: Option<Ipv6Addr>,
    /// What all of the addresses share. Its GID only holds the place of theirs.
    pub(super) marks: Address,
    pub(super) mtu: u32,
    pub(super) flow_control: Option<FlowControl>,
}

impl Settings {
    /// The largest MTU that the interface's buffers hold.
    pub(super) const MOST_MTU: u32 = 9600;

    const NO_ADDRESS: Self = Self {
        ipv4: None,
        gateway: None,
        uses_dhcp: false,
        wanted: None,
        ipv6: None,
        ipv6_gateway: None,
        marks: Address::of(Gid(Ipv6Addr::LOCALHOST.octets())),
        mtu: DEFAULT_LINK_MTU,
        flow_control: None,
    };

    /// This address, in a subnet of `prefix` bits. It is on port 1, untagged, with no gateway and an
    /// MTU of 1500. Flow control stays as the card has it, which at first is pause frames.
    pub const fn new(ip: Ipv4Addr, prefix: u8) -> Self {
        Self {
            ipv4: Some((ip, prefix)),
            ..Self::NO_ADDRESS
        }
    }

    /// As [`Self::new`], but a DHCP server gives the IPv4 address, its prefix and the gateway. See
    /// [`Interface::wait_for_address`](super::Interface::wait_for_address).
    pub const fn dhcp() -> Self {
        Self {
            uses_dhcp: true,
            ..Self::NO_ADDRESS
        }
    }

    /// As [`Self::new`], with this IPv6 address and no IPv4 one.
    pub const fn ipv6_only(ip: Ipv6Addr, prefix: u8) -> Self {
        Self::NO_ADDRESS.ipv6(ip, prefix)
    }

    /// Sets the router for IPv4 peers outside the subnet.
    pub const fn gateway(self, gateway: Ipv4Addr) -> Self {
        Self {
            gateway: Some(gateway),
            ..self
        }
    }

    /// Asks the DHCP server for this address, such as the one from before a reset. It may give another.
    pub const fn ask_for(self, ip: Ipv4Addr) -> Self {
        Self {
            wanted: Some(ip),
            ..self
        }
    }

    /// Sets the IPv6 address, in a subnet of `prefix` bits. The interface then has a link-local one too.
    pub const fn ipv6(self, ip: Ipv6Addr, prefix: u8) -> Self {
        Self {
            ipv6: Some((ip, prefix)),
            ..self
        }
    }

    /// Sets the router for IPv6 peers outside the subnet. Its address is in the subnet, or link-local.
    pub const fn ipv6_gateway(self, gateway: Ipv6Addr) -> Self {
        Self {
            ipv6_gateway: Some(gateway),
            ..self
        }
    }

    /// As [`Address::port`].
    pub const fn port(self, port: u8) -> Self {
        Self {
            marks: self.marks.port(port),
            ..self
        }
    }

    /// As [`Address::vlan`].
    pub const fn vlan(self, id: u16) -> Self {
        Self {
            marks: self.marks.vlan(id),
            ..self
        }
    }

    /// As [`Address::priority`]. With 0, a connection that is accepted takes its caller's.
    pub const fn priority(self, priority: u8) -> Self {
        Self {
            marks: self.marks.priority(priority),
            ..self
        }
    }

    /// As [`Address::traffic_class`]. With 0, a connection that is accepted takes its caller's.
    pub const fn traffic_class(self, traffic_class: u8) -> Self {
        Self {
            marks: self.marks.traffic_class(traffic_class),
            ..self
        }
    }

    /// As [`Address::version`].
    pub const fn version(self, version: RoceVersion) -> Self {
        Self {
            marks: self.marks.version(version),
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
        self.marks.check()?;
        for network in [self.static_ipv4(), self.static_ipv6()].iter().flatten() {
            network.check()?;
        }
        let (what, least) = match self.ipv6 {
            Some(_) => ("the MTU with IPv6", LEAST_IPV6_MTU),
            None if self.uses_dhcp => ("the MTU with DHCP", LEAST_DHCP_MTU),
            None => ("the MTU", Mtu::Bytes256.bytes() + Mtu::HEADERS),
        };
        Error::check_range(what, self.mtu, least, Self::MOST_MTU)?;
        if self.gateway.is_some() && self.ipv4.is_none() {
            return Err(Error::Invalid(
                "an IPv4 gateway needs a static IPv4 address",
            ));
        }
        if self.ipv6_gateway.is_some() && self.ipv6.is_none() {
            return Err(Error::Invalid("an IPv6 gateway needs an IPv6 address"));
        }
        if self.wanted.is_some() && !self.uses_dhcp {
            return Err(Error::Invalid("only DHCP can be asked for an address"));
        }
        Ok(())
    }

    pub(super) fn static_ipv4(&self) -> Option<Network> {
        self.ipv4.map(|(ip, prefix)| Network {
            gateway: self.gateway.map(IpAddr::V4),
            ..Network::new(ip.into(), prefix)
        })
    }

    pub(super) fn static_ipv6(&self) -> Option<Network> {
        self.ipv6.map(|(ip, prefix)| Network {
            gateway: self.ipv6_gateway.map(IpAddr::V6),
            ..Network::new(ip.into(), prefix)
        })
    }

    /// What the card is given for one of the interface's addresses.
    pub(super) fn address(&self, ip: IpAddr) -> Address {
        Address {
            gid: ip.into(),
            ..self.marks
        }
    }
}
