//! What the NVMe over Fabrics target is set up to do.

use core::fmt::Write;

use bluebell::net::Subnet;
use bluebell::{Request, nvmf};
use heapless::{String, Vec};

use super::{MOST_ALLOWED, Network, halved};

/// An NVMe Qualified Name.
pub type Nqn = String<{ nvmf::MOST_NQN_BYTES }>;

/// The NVMe over Fabrics target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nvme {
    /// Where it listens.
    pub port: u16,
    /// The subsystem's name, if not the one that the target gives itself.
    pub nqn: Option<Nqn>,
    /// The send depth that each queue asks the card for.
    pub send_depth: u32,
    /// The commands that a queue may have outstanding.
    pub queue_depth: u32,
    /// The most queues at once, of all hosts.
    pub connections: u32,
    /// The most that one address may hold, if not the library's default.
    pub connections_per_host: Option<u32>,
    /// The most I/O queues of one controller, if not the library's default.
    pub io_queues: Option<u32>,
    /// The subnets that may connect.
    pub allow: Vec<Subnet, MOST_ALLOWED>,
    /// The hosts that may connect. If both lists have entries, a host must be on both.
    pub hosts: Vec<Nqn, MOST_ALLOWED>,
}

impl Default for Nvme {
    fn default() -> Self {
        Self {
            port: 4420,
            nqn: None,
            send_depth: 4096,
            queue_depth: 128,
            connections: 32,
            connections_per_host: None,
            io_queues: None,
            allow: Vec::new(),
            hosts: Vec::new(),
        }
    }
}

impl Nvme {
    /// Whether it says who may connect, by address or by name.
    pub fn has_allow_list(&self) -> bool {
        !self.allow.is_empty() || !self.hosts.is_empty()
    }

    /// The subsystem's name, unless it follows from the card's MAC address, as it does with DHCP.
    pub fn subsystem(&self, network: &Network) -> Option<Nqn> {
        self.nqn.clone().or_else(|| {
            let address = network.main_address()?.address();
            let mut nqn = Nqn::new();
            write!(nqn, "{}", nvmf::default_nqn((address, self.port).into()))
                .expect("it is an NQN");
            Some(nqn)
        })
    }

    /// The hosts, for [`Self::target`] to borrow.
    pub fn host_names(&self) -> Vec<&str, MOST_ALLOWED> {
        self.hosts.iter().map(Nqn::as_str).collect()
    }

    /// The same, as the library takes it.
    pub fn target<'a>(&'a self, host_names: &'a [&'a str]) -> nvmf::Settings<'a> {
        let target = nvmf::Settings::new()
            .port(self.port)
            .request(self.request(0))
            .queue_depth(self.queue_depth)
            .connections(self.connections);
        let target = self.nqn.as_ref().map_or(target, |nqn| target.nqn(nqn));
        let target = (self.connections_per_host).map_or(target, |n| target.connections_per_host(n));
        let target = self.io_queues.map_or(target, |n| target.io_queues(n));
        let target = match host_names {
            [] => target,
            names => target.hosts(names),
        };
        match &*self.allow {
            [] => target,
            subnets => target.allow(subnets),
        }
    }

    /// The same, in an appliance with so many cores, and with its send depth halved so often.
    pub(crate) fn sized_target<'a>(
        &'a self,
        host_names: &'a [&'a str],
        cores: u32,
        halvings: u32,
    ) -> nvmf::Settings<'a> {
        (self.target(host_names).cores(self.cores(cores))).request(self.request(halvings))
    }

    /// How many of the appliance's cores it has I/O queues for, beside an admin queue.
    pub(crate) fn cores(&self, all: u32) -> u32 {
        self.connections.saturating_sub(1).clamp(1, all)
    }

    pub(crate) fn request(&self, halvings: u32) -> Request {
        halved(self.send_depth, halvings)
    }
}
