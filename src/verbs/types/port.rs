//! An Ethernet port: its MTU, its state and its flow control.

use super::Mac;

pub(crate) const MOST_PORTS: usize = 2;
pub(crate) const DEFAULT_LINK_MTU: u32 = 1500;

/// The most payload in one packet. The discriminants are InfiniBand's codes.
#[doc(alias = "ibv_mtu")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, defmt::Format)]
#[non_exhaustive]
pub enum Mtu {
    /// 256 bytes.
    Bytes256 = 1,
    /// 512 bytes.
    Bytes512,
    /// 1024 bytes, which is what a 1500-byte link carries.
    Bytes1024,
    /// 2048 bytes.
    Bytes2048,
    /// 4096 bytes.
    Bytes4096,
}

impl Mtu {
    /// The longest run of headers around a payload: IPv6, UDP, transport, extensions and the ICRC.
    pub(crate) const HEADERS: u32 = 40 + 8 + 12 + 4 + 28 + 4;

    /// The size in bytes.
    pub const fn bytes(self) -> u32 {
        128 << self as u32
    }

    /// The largest that is at most `bytes`.
    pub fn at_most(bytes: u32) -> Option<Self> {
        [
            Self::Bytes4096,
            Self::Bytes2048,
            Self::Bytes1024,
            Self::Bytes512,
            Self::Bytes256,
        ]
        .into_iter()
        .find(|mtu| mtu.bytes() <= bytes)
    }

    pub(crate) fn on_link(link_mtu: u32) -> Self {
        Self::at_most(link_mtu.saturating_sub(Self::HEADERS)).unwrap_or(Self::Bytes256)
    }
}

/// A port, as it is now.
#[doc(alias = "ibv_port_attr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub struct Port {
    /// Its Ethernet address.
    pub mac: Mac,
    /// Whether the link is up.
    pub is_up: bool,
    /// The most bytes in an IP packet.
    pub link_mtu: u32,
    /// The largest RDMA payload that fits such a packet.
    pub mtu: Mtu,
}

/// How a port and its switch keep each other from dropping frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum FlowControl {
    /// They do not.
    Off,
    /// Either may pause the whole link.
    Pause,
    /// Either may pause each priority whose bit is set (PFC). A priority travels in a VLAN tag.
    Priorities(u8),
}

impl FlowControl {
    /// Whether the whole link pauses, and which priorities do.
    pub(crate) fn fields(self) -> (u32, u32) {
        match self {
            Self::Off => (0, 0),
            Self::Pause => (1, 0),
            Self::Priorities(mask) => (0, mask.into()),
        }
    }

    /// The reverse of [`Self::fields`].
    pub(crate) fn of(fields: (u32, u32)) -> Self {
        match fields {
            (0, 0) => Self::Off,
            (_, 0) => Self::Pause,
            (_, mask) => Self::Priorities(mask as u8),
        }
    }
}
