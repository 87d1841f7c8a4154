//! The part of a CQ that the control path reaches while another core polls it.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::ring::CqRing;
use super::table::{IndexStack, PairTable};
use crate::counters::Incident;
use crate::dma::{Epoch, Links, Lock, Mapping, Member, MemoryError, Shared};
use crate::sizing::CqGeometry;
use crate::verbs::backend::{DoorbellPage, TableIndex};
use crate::verbs::queue::in_use::Users;
use crate::verbs::queue::{PairTracker, Phase, Registry};
use crate::verbs::types::{CqError, CqNumber, Error};

/// What the control path and the poll's slow path change under the CQ's lock.
pub(in crate::verbs) struct CqControl {
    pub(in crate::verbs) geometry: CqGeometry,
    /// The entries that may be reserved: the capacity, or during a resize the smaller of the two.
    pub(in crate::verbs) limit: u32,
    pub(in crate::verbs) reserved: u32,
    /// A resize command is under way.
    pub(in crate::verbs) resizing: bool,
    /// Waits here until the poll reaches the card's mark in the old ring.
    pub(in crate::verbs) next_ring: Option<CqRing>,
    pub(in crate::verbs) fault: Option<CqError>,
    unused: IndexStack,
    /// The pairs that have been reset or destroyed since the poll last looked.
    pub(super) stopped: IndexStack,
    /// Those that the poll has noticed, and has yet to flush.
    pub(super) sweeping: IndexStack,
}

impl CqControl {
    pub(in crate::verbs) fn unreserved(&self) -> u32 {
        self.limit - self.reserved
    }
}

/// Why the card will write no more entries for what a pair has in flight.
pub(in crate::verbs) enum StopCause {
    Reset,
    Destroyed,
}

pub(in crate::verbs) struct CqState {
    pub(in crate::verbs) epoch: Epoch,
    pub(in crate::verbs) number: CqNumber,
    pub(in crate::verbs) doorbells: DoorbellPage,
    /// The size of the buffers that its pairs post: the `N` of every typed handle.
    pub(in crate::verbs) buffer_bytes: usize,
    pub(in crate::verbs) control: Lock<CqControl>,
    pub(in crate::verbs) registry: Shared<Registry>,
    /// For the registry's tree of CQs.
    links: Links<Self>,
    /// A pair has stopped, or the CQ has failed, since the poll last looked.
    pub(super) attention: AtomicBool,
    pub(super) table: PairTable,
    /// The control operations under way.
    pub(super) users: Users,
}

impl CqState {
    /// `pairs` is a power of two. The numbers are filled in once the card has given them.
    pub(in crate::verbs) fn new(
        mapping: Mapping,
        geometry: CqGeometry,
        pairs: usize,
        buffer_bytes: usize,
        registry: Shared<Registry>,
    ) -> Result<Shared<Self>, MemoryError> {
        PairTable::within(
            mapping.memory,
            pairs,
            |table, [mut unused, stopped, sweeping]| {
                (0..pairs).rev().for_each(|index| unused.push(index as u16));
                Self {
                    epoch: mapping.epoch,
                    number: CqNumber(0),
                    doorbells: DoorbellPage(0),
                    buffer_bytes,
                    control: Lock::new(CqControl {
                        geometry,
                        limit: geometry.capacity,
                        reserved: 0,
                        resizing: false,
                        next_ring: None,
                        fault: None,
                        unused,
                        stopped,
                        sweeping,
                    }),
                    registry,
                    links: Links::new(),
                    attention: AtomicBool::new(false),
                    table,
                    users: Users::default(),
                }
            },
        )
    }

    /// Sends the next poll down the slow path.
    pub(in crate::verbs) fn alert(&self) {
        self.attention.store(true, Release);
    }

    /// Has the poll flush one of our pairs or shared queues.
    pub(in crate::verbs) fn report(&self, tracker: &PairTracker, cause: StopCause) {
        let mut control = self.control.lock();
        match cause {
            StopCause::Reset => tracker.enter(Phase::Stopped),
            StopCause::Destroyed => tracker.destroyed.store(true, Release),
        }
        if !tracker.is_reported.swap(true, Relaxed) {
            control.stopped.push(tracker.table_index);
        }
        self.alert();
    }

    /// The first fault is the one reported.
    pub(in crate::verbs) fn fail(&self, fault: CqError) {
        self.control.lock().fault.get_or_insert_with(|| {
            if fault != CqError::Stale {
                self.epoch.tally().count(Incident::CqFailure);
            }
            fault
        });
        self.alert();
    }

    /// Reserves `entries`, which the caller has found in the `control` that it has locked, and an
    /// index in the table: one that `suits`, if there is any.
    pub(in crate::verbs) fn reserve(
        &self,
        control: &mut CqControl,
        entries: u32,
        suits: impl Fn(TableIndex) -> bool,
    ) -> Result<CqReservation<'_>, Error> {
        let mask = self.table.view().mask as u16;
        let index = (control.unused)
            .pop_preferring(|index| suits(TableIndex { index, mask }))
            .ok_or(Error::exhausted(
                "the number of pairs on this CQ",
                self.table.len(),
            ))?;
        control.reserved += entries;
        Ok(CqReservation {
            cq: self,
            table_index: TableIndex { index, mask },
            entries,
        })
    }

    /// Frees the number, the index and the entries of a pair that has left the table.
    pub(super) fn release(&self, tracker: Shared<PairTracker>) {
        self.registry.remove_pair(&tracker);
        self.unreserve(tracker.table_index, tracker.reserved);
    }

    fn unreserve(&self, index: u16, entries: u32) {
        let mut control = self.control.lock();
        control.unused.push(index);
        control.reserved -= entries;
    }
}

impl AsRef<Users> for CqState {
    fn as_ref(&self) -> &Users {
        &self.users
    }
}

impl Member for CqState {
    fn key(&self) -> u64 {
        self.number.0.into()
    }

    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

impl Drop for CqState {
    fn drop(&mut self) {
        for index in 0..self.table.len() {
            if let Some(tracker) = self.table.take(index) {
                self.release(tracker);
            }
        }
    }
}

/// An index and CQ entries for a pair that is being created. Dropping it gives both back.
pub(in crate::verbs) struct CqReservation<'a> {
    cq: &'a CqState,
    pub(in crate::verbs) table_index: TableIndex,
    entries: u32,
}

impl CqReservation<'_> {
    /// The caller has made the room, on a CQ that no other pair shares.
    pub(in crate::verbs) fn grow_to(&mut self, entries: u32) {
        self.cq.control.lock().reserved += entries - self.entries;
        self.entries = entries;
    }

    /// Passes the reservation to the new pair's tracker, which the poll can find from now on.
    pub(in crate::verbs) fn attach(self, tracker: Shared<PairTracker>) {
        self.cq.registry.add_pair(&tracker);
        self.cq.table.insert(self.table_index.index.into(), tracker);
        core::mem::forget(self);
    }
}

impl Drop for CqReservation<'_> {
    fn drop(&mut self) {
        self.cq.unreserve(self.table_index.index, self.entries);
    }
}
