//! The timeouts that newer firmware states.

use core::time::Duration;

use super::command::Commands;
use super::layout::{dtor, initial_seg};
use super::port::{Direction, Register};
use super::segment::InitSegment;
use crate::driver::common::health::Timeouts;
use crate::platform::{Platform, Registers};
use crate::verbs::backend::Fallible;

/// The field can say years, and every wait must end.
const LONGEST: Duration = Duration::from_secs(600);

/// Zero states nothing.
fn decode(word: u32) -> Option<Duration> {
    let milliseconds = [1, 1000, 60_000, 3_600_000][(word >> 29 & 3) as usize];
    let stated = Duration::from_millis(u64::from(word & 0xf_ffff) * milliseconds);
    (!stated.is_zero()).then(|| stated.min(LONGEST))
}

impl<R: Registers> InitSegment<R> {
    /// How long the firmware may take to accept the command ring. A card that states this states
    /// the other timeouts too.
    pub(super) fn ring_timeout(&self) -> Option<Duration> {
        decode(self.get(initial_seg::cmd_q_init_to))
    }

    pub(super) fn command_timeout(&self) -> Option<Duration> {
        self.ring_timeout()?;
        decode(self.get(initial_seg::cmd_exec_to))
    }
}

impl<P: Platform> Commands<'_, P> {
    /// `known`, with what the card's register adds to them.
    pub(super) fn read_timeouts(self, known: Timeouts) -> impl Fallible<Timeouts> {
        self.access(Direction::Read, Register::Dtor, [])
            .read(move |register| {
                let stated = |field| decode(register.get(field));
                // A stalled heartbeat has us reset the card, so we are never quicker to see one.
                let interval = stated(dtor::health_poll_to).unwrap_or_default();
                Timeouts {
                    health_interval: interval.max(known.health_interval),
                    reclaim: stated(dtor::reclaim_pages_to).unwrap_or(known.reclaim),
                    ..known
                }
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_has_a_unit_and_a_bound() {
        let words = [0, 1 << 29, 1500, 1 << 29 | 90, 2 << 29 | 2, 3 << 29 | 1, !0];
        let milliseconds = words.map(|word| decode(word).map_or(0, |time| time.as_millis()));
        assert_eq!(
            milliseconds,
            [0, 0, 1500, 90_000, 120_000, 600_000, 600_000]
        );
    }
}
