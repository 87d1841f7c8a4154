//! A machine's watchdog, as the accesses that work it. ACPI describes two kinds: any that a WDAT
//! table spells out, and Arm's generic one.

use crate::acpi::{MEMORY, PORT, address, records, word};

/// What a [`Step`] is part of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Action {
    /// An unused entry.
    None,
    /// Asking whether it caused the last restart. The step only reads.
    Ask,
    /// Setting its time, and starting it.
    Start,
    /// Giving it its time again.
    Feed,
}

/// One access to a register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Step {
    /// When it is made.
    pub action: Action,
    /// Whether the register is an I/O port, and not in memory.
    pub is_port: bool,
    /// Its width: 1, 2 or 4.
    pub bytes: u8,
    /// Whether its other bits must be read, and written back.
    pub preserves: bool,
    /// Where it is.
    pub address: u64,
    takes_count: bool,
    shift: u8,
    mask: u32,
    value: u32,
}

impl Step {
    const UNUSED: Self = Self::word(Action::None, 0, 0);

    const fn word(action: Action, address: u64, value: u32) -> Self {
        Self {
            action,
            is_port: false,
            bytes: 4,
            preserves: false,
            address,
            takes_count: false,
            shift: 0,
            mask: u32::MAX,
            value,
        }
    }

    /// What a register that holds `old` is given, for a time of `count`.
    pub fn applied_to(&self, old: u32, count: u32) -> u32 {
        let value = if self.takes_count { count } else { self.value };
        old & !self.mask.wrapping_shl(self.shift.into())
            | (value & self.mask).wrapping_shl(self.shift.into())
    }
}

/// A machine's watchdog. If it has none, there are no steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Watchdog {
    counts_in_1000_seconds: u64,
    least_count: u32,
    most_count: u32,
    steps: [Step; 32],
}

impl Watchdog {
    pub(crate) const NONE: Self = Self {
        counts_in_1000_seconds: 0,
        least_count: 0,
        most_count: 0,
        steps: [Step::UNUSED; _],
    };

    /// The steps of every action.
    pub fn all_steps(&self) -> impl Iterator<Item = &Step> {
        (self.steps.iter()).take_while(|step| step.action != Action::None)
    }

    /// The steps of an action, in order.
    pub fn steps(&self, action: Action) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(move |step| step.action == action)
    }

    /// The count that it can take which comes nearest to so many seconds, and the seconds in that.
    pub fn count_for(&self, seconds: u16) -> Option<(u32, u64)> {
        let count = self.counts_in_1000_seconds.saturating_mul(seconds.into()) / 1000;
        let count = (count.min(self.most_count.into()) as u32).max(self.least_count);
        let seconds = (u64::from(count) * 1000).checked_div(self.counts_in_1000_seconds)?;
        Some((count, seconds))
    }

    /// A table with any step that we cannot make gives none: once started, it could not be fed.
    pub(crate) fn of_actions(table: &[u8]) -> Option<Self> {
        const ENABLED: u8 = 1;
        const RESET: u8 = 0x01;
        const SET_COUNTDOWN: u8 = 0x06;
        const SET_RUNNING_STATE: u8 = 0x09;
        const SET_REBOOT: u8 = 0x11;
        const GET_STATUS: u8 = 0x20;
        const SET_STATUS: u8 = 0x21;
        let entries = table.get(68..)?.as_chunks::<24>().0;
        let entries = entries.get(..word(table, 64)? as usize)?;
        let mut watchdog = Self {
            counts_in_1000_seconds: 1_000_000u64.checked_div(word(table, 48)?.into())?,
            most_count: word(table, 52)?,
            least_count: word(table, 56)?,
            ..Self::NONE
        };
        let mut places = watchdog.steps.iter_mut();
        for (code, action) in [
            (GET_STATUS, Action::Ask),
            (SET_STATUS, Action::Start),
            (SET_REBOOT, Action::Start),
            (SET_COUNTDOWN, Action::Start),
            (RESET, Action::Start),
            (SET_RUNNING_STATE, Action::Start),
            (RESET, Action::Feed),
        ] {
            for entry in entries.iter().filter(|entry| entry[0] == code) {
                *places.next()? = step(action, entry)?;
            }
        }
        let can_be_fed = watchdog.steps(Action::Feed).next().is_some();
        (table[60] & ENABLED != 0 && can_be_fed).then_some(watchdog)
    }

    /// The first of the GTDT's that is not the secure world's.
    pub(crate) fn of_timers(table: &[u8], ticks_per_second: u64) -> Option<Self> {
        const WATCHDOG: u8 = 1;
        const SECURE: u32 = 1 << 2;
        const OFFSET_REGISTER: u64 = 8;
        const ENABLE: u32 = 1;
        const SECOND_SIGNAL: u32 = 1 << 2;
        let timer =
            records(table, word(table, 92).filter(|&at| at > 0)? as usize, 1).find(|timer| {
                timer[0] == WATCHDOG && word(timer, 24).is_some_and(|flags| flags & SECURE == 0)
            })?;
        let (refresh, control) = (address(timer, 4)?, address(timer, 12)?);
        let steps = [
            Step {
                mask: SECOND_SIGNAL,
                ..Step::word(Action::Ask, control, SECOND_SIGNAL)
            },
            Step {
                takes_count: true,
                ..Step::word(Action::Start, control.checked_add(OFFSET_REGISTER)?, 0)
            },
            Step::word(Action::Start, control, ENABLE),
            Step::word(Action::Feed, refresh, 0),
        ];
        let mut watchdog = Self {
            // It counts down twice, and only the second signal restarts the machine.
            counts_in_1000_seconds: ticks_per_second.saturating_mul(500),
            most_count: u32::MAX,
            ..Self::NONE
        };
        watchdog.steps[..steps.len()].copy_from_slice(&steps);
        ((refresh | control) % 4 == 0).then_some(watchdog)
    }
}

fn step(action: Action, entry: &[u8; 24]) -> Option<Step> {
    const READ_VALUE: u8 = 0;
    const WRITE_VALUE: u8 = 2;
    const WRITE_COUNTDOWN: u8 = 3;
    const PRESERVE_REGISTER: u8 = 0x80;
    let [_, instruction, _, _, space, _, shift, access @ 1..=3, ..] = *entry else {
        return None;
    };
    let (bytes, address) = (1 << (access - 1), address(entry, 8)?);
    let is_reachable = match space {
        MEMORY => address.is_multiple_of(bytes.into()),
        PORT => address <= u16::MAX.into(),
        _ => false,
    };
    let takes_count = match (action, instruction & !PRESERVE_REGISTER) {
        (Action::Ask, READ_VALUE) | (Action::Start | Action::Feed, WRITE_VALUE) => false,
        (Action::Start | Action::Feed, WRITE_COUNTDOWN) => true,
        _ => return None,
    };
    (is_reachable && shift < 32).then_some(Step {
        action,
        is_port: space == PORT,
        bytes,
        preserves: instruction & PRESERVE_REGISTER != 0,
        address,
        takes_count,
        shift,
        value: word(entry, 16)?,
        mask: word(entry, 20)?,
    })
}
