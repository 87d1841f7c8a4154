//! Where the tests run, and how patient they are.

use std::net::Ipv4Addr;
use std::time::Duration;

use bluebell::{Address, RoceVersion, net};

use crate::{Failure, Sweep};

/// Which end of each test this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Both ends, on one port.
    Loopback,
    /// The end that connects to this server, and posts the work requests.
    Client(Ipv4Addr),
    /// The end that listens.
    Server,
}

/// Our own address, and how its port is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network {
    /// The address.
    pub ip: Ipv4Addr,
    /// The bits of its subnet.
    pub prefix: u8,
    /// The router for peers outside the subnet.
    pub gateway: Option<Ipv4Addr>,
    /// The card's port, counting from 1.
    pub port: u8,
    /// The VLAN id.
    pub vlan: Option<u16>,
    /// The Ethernet priority.
    pub priority: u8,
    /// The IP traffic class.
    pub traffic_class: u8,
    /// The most bytes in an IP packet.
    pub mtu: u32,
    /// The RoCE version, or `None` for the newest that the card has.
    pub version: Option<RoceVersion>,
}

/// Gives `$address` our port, VLAN, classes and version. Two types have these same methods.
macro_rules! with_options {
    ($address:expr, $network:expr) => {{
        let network = $network;
        let address = ($address.port(network.port))
            .priority(network.priority)
            .traffic_class(network.traffic_class);
        let address = network.vlan.map_or(address, |id| address.vlan(id));
        (network.version).map_or(address, |version| address.version(version))
    }};
}

impl Network {
    /// This address on port 1, untagged, with no gateway and an MTU of 1500.
    pub const fn new(ip: Ipv4Addr, prefix: u8) -> Self {
        Self {
            ip,
            prefix,
            gateway: None,
            port: 1,
            vlan: None,
            priority: 0,
            traffic_class: 0,
            mtu: 1500,
            version: None,
        }
    }

    pub(crate) fn address(&self) -> Address {
        with_options!(Address::new(self.ip), self)
    }

    pub(crate) fn interface(&self) -> net::Settings {
        let interface = with_options!(net::Settings::new(self.ip, self.prefix), self).mtu(self.mtu);
        self.gateway.map_or(interface, |ip| interface.gateway(ip))
    }
}

/// All that a [run](crate::run) is told.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The tests.
    pub sweep: Sweep,
    /// Our end of them.
    pub role: Role,
    /// Our address.
    pub network: Network,
    /// The RDMA CM port that the server listens on.
    pub cm_port: u16,
    /// How long the link may take to come up.
    pub link_wait: Duration,
    /// How long the peer may take to turn up, for each test.
    pub peer_wait: Duration,
    /// How long the peer may take over an answer, and a test may go without a completion.
    pub timeout: Duration,
}

impl Settings {
    /// Checks all that can be checked without a card.
    pub fn check(&self) -> Result<(), Failure> {
        self.sweep.check()?;
        self.network.interface().check()?;
        let Role::Client(server) = self.role else {
            return Ok(());
        };
        let Network { ip, prefix, .. } = self.network;
        let is_on_link = net::Subnet::new(ip.into(), prefix).contains(server.into());
        let fault = match server {
            _ if server == ip => "is our own",
            _ if !is_on_link && self.network.gateway.is_none() => {
                "is outside our subnet, and there is no gateway"
            }
            _ => return Ok(()),
        };
        Err(Failure::ServerAddress { server, fault })
    }
}
