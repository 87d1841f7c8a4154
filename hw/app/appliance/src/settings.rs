//! What an appliance is set up to do. `docs/appliance.md` describes each setting.

use core::net::{Ipv4Addr, SocketAddrV4};

use bluebell::net::Subnet;
use bluebell::{FlowControl, MIB, Request, RoceVersion, net, srp};
use heapless::Vec;

/// The most entries in the allow-list.
pub const MOST_ALLOWED: usize = 32;

/// Everything that can be set. Users' files rely on the defaults, so these values never change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// How the appliance is reached.
    pub network: Network,
    /// What it serves.
    pub disk: Disk,
    /// The SRP target.
    pub srp: Srp,
    /// The rping server and client.
    pub rping: Rping,
}

/// How the appliance is reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network {
    /// Its own address.
    pub address: Ipv4Addr,
    /// How many leading bits of that name its subnet.
    pub prefix: u8,
    /// The way to other subnets.
    pub gateway: Option<Ipv4Addr>,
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

/// The RAM disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Disk {
    /// Its size.
    pub bytes: u64,
    /// The bytes in a block.
    pub block_size: u32,
}

/// The SRP target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Srp {
    /// Where it listens.
    pub port: u16,
    /// The first half of its name.
    pub id_ext: u64,
    /// The second half.
    pub ioc_guid: u64,
    /// The send depth that each login asks the card for.
    pub send_depth: u32,
    /// SGEs in a send.
    pub send_sge: u32,
    /// The commands that a connection may have outstanding.
    pub queue_depth: u32,
    /// The most connections at once.
    pub connections: u32,
    /// The most that one address may hold, if not the library's default.
    pub connections_per_host: Option<u32>,
    /// The IPv4 subnets that may log in. If it is empty, the first address that does.
    pub allow: Vec<Subnet, MOST_ALLOWED>,
}

/// The rping server and client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rping {
    /// Whether the server runs.
    pub serve: bool,
    /// Where it listens.
    pub port: u16,
    /// The control messages that a connection is sized for.
    pub messages: u32,
    /// A server to ping once the appliance is up.
    pub connect: Option<SocketAddrV4>,
    /// How often to ping it.
    pub count: u32,
    /// The bytes in each of those pings.
    pub size: u16,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            network: Network {
                address: Ipv4Addr::new(192, 0, 2, 1),
                prefix: 24,
                gateway: None,
                card_port: 1,
                vlan: None,
                priority: 0,
                traffic_class: 0,
                mtu: 1500,
                flow_control: FlowControl::Pause,
                roce_version: None,
            },
            disk: Disk {
                bytes: 64 * MIB as u64,
                block_size: 512,
            },
            srp: Srp {
                port: 5555,
                id_ext: 0xff_fe00_0001,
                ioc_guid: 0xff_fe00_0001,
                send_depth: 4096,
                send_sge: 1,
                queue_depth: 64,
                connections: 16,
                connections_per_host: None,
                allow: Vec::new(),
            },
            rping: Rping {
                serve: false,
                port: 7174,
                messages: 512,
                connect: None,
                count: 10,
                size: 64,
            },
        }
    }
}

impl Network {
    /// Its address and its prefix together.
    pub fn subnet(&self) -> Subnet {
        Subnet::new(self.address.into(), self.prefix)
    }

    /// The same, as the library takes it.
    pub fn interface(&self) -> net::Settings {
        let settings = net::Settings::new(self.address, self.prefix)
            .port(self.card_port)
            .priority(self.priority)
            .traffic_class(self.traffic_class)
            .mtu(self.mtu)
            .flow_control(self.flow_control);
        let settings = self.vlan.map_or(settings, |id| settings.vlan(id));
        let settings = self
            .roce_version
            .map_or(settings, |version| settings.version(version));
        self.gateway.map_or(settings, |ip| settings.gateway(ip))
    }
}

impl Srp {
    /// The same, as the library takes it.
    pub fn target(&self) -> srp::Settings<'_> {
        let target = srp::Settings::new()
            .port(self.port)
            .id_ext(self.id_ext)
            .ioc_guid(self.ioc_guid)
            .request(
                Request::new()
                    .depth(self.send_depth)
                    .send_sge(self.send_sge),
            )
            .queue_depth(self.queue_depth)
            .connections(self.connections);
        let target = (self.connections_per_host).map_or(target, |n| target.connections_per_host(n));
        match &*self.allow {
            [] => target,
            subnets => target.allow(subnets),
        }
    }
}
