//! The wire, for any family: RoCE packets in Ethernet frames, and the port that carries them.

mod congestion;
mod frame;
pub(crate) mod headers;
mod multicast;
pub(crate) mod offload;
mod packet;
mod port;
mod ports;
mod statistics;
mod tap;
#[cfg(test)]
mod tests;

pub(crate) use congestion::Notification;
pub(crate) use frame::{Frame, MIN_FRAME, Route, Version, seal};
pub(crate) use multicast::is_multicast;
pub(crate) use packet::{Aeth, AtomicEth, Deth, Kind, Packet, Position, Psn, Reth, Service};
pub use port::FlowControl;
pub(crate) use port::{Port, is_forced_back};
pub(crate) use ports::{PerPort, PortId};
pub(crate) use statistics::{Statistics, Traffic};

/// The UDP port of RoCEv2.
pub(crate) const ROCE_PORT: u16 = 4791;

/// The GUID that the vendor derives from a MAC address.
pub(crate) fn guid([a, b, c, d, e, f]: [u8; 6]) -> [u8; 8] {
    [a, b, c, 0x03, 0x00, d, e, f]
}
