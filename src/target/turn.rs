//! How a core shares its time between its poll groups and the control path.

/// What one poll of a poll group came to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
pub enum Turn {
    /// It had no I/O to serve.
    Idle,
    /// It served at least one connection.
    Busy,
    /// The target has stopped, so the group need not be polled again.
    Stopped,
}

/// Tells a core that has both poll groups and the control path when to poll the latter.
///
/// That poll costs more than a request, so it is due when there is no I/O to serve, or else once it
/// has been put off 32 times.
#[derive(Debug, Default)]
pub struct BusyStreak(u32);

impl BusyStreak {
    const LONGEST: u32 = 32;

    /// Counts a turn of the core's groups, and says whether the control path comes next.
    #[inline(always)]
    pub fn is_control_due(&mut self, turn: Turn) -> bool {
        let is_put_off = turn == Turn::Busy && self.0 < Self::LONGEST;
        self.0 = if is_put_off { self.0 + 1 } else { 0 };
        !is_put_off
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_busy_turns_put_the_control_path_off_and_only_so_often() {
        let mut streak = BusyStreak::default();
        for end in [Turn::Idle, Turn::Stopped] {
            assert!(!streak.is_control_due(Turn::Busy) && streak.is_control_due(end));
        }
        let due = (1..100).filter(|_| streak.is_control_due(Turn::Busy));
        assert!(due.eq([33, 66, 99]));
    }
}
