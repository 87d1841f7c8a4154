//! How fast time passes for one card's driver.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

/// How far a reading moves the clock, so that a driver that waits by itself soon ends its wait.
const TICK: Duration = Duration::from_micros(50);
/// The same between a LAN's steps. No frame travels meanwhile, so a program with many tasks must not
/// use up its own ACK timeouts by looking at the clock.
const FINE_TICK: Duration = Duration::from_micros(1);

#[derive(Default)]
pub(crate) struct Pace {
    fine_ticks_left: AtomicU64,
    has_worked: AtomicBool,
}

impl Pace {
    pub(crate) fn tick(&self) -> Duration {
        let take_one = |left: u64| left.checked_sub(1);
        match self.fine_ticks_left.try_update(Relaxed, Relaxed, take_one) {
            Ok(_) => FINE_TICK,
            Err(_) => TICK,
        }
    }

    pub(crate) fn allow_fine_ticks(&self, count: u64) {
        self.fine_ticks_left.store(count, Relaxed);
    }

    /// The driver has written to a register.
    pub(crate) fn note_work(&self) {
        self.has_worked.store(true, Relaxed);
    }

    /// Whether it has since the last call.
    pub(crate) fn take_work(&self) -> bool {
        self.has_worked.swap(false, Relaxed)
    }
}
