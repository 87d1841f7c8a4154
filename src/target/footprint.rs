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
/// A CQ's doorbell record and its state, a group's mailbox, the list of groups and the abort board.
const FIXED_PAGES: u64 = 5;

/// What some connections in one poll group need, at one send depth.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    /// The depth, and those before it.
    pub(super) tried: Tried,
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
        connections: u32,
        mut tried: Tried,
    ) -> Result<Self, Refusal> {
        loop {
            match (
                Self::at::<P>(limits, policy, connections, tried),
                tried.halved(),
            ) {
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
        loop {
            let footprint = match Self::fit::<P>(limits, policy, policy.connections, tried) {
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
        connections: u32,
        tried: Tried,
    ) -> Result<Self, Refusal> {
        let (depth, credits) = (tried.last(), policy.credits);
        let grant = match sizing::attempt(limits, Transport::Rc, policy.pair().depth(depth), None) {
            Ok(grant) => grant,
            Err(refusal) => return Err(refusal),
        };
        let entries = depth.saturating_add(credits).saturating_mul(connections);
        let cq = CqRequest::new(entries).pairs(connections as u16);
        let ring = match sizing::cq_ring(limits, cq) {
            Ok(ring) => ring,
            Err(refusal) => return Err(refusal),
        };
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
        let shared = pages(1, ring.ring_bytes as usize)
            + pages(connections, GROUP_ENTRY_BYTES)
            + pages(connections, CONTROL_ENTRY_BYTES)
            + FIXED_PAGES;
        Ok(Self {
            tried,
            cq,
            cq_share: if usable < equal { usable } else { equal },
            connection_bytes: connection * PAGE as u64,
            shared_bytes: shared * PAGE as u64,
        })
    }
}
