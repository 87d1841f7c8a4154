//! The control path's side of a back end: one small trait for each kind of object.
//!
//! A command is carried out whole, or not at all if it fails with an error for which
//! [`Error::left_card_unchanged`] holds. After any other error the card's state is unknown.

use super::{
    BlueFlamePage, DoorbellPage, Fallible, KeySpec, PairSpec, SrqSpec, TableIndex, Transition,
};
use crate::dma::Lent;
use crate::platform::{BusAddress, Registers};
use crate::sizing::CqGeometry;
use crate::verbs::types::{
    Address, CqNumber, DomainNumber, Error, FlowControl, LocalKey, Mac, PairNumber, PairStatus,
    PortCounters, SrqNumber,
};

/// Ethernet ports, counting from 1, and the GID table.
pub(crate) trait PortCommands {
    /// It fails if the port is not an Ethernet one.
    fn mac(&self, port: u8) -> Result<Mac, Error>;
    fn is_up(&self, port: u8) -> impl Fallible<bool>;
    /// Returns the MTU that holds, which is less if the port is another function's.
    fn set_mtu(&self, port: u8, bytes: u32) -> impl Fallible<u32>;
    /// `None` if it is unknown, or not the same both ways.
    fn flow_control(&self, port: u8) -> impl Fallible<Option<FlowControl>>;
    /// It writes nothing if the port is set so already.
    fn set_flow_control(&self, port: u8, flow: FlowControl) -> impl Fallible;
    /// Fills an entry of the GID table, or with `present` false clears it.
    fn set_address(&self, index: u8, address: &Address, present: bool) -> impl Fallible;
    /// Adds the figures that the card has, and does not refuse.
    fn read_counters(&self, port: u8, into: &mut PortCounters) -> impl Fallible;
}

/// Protection domains and memory keys.
pub(crate) trait MemoryCommands {
    fn create_domain(&self) -> impl Fallible<DomainNumber>;
    fn destroy_domain(&self, domain: DomainNumber) -> impl Fallible;
    fn create_key(&self, spec: &KeySpec) -> impl Fallible<LocalKey>;
    fn destroy_key(&self, key: LocalKey) -> impl Fallible;
}

/// Doorbell pages (UARs).
pub(crate) trait DoorbellCommands {
    /// A mapped page.
    type Doorbells: Registers;

    fn create_doorbells(&self) -> impl Fallible<DoorbellPage>;
    fn destroy_doorbells(&self, page: DoorbellPage) -> impl Fallible;
    fn map_doorbells(&self, page: DoorbellPage) -> Result<Self::Doorbells, Error>;
    /// Maps a page for a pair whose BlueFlame buffers have that size.
    fn map_blueflame(
        &self,
        page: DoorbellPage,
        bytes: usize,
    ) -> Result<BlueFlamePage<Self::Doorbells>, Error>;
}

/// Completion queues.
pub(crate) trait CqCommands {
    fn create_cq(
        &self,
        geometry: CqGeometry,
        ring: BusAddress,
        record: BusAddress,
        doorbells: DoorbellPage,
    ) -> impl Fallible<CqNumber>;
    fn resize_cq(&self, cq: CqNumber, to: CqGeometry, ring: BusAddress) -> impl Fallible;
    fn destroy_cq(&self, cq: CqNumber) -> impl Fallible;
}

/// Shared receive queues.
pub(crate) trait SrqCommands {
    fn create_srq(&self, spec: &SrqSpec, pages: &Lent) -> impl Fallible<SrqNumber>;
    fn destroy_srq(&self, srq: SrqNumber) -> impl Fallible;
}

/// Queue pairs.
pub(crate) trait PairCommands {
    /// Whether a new pair's CQ entries can be made to carry this index, under a pair number that
    /// `is_free`.
    fn can_use_index(&self, index: TableIndex, is_free: &dyn Fn(PairNumber) -> bool) -> bool;
    /// The new pair is in the reset state.
    fn create_pair(&self, spec: &PairSpec, rings: &Lent) -> impl Fallible<PairNumber>;
    fn modify_pair<'a>(
        &'a self,
        spec: &'a PairSpec,
        pair: PairNumber,
        to: Transition<'a>,
    ) -> impl Fallible;
    fn query_pair<'a>(&'a self, spec: &'a PairSpec, pair: PairNumber) -> impl Fallible<PairStatus>;
    fn destroy_pair(&self, spec: &PairSpec, pair: PairNumber) -> impl Fallible;
}
