//! What a target is told, and the memory that follows from it.

use core::net::IpAddr;

use super::channel::{SLOT_BYTES, Slot};
use super::wire::{LoginRefusal, PortId};
use super::{MOST_CONNECTIONS, MOST_QUEUE_DEPTH, Subnet};
use crate::sizing::footprint::{PAGE, link_pages};
use crate::sizing::{self, Limits, Refusal, Transport};
use crate::{Error, Ops, Request};

/// By default the connections are shared out among at most this many hosts.
const MOST_SHARES: u32 = 4;

/// How a target presents itself, and what it gives each login.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Settings<'a> {
    pub(super) port: u16,
    pub(super) name: PortId,
    request: Request,
    queue_depth: u32,
    pub(super) connections: u32,
    connections_per_host: Option<u32>,
    pub(super) allowed: Option<&'a [Subnet]>,
}

impl<'a> Settings<'a> {
    /// Port 5555, an `id_ext` and an `ioc_guid` of `000000fffe000001`, [`Request::new`], a queue
    /// depth of 64, and 16 connections. With no [allow-list](Self::allow), a RAM disk belongs to the
    /// first address that logs in, and no other device is served.
    pub const fn new() -> Self {
        Self {
            port: 5555,
            name: PortId {
                extension: 0xff_fe00_0001,
                guid: 0xff_fe00_0001,
            },
            request: Request::new(),
            queue_depth: 64,
            connections: 16,
            connections_per_host: None,
            allowed: None,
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
    pub const fn request(self, request: Request) -> Self {
        Self { request, ..self }
    }

    /// The commands that a channel may have in flight, up to [`MOST_QUEUE_DEPTH`].
    pub const fn queue_depth(self, queue_depth: u32) -> Self {
        Self {
            queue_depth,
            ..self
        }
    }

    /// The most channels at once, of all initiators together, up to [`MOST_CONNECTIONS`].
    pub const fn connections(self, connections: u32) -> Self {
        Self {
            connections,
            ..self
        }
    }

    /// The most channels that one address may hold. See [`Self::host_share`] for the default.
    pub const fn connections_per_host(self, connections: u32) -> Self {
        Self {
            connections_per_host: Some(connections),
            ..self
        }
    }

    /// The most channels that one address gets. Unless it is set, the addresses that may log in
    /// share the connections equally, and more than four get a quarter each.
    ///
    /// It never depends on who is logged in, since Linux reconnects with all its channels or none.
    pub fn host_share(&self) -> u32 {
        let subnets = self.allowed.unwrap_or_default();
        let distinct = (subnets.iter().enumerate()).filter(|(at, it)| !subnets[..*at].contains(it));
        let hosts = distinct.fold(0, |hosts, (_, subnet)| subnet.size().saturating_add(hosts));
        let equal = self.connections / hosts.clamp(1, MOST_SHARES);
        (self.connections_per_host.unwrap_or(equal.max(1))).min(self.connections)
    }

    /// Takes logins from these addresses alone, so an empty list admits nobody, and [`Subnet::ANY`]
    /// everybody. This is not authentication: a host on the same network can claim any address.
    pub const fn allow(self, subnets: &'a [Subnet]) -> Self {
        Self {
            allowed: Some(subnets),
            ..self
        }
    }

    /// What [`serve`](super::serve) checks, with no card.
    pub fn check(&self) -> Result<(), Error> {
        Error::check_range("the SRP port", self.port, 1, u16::MAX)?;
        Error::check_range("the queue depth", self.queue_depth, 1, MOST_QUEUE_DEPTH)?;
        Error::check_range(
            "the connection limit",
            self.connections,
            1,
            MOST_CONNECTIONS,
        )?;
        if let Some(share) = self.connections_per_host {
            Error::check_range("the connections per host", share, 1, MOST_CONNECTIONS)?;
        }
        let mut subnets = self.allowed.unwrap_or_default().iter();
        subnets.try_for_each(Subnet::check)
    }

    /// Whether `peer` may log in to a disk that `owner` was the first to log in to.
    pub(super) fn admit(&self, peer: IpAddr, owner: Option<IpAddr>) -> Result<(), LoginRefusal> {
        match self.allowed {
            Some(subnets) if subnets.iter().any(|subnet| subnet.contains(peer)) => Ok(()),
            Some(_) => Err(LoginRefusal::NotAllowed),
            None if owner.is_none_or(|owner| owner == peer) => Ok(()),
            None => Err(LoginRefusal::NotTheOwner),
        }
    }

    /// Initiators keep one credit back for task management.
    pub(super) const fn credits(&self) -> u32 {
        self.queue_depth.saturating_add(1)
    }

    pub(super) const fn pair(&self) -> Request {
        self.request
            .recv_depth(self.credits())
            .recv_sge(1)
            .ops(Ops::Rdma)
    }
}

impl Default for Settings<'_> {
    fn default() -> Self {
        Self::new()
    }
}

/// The bytes of static memory that one login takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub struct ChannelMemory {
    /// At the requested send depth, or the first below it that the card's limits allow.
    pub requested: u64,
    /// At the depth where halving gives up.
    pub least: u64,
}

/// The static memory that one login takes, or why a card with these limits could take none.
///
/// The target as a whole takes no more than this for each of its connections.
pub const fn channel_memory(
    limits: Limits,
    settings: &Settings<'_>,
) -> Result<ChannelMemory, Refusal> {
    let request = settings.pair();
    let floor = match request.depth < request.min_depth {
        true => request,
        false => request.depth(request.min_depth),
    };
    match (
        memory_at(limits, settings, request),
        memory_at(limits, settings, floor),
    ) {
        (Ok(requested), Ok(least)) => Ok(ChannelMemory { requested, least }),
        (Err(refusal), _) | (_, Err(refusal)) => Err(refusal),
    }
}

const fn memory_at(
    limits: Limits,
    settings: &Settings<'_>,
    request: Request,
) -> Result<u64, Refusal> {
    /// The region's books, and the channel's place in the target's table.
    const FIXED_PAGES: u64 = 2;
    const fn pages(slots: u32, bytes_each: usize) -> u64 {
        (slots as u64 * bytes_each as u64).div_ceil(PAGE as u64)
    }
    let link = match sizing::plan(limits, Transport::Rc, request, None).outcome {
        Ok(grant) => link_pages(limits.family(), &grant),
        Err(refusal) => return Err(refusal),
    };
    let slots = settings.credits();
    let own = pages(slots, SLOT_BYTES) + pages(slots, size_of::<Slot>()) + FIXED_PAGES;
    Ok((link + own) * PAGE as u64)
}
