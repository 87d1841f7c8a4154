//! Numbers that a peer cannot predict.

use core::hash::Hasher;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bluebell_handoff::SeedSource;

use crate::arch::cpu;
use crate::machine;

/// From the processor, or where that has no generator, as on a BlueField, from the loader's seed.
pub(crate) fn next() -> u64 {
    cpu::random().unwrap_or_else(from_seed)
}

/// Warns at the first call only, however many functions are claimed.
pub(crate) fn warn_if_poor() {
    static WARNED: AtomicBool = AtomicBool::new(false);
    let is_poor = machine::get().seed_source == SeedSource::Jitter && cpu::random().is_none();
    if is_poor && !WARNED.swap(true, Relaxed) {
        defmt::warn!(
            "entropy is poor: the machine has no random number generator, so memory keys rest on timer jitter"
        );
    }
}

/// SipHash of a counter, under a secret key, is a pseudorandom sequence.
#[expect(deprecated, reason = "its successor is in `std`, and takes no key")]
fn from_seed() -> u64 {
    static COUNTER: AtomicU64 = AtomicU64::new(0);
    let key = u128::from_le_bytes(machine::get().seed);
    let mut hasher = core::hash::SipHasher::new_with_keys(key as u64, (key >> 64) as u64);
    hasher.write_u64(COUNTER.fetch_add(1, Relaxed));
    hasher.finish()
}
