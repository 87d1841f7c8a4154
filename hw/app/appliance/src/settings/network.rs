//! How the appliance is reached.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bluebell::net::Subnet;
use bluebell::{FlowControl, RoceVersion, net};

/// How the appliance is reached. It needs an address of at least one family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network {
    /// Its IPv4 address.
    pub ipv4: Ipv4,
    /// Its IPv6 address, if it has one.
    pub ipv6: Option<Static<Ipv6Addr>>,
    /// The card's port, counting from 1.
    pub card_port: u8,
    /// The VLAN id in its frames.
    pub vlan: Option<u16>,
    /// The Ethernet priority of its frames.
    pub priority: u8,
    /// The IP traffic class of its packets.
    pub traffic_class: u8,
    /// The most bytes in an IP packet.
    pub mtu: u32,
    /// What the port does when a receiver is overrun.
    pub flow_control: FlowControl,
    /// The version of RoCE, if not the newest that the card has.
    pub roce_version: Option<RoceVersion>,
}

/// Where the IPv4 address comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ipv4 {
    /// There is none.
    Off,
    /// The settings.
    Static(Static<Ipv4Addr>),
    /// A DHCP server, which also names the subnet and the gateway.
    Dhcp,
}

/// An address that the settings give.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Static<A> {
    /// The appliance's own.
    pub address: A,
    /// How many leading bits of that name its subnet.
    pub prefix: u8,
    /// The way to other subnets.
    pub gateway: Option<A>,
}

impl<A: Copy + Into<IpAddr>> Static<A> {
    /// With no gateway.
    pub const fn new(address: A, prefix: u8) -> Self {
        Self {
            address,
            prefix,
            gateway: None,
        }
    }

    /// Its address and its prefix together.
    pub fn subnet(&self) -> Subnet {
        Subnet::new(self.address.into(), self.prefix)
    }
}

impl Default for Network {
    fn default() -> Self {
        Self {
            ipv4: Ipv4::Static(Static::new(Ipv4Addr::new(192, 0, 2, 1), 24)),
            ipv6: None,
            card_port: 1,
            vlan: None,
            priority: 0,
            traffic_class: 0,
            mtu: 1500,
            flow_control: FlowControl::Pause,
            roce_version: None,
        }
    }
}

impl Network {
    /// The IPv4 address, or with IPv6 alone that one. With DHCP it is not known beforehand.
    pub fn main_address(&self) -> Option<Subnet> {
        match self.ipv4 {
            Ipv4::Off => self.ipv6.map(|ipv6| ipv6.subnet()),
            Ipv4::Static(ipv4) => Some(ipv4.subnet()),
            Ipv4::Dhcp => None,
        }
    }

    /// Whether it has an address of the same family as `peer`, or will be given one.
    pub fn has_family_of(&self, peer: IpAddr) -> bool {
        match peer {
            IpAddr::V4(_) => self.ipv4 != Ipv4::Off,
            IpAddr::V6(_) => self.ipv6.is_some(),
        }
    }

    /// The same, as the library takes it.
    pub fn interface(&self) -> net::Settings {
        let mut settings = match self.ipv4 {
            // The IPv6 address follows. If there is none, the library refuses this one.
            Ipv4::Off => net::Settings::ipv6_only(Ipv6Addr::UNSPECIFIED, 128),
            Ipv4::Static(ipv4) => {
                let settings = net::Settings::new(ipv4.address, ipv4.prefix);
                ipv4.gateway.map_or(settings, |ip| settings.gateway(ip))
            }
            Ipv4::Dhcp => net::Settings::dhcp(),
        };
        if let Some(ipv6) = self.ipv6 {
            settings = settings.ipv6(ipv6.address, ipv6.prefix);
            settings = (ipv6.gateway).map_or(settings, |ip| settings.ipv6_gateway(ip));
        }
        let settings = (settings.port(self.card_port))
            .priority(self.priority)
            .traffic_class(self.traffic_class)
            .mtu(self.mtu)
            .flow_control(self.flow_control);
        let settings = self.vlan.map_or(settings, |id| settings.vlan(id));
        (self.roce_version).map_or(settings, |version| settings.version(version))
    }
}
