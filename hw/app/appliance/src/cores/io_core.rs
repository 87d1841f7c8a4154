//! One core's loop over its poll groups.

use core::marker::PhantomData;

use bluebell::block::Disk;
use bluebell::nvmf::{BusyStreak, Turn};
use bluebell::{Array, Driver, nvmf, srp};

use super::totals::Totals;
use crate::Machine;

/// How often a core feeds the watchdog, and sees whether it has fallen quiet.
const LOOKS_PER_SECOND: u64 = 8;

pub(crate) enum Group<'d, D: Driver, B: Disk> {
    Srp(srp::PollGroup<'d, D, B>),
    Nvme(nvmf::PollGroup<'d, D, B>),
}

/// One core's. They are in pages of their own, so they share no cache line with another core's.
pub(crate) type Groups<'d, D, B> = Array<Option<Group<'d, D, B>>>;

/// It lives on its core's stack, for one life of the card.
pub(crate) struct IoCore<'d, M: Machine, D: Driver, B: Disk> {
    number: u32,
    groups: Groups<'d, D, B>,
    totals: Totals,
    next_look: u64,
    machine: PhantomData<M>,
}

impl<'d, M: Machine, D: Driver, B: Disk> IoCore<'d, M, D, B> {
    pub(crate) fn new(number: u32, groups: Groups<'d, D, B>) -> Self {
        Self {
            number,
            groups,
            totals: Totals::default(),
            next_look: 0,
            machine: PhantomData,
        }
    }

    /// Serves until a target stops.
    pub(crate) fn run(mut self) {
        while self.serve() != Turn::Stopped {
            M::pause();
        }
    }

    /// Takes turns until one finds nothing to do, or enough have been busy. Returns the last.
    #[inline(never)]
    pub(crate) fn serve(&mut self) -> Turn {
        let start = M::ticks();
        let (mut busy_turns, mut end) = (0, start);
        let mut streak = BusyStreak::default();
        let last = loop {
            let turn = turn(&mut self.groups);
            if turn == Turn::Busy {
                (busy_turns, end) = (busy_turns + 1, M::ticks());
            }
            if streak.is_control_due(turn) {
                break turn;
            }
        };
        if busy_turns > 0 {
            self.totals.add(busy_turns, start..end);
        }
        if end >= self.next_look {
            self.look_around(end);
        }
        last
    }

    #[cold]
    fn look_around(&mut self, now: u64) {
        let second = M::ticks_per_second();
        self.next_look = now + second / LOOKS_PER_SECOND;
        M::keep_alive();
        if (self.totals).has_fallen_quiet(self.commands(), now.saturating_sub(second)) {
            self.log_totals();
        }
    }

    fn commands(&self) -> u64 {
        let commands = |group: &Group<'d, D, B>| match group {
            Group::Srp(group) => group.commands(),
            Group::Nvme(group) => group.commands(),
        };
        self.groups.iter().flatten().map(commands).sum()
    }

    fn log_totals(&self) {
        log!(
            info,
            "core {}: {} commands in {} busy turns, {} ns",
            self.number,
            self.commands(),
            self.totals.busy_turns(),
            self.totals.busy_nanoseconds(M::ticks_per_second())
        );
    }
}

impl<M: Machine, D: Driver, B: Disk> Drop for IoCore<'_, M, D, B> {
    fn drop(&mut self) {
        self.log_totals();
    }
}

#[inline(always)]
fn turn<D: Driver, B: Disk>(groups: &mut [Option<Group<'_, D, B>>]) -> Turn {
    let mut all = Turn::Idle;
    for group in groups {
        let turn = match group {
            Some(Group::Srp(group)) => group.poll(),
            Some(Group::Nvme(group)) => group.poll(),
            None => Turn::Idle,
        };
        match turn {
            Turn::Idle => {}
            Turn::Busy => all = turn,
            Turn::Stopped => return turn,
        }
    }
    all
}
