//! Queue pairs that deal in whole frames, and the steering that leads frames to them.

pub(super) mod receive;
pub(super) mod send;
pub(super) mod steering;
