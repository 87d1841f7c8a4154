//! The static memory that a target takes, which follows from its connections' send depth.

use super::buffers::Buffers;
use super::connection::IoRequest;
use super::policy::Policy;
use super::protocol::Protocol;
use crate::sizing::footprint::{PAGE, pair_pages};
use crate::sizing::{self, CqRequest, Limits, Refusal, Transport, Tried};

/// The most that a connection takes in its group's table, with any driver.
pub(super) const GROUP_ENTRY_BYTES: usize = 1536;
/// The same in the control core's table.
pub(super) const CONTROL_ENTRY_BYTES: usize = 128;
/// A CQ's doorbell record and its state, and the group's mailbox.
const GROUP_FIXED_PAGES: u64 = 3;
/// The list of groups, and the abort board.
const TARGET_FIXED_PAGES: u64 = 2;
/// The most that a poll group itself takes, with a disk's queue of [`DISK_QUEUE_BYTES`].
pub(super) const GROUP_BYTES: usize = 8192;
pub(super) const DISK_QUEUE_BYTES: usize = 2048;

/// Some connections, and the poll groups that they may be in.
#[derive(Clone, Copy)]
pub(super) enum Spread {
    OneGroup(u32),
    /// The groups are doubled for as long as the card has no CQ that is large enough for one.
    FewestGroups(u32),
}

/// What some connections need, at one send depth.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    /// The depth, and those before it.
    pub(super) tried: Tried,
    pub(super) groups: u32,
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
        let mut connections = all;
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
        let groups = all.div_ceil(connections);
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
            + pages(groups, GROUP_BYTES)
            + pages(all, CONTROL_ENTRY_BYTES)
            + TARGET_FIXED_PAGES;
        Ok(Self {
            tried,
            groups,
            cq,
            cq_share: if usable < equal { usable } else { equal },
            connection_bytes: connection * PAGE as u64,
            shared_bytes: shared * PAGE as u64,
        })
    }
}
