//! The figures that a card reports, under the vendor's names.

use core::fmt;

use super::refusal::{Bound, Limit};
use super::{EntrySize, Family, min};

/// A 16-bit counter tells a full ring from an empty one only up to this size.
const MOST_RING_ENTRIES: u64 = 1 << 15;
/// A CQ's counters have 24 bits.
const MOST_CQ_ENTRIES: u64 = 1 << 23;
/// The widest stride. The driver itself reads no limit over 1008 from an mlx4 card.
const MOST_MLX4_SEND_DESCRIPTOR: u64 = 1024;
/// A send descriptor has six bits for its size in units of 16 bytes.
pub(super) const MOST_MLX5_SEND_DESCRIPTOR: u64 = 63 * 16;
/// `log_rq_stride` has three bits, and counts from 16 bytes.
const MOST_RECV_DESCRIPTOR: u64 = 2048;
/// What a ConnectX-4 Lx was seen to ask for while it ran, with as few pairs enabled as we leave.
const USUAL_LATER_PAGES: u32 = 3332;

/// A card's limits.
#[doc(alias = "ibv_device_attr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum Limits {
    /// ConnectX-3 and earlier.
    Mlx4(Mlx4Limits),
    /// ConnectX-4 and later.
    Mlx5(Mlx5Limits),
}

/// The limits of a ConnectX-3 or earlier. Start from [`Self::CONNECTX3`] and change fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub struct Mlx4Limits {
    /// The most entries in a ring.
    pub max_wqes: u32,
    /// The most bytes in a send descriptor.
    pub max_sq_desc_sz: u16,
    /// The most SGEs in a send.
    pub max_sq_sg: u8,
    /// The most SGEs in a receive.
    pub max_rq_sg: u8,
    /// Log2 of the most entries in a CQ's ring.
    pub log_max_cq_sz: u8,
    /// Log2 of the most bytes in a message.
    pub log_max_msg: u8,
    /// Whether CQ entries have 64 bytes, and not 32.
    pub cqe_64: bool,
    /// Decides whether descriptors may shrink.
    pub fw_ver: FirmwareVersion,
    /// The 4 KiB pages of the firmware area and the context memory, without the
    /// [`translation_memory`](super::translation_memory).
    pub firmware_pages: u32,
}

/// The limits of a ConnectX-4 or later. Start from [`Self::CONNECTX4`] and change fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub struct Mlx5Limits {
    /// Log2 of the most 64-byte blocks in a send ring, and of the most entries in a receive ring.
    pub log_max_qp_sz: u8,
    /// The most bytes in a send descriptor.
    pub max_wqe_sz_sq: u16,
    /// The most bytes in a receive descriptor.
    pub max_wqe_sz_rq: u16,
    /// Log2 of the most entries in a CQ's ring.
    pub log_max_cq_sz: u8,
    /// Log2 of the most bytes in a message.
    pub log_max_msg: u8,
    /// Whether a CQ can be resized.
    pub cq_resize: bool,
    /// The 4 KiB pages that the card's firmware demands, at boot and at initialisation together.
    pub firmware_pages: u32,
    /// The pages that it asks for once it runs. No card states them beforehand, so an open one
    /// reports the [`Self::reserved_pages`], or what it has been given since if that is more.
    pub later_pages: u32,
    /// On a BlueField's Arm side, the pages that it demands besides, for the host's function. An
    /// open card reports those that were asked for while it was being opened.
    pub host_pages: u32,
}

impl Mlx4Limits {
    /// Figures from public logs of this family. The pages are what the model of it takes.
    pub const CONNECTX3: Self = Self {
        max_wqes: 16384,
        max_sq_desc_sz: 1008,
        max_sq_sg: 62,
        max_rq_sg: 32,
        log_max_cq_sz: 22,
        log_max_msg: 30,
        cqe_64: true,
        fw_ver: FirmwareVersion::new(2, 33, 5100),
        firmware_pages: 1542 + 2832,
    };

    pub(super) const fn ring(&self) -> Bound {
        Bound::new(Limit::MaxWqes, self.max_wqes as u64).within_field(MOST_RING_ENTRIES)
    }

    pub(super) const fn send_descriptor(&self) -> Bound {
        Bound::new(Limit::MaxSqDescSz, self.max_sq_desc_sz as u64)
            .within_field(MOST_MLX4_SEND_DESCRIPTOR)
    }
}

impl Mlx5Limits {
    /// Figures from the recorded bring-up of a ConnectX-4 Lx, and the later pages of another.
    pub const CONNECTX4: Self = Self {
        log_max_qp_sz: 15,
        max_wqe_sz_sq: 1024,
        max_wqe_sz_rq: 512,
        log_max_cq_sz: 22,
        log_max_msg: 30,
        cq_resize: true,
        firmware_pages: 6 + 12868,
        later_pages: USUAL_LATER_PAGES,
        host_pages: 0,
    };

    /// The pages that opening the card sets aside for its firmware's later requests: 3332, or its
    /// `firmware_pages` again if those are fewer.
    pub const fn reserved_pages(&self) -> u32 {
        reserved_pages(self.firmware_pages as u64) as u32
    }

    pub(super) const fn ring(&self) -> Bound {
        Bound::from_log(Limit::LogMaxQpSz, self.log_max_qp_sz).within_field(MOST_RING_ENTRIES)
    }

    pub(super) const fn send_descriptor(&self) -> Bound {
        Bound::new(Limit::MaxWqeSzSq, self.max_wqe_sz_sq as u64)
            .within_field(MOST_MLX5_SEND_DESCRIPTOR)
    }

    pub(super) const fn recv_descriptor(&self) -> Bound {
        Bound::new(Limit::MaxWqeSzRq, self.max_wqe_sz_rq as u64).within_field(MOST_RECV_DESCRIPTOR)
    }
}

pub(crate) const fn reserved_pages(firmware_pages: u64) -> u64 {
    min(firmware_pages, USUAL_LATER_PAGES as u64)
}

impl Limits {
    /// The family whose limits these are.
    pub const fn family(&self) -> Family {
        match self {
            Self::Mlx4(_) => Family::Mlx4,
            Self::Mlx5(_) => Family::Mlx5,
        }
    }

    pub(super) const fn cq_entry(&self, wanted: EntrySize) -> EntrySize {
        match (self, wanted) {
            (Self::Mlx4(Mlx4Limits { cqe_64: false, .. }), _) => EntrySize::Bytes32,
            (Self::Mlx5(_), EntrySize::Bytes128) => EntrySize::Bytes128,
            _ => EntrySize::Bytes64,
        }
    }

    /// The depth that the card advertises. It is a bound, not a promise.
    pub const fn max_qp_wr(&self) -> u32 {
        match self {
            Self::Mlx4(card) => card.ring().value.saturating_sub(super::mlx4::MOST_SPARE) as u32,
            Self::Mlx5(card) => card.ring().value as u32,
        }
    }

    /// The most bytes in one SEND, WRITE or READ. A longer one is refused at the post.
    pub const fn max_msg_sz(&self) -> u32 {
        let (Self::Mlx4(Mlx4Limits { log_max_msg, .. })
        | Self::Mlx5(Mlx5Limits { log_max_msg, .. })) = *self;
        1 << min(log_max_msg as u64, 31)
    }

    pub(super) const fn cq_ring(&self) -> Bound {
        let (Self::Mlx4(Mlx4Limits { log_max_cq_sz, .. })
        | Self::Mlx5(Mlx5Limits { log_max_cq_sz, .. })) = *self;
        Bound::from_log(Limit::LogMaxCqSz, log_max_cq_sz).within_field(MOST_CQ_ENTRIES)
    }

    pub(crate) const fn resizes_cqs(&self) -> bool {
        match self {
            Self::Mlx4(_) => true,
            Self::Mlx5(card) => card.cq_resize,
        }
    }
}

/// The version of a card's own firmware.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, defmt::Format)]
pub struct FirmwareVersion {
    major: u16,
    minor: u16,
    subminor: u16,
}

impl FirmwareVersion {
    /// The version written `major.minor.subminor`.
    pub const fn new(major: u16, minor: u16, subminor: u16) -> Self {
        Self {
            major,
            minor,
            subminor,
        }
    }

    pub(super) const fn at_least(self, other: Self) -> bool {
        self.rank() >= other.rank()
    }

    const fn rank(self) -> u64 {
        (self.major as u64) << 32 | (self.minor as u64) << 16 | self.subminor as u64
    }
}

impl fmt::Display for FirmwareVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.subminor)
    }
}
