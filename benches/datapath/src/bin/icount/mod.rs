//! Counts instructions in a firmware. Under QEMU's `-icount` the clock goes by them.

use core::arch::asm;
use core::time::Duration;

use bluebell_bench::Meter;
use bluebell_firmware::uptime;

/// The instructions by which the clock is calibrated.
const YARDSTICK: u32 = 100_000;

#[derive(Default)]
pub struct Stopwatch {
    elapsed: Duration,
    readings: u32,
}

impl Meter for Stopwatch {
    #[inline(never)]
    fn measure(&mut self, phase: &mut dyn FnMut()) {
        let start = uptime();
        core::hint::black_box(phase)();
        self.elapsed += uptime() - start;
        self.readings += 1;
    }
}

impl Stopwatch {
    /// Without its own.
    fn nanoseconds(self) -> u64 {
        let mut idle = Self::default();
        (0..self.readings).for_each(|_| idle.measure(&mut || ()));
        self.elapsed.saturating_sub(idle.elapsed).as_nanos() as u64
    }

    /// The instructions of one of the operations that it has measured.
    pub fn instructions_each(self, operations: u64) -> f32 {
        let mut yardstick = Self::default();
        // SAFETY: they do nothing.
        yardstick.measure(&mut || unsafe { asm!(".rept {}", "nop", ".endr", const YARDSTICK) });
        let instructions = self.nanoseconds() * u64::from(YARDSTICK) / yardstick.nanoseconds();
        instructions as f32 / operations as f32
    }
}
