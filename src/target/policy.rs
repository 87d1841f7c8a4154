//! Who may connect to a target, and what each connection gets.

use core::net::IpAddr;

use super::{MOST_CONNECTIONS, MOST_POLL_GROUPS};
use crate::net::Subnet;
use crate::{Error, Ops, Request};

/// By default the connections are shared out among at most this many hosts.
const MOST_SHARES: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Policy<'a> {
    /// Each connection's pair, apart from its receive queue and its operations.
    pub(super) request: Request,
    /// The messages that a host may have outstanding on one connection.
    pub(super) credits: u32,
    pub(super) connections: u32,
    pub(super) connections_per_host: Option<u32>,
    /// Those that serve the I/O, if the target has been told.
    pub(super) cores: Option<u32>,
    /// With none, the disk belongs to the first address that logs in.
    pub(super) allowed: Option<&'a [Subnet]>,
}

/// Why the engine turns a host away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Denial {
    NotAllowed,
    NotTheOwner,
    ConnectionLimit,
    HostLimit,
    InsufficientResources,
}

impl Policy<'_> {
    pub(super) fn check(&self) -> Result<(), Error> {
        let most = MOST_CONNECTIONS;
        Error::check_range("the connection limit", self.connections, 1, most)?;
        if let Some(share) = self.connections_per_host {
            Error::check_range("the connections per host", share, 1, most)?;
        }
        if let Some(cores) = self.cores {
            Error::check_range("the number of cores", cores, 1, MOST_POLL_GROUPS)?;
        }
        let mut subnets = self.allowed.unwrap_or_default().iter();
        subnets.try_for_each(Subnet::check)
    }

    /// The most connections that one address gets.
    pub(super) fn host_share(&self) -> u32 {
        let subnets = self.allowed.unwrap_or_default();
        let distinct = (subnets.iter().enumerate()).filter(|(at, it)| !subnets[..*at].contains(it));
        let hosts = distinct.fold(0, |hosts, (_, subnet)| subnet.size().saturating_add(hosts));
        let equal = self.connections / hosts.clamp(1, MOST_SHARES);
        (self.connections_per_host.unwrap_or(equal.max(1))).min(self.connections)
    }

    /// Whether `host` may log in to a disk that `owner` was the first to log in to.
    pub(super) fn allows(&self, host: IpAddr, owner: Option<IpAddr>) -> Result<(), Denial> {
        match self.allowed {
            Some(subnets) if subnets.iter().any(|subnet| subnet.contains(host)) => Ok(()),
            Some(_) => Err(Denial::NotAllowed),
            None if owner.is_none_or(|owner| owner == host) => Ok(()),
            None => Err(Denial::NotTheOwner),
        }
    }

    /// The pair that each connection asks for.
    pub(super) const fn pair(&self) -> Request {
        (self.request.recv_depth(self.credits).recv_sge(1)).ops(Ops::Rdma)
    }
}
