//! Completion queues.

mod poll;
mod ring;
mod run;
mod slow_path;
mod state;
mod table;
mod window;

use core::fmt;

pub(in crate::verbs) use ring::CqRing;
use ring::DoorbellRecord;
use slow_path::Sweep;
pub(in crate::verbs) use state::{CqReservation, CqState, StopCause};
use table::TableView;
use window::Contents;

use crate::dma::{Lent, Shared};
use crate::sizing::CqGeometry;
use crate::verbs::backend::{Driver, SharedEvents};
use crate::verbs::queue::{Completion, InUse};
use crate::verbs::types::{CqError, CqNumber};

/// A completion queue, whatever the size of its buffers. Whoever has it mutably is "the poll": the
/// one consumer of its ring, and of its pairs' shadow rings.
///
/// It has its cache lines to itself, wherever the program keeps it.
#[repr(align(64))]
pub(in crate::verbs) struct UntypedCq<D: Driver> {
    ring: CqRing,
    /// Those of the ring's window.
    contents: Contents,
    table: TableView,
    record: DoorbellRecord,
    doorbells: D::Doorbells,
    format: D::CqFormat,
    sweep: Sweep,
    fault: Option<CqError>,
    events: SharedEvents,
    pub(in crate::verbs) state: Shared<CqState>,
    /// The card has destroyed the queue, though perhaps not yet its doorbell page.
    pub(in crate::verbs) is_destroyed: bool,
}

impl<D: Driver> UntypedCq<D> {
    pub(in crate::verbs) fn new(
        ring: CqRing,
        record: Lent,
        doorbells: D::Doorbells,
        state: Shared<CqState>,
        driver: &D,
    ) -> Self {
        Self {
            ring,
            contents: Contents::default(),
            table: state.table.view(),
            record: DoorbellRecord::new(record),
            doorbells,
            format: driver.cq_format(),
            sweep: Sweep::Idle,
            fault: None,
            events: driver.events(),
            state,
            is_destroyed: false,
        }
    }

    /// Gives `each` all that is left. It panics unless the CQ was made for this size of buffer.
    pub(in crate::verbs) fn drain<const N: usize>(&mut self, mut each: impl FnMut(Completion<N>)) {
        assert_eq!(self.state.buffer_bytes, N);
        // A pair destroyed on another core may not have said so yet.
        self.state.alert();
        while let Ok(1..) = self.poll(self.ring.entries as usize, &mut each) {}
    }

    /// The pages that the card knows the CQ by.
    pub(in crate::verbs) fn into_pages(self) -> impl Iterator<Item = Lent> {
        let unused = self.state.control.lock().next_ring.take();
        let rings = [self.ring].into_iter().chain(unused);
        rings.map(|ring| ring.pages).chain([self.record.page])
    }
}

/// A completion queue, whose pairs post buffers of `N` bytes.
///
/// It has a doorbell page of its own, so it can be sent to a core with its pairs, and used there
/// without a lock. It cannot overrun, because each pair has reserved an entry for every request.
#[doc(alias = "ibv_cq")]
pub struct Cq<D: Driver, const N: usize> {
    pub(in crate::verbs) untyped: UntypedCq<D>,
}

impl<D: Driver, const N: usize> Cq<D, N> {
    /// It panics unless it was made for this size of buffer.
    pub(in crate::verbs) fn new(untyped: UntypedCq<D>) -> Self {
        assert_eq!(untyped.state.buffer_bytes, N);
        Self { untyped }
    }

    /// Calls `each` for the requests that have ended, at most a ring's worth, and returns how many.
    ///
    /// `each` may post, on any pair. An error comes only after every completion before it, and is
    /// final.
    #[doc(alias = "ibv_poll_cq")]
    #[inline(always)]
    pub fn poll(&mut self, each: impl FnMut(Completion<N>)) -> Result<usize, CqError> {
        self.poll_at_most(self.untyped.ring.entries as usize, each)
    }

    /// Like [`Self::poll`], but stops after `most` completions.
    #[doc(alias = "ibv_poll_cq")]
    #[inline(always)]
    pub fn poll_at_most(
        &mut self,
        most: usize,
        each: impl FnMut(Completion<N>),
    ) -> Result<usize, CqError> {
        self.untyped.poll(most, each)
    }

    pub(crate) fn handle(&self) -> CqHandle<N> {
        CqHandle(InUse::new(&self.untyped.state))
    }

    /// Its number, as events give it.
    pub fn number(&self) -> CqNumber {
        self.untyped.state.number
    }

    /// Its size.
    pub fn geometry(&self) -> CqGeometry {
        self.untyped.state.control.lock().geometry
    }

    /// The entries that no pair has reserved. A destroyed pair keeps its own until it is polled out.
    pub fn unreserved(&self) -> u32 {
        self.untyped.state.control.lock().unreserved()
    }
}

/// A way to create pairs on a CQ without borrowing it. The CQ cannot be destroyed meanwhile.
pub(crate) struct CqHandle<const N: usize>(pub(in crate::verbs) InUse<CqState>);

impl<D: Driver, const N: usize> fmt::Debug for Cq<D, N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cq").field(&self.number().0).finish()
    }
}
