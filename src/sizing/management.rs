//! The queues that carry control traffic: service connections, and QP0 and QP1.

use super::{
    CqGeometry, CqRequest, Limits, RecvGeometry, Refusal, Request, SendGeometry, Transport,
    cq_ring, granted, min, recv_ring, send_ring,
};

/// What a service connection asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub struct Service {
    /// Requests in each direction.
    pub depth: u32,
    /// CQ entries for both directions.
    pub cq_request: u32,
}

impl Service {
    /// A request for that depth, both ways.
    pub const fn request(&self) -> Request {
        Request::new().depth(self.depth).recv_depth(self.depth)
    }
}

/// Sizes a connection that carries `messages` control messages: two requests a message, one to
/// drain and one for a heartbeat, clamped to the card.
pub const fn service(limits: Limits, messages: u32) -> Service {
    let depth = min(2 * messages as u64 + 2, limits.max_qp_wr() as u64) as u32;
    Service {
        depth,
        cq_request: 2 * depth,
    }
}

/// What became of the management CQ once its pairs were granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum Resize {
    /// The grants are within the CQ's request.
    NotNeeded,
    /// The CQ's own rounding covers them.
    SameRing,
    /// The CQ gets a larger ring.
    Grown,
    /// The card has no such CQ, so outstanding work is held to what the first one has.
    Refused,
}

impl Resize {
    /// The outcome in snake case, such as `same_ring`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::NotNeeded => "not_needed",
            Self::SameRing => "same_ring",
            Self::Grown => "grown",
            Self::Refused => "refused",
        }
    }
}

/// The management pairs and the CQ that they share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub struct Management {
    /// Each pair's send ring.
    pub send: SendGeometry,
    /// Each pair's receive ring.
    pub recv: RecvGeometry,
    /// The usable depths of every ring, added up.
    pub granted_total: u32,
    /// The CQ as first created, for the sum of the requested depths.
    pub cq: CqGeometry,
    /// Whether it is resized.
    pub resize: Resize,
    /// The CQ in the end.
    pub final_cq: CqGeometry,
}

/// Sizes QP1, and QP0 where the port has one, and then their CQ from what they were granted.
pub const fn management(
    limits: Limits,
    has_qp0: bool,
    request: Request,
) -> Result<Management, Refusal> {
    let pairs = 1 + has_qp0 as u32;
    let send = granted!(send_ring(limits, Transport::Management, request));
    let recv = granted!(recv_ring(limits, request));
    let cq = granted!(cq_ring(
        limits,
        CqRequest::new(pairs * request.completions() as u32)
    ));

    let granted_total = pairs * (send.usable_depth + recv.usable_depth);
    let (resize, final_cq) = match cq_ring(limits, CqRequest::new(granted_total)) {
        _ if granted_total <= cq.request => (Resize::NotNeeded, cq),
        _ if granted_total <= cq.capacity => (Resize::SameRing, cq),
        Ok(grown) if limits.resizes_cqs() => (Resize::Grown, grown),
        _ => (Resize::Refused, cq),
    };
    Ok(Management {
        send,
        recv,
        granted_total,
        cq,
        resize,
        final_cq,
    })
}
