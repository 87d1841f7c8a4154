//! A card's queue pairs, indexed so that no command, packet or timer need look at them all.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::objects::Objects;
use crate::violation::Violation;

/// A barrier does not say which ring it is for, and a receive has no doorbell, so both are found by
/// looking. This is how many queue pairs one look takes in.
const MOST_WATCHED: usize = 128;

/// What a queue pair has or refers to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Use {
    Cq(u32),
    Srq(u32),
    Pd(u32),
    Uar(u32),
    /// A place in mlx4's table of contexts.
    Context(u32),
    Qp1,
}

/// All that a queue pair is found by, but for its number.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct IndexKeys {
    pub(crate) deadline: Option<Duration>,
    pub(crate) has_failed: bool,
    pub(crate) uses: [Option<Use>; 6],
}

pub(crate) trait Pair {
    fn index_keys(&self) -> IndexKeys;

    /// Says whether it is shown the driver's barriers from now on.
    fn set_watched(&mut self, is_watched: bool);
}

/// Numbers that take turns.
#[derive(Default)]
struct RoundRobin {
    members: BTreeSet<u32>,
    last: u32,
}

impl RoundRobin {
    fn turn(&mut self) -> Option<u32> {
        let later = self.members.range(self.last + 1..).next();
        self.last = *later.or(self.members.first())?;
        Some(self.last)
    }
}

pub(crate) struct QpTable<Q> {
    live: Objects<Q>,
    indexed: BTreeMap<u32, IndexKeys>,
    /// The one that may have changed since it was indexed.
    lent: Option<u32>,
    deadlines: BTreeSet<(Duration, u32)>,
    users: BTreeSet<(Use, u32)>,
    failed: RoundRobin,
    /// Those that a congested wire may be holding up.
    maybe_blocked: RoundRobin,
    watched: BTreeSet<u32>,
    chance: fastrand::Rng,
    visits: Cell<u64>,
}

impl<Q: Pair> QpTable<Q> {
    pub(crate) fn new() -> Self {
        Self {
            live: Objects::new("QP"),
            indexed: BTreeMap::new(),
            lent: None,
            deadlines: BTreeSet::new(),
            users: BTreeSet::new(),
            failed: RoundRobin::default(),
            maybe_blocked: RoundRobin::default(),
            watched: BTreeSet::new(),
            chance: fastrand::Rng::with_seed(0),
            visits: Cell::new(0),
        }
    }

    pub(crate) fn insert(&mut self, qpn: u32, pair: Q) -> Result<&mut Q, Violation> {
        self.live.insert(qpn, pair)?;
        self.get_mut(qpn)
    }

    pub(crate) fn remove(&mut self, qpn: u32) -> Result<(), Violation> {
        self.live.remove(qpn, None)?;
        self.reindex(qpn);
        self.maybe_blocked.members.remove(&qpn);
        self.watched.remove(&qpn);
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.live.len()
    }

    /// How often any one of them has been looked at.
    pub(crate) fn visits(&self) -> u64 {
        self.visits.get()
    }

    fn visit(&self) {
        self.visits.update(|visits| visits + 1);
    }

    /// For a report on the card, which is not part of its work.
    pub(crate) fn values_uncounted(&self) -> impl Iterator<Item = &Q> {
        self.live.values()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &Q)> {
        self.live.iter().inspect(|_| self.visit())
    }

    pub(crate) fn get(&self, qpn: u32) -> Result<&Q, Violation> {
        self.visit();
        self.live.get(qpn)
    }

    /// For a command, a doorbell or a packet, which make it one of the watched.
    pub(crate) fn get_mut(&mut self, qpn: u32) -> Result<&mut Q, Violation> {
        self.live.get_mut(qpn)?.set_watched(true);
        if !self.watched.contains(&qpn) && self.watched.len() == MOST_WATCHED {
            // By chance, since using more of them in turn would defeat any order.
            let place = self.chance.usize(..MOST_WATCHED);
            if let Some(&other) = self.watched.iter().nth(place) {
                self.watched.remove(&other);
                self.live.get_mut(other)?.set_watched(false);
            }
        }
        self.watched.insert(qpn);
        self.lend(qpn)
    }

    fn lend(&mut self, qpn: u32) -> Result<&mut Q, Violation> {
        self.reindex_lent();
        self.visit();
        self.lent = Some(qpn);
        self.maybe_blocked.members.insert(qpn);
        self.live.get_mut(qpn)
    }

    fn reindex_lent(&mut self) {
        if let Some(qpn) = self.lent.take() {
            self.reindex(qpn);
        }
    }

    fn reindex(&mut self, qpn: u32) {
        let new = self.live.get(qpn).ok().map(Q::index_keys);
        let old = match new {
            Some(new) => self.indexed.insert(qpn, new),
            None => self.indexed.remove(&qpn),
        };
        let [old, new] = [old, new].map(Option::unwrap_or_default);
        if old.deadline != new.deadline {
            old.deadline.map(|due| self.deadlines.remove(&(due, qpn)));
            self.deadlines.extend(new.deadline.map(|due| (due, qpn)));
        }
        if old.uses != new.uses {
            for used in old.uses.into_iter().flatten() {
                self.users.remove(&(used, qpn));
            }
            (self.users).extend(new.uses.into_iter().flatten().map(|used| (used, qpn)));
        }
        match new.has_failed {
            true => self.failed.members.insert(qpn),
            false => self.failed.members.remove(&qpn),
        };
    }

    /// The lowest that has this use.
    pub(crate) fn find(&mut self, used: Use) -> Option<u32> {
        self.reindex_lent();
        let (_, qpn) = self.users.range((used, 0)..=(used, u32::MAX)).next()?;
        Some(*qpn)
    }

    /// Names the lowest that has this use.
    pub(crate) fn user(&mut self, used: Use) -> Option<String> {
        self.find(used).map(|qpn| format!("QP {qpn:#x}"))
    }

    pub(crate) fn next_deadline(&mut self) -> Option<Duration> {
        self.reindex_lent();
        self.deadlines.first().map(|&(due, _)| due)
    }

    /// Runs those whose deadline has come, and those that have failed, in case they have been given
    /// a receive to flush.
    pub(crate) fn run_due(&mut self, now: Duration, mut run: impl FnMut(&mut Q)) {
        self.reindex_lent();
        let timed_out = self.deadlines.range(..=(now, u32::MAX));
        let mut due = BTreeSet::from_iter(timed_out.map(|&(_, qpn)| qpn));
        let turns = self.failed.members.len().min(MOST_WATCHED);
        due.extend((0..turns).filter_map(|_| self.failed.turn()));
        for qpn in due {
            if let Ok(pair) = self.lend(qpn) {
                run(pair);
            }
        }
    }

    /// Gives each that may have been held up its turn, until `run` says that the wire is full again.
    pub(crate) fn resume(&mut self, mut run: impl FnMut(&mut Q) -> bool) {
        while let Some(qpn) = self.maybe_blocked.turn() {
            if self.lend(qpn).is_ok_and(&mut run) {
                return;
            }
            self.maybe_blocked.members.remove(&qpn);
        }
    }

    /// For a barrier, which changes no [`IndexKeys`].
    pub(crate) fn show_watched(&mut self, mut show: impl FnMut(&mut Q)) {
        for &qpn in &self.watched {
            self.visits.update(|visits| visits + 1);
            if let Ok(pair) = self.live.get_mut(qpn) {
                show(pair);
            }
        }
    }
}
