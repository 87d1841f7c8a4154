//! How far a replay has got through its records, and what the card had said by then.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::interface::is_link_query;
use crate::report::{Command, Dump, Entry, Record, Register, Reply, reply_to};

/// How far the clock moves each time that it is read.
const TICK: Duration = Duration::from_micros(100);

pub(super) struct Timeline {
    records: Vec<Record>,
    /// The records before this index have happened.
    passed: usize,
    /// The commands, events and calls on the board that have been played.
    played: BTreeSet<usize>,
    /// The record that each register was last read from.
    last_read: BTreeMap<Register, usize>,
    last_command: Option<usize>,
    now: Duration,
}

/// Whether two commands ask the same. Their mailboxes may differ, as keys and addresses do.
fn ask_the_same(one: &Command, other: &Command) -> bool {
    // On mlx5 an object's number and a count of pages are in the input's first 16 bytes.
    let is_mlx5 = !one.input.is_empty() && one.output_len > 0;
    (one.opcode, one.op_mod, one.modifier) == (other.opcode, other.op_mod, other.modifier)
        && (!is_mlx5 || one.input.get(..16) == other.input.get(..16))
}

impl Timeline {
    pub(super) fn new(records: Vec<Record>) -> Self {
        Self {
            records,
            passed: 0,
            played: BTreeSet::new(),
            last_read: BTreeMap::new(),
            last_command: None,
            now: Duration::ZERO,
        }
    }

    pub(super) fn entries(&self) -> impl DoubleEndedIterator<Item = (usize, &Entry)> {
        self.records.iter().map(|record| &record.entry).enumerate()
    }

    pub(super) fn tick(&mut self) -> Duration {
        self.now += TICK;
        self.now
    }

    /// How long ago the last record was made.
    pub(super) fn time_past_the_end(&self) -> Duration {
        let end = self.records.last().map_or(0, |record| record.us);
        self.now.saturating_sub(Duration::from_micros(end))
    }

    pub(super) fn has_passed_every_command(&self) -> bool {
        let mut rest = self.records[self.passed..].iter();
        !rest.any(|record| matches!(record.entry, Entry::Command(_)))
    }

    /// The driver has got as far as this record.
    pub(super) fn pass(&mut self, index: usize) {
        self.passed = self.passed.max(index + 1);
        self.now = self.now.max(Duration::from_micros(self.records[index].us));
    }

    /// The next record that waits for the driver. What the card did before it can be seen by now.
    pub(super) fn horizon(&self) -> usize {
        let waits = |record: &Record| {
            matches!(
                record.entry,
                Entry::Command(_) | Entry::Reply(_) | Entry::Reset { .. }
            )
        };
        let ahead = &self.records[self.passed..];
        self.passed + ahead.iter().position(waits).unwrap_or(ahead.len())
    }

    /// Plays the first record of its kind that has not been played.
    pub(super) fn play(&mut self, is_wanted: impl Fn(&Entry) -> bool) -> Option<(usize, &Entry)> {
        let is_next =
            |&(at, entry): &(usize, &Entry)| is_wanted(entry) && !self.played.contains(&at);
        let (at, _) = self.entries().find(is_next)?;
        self.played.insert(at);
        self.pass(at);
        Some((at, &self.records[at].entry))
    }

    /// The recorded command that `command` stands for: the first that asks the same, and has not
    /// been played. A query of the link stands for as long as it was repeated, or if it is the last.
    pub(super) fn play_command(&mut self, command: &Command) -> Option<usize> {
        let is_same =
            |entry: &Entry| matches!(entry, Entry::Command(it) if ask_the_same(command, it));
        let query = (self.last_command)
            .filter(|&at| is_link_query(command) && is_same(&self.records[at].entry));
        if query.is_some_and(|at| self.now < self.repeated_until(at)) {
            return query;
        }
        self.last_command = self.play(is_same).map(|(at, _)| at).or(query);
        self.last_command
    }

    fn repeated_until(&self, command: usize) -> Duration {
        match self.records.get(command + 2) {
            Some(Record {
                us,
                entry: Entry::Repeated { .. },
            }) => Duration::from_micros(*us),
            _ => Duration::ZERO,
        }
    }

    pub(super) fn reply_to(&self, command: usize) -> Option<(usize, &Reply)> {
        reply_to(&self.records, command)
    }

    /// The events that the card has raised since the last call.
    pub(super) fn take_events(&mut self) -> Vec<Dump> {
        let so_far = self.records[..self.horizon()].iter().enumerate();
        let events = so_far.filter_map(|(at, record)| match &record.entry {
            Entry::Event(event) if self.played.insert(at) => Some(event.clone()),
            _ => None,
        });
        events.collect()
    }

    /// Each read gives the next value that the register was seen to have, up to the horizon.
    pub(super) fn read(&mut self, wanted: Register) -> u32 {
        let so_far = self.records[..self.horizon()].iter().enumerate();
        let mut values = so_far.filter_map(|(at, record)| match record.entry {
            Entry::Read { register, value } if register == wanted => Some((at, value)),
            _ => None,
        });
        let unread = self.last_read.get(&wanted).map_or(0, |at| at + 1);
        let next = values
            .clone()
            .find(|&(at, _)| at >= unread.max(self.passed));
        let Some((at, value)) = next.or_else(|| values.next_back()) else {
            return 0;
        };
        self.last_read.insert(wanted, at);
        value
    }
}
