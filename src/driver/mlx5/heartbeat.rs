//! The counter that the card's firmware moves on for as long as it runs.

use core::time::Duration;

use super::layout::initial_seg::health_counter;
use super::segment::map_page;
use crate::Error;
use crate::dma::Lock;
use crate::platform::{Platform, Registers};
use crate::sizing::footprint::PAGE;

/// A little longer than Linux, which gives it three looks that are up to 3 s apart.
const MOST_MISSES: u32 = 5;

pub(super) struct Heartbeat<R> {
    /// The segment's second page.
    page: R,
    /// The last count, and how many looks in a row have found it again.
    last: Lock<(u32, u32)>,
}

impl<R: Registers> Heartbeat<R> {
    pub(super) fn new(platform: &impl Platform<Registers = R>) -> Result<Self, Error> {
        Ok(Self {
            page: map_page(platform, (health_counter.word() / PAGE) as u32)?,
            last: Lock::new((0, 0)),
        })
    }

    /// One look, once in each `interval`.
    pub(super) fn check(&self, interval: Duration) -> Result<(), Error> {
        // SAFETY: the offset is aligned, and inside the page.
        let count = unsafe { self.page.read32(health_counter.word() % PAGE) };
        let mut last = self.last.lock();
        let misses = if count == last.0 { last.1 + 1 } else { 0 };
        *last = (count, misses.min(MOST_MISSES));
        if misses < MOST_MISSES {
            return Ok(());
        }
        Err(Error::Timeout {
            waiting_for: "the card's heartbeat",
            after: interval * MOST_MISSES,
        })
    }
}
