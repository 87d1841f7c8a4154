//! Two booted guests, on which a row runs its scripts.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use bluebell_model::{Profile, Server};

use crate::linux::lab::{Event, Lab, Side};

/// How long a script gets to say its last words once the other has failed.
const GRACE: Duration = Duration::from_secs(3);
const LOG_LINES: usize = 20;

pub(super) struct Pair<'a> {
    pub(super) lab: Lab,
    /// The guest's card. With none, both have Soft-RoCE.
    pub(super) profile: Option<&'a Profile>,
    /// When the row's time is up.
    pub(super) deadline: Instant,
    /// The lines of the guest's kernel log that a row has accounted for.
    pub(super) expected_warnings: Vec<String>,
}

impl Pair<'_> {
    pub(super) fn card(&self) -> Result<(&Profile, &Server)> {
        let server = self.lab.card.as_ref().map(|card| &card.server);
        self.profile.zip(server).context("the guest has no card")
    }

    /// Runs a row, and gives the machines back if it passes in `time`, with no violation and no
    /// unexpected line of `trouble` in the guest's kernel log.
    pub(super) fn judge(
        mut self,
        check: fn(&mut Pair) -> Result<()>,
        time: Duration,
        trouble: &[&str],
    ) -> Result<Self> {
        self.deadline = Instant::now() + time;
        let outcome = check(&mut self).and_then(|()| {
            let log = self.lab.log(Side::Guest)?;
            let trouble = (log.lines())
                .filter(|line| trouble.iter().any(|words| line.contains(words)))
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
        logs.extend(self.lab.appliance.iter().map(|it| it.log_end(LOG_LINES)));
        Err(anyhow!(
            "{error:#}\n{}{}",
            logs.join("\n"),
            self.lab.violations()
        ))
    }

    /// Runs a script that must succeed, and returns its output.
    pub(super) fn run(&mut self, side: Side, script: &str) -> Result<String> {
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
            if let Some(Event::Stdout(side, bytes)) = self.lab.next()? {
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
