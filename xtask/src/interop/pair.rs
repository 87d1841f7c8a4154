//! Two booted guests, on which a row runs its scripts.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bluebell_model::{Profile, Server};

use super::kernel_log;
use crate::linux::lab::{Event, Lab, Plan, Side};
use crate::rows::Rows;

/// How long a script gets to say its last words once the other has failed.
const GRACE: Duration = Duration::from_secs(3);
const LOG_LINES: usize = 20;
/// Over five times what the slowest row takes on an idle machine.
const DEADLINE: Duration = Duration::from_secs(300);

pub(super) type Check = fn(&mut Pair) -> Result<()>;

/// The machines that some rows share. They are booted for the first, and again after a failure.
pub(super) struct SharedBoot<'a> {
    pair: Option<Pair<'a>>,
    /// What fails a row when the guest's kernel logs it.
    trouble: &'a [&'a str],
}

impl<'a> SharedBoot<'a> {
    pub(super) fn new(trouble: &'a [&'a str]) -> Self {
        Self {
            pair: None,
            trouble,
        }
    }

    pub(super) fn row(
        &mut self,
        rows: &mut Rows,
        name: &str,
        check: Check,
        boot: impl FnOnce() -> Result<Pair<'a>>,
    ) -> Result<()> {
        if !rows.wants(name) {
            return Ok(());
        }
        let pair = self.pair.take().map_or_else(boot, Ok);
        let start = Instant::now();
        let outcome = pair.and_then(|pair| pair.judge(check, self.trouble));
        rows.record(name, start, &outcome.map(|pair| self.pair = Some(pair)))
    }
}

pub(crate) struct Pair<'a> {
    pub(crate) lab: Lab,
    /// The card that is being tested. With none, both guests have Soft-RoCE.
    pub(super) profile: Option<&'a Profile>,
    /// When the row's time is up.
    pub(super) deadline: Instant,
    /// The lines of the guest's kernel log that a row has accounted for.
    pub(super) expected_warnings: Vec<String>,
}

impl<'a> Pair<'a> {
    /// Boots the machines, and gives each guest the shell functions that the rows share.
    pub(crate) fn boot(plan: &Plan, profile: Option<&'a Profile>) -> Result<Self> {
        let mut pair = Self {
            lab: Lab::boot(plan)?,
            profile,
            deadline: Instant::now() + DEADLINE,
            expected_warnings: Vec::new(),
        };
        for side in pair.lab.sides() {
            pair.define_functions(side)?;
        }
        Ok(pair)
    }

    pub(crate) fn renew_deadline(&mut self) {
        self.deadline = Instant::now() + DEADLINE;
    }

    pub(super) fn card(&self) -> Result<(&Profile, &Server)> {
        let server = self.lab.card.as_ref().map(|card| &card.server);
        self.profile.zip(server).context("the guest has no card")
    }

    /// Runs a row, and gives the machines back if it passes in time, with no violation and no
    /// unexpected line of `trouble` in the guest's kernel log.
    fn judge(mut self, check: Check, trouble: &[&str]) -> Result<Self> {
        self.renew_deadline();
        let outcome = check(&mut self).and_then(|()| {
            let log = self.lab.log(Side::Guest)?;
            let trouble = kernel_log::troubles(&log, trouble)
                .find(|line| !self.expected_warnings.iter().any(|known| known == line));
            ensure!(trouble.is_none(), "Linux logged {trouble:?}");
            ensure!(self.lab.violations().is_empty(), "a rule was broken");
            Ok(())
        });
        let Err(error) = outcome else {
            return Ok(self);
        };
        let kernels = (self.lab.sides()).map(|side| self.lab.log_end(side, LOG_LINES));
        let mut logs = kernels.collect::<Result<Vec<_>>>()?;
        logs.extend(self.lab.appliances().map(|it| it.log_end(LOG_LINES)));
        Err(anyhow!(
            "{error:#}\n{}{}",
            logs.join("\n"),
            self.lab.violations()
        ))
    }

    /// Excuses what Linux logs during `check`, but for a call trace and lines with `unexpected` words.
    pub(super) fn expecting_trouble(
        &mut self,
        unexpected: &[&str],
        check: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let earlier = self.lab.log(Side::Guest)?.lines().count();
        check(self)?;
        let log = self.lab.log(Side::Guest)?;
        for line in log.lines().skip(earlier) {
            let mut unexpected = unexpected.iter().chain(&["Call Trace"]);
            ensure!(
                !unexpected.any(|words| line.contains(words)),
                "Linux logged {line:?}"
            );
            self.expected_warnings.push(line.into());
        }
        Ok(())
    }

    /// Runs a script that must succeed, and returns its output.
    pub(crate) fn run(&mut self, side: Side, script: &str) -> Result<String> {
        self.together([(side, script)]).map(|[output]| output)
    }

    /// Runs a script on each of these sides at once. Every command in them must succeed.
    pub(super) fn together<const N: usize>(
        &mut self,
        scripts: [(Side, &str); N],
    ) -> Result<[String; N]> {
        for (side, script) in scripts {
            let script = format!("exec 2>&1; set -e\n{script}");
            self.lab.start(side, script.as_bytes())?;
        }
        let mut outputs = [Vec::new(), Vec::new()];
        let mut end = self.deadline;
        let statuses = loop {
            let statuses = scripts.map(|(side, _)| self.lab.status(side));
            if statuses.iter().all(Option::is_some) || Instant::now() > end {
                break statuses;
            }
            if statuses.iter().flatten().any(|&status| status != 0) {
                end = end.min(Instant::now() + GRACE);
            }
            if let Some(Event::Stdout(side, bytes)) = self.lab.next_event()? {
                outputs[side as usize].extend(bytes);
            }
        };
        let output = |side: Side| String::from_utf8_lossy(&outputs[side as usize]).into_owned();
        if statuses != [Some(0); N] {
            let accounts = scripts
                .iter()
                .zip(statuses)
                .map(|((side, script), status)| {
                    let ending = status.map_or("did not end".into(), |s| format!("ended with {s}"));
                    let (name, script) = (
                        side.name(),
                        Vec::from_iter(script.lines().take(3)).join("; "),
                    );
                    format!("On the {name}, `{script}` {ending}:\n{}", output(*side))
                });
            bail!(accounts.collect::<Vec<_>>().join("\n"));
        }
        Ok(scripts.map(|(side, _)| output(side)))
    }
}

/// Fails unless `output` has `words` in a row, however they are spaced.
pub(super) fn expect(output: &str, words: &str) -> Result<()> {
    let spaced = |text: &str| format!(" {} ", Vec::from_iter(text.split_whitespace()).join(" "));
    ensure!(
        spaced(output).contains(&spaced(words)),
        "expected {words:?} in:\n{output}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_matched_whole() {
        let output = "\tmax_qp:\t\t262144\n";
        assert!(expect(output, "max_qp: 262144").is_ok());
        assert!(expect(output, "max_qp: 26214").is_err());
        assert!(expect(output, "qp: 262144").is_err());
    }
}
