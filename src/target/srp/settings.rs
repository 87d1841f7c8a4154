//! What a target is told, and the memory that follows from it.

use super::MOST_QUEUE_DEPTH;
use super::channel::SrpChannel;
use super::wire::PortId;
use crate::net::Subnet;
use crate::sizing::{Limits, Refusal};
use crate::target::footprint::ConnectionMemory;
use crate::target::policy::Policy;
use crate::{Error, Request};

/// Initiators keep one credit back for task management.
const MANAGEMENT_CREDITS: u32 = 1;

/// How a target presents itself, and what it gives each login.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Settings<'a> {
    pub(super) port: u16,
    pub(super) name: PortId,
    pub(super) policy: Policy<'a>,
}

impl<'a> Settings<'a> {
    /// Port 5555, an `id_ext` and an `ioc_guid` of `000000fffe000001`, [`Request::new`], a queue
    /// depth of 64, and 16 connections. With no [allow-list](Self::allow), a RAM disk belongs to the
    /// first address that logs in, and no other disk is served.
    pub const fn new() -> Self {
        Self {
            port: 5555,
            name: PortId {
                extension: 0xff_fe00_0001,
                guid: 0xff_fe00_0001,
            },
            policy: Policy {
                request: Request::new(),
                credits: 64 + MANAGEMENT_CREDITS,
                connections: 16,
                connections_per_host: None,
                cores: None,
                allowed: None,
            },
        }
    }

    /// The connection manager's port to listen on.
    pub const fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// The first half of the name that a login must give.
    pub const fn id_ext(mut self, id_ext: u64) -> Self {
        self.name.extension = id_ext;
        self
    }

    /// The second half of that name.
    pub const fn ioc_guid(mut self, ioc_guid: u64) -> Self {
        self.name.guid = ioc_guid;
        self
    }

    /// The pair that each login asks for, whose send depth is halved until it fits. The target sets
    /// its receive ring, from the queue depth, and its operations.
    pub const fn request(mut self, request: Request) -> Self {
        self.policy.request = request;
        self
    }

    /// The commands that a channel may have in flight, up to [`MOST_QUEUE_DEPTH`].
    pub const fn queue_depth(mut self, queue_depth: u32) -> Self {
        self.policy.credits = queue_depth.saturating_add(MANAGEMENT_CREDITS);
        self
    }

    /// The most channels at once, of all initiators together, up to [`MOST_CONNECTIONS`](super::MOST_CONNECTIONS).
    pub const fn connections(mut self, connections: u32) -> Self {
        self.policy.connections = connections;
        self
    }

    /// The most channels that one address may hold. See [`Self::host_share`] for the default.
    pub const fn connections_per_host(mut self, connections: u32) -> Self {
        self.policy.connections_per_host = Some(connections);
        self
    }

    /// The cores that a [`Target`](super::Target) will serve on, so that its send depth and
    /// [`channel_memory`] allow for their poll groups. Add the groups of its
    /// [plan](super::Target::group_plan) one core after another, starting with the first.
    ///
    /// Unless it is set, memory is reckoned for one core, and each group is taken to have its own.
    pub const fn cores(mut self, cores: u32) -> Self {
        self.policy.cores = Some(cores);
        self
    }

    /// The most channels that one address gets. Unless it is set, the addresses that may log in
    /// share the connections equally, and more than four get a quarter each.
    ///
    /// It never depends on who is logged in, since Linux reconnects with all its channels or none.
    pub fn host_share(&self) -> u32 {
        self.policy.host_share()
    }

    /// Takes logins from these addresses alone, so an empty list admits nobody. [`Subnet::ANY`]
    /// admits every IPv4 address, and `::/0` every IPv6 one. This is not authentication: a host on
    /// the same network can claim any address.
    pub const fn allow(mut self, subnets: &'a [Subnet]) -> Self {
        self.policy.allowed = Some(subnets);
        self
    }

    /// What [`serve`](super::serve) checks, with no card.
    pub fn check(&self) -> Result<(), Error> {
        Error::check_range("the SRP port", self.port, 1, u16::MAX)?;
        let queue_depth = self.policy.credits - MANAGEMENT_CREDITS;
        Error::check_range("the queue depth", queue_depth, 1, MOST_QUEUE_DEPTH)?;
        self.policy.check()
    }
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Self::new()
    }
}

/// The static memory that one channel takes, or why a card with these limits could take none.
///
/// [`serve`](super::serve) takes no more than this for each of its connections, if it has one
/// disk, whose queue is a value of at most 2 KiB. Allow 4 KiB for each further disk.
pub const fn channel_memory(
    limits: Limits,
    settings: &Settings<'_>,
) -> Result<ConnectionMemory, Refusal> {
    ConnectionMemory::of::<SrpChannel>(limits, &settings.policy)
}
