//! The wire, for any family: RoCEv2 packets in Ethernet frames, and the port that carries them.

mod frame;
mod packet;
mod port;
mod tap;

pub(crate) use frame::{Frame, MIN_FRAME, Route};
pub(crate) use packet::{Aeth, AtomicEth, Deth, Kind, Packet, Position, Psn, Reth, Service};
pub(crate) use port::{Port, Traffic};

/// The UDP port of RoCEv2.
pub(crate) const ROCE_PORT: u16 = 4791;
