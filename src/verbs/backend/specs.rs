//! What a back end is told of the objects that it creates, and what it reports of its card.

use core::ptr::NonNull;

use crate::dma::Lent;
use crate::platform::BusAddress;
use crate::sizing::footprint::{RECORD, pair_ring_bytes};
use crate::sizing::{FirmwareVersion, Grant, Limits, Transport};
use crate::verbs::types::{
    Access, Connection, CqNumber, DomainNumber, Endpoint, LocalKey, Mac, QKey, RoceVersion,
    SrqNumber,
};

/// A page of doorbell registers, which the manuals call a user access region (UAR).
#[derive(Clone, Copy, Debug)]
pub(crate) struct DoorbellPage(pub(crate) u32);

/// Memory to be given a key.
pub(crate) struct KeySpec {
    pub(crate) domain: DomainNumber,
    pub(crate) access: Access,
    /// The address by which requests name it. It equals `bus` in at least its low 12 bits.
    pub(crate) address: u64,
    pub(crate) bus: BusAddress,
    pub(crate) len: u64,
}

/// A shared receive queue, as the card is told of it. Its pages have the ring, and then the record.
pub(crate) struct SrqSpec {
    pub(crate) entries: u32,
    /// An entry's length in segments. The first is a link to the next entry.
    pub(crate) units: u32,
    pub(crate) domain: DomainNumber,
    pub(crate) static_key: LocalKey,
}

impl SrqSpec {
    pub(crate) fn stride(&self) -> u32 {
        self.units * 16
    }

    pub(crate) fn ring_bytes(&self) -> usize {
        (self.entries * self.stride()) as usize
    }

    pub(crate) fn bytes(&self) -> usize {
        self.ring_bytes() + size_of::<u64>()
    }

    pub(crate) fn record(&self, pages: &Lent) -> NonNull<u32> {
        pages.at(self.ring_bytes(), size_of::<u64>()).cast()
    }
}

/// A queue pair, as the card is told of it.
#[derive(Clone, Copy)]
pub(crate) struct PairSpec {
    pub(crate) transport: Transport,
    pub(crate) grant: Grant,
    pub(crate) signal_all: bool,
    /// Whether the card may put a short message in its CQ entry.
    pub(crate) scatters: bool,
    pub(crate) domain: DomainNumber,
    pub(crate) static_key: LocalKey,
    pub(crate) cq: CqNumber,
    pub(crate) doorbells: DoorbellPage,
    pub(crate) table_index: TableIndex,
    pub(crate) srq: Option<SrqNumber>,
    /// The port of QP1. Other pairs learn theirs when they are started.
    pub(crate) port: u8,
}

impl PairSpec {
    /// Where the doorbell record's cache line is in the pair's pages: some way after both rings.
    pub(crate) fn record_offset(&self, pages: &Lent) -> usize {
        let bytes = pair_ring_bytes(&self.grant.send, &self.grant.recv);
        bytes - RECORD + pages.colour(bytes)
    }

    /// A management pair that receives nothing is not QP1, but sends in its name.
    pub(crate) fn is_qp1(&self) -> bool {
        self.transport == Transport::Management && self.grant.recv.ring_entries > 0
    }
}

/// A pair's index in its CQ's table. The pair's CQ entries carry it in the bits of `mask`.
#[derive(Clone, Copy)]
pub(crate) struct TableIndex {
    pub(crate) index: u16,
    pub(crate) mask: u16,
}

/// A change of a queue pair's state.
pub(crate) enum Transition<'a> {
    /// From the reset state. The pages are the pair's rings, whose counters start again from 0.
    Init(&'a Lent),
    Connect {
        local: Endpoint,
        connection: &'a Connection,
    },
    Activate {
        local: Endpoint,
        port: u8,
        /// What a management pair sends. Other datagrams go by their own route.
        version: RoceVersion,
        qkey: QKey,
        /// What a raw pair receives, beside the frames for its port's own address.
        groups: &'a [Mac],
    },
    Error,
    Reset,
}

/// What the card reported at bring-up.
#[derive(Clone, Copy)]
pub(crate) struct DeviceAttributes {
    pub(crate) limits: Limits,
    pub(crate) firmware: FirmwareVersion,
    pub(crate) ports: u8,
    /// The MTU that bring-up left each port with.
    pub(crate) link_mtu: u32,
    /// Whether an RC pair can be looped back with no link.
    pub(crate) has_forced_loopback: bool,
    pub(crate) addresses: u16,
    /// The newest comes first.
    pub(crate) versions: &'static [RoceVersion],
    /// The READs and atomics that a pair answers at once.
    pub(crate) read_depth: u8,
    pub(crate) atomics: Atomics,
    /// The bytes in a BlueFlame buffer, if the card has them.
    pub(crate) blueflame_bytes: Option<usize>,
    pub(crate) most_srq_entries: u32,
    /// The most segments in an entry of a shared receive queue, with its link to the next.
    pub(crate) most_srq_units: u32,
}

/// Whether the card has atomics, and the byte order of their results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Atomics {
    None,
    BigEndian,
    Native,
}
