//! Running the driver against what a card once said.

mod card;
mod memory;
mod timeline;

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use regex_lite::Regex;
use serde_json::Value;

pub use card::{Activity, Card, Sent, Window};

use crate::report::{Ending, Entry, Report};
use crate::{Progress, Recorder, check};

/// What a replay found to be as the report has it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reproduced {
    /// Everything up to the first data: bring-up, the limits, the grant, the link and the connection.
    UpToTheData,
    /// The failure, in these words.
    Failure(String),
    /// All that a check did before it was interrupted or killed.
    UpToTheCut {
        /// The command that was with the card.
        unanswered: Option<String>,
    },
}

impl fmt::Display for Reproduced {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const CUT: &str = "the replay got as far as the check had when it was stopped";
        match self {
            Self::UpToTheData => {
                f.write_str("the replay got as far as sending data, as the check did")
            }
            Self::Failure(cause) => write!(f, "the replay failed as the check did: {cause}"),
            Self::UpToTheCut { unanswered: None } => f.write_str(CUT),
            Self::UpToTheCut {
                unanswered: Some(command),
            } => write!(f, "{CUT}, with {command} unanswered"),
        }
    }
}

/// How a replay differed from its report.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Divergence(String);

impl Report {
    /// Runs the check again, on a [`Card`] that says what this one said, and compares the two.
    ///
    /// It stops before the first data, since a report holds no work requests or completions.
    pub fn replay(&self) -> Result<Reproduced, Divergence> {
        let card = Card::new(self.header.device_id, self.records.clone());
        let is_cut = matches!(self.ending(), None | Some(Ending::Interrupted));
        let (is_connected, has_caught_up) = (Cell::new(false), Cell::new(false));
        let progress = |progress: Progress<'_>| {
            if let Progress::Reached(Entry::Connected { .. }) = progress {
                is_connected.set(true);
            }
        };
        let is_over = || {
            let is_past_the_cut = is_cut && card.time_past_the_end() > Duration::from_secs(1);
            has_caught_up.set(is_past_the_cut && card.has_passed_every_command());
            is_connected.get() || has_caught_up.get()
        };
        let (memory, options) = (memory::like_that_of(self)?, &self.header.options);
        let again = check(
            card.clone(),
            memory,
            options,
            &Recorder::default(),
            progress,
            is_over,
        );

        let reproduced = match (self.link(), self.ending(), again.ending()) {
            (Some(_), ..) if again.link() == self.link() => Some(Reproduced::UpToTheData),
            (Some(_), ..) => None,
            // If the cut fell after the last command, the replay goes on to an ending of its own.
            _ if is_cut && (has_caught_up.get() || self.has_the_commands_of(&again)) => {
                let unanswered = self.exchanges().rfind(|(_, reply)| reply.is_none());
                let unanswered = unanswered.map(|(command, _)| command.name.clone());
                Some(Reproduced::UpToTheCut { unanswered })
            }
            (None, Some(then), Some(now)) if !is_cut && timeless(then) == timeless(now) => {
                Some(Reproduced::Failure(then.to_string()))
            }
            _ => None,
        };
        let reproduced = reproduced.ok_or_else(|| self.other_ending(&again, &card))?;
        let limits = |report: &Self| report.opened().map(|card| card.limits.clone());
        same("limits", limits(self), limits(&again))?;
        same("grant", grant(self), grant(&again))?;
        Ok(reproduced)
    }

    fn has_the_commands_of(&self, other: &Self) -> bool {
        let opcodes = |report: &Self| Vec::from_iter(report.exchanges().map(|it| it.0.opcode));
        opcodes(self) == opcodes(other)
    }

    fn other_ending(&self, again: &Self, card: &Card) -> Divergence {
        let describe = |report: &Self| match (report.link(), report.ending()) {
            (Some(true), _) => "it got as far as sending data".to_owned(),
            (Some(false), _) => "it got as far as sending data, with no link".to_owned(),
            (None, Some(ending)) => ending.to_string(),
            (None, None) => "it was killed".to_owned(),
        };
        let (then, now) = (describe(self), describe(again));
        let mut text =
            format!("the replay ended otherwise\n  the check: {then}\n  the replay: {now}");
        let sent = card.activity().sent;
        if let Some(Sent { command, .. }) = sent.iter().find(|sent| sent.record.is_none()) {
            text += &format!(
                "\n  the driver sent a {} that the report does not have",
                command.name
            );
        }
        Divergence(text)
    }
}

/// How long a wait lasted is the one thing that a replay does not repeat exactly.
fn timeless(ending: &Ending) -> String {
    let wait = Regex::new(r"after \d+ ms").expect("it is valid");
    wait.replace_all(&ending.to_string(), "").into_owned()
}

fn grant(report: &Report) -> Option<Value> {
    let answer = report.sizing()?;
    Some(
        ["tried", "send", "recv", "cq", "cause"]
            .map(|key| answer[key].clone())
            .into(),
    )
}

/// The replay may have got further than a check that was cut short.
fn same(what: &str, then: Option<Value>, now: Option<Value>) -> Result<(), Divergence> {
    match (then, now.unwrap_or_default()) {
        (Some(then), now) if then != now => Err(Divergence(format!(
            "the replay differs in its {what}\n  the check: {then}\n  the replay: {now}"
        ))),
        _ => Ok(()),
    }
}
