//! A lock for what the cores share of the board. None is on a datapath.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::time::Duration;

use super::me;
use crate::arch::cpu;
use crate::{clock, finish, watchdog};

const FREE: usize = 0;
/// Far longer than a line of the log takes.
const TIME_TO_LET_GO: Duration = Duration::from_secs(1);

/// It holds its owner's [`me`].
pub(crate) struct Lock(AtomicUsize);

impl Lock {
    pub(crate) const fn new() -> Self {
        Self(AtomicUsize::new(FREE))
    }

    pub(crate) fn with<T>(&self, action: impl FnOnce() -> T) -> T {
        self.acquire();
        let result = action();
        self.release();
        result
    }

    /// Halts instead, once another core has ended the firmware.
    pub(crate) fn acquire(&self) {
        assert!(!self.is_mine(), "a core asked for a lock that it holds");
        while !self.try_acquire() {
            // If this wait never ends, it is the owner that has hung.
            watchdog::feed();
            core::hint::spin_loop();
        }
        if finish::has_another_ended() {
            self.release();
            cpu::halt();
        }
    }

    /// A lock that was seized stays with whoever seized it.
    pub(crate) fn release(&self) {
        let _ = self.0.compare_exchange(me(), FREE, Release, Relaxed);
    }

    pub(crate) fn is_mine(&self) -> bool {
        self.0.load(Relaxed) == me()
    }

    /// For the core that ends the firmware: acquires it even if that core holds it already, or its
    /// owner has hung or halted.
    pub(crate) fn seize(&self) {
        clock::wait_until(TIME_TO_LET_GO, || self.is_mine() || self.try_acquire());
        self.0.store(me(), Relaxed);
    }

    fn try_acquire(&self) -> bool {
        self.0.load(Relaxed) == FREE
            && (self.0.compare_exchange(FREE, me(), Acquire, Relaxed)).is_ok()
    }
}
