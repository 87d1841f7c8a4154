//! Time since the firmware started, from the processor's cycle counter.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use crate::arch::cpu;

const FRACTION_BITS: u32 = 32;

static START: AtomicU64 = AtomicU64::new(0);
/// Fixed-point, so that reading the clock needs no long division.
static NANOS_PER_TICK: AtomicU64 = AtomicU64::new(0);

pub(crate) fn init(ticks_per_second: u64) {
    let nanos_per_tick = (1_000_000_000 << FRACTION_BITS) / ticks_per_second.max(1);
    NANOS_PER_TICK.store(nanos_per_tick, Relaxed);
    START.store(cpu::ticks(), Relaxed);
}

/// The time since the firmware started.
pub fn uptime() -> Duration {
    Duration::from_nanos(nanos())
}

/// The same on every core: one whose counter differs is not used.
pub(crate) fn nanos() -> u64 {
    let ticks = cpu::ticks().wrapping_sub(START.load(Relaxed));
    let nanos = (u128::from(ticks) * u128::from(NANOS_PER_TICK.load(Relaxed))) >> FRACTION_BITS;
    nanos as u64
}

/// This core's cycle counter, which costs less to read than [`uptime`].
#[inline(always)]
pub fn ticks() -> u64 {
    cpu::ticks()
}

/// The rate of [`ticks`].
pub fn ticks_per_second() -> u64 {
    crate::machine::get().ticks_per_second
}

/// Spins until `done`, and says whether that came within `limit`.
pub(crate) fn wait_until(limit: Duration, mut done: impl FnMut() -> bool) -> bool {
    let deadline = uptime() + limit;
    while uptime() < deadline {
        if done() {
            return true;
        }
        // The wait has an end, so it is no hang.
        crate::watchdog::feed();
        core::hint::spin_loop();
    }
    done()
}

pub(crate) fn sleep(time: Duration) {
    wait_until(time, || false);
}
