//! A whole queue pair: both rings, its room in the CQ, and the memory for them.

use super::refusal::{Asked, Bound};
use super::{
    Cause, CqGeometry, CqRequest, Limit, Limits, RecvGeometry, Refusal, Request, SendGeometry,
    Transport, Tried, card_memory, cq_ring, footprint, granted, min, recv_ring, send_ring,
};

/// The CQ entries set aside for one pair: how many requests it may have in flight.
///
/// Each request counts, signalled or not, because a flush completes them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub struct Reservation {
    /// Sends in flight at once.
    pub send: u32,
    /// Receives posted at once.
    pub recv: u32,
}

impl Reservation {
    pub(crate) const fn total(&self) -> u32 {
        self.send + self.recv
    }
}

/// What a queue pair got. It is never less than the request that succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
#[doc(alias = "ibv_qp_cap")]
pub struct Grant {
    /// The send depths tried. The last one succeeded.
    pub tried: Tried,
    /// The send ring.
    pub send: SendGeometry,
    /// The receive ring.
    pub recv: RecvGeometry,
    /// The CQ, as it was when the pair was created.
    pub cq: CqGeometry,
    /// The pair's room in that CQ.
    pub reserved: Reservation,
}

impl Grant {
    /// One attempt at the latest depth, on `shared` (a CQ and its unreserved entries) or else on a
    /// CQ of the pair's own.
    pub(crate) const fn size(
        limits: Limits,
        transport: Transport,
        request: Request,
        tried: Tried,
        shared: Option<(CqGeometry, u32)>,
    ) -> Result<Self, Refusal> {
        let request = request.depth(tried.last());
        // What halving cannot cure is reported first, so that it fails at once.
        let (send, recv) = match (
            send_ring(limits, transport, request),
            recv_ring(limits, request),
        ) {
            (Err(refusal), _) if !refusal.is_curable() => return Err(refusal),
            (_, Err(refusal)) | (Err(refusal), _) => return Err(refusal),
            (Ok(send), Ok(recv)) => (send, recv),
        };
        let (cq, room) = match shared {
            Some((cq, room)) => (cq, min(room as u64, request.cq_share as u64) as u32),
            None => {
                let cq = granted!(cq_ring(limits, CqRequest::own(&request)));
                (cq, cq.capacity)
            }
        };

        let (room, least) = (room as u64, request.completions());
        let bound = Bound::new(Limit::CqRoom, room);
        granted!(Refusal::check(
            Cause::CqOverCap,
            Asked::Completions(least),
            least,
            bound,
            0
        ));
        let sends = min(send.usable_depth as u64, room - request.recv_depth as u64);
        let recvs = min(recv.usable_depth as u64, room - sends);
        let reserved = Reservation {
            send: sends as u32,
            recv: recvs as u32,
        };
        Ok(Self {
            tried,
            send,
            recv,
            cq,
            reserved,
        })
    }
}

/// The outcome of halving a request until it fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// The send depths tried.
    pub tried: Tried,
    /// What the last attempt got.
    pub outcome: Result<Grant, Refusal>,
}

/// One attempt at a pair with its own CQ, at exactly the requested depth.
///
/// `memory` is the size of the whole static memory, which the card's own pages come from too.
pub const fn attempt(
    limits: Limits,
    transport: Transport,
    request: Request,
    memory: Option<u64>,
) -> Result<Grant, Refusal> {
    plan(limits, transport, request.exact(), memory).outcome
}

/// What a pair with its own CQ gets at boot, on a card that keeps to its limits.
///
/// `memory` is the size of the whole static memory, which the card's own pages come from too.
pub const fn plan(
    limits: Limits,
    transport: Transport,
    request: Request,
    memory: Option<u64>,
) -> Plan {
    let mut tried = Tried::first(&request);
    loop {
        let outcome = match (Grant::size(limits, transport, request, tried, None), memory) {
            (Ok(grant), Some(memory)) => within_memory(limits, grant, memory),
            (outcome, _) => outcome,
        };
        match (outcome, tried.halved()) {
            (Err(refusal), Some(next)) if refusal.is_curable() => tried = next,
            _ => return Plan { tried, outcome },
        }
    }
}

const fn within_memory(limits: Limits, grant: Grant, memory: u64) -> Result<Grant, Refusal> {
    let bound = Bound::new(Limit::Memory, memory);
    granted!(Refusal::check(
        Cause::OutOfMemory,
        Asked::CardMemory,
        card_memory(limits),
        bound,
        0
    ));
    let (asked, needed) = (
        Asked::SendDepth(grant.tried.last()),
        footprint::static_memory(limits, &grant),
    );
    granted!(Refusal::check(Cause::OutOfMemory, asked, needed, bound, 0));
    Ok(grant)
}
