//! What one core has spent on I/O. A core that polls always looks fully busy, so it keeps its own count.

use core::ops::Range;

/// Fewer commands between two quiet seconds are only the hosts' keep-alives, which would fill the log.
const LEAST_BURST: u64 = 16;

/// Times are in the machine's ticks.
#[derive(Default)]
pub(super) struct Totals {
    busy_turns: u64,
    busy_ticks: u64,
    last_busy: u64,
    commands_when_last_quiet: u64,
}

impl Totals {
    /// Some busy turns in a row, and the time that they took.
    #[inline]
    pub(super) fn add(&mut self, turns: u64, time: Range<u64>) {
        self.busy_turns += turns;
        self.busy_ticks += time.end.saturating_sub(time.start);
        self.last_busy = time.end;
    }

    /// Whether a burst of commands ended before `quiet_since`. It says so once for each burst.
    pub(super) fn has_fallen_quiet(&mut self, commands: u64, quiet_since: u64) -> bool {
        self.last_busy <= quiet_since && {
            let before = core::mem::replace(&mut self.commands_when_last_quiet, commands);
            commands - before >= LEAST_BURST
        }
    }

    pub(super) fn busy_turns(&self) -> u64 {
        self.busy_turns
    }

    pub(super) fn busy_nanoseconds(&self, ticks_per_second: u64) -> u64 {
        (u128::from(self.busy_ticks) * 1_000_000_000 / u128::from(ticks_per_second.max(1))) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_reported_once_when_it_is_over_and_keep_alives_never() {
        let mut totals = Totals::default();
        totals.add(32, 100..400);
        assert!(!totals.has_fallen_quiet(1000, 399));
        assert!(totals.has_fallen_quiet(1000, 400));
        assert!(!totals.has_fallen_quiet(1000, 500));
        for round in 1..100 {
            totals.add(2, round * 1000..round * 1000 + 10);
            assert!(!totals.has_fallen_quiet(1000 + round, round * 1000 + 500));
        }
        assert_eq!(totals.busy_turns(), 32 + 99 * 2);
        assert_eq!(totals.busy_nanoseconds(2_000_000_000), (300 + 99 * 10) / 2);
    }

    #[test]
    fn years_of_ticks_are_converted_exactly() {
        let (mut totals, rate, seconds) = (Totals::default(), 3_000_000_000, 100_000_000);
        totals.add(1, 0..rate * seconds);
        assert_eq!(totals.busy_nanoseconds(rate), seconds * 1_000_000_000);
    }
}
