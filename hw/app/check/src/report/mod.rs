//! The report: what the driver asked of a card, what the card said, and how the check ended.
//!
//! A file holds a [`Header`] and then [`Record`]s, each a JSON object on a line of its own.

mod dump;
mod file;
mod number;
mod options;
mod read;
mod record;

pub use dump::Dump;
pub use file::ReportFile;
pub use options::Options;
pub use read::ReadError;
pub use record::{Command, Ending, Entry, Header, Opened, Record, Register, Reply};

use serde_json::Value;

/// The format that this release writes and reads.
pub const FORMAT: u32 = 1;

/// All that a check recorded. It holds none of the card's own MAC addresses and GUIDs.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// The card, and what was asked of it.
    pub header: Header,
    /// What happened, in order.
    pub records: Vec<Record>,
}

impl Report {
    /// What happened, without the times.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.records.iter().map(|record| &record.entry)
    }

    /// Each command, with its reply if it got one.
    pub fn exchanges(&self) -> impl DoubleEndedIterator<Item = (&Command, Option<&Reply>)> {
        let records = self.records.iter().enumerate();
        records.filter_map(|(at, record)| match &record.entry {
            Entry::Command(command) => {
                let reply = reply_to(&self.records, at);
                Some((command, reply.map(|(_, reply)| reply)))
            }
            _ => None,
        })
    }

    /// What the card said of itself, if it came up.
    pub fn opened(&self) -> Option<&Opened> {
        self.entries().find_map(|entry| match entry {
            Entry::Opened(card) => Some(card),
            _ => None,
        })
    }

    /// What the requested queue pair was granted, or why it was refused.
    pub fn sizing(&self) -> Option<&Value> {
        self.entries().find_map(|entry| match entry {
            Entry::Sizing(answer) => Some(answer),
            _ => None,
        })
    }

    /// Whether the link was up, if the check got as far as sending.
    pub fn link(&self) -> Option<bool> {
        self.entries().find_map(|entry| match entry {
            Entry::Connected { link } => Some(*link),
            _ => None,
        })
    }

    /// How the check ended. `None` if it was killed.
    pub fn ending(&self) -> Option<&Ending> {
        self.entries().find_map(|entry| match entry {
            Entry::End(ending) => Some(ending),
            _ => None,
        })
    }
}

/// The reply to the command at index `at`, and its own index.
pub(crate) fn reply_to(records: &[Record], at: usize) -> Option<(usize, &Reply)> {
    let Entry::Command(Command { slot, .. }) = records[at].entry else {
        return None;
    };
    for (index, record) in records.iter().enumerate().skip(at + 1) {
        match &record.entry {
            Entry::Reply(reply) if reply.slot == slot => return Some((index, reply)),
            Entry::Command(next) if next.slot == slot => break,
            _ => {}
        }
    }
    None
}
