//! This machine's sources of entropy.

use core::hint::black_box;

use bluebell_handoff::{Entropy, Reboot};
use uefi::proto::rng::Rng;
use uefi::{boot, runtime, table};

use crate::arch;

pub(crate) struct Sources<'a> {
    psci: Reboot,
    /// Any that is larger than the nearest caches.
    memory: &'a [u8],
    walk: u64,
}

impl<'a> Sources<'a> {
    pub(crate) fn new(psci: Reboot, memory: &'a [u8]) -> Self {
        Self {
            psci,
            memory,
            walk: 0,
        }
    }
}

impl Entropy for Sources<'_> {
    fn uefi(&mut self) -> Option<[u8; 16]> {
        let (handle, mut bytes) = (boot::get_handle_for_protocol::<Rng>().ok()?, [0; _]);
        let mut generator = boot::open_protocol_exclusive::<Rng>(handle).ok()?;
        generator.get_rng(None, &mut bytes).ok()?;
        Some(bytes)
    }

    fn secure_call(&mut self, function: u32, argument: u64) -> Option<[u64; 4]> {
        // SAFETY: a seed is made only by asking for versions and for random bits.
        unsafe { arch::secure_call(self.psci, function, argument) }
    }

    /// Each read waits for the last, and the time so far picks the path, so a small difference grows.
    fn jitter(&mut self) -> u64 {
        const READS: usize = 64;
        const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
        for _ in 0..READS {
            let byte = self.memory[(self.walk >> 32) as usize % self.memory.len()];
            self.walk = black_box((self.walk ^ u64::from(byte)).wrapping_mul(SCATTER));
        }
        let now = arch::ticks();
        self.walk = self.walk.wrapping_add(now);
        now
    }

    fn boot_marks(&mut self) -> [u64; 2] {
        let time = runtime::get_time().map_or(0, |time| {
            let [high, low] = time.year().to_be_bytes();
            let (month, day) = (time.month(), time.day());
            let (hour, minute, second) = (time.hour(), time.minute(), time.second());
            u64::from_be_bytes([0, high, low, month, day, hour, minute, second])
        });
        let mut count = 0;
        if let Some(system) = table::system_table_raw() {
            // SAFETY: boot services have not ended. A failure leaves the count alone.
            let _ =
                unsafe { ((*system.as_ref().boot_services).get_next_monotonic_count)(&mut count) };
        }
        [time, count]
    }
}
