//! Opening the poll's next window: one barrier and one write of the doorbell record for all its entries.
//!
//! The card is told of a window before its entries are read, so a closure that posts cannot make the
//! card find the ring full. Nor can the card overwrite an entry that is unread. Each unread entry
//! stands for a request that is still in flight, and the pairs' reservations keep those fewer than
//! the ring's entries. A request leaves flight by a release store, after its entry has been read.

use core::sync::atomic::Ordering::Relaxed;

use super::UntypedCq;
use super::slow_path::Sweep;
use crate::platform::{Barrier, Registers};
use crate::verbs::backend::{CqFormat, Driver};

/// What a window's entries are. With none of these, they are for the slow path.
#[derive(Default)]
pub(super) struct Contents {
    pub(super) are_received: bool,
    pub(super) are_sent: bool,
    pub(super) are_scattered: bool,
}

/// What a poll finds at the end of a window.
pub(super) enum Ahead {
    Nothing,
    /// The next one, which is now open.
    Window,
    /// Something for the slow path to search for: a stopped pair, an event or a fault.
    Search,
}

impl<D: Driver> UntypedCq<D> {
    /// For an empty window. Only a poll that `has_found_nothing` looks at the card's events.
    #[inline(never)]
    pub(super) fn look_ahead(&mut self, has_found_nothing: bool) -> Ahead {
        let is_search_due = !matches!(self.sweep, Sweep::Idle)
            || self.fault.is_some()
            || self.state.attention.load(Relaxed)
            || self.state.epoch.is_over();
        if is_search_due {
            Ahead::Search
        } else if self.open_window() {
            Ahead::Window
        } else if has_found_nothing && self.events.is_pending() {
            Ahead::Search
        } else {
            Ahead::Nothing
        }
    }

    /// Moves an empty window on, if the card has written the next entry.
    #[inline(always)]
    pub(super) fn open_window(&mut self) -> bool {
        let (ownership, lap) = self.ring.peek();
        let is_written = self.format.is_written(ownership, lap);
        if is_written {
            self.open_written(ownership, lap);
        }
        is_written
    }

    /// It is a function of its own so that an empty poll saves no registers.
    #[inline(never)]
    fn open_written(&mut self, ownership: u8, lap: u8) {
        self.contents = Contents::default();
        if self.format.is_received(ownership, lap) {
            self.contents.are_received = true;
        } else if self.format.is_sent(ownership, lap) {
            self.contents.are_sent = true;
        } else {
            self.contents.are_scattered = self.format.is_scattered(ownership, lap);
        }
        let seen = self.ring.scan(ownership);
        self.doorbells.barrier(Barrier::Read);
        self.record.update(seen);
    }
}
