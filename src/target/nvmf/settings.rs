//! What a target is told, and the memory that follows from it.

use core::net::{IpAddr, Ipv6Addr};

use super::queue::HostQueue;
use super::{ADMIN_QUEUE_DEPTH, MOST_HOSTS, MOST_QUEUE_DEPTH, QueueMemory, check_nqn};
use crate::net::Subnet;
use crate::sizing::{Limits, Refusal};
use crate::target::policy::Policy;
use crate::{Error, Request};

/// Linux asks for one on each CPU, which would use up the connections.
const USUAL_IO_QUEUES: u32 = 8;

/// How a target presents itself, and what it gives each host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Settings<'a> {
    pub(super) port: u16,
    pub(super) nqn: Option<&'a str>,
    pub(super) hosts: Option<&'a [&'a str]>,
    pub(super) queue_depth: u32,
    request: Request,
    connections: u32,
    connections_per_host: Option<u32>,
    io_queues: Option<u32>,
    cores: Option<u32>,
    allowed: Option<&'a [Subnet]>,
}

impl<'a> Settings<'a> {
    /// Port 4420, the [default NQN](super::default_nqn), [`Request::new`], a queue depth of 128, and
    /// 32 connections. With neither [addresses](Self::allow) nor [hosts](Self::hosts), a RAM disk
    /// belongs to the first address that connects, and no other disk is served.
    pub const fn new() -> Self {
        Self {
            port: 4420,
            nqn: None,
            hosts: None,
            queue_depth: 128,
            request: Request::new(),
            connections: 32,
            connections_per_host: None,
            io_queues: None,
            cores: None,
            allowed: None,
        }
    }

    /// The connection manager's port to listen on.
    pub const fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// The subsystem's name. No other target that a host reaches may have it.
    pub const fn nqn(mut self, nqn: &'a str) -> Self {
        self.nqn = Some(nqn);
        self
    }

    /// Takes connections from these addresses alone, so an empty list admits nobody.
    /// [`Subnet::ANY`] admits every IPv4 address, and `::/0` every IPv6 one. This is not
    /// authentication: a host on the same network can claim any address.
    pub const fn allow(mut self, subnets: &'a [Subnet]) -> Self {
        self.allowed = Some(subnets);
        self
    }

    /// Serves only the hosts that give one of these NQNs, up to [`MOST_HOSTS`]. Unless
    /// [`Self::allow`] names addresses, they may come from any IPv4 one, or from any IPv6 one if the
    /// interface has no IPv4. This is not authentication either.
    pub const fn hosts(mut self, nqns: &'a [&'a str]) -> Self {
        self.hosts = Some(nqns);
        self
    }

    /// The pair that each queue asks for, whose send depth is halved until it fits. The target sets
    /// its receive ring, from the queue depth, and its operations.
    pub const fn request(self, request: Request) -> Self {
        Self { request, ..self }
    }

    /// The most entries in an I/O queue, from 2 to [`MOST_QUEUE_DEPTH`].
    pub const fn queue_depth(mut self, queue_depth: u32) -> Self {
        self.queue_depth = queue_depth;
        self
    }

    /// The most queues at once, of all hosts together, from 2 to
    /// [`MOST_CONNECTIONS`](super::MOST_CONNECTIONS). Admin queues and discovery count.
    pub const fn connections(mut self, connections: u32) -> Self {
        self.connections = connections;
        self
    }

    /// The most queues that one address may hold. See [`Self::host_share`] for the default.
    pub const fn connections_per_host(mut self, connections: u32) -> Self {
        self.connections_per_host = Some(connections);
        self
    }

    /// The most I/O queues of one controller. Unless it is set it is 8, or what a host's share
    /// leaves beside an admin queue and discovery.
    pub const fn io_queues(mut self, io_queues: u32) -> Self {
        self.io_queues = Some(io_queues);
        self
    }

    /// The cores that a [`Target`](super::Target) will serve on, so that its send depth and
    /// [`queue_memory`] allow for their poll groups. Add the groups of its
    /// [plan](super::Target::group_plan) one core after another, starting with the first.
    ///
    /// Unless it is set, memory is reckoned for one core, and each group is taken to have its own.
    pub const fn cores(mut self, cores: u32) -> Self {
        self.cores = Some(cores);
        self
    }

    /// The most queues that one address gets. Unless it is set, the addresses that may connect
    /// share the connections equally, and more than four get a quarter each.
    pub fn host_share(&self) -> u32 {
        self.policy().host_share()
    }

    /// What [`serve`](super::serve) checks, with no card.
    pub fn check(&self) -> Result<(), Error> {
        Error::check_range("the NVMe port", self.port, 1, u16::MAX)?;
        Error::check_range("the queue depth", self.queue_depth, 2, MOST_QUEUE_DEPTH)?;
        self.policy().check()?;
        let share = self.host_share();
        if share < 2 {
            return Err(Error::Invalid(
                "each host's share must be at least 2 connections: an admin queue and an I/O queue",
            ));
        }
        Error::check_range("the I/O queues", self.most_io_queues(), 1, share - 1)?;
        let hosts = self.hosts.unwrap_or_default();
        let count = hosts.len() as u64;
        Error::check_range("the number of host NQNs", count, 0, MOST_HOSTS as u64)?;
        (hosts.iter().chain(&self.nqn)).try_for_each(|name| check_nqn(name))
    }

    /// On an interface that has IPv6 alone, the named hosts could come from no other address.
    pub(super) fn without_ipv4(self) -> Self {
        const ANY_IPV6: Subnet = Subnet::new(IpAddr::V6(Ipv6Addr::UNSPECIFIED), 0);
        match (self.allowed, self.hosts) {
            (None, Some(_)) => self.allow(&[ANY_IPV6]),
            _ => self,
        }
    }

    pub(super) fn most_io_queues(&self) -> u32 {
        let usual = || (self.host_share().saturating_sub(2)).clamp(1, USUAL_IO_QUEUES);
        self.io_queues.unwrap_or_else(usual)
    }

    pub(super) const fn policy(&self) -> Policy<'a> {
        Policy {
            request: self.request,
            credits: match self.queue_depth {
                ..ADMIN_QUEUE_DEPTH => ADMIN_QUEUE_DEPTH,
                depth => depth,
            },
            connections: self.connections,
            connections_per_host: self.connections_per_host,
            cores: self.cores,
            allowed: match (self.allowed, self.hosts) {
                (None, Some(_)) => Some(&[Subnet::ANY]),
                (allowed, _) => allowed,
            },
        }
    }
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Self::new()
    }
}

/// The static memory that one queue takes, or why a card with these limits could take none.
///
/// [`serve`](super::serve) takes no more than this for each of its connections, if it has one disk,
/// whose queue is a value of at most 2 KiB. Allow 4 KiB for each further disk.
pub const fn queue_memory(limits: Limits, settings: &Settings<'_>) -> Result<QueueMemory, Refusal> {
    QueueMemory::of::<HostQueue>(limits, &settings.policy())
}
