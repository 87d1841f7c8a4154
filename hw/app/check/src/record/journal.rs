//! Turning what happens into the lines of a report.

use std::io::{self, Write};
use std::time::Duration;

use serde::Serialize;

use super::identity::StandIns;
use crate::interface::is_link_query;
use crate::report::{Command, Entry, Header, Record, Report};

/// How long a repeated query may go unanswered before it is written after all.
const MOST_HELD_US: u64 = 100_000;

pub(super) struct Journal {
    /// Gone once a write has failed, so that the file has no gap.
    out: Option<Box<dyn Write + Send>>,
    write_error: Option<io::Error>,
    report: Option<Report>,
    stand_ins: StandIns,
    start: Duration,
    /// When the driver last read the clock.
    us: u64,
    /// How often the last query of the link has been repeated, and when last.
    repeats: Option<(u32, u64)>,
    /// A repeat of it that has no reply yet, and when it was sent.
    held: Option<(Command, u64)>,
}

impl Journal {
    pub(super) fn new(out: Box<dyn Write + Send>) -> Self {
        Self {
            out: Some(out),
            write_error: None,
            report: None,
            stand_ins: StandIns::default(),
            start: Duration::ZERO,
            us: 0,
            repeats: None,
            held: None,
        }
    }

    pub(super) fn start(&mut self, header: Header, now: Duration) {
        assert!(self.report.is_none(), "a recorder makes one report");
        self.write_line(&header, true);
        let records = Vec::new();
        (self.report, self.start) = (Some(Report { header, records }), now);
    }

    pub(super) fn report(&self) -> Option<&Report> {
        self.report.as_ref()
    }

    pub(super) fn take_write_error(&mut self) -> Option<io::Error> {
        self.write_error.take()
    }

    pub(super) fn set_time(&mut self, now: Duration) {
        self.us = now.saturating_sub(self.start).as_micros() as u64;
        if (self.held.as_ref()).is_some_and(|(_, sent)| self.us > sent + MOST_HELD_US) {
            self.catch_up();
        }
    }

    /// A wait for the link is thousands of equal queries and replies, so those are only counted.
    pub(super) fn add(&mut self, mut entry: Entry) {
        let Some(report) = &self.report else { return };
        self.stand_ins.disguise(&mut entry);
        let last = report
            .records
            .last_chunk()
            .map(|two: &[_; 2]| two.each_ref().map(|r| &r.entry));
        match (entry, last, &self.held) {
            (Entry::Command(command), Some([Entry::Command(before), Entry::Reply(_)]), None)
                if is_link_query(&command) && command == *before =>
            {
                self.held = Some((command, self.us));
            }
            (Entry::Reply(reply), Some([_, Entry::Reply(before)]), &Some((_, sent)))
                if reply == *before =>
            {
                let times = self.repeats.map_or(1, |(times, _)| times + 1);
                (self.repeats, self.held) = (Some((times, sent)), None);
            }
            (entry, ..) => {
                self.catch_up();
                self.write(self.us, entry);
            }
        }
    }

    fn catch_up(&mut self) {
        if let Some((times, us)) = self.repeats.take() {
            self.write(us, Entry::Repeated { times });
        }
        if let Some((command, us)) = self.held.take() {
            self.write(us, Entry::Command(command));
        }
    }

    fn write(&mut self, us: u64, entry: Entry) {
        // What comes next may take the whole machine down.
        let must_last = matches!(
            entry,
            Entry::Command(_) | Entry::Connected { .. } | Entry::Health(_) | Entry::End(_)
        );
        let record = Record { us, entry };
        self.write_line(&record, must_last);
        if let Some(report) = &mut self.report {
            report.records.push(record);
        }
    }

    fn write_line(&mut self, value: &impl Serialize, must_last: bool) {
        let Some(out) = &mut self.out else { return };
        let mut line = serde_json::to_vec(value).expect("every key is a string");
        line.push(b'\n');
        let written = out.write_all(&line);
        if let Err(error) = written.and_then(|()| if must_last { out.flush() } else { Ok(()) }) {
            (self.out, self.write_error) = (None, Some(error));
        }
    }
}
