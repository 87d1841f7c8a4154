//! The counter that the card's firmware moves on for as long as it runs.

use core::time::Duration;

use super::layout::initial_seg::health_counter;
use super::segment::BAR;
use crate::dma::Lock;
use crate::driver::common::registers::RegisterPage;
use crate::platform::{Platform, Registers};
use crate::sizing::footprint::PAGE;
use crate::verbs::types::Error;

/// A little longer than Linux, which gives it three looks that are up to 3 s apart.
const MOST_MISSES: u32 = 5;

pub(super) struct Heartbeat<R> {
    /// The segment's second page.
    page: RegisterPage<R>,
    /// The last count, and how many looks in a row have found it again.
    last: Lock<(u32, u32)>,
}

impl<R: Registers> Heartbeat<R> {
    pub(super) fn new(platform: &impl Platform<Registers = R>) -> Result<Self, Error> {
        Ok(Self {
            page: RegisterPage::map(platform, BAR, health_counter.word() / PAGE)?,
            last: Lock::new((0, 0)),
        })
    }

    /// One look, once in each `interval`.
    pub(super) fn check(&self, interval: Duration) -> Result<(), Error> {
        let count = self.page.read(health_counter.word() % PAGE);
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
