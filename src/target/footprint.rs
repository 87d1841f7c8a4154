//! The static memory that a target takes, which follows from its connections' send depth.

use super::buffers::Buffers;
use super::connection::IoRequest;
use super::policy::Policy;
use super::protocol::Protocol;
use super::{MOST_CONNECTIONS, MOST_POLL_GROUPS};
use crate::Request;
use crate::sizing::footprint::{PAGE, pair_pages};
use crate::sizing::{self, CqRequest, Limits, Refusal, Transport, Tried};

/// The most that a connection takes in its group's table, with any driver.
pub(super) const GROUP_ENTRY_BYTES: usize = 1728;
/// The same in the control core's table.
pub(super) const CONTROL_ENTRY_BYTES: usize = 128;
/// A CQ's doorbell record and its state, the group's mailbox, and its queue on one disk.
const GROUP_FIXED_PAGES: u64 = 4;
/// The list of groups, and the abort board.
const TARGET_FIXED_PAGES: u64 = 2;
/// The most that a poll group itself takes.
pub(super) const GROUP_BYTES: usize = 2048;

/// A core has room for this many beyond its equal share of the connections. Otherwise an admin queue
/// and a discovery queue could fill it, and keep a host's I/O queues from spreading.
const SPARE_CONNECTIONS: u32 = 2;

/// The poll groups that one core needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub struct GroupPlan {
    /// One, unless the card has no CQ that is large enough for all the core's connections.
    pub groups: u32,
    /// The connections of each.
    pub connections: u32,
}

/// Some connections, and the poll groups that they may be in.
#[derive(Clone, Copy)]
pub(super) enum Spread {
    OneGroup(u32),
    /// Over the policy's cores. Each one's groups are doubled for as long as the card has no CQ that
    /// is large enough for one.
    FewestGroups(u32),
}

/// What some connections need, at one send depth.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    /// The depth, and those before it.
    pub(super) tried: Tried,
    /// Those of all cores.
    pub(super) groups: u32,
    pub(super) plan: GroupPlan,
    /// Each group's.
    pub(super) cq: CqRequest,
    /// The CQ entries that one connection may reserve, so that every other can have as many.
    pub(super) cq_share: u32,
    /// Taken by each login, and given back when it ends.
    pub(super) connection_bytes: u64,
    /// Taken when the target starts.
    pub(super) shared_bytes: u64,
}

const fn pages(count: u32, bytes_each: usize) -> u64 {
    (count as u64 * bytes_each as u64).div_ceil(PAGE as u64)
}

impl Footprint {
    /// At the latest depth of `tried`, or else at the first below it that the card's limits allow.
    pub(super) const fn fit<P: Protocol>(
        limits: Limits,
        policy: &Policy<'_>,
        spread: Spread,
        mut tried: Tried,
    ) -> Result<Self, Refusal> {
        loop {
            match (Self::at::<P>(limits, policy, spread, tried), tried.halved()) {
                (Err(refusal), Some(next)) if refusal.is_curable() => tried = next,
                (outcome, _) => return outcome,
            }
        }
    }

    /// The deepest at which the whole target fits in `free_bytes`, or else the shallowest.
    pub(super) const fn within<P: Protocol>(
        limits: Limits,
        policy: &Policy<'_>,
        free_bytes: u64,
    ) -> Result<Self, Refusal> {
        let mut tried = Tried::first(&policy.request);
        let spread = Spread::FewestGroups(policy.connections);
        loop {
            let footprint = match Self::fit::<P>(limits, policy, spread, tried) {
                Ok(footprint) => footprint,
                Err(refusal) => return Err(refusal),
            };
            let all = footprint.connection_bytes * policy.connections as u64;
            match footprint.tried.halved() {
                Some(next) if all + footprint.shared_bytes > free_bytes => tried = next,
                _ => return Ok(footprint),
            }
        }
    }

    const fn at<P: Protocol>(
        limits: Limits,
        policy: &Policy<'_>,
        spread: Spread,
        tried: Tried,
    ) -> Result<Self, Refusal> {
        let (depth, credits) = (tried.last(), policy.credits);
        let grant = match sizing::attempt(limits, Transport::Rc, policy.pair().depth(depth), None) {
            Ok(grant) => grant,
            Err(refusal) => return Err(refusal),
        };
        let (Spread::OneGroup(all) | Spread::FewestGroups(all)) = spread;
        let cores = match (spread, policy.cores) {
            (Spread::FewestGroups(_), Some(cores @ 1..=MOST_POLL_GROUPS)) => cores,
            _ => 1,
        };
        let of_a_core = match all.div_ceil(cores) + SPARE_CONNECTIONS {
            share if share < all => share,
            _ => all,
        };
        let mut connections = of_a_core;
        let (cq, ring) = loop {
            let entries = depth.saturating_add(credits).saturating_mul(connections);
            let cq = CqRequest::new(entries).pairs(connections as u16);
            match (sizing::cq_ring(limits, cq), spread) {
                (Ok(ring), _) => break (cq, ring),
                (Err(_), Spread::FewestGroups(_)) if connections > 1 => {
                    connections = connections.div_ceil(2);
                }
                (Err(refusal), _) => return Err(refusal),
            }
        };
        let groups_of_a_core = of_a_core.div_ceil(connections);
        let groups = cores * groups_of_a_core;
        // Both rings are rounded up, and a pair may use what that adds to both.
        let (equal, usable) = (
            ring.capacity / connections,
            grant.send.usable_depth + credits,
        );

        let region_state = 1;
        let connection = pair_pages(limits.family(), &grant)
            + pages(1, Buffers::bytes(credits))
            + region_state
            + pages(credits, size_of::<IoRequest<P::Command>>());
        let group = pages(1, ring.ring_bytes as usize)
            + pages(connections, GROUP_ENTRY_BYTES)
            + GROUP_FIXED_PAGES;
        let shared = groups as u64 * group
            + cores as u64 * pages(groups_of_a_core, GROUP_BYTES)
            + pages(all, CONTROL_ENTRY_BYTES)
            + TARGET_FIXED_PAGES
            + P::TARGET_MEMORY.0
            + pages(all, P::TARGET_MEMORY.1);
        Ok(Self {
            tried,
            groups,
            plan: GroupPlan {
                groups: groups_of_a_core,
                connections: of_a_core.div_ceil(groups_of_a_core),
            },
            cq,
            cq_share: if usable < equal { usable } else { equal },
            connection_bytes: connection * PAGE as u64,
            shared_bytes: shared * PAGE as u64,
        })
    }
}

/// The bytes of static memory that one connection takes, with its share of what the target keeps for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub struct ConnectionMemory {
    /// At the requested send depth, or the first below it that the card's limits allow.
    pub requested: u64,
    /// At the depth where halving gives up.
    pub least: u64,
    /// The whole target's poll groups at the requested depth, each with a queue on every disk. A
    /// lower depth needs no more.
    pub poll_groups: u32,
}

impl ConnectionMemory {
    pub(super) const fn of<P: Protocol>(
        limits: Limits,
        policy: &Policy<'_>,
    ) -> Result<Self, Refusal> {
        let request = policy.request;
        let floor = match request.depth < request.min_depth {
            true => request,
            false => request.depth(request.min_depth),
        };
        match (
            Self::at::<P>(limits, policy, request),
            Self::at::<P>(limits, policy, floor),
        ) {
            (Ok((requested, poll_groups)), Ok((least, _))) => Ok(Self {
                requested,
                least,
                poll_groups,
            }),
            (Err(refusal), _) | (_, Err(refusal)) => Err(refusal),
        }
    }

    /// The bytes, and the poll groups.
    const fn at<P: Protocol>(
        limits: Limits,
        policy: &Policy<'_>,
        request: Request,
    ) -> Result<(u64, u32), Refusal> {
        // Settings that a target would refuse still get an answer.
        let connections = match policy.connections {
            0 => 1,
            some @ ..=MOST_CONNECTIONS => some,
            _ => MOST_CONNECTIONS,
        };
        let spread = Spread::FewestGroups(connections);
        match Footprint::fit::<P>(limits, policy, spread, Tried::first(&request)) {
            Ok(it) => {
                let share = it.shared_bytes.div_ceil(connections as u64);
                Ok((it.connection_bytes + share, it.groups))
            }
            Err(refusal) => Err(refusal),
        }
    }
}
