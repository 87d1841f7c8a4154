//! Runs rows in one boot, until one of them fails and leaves the guests in an unknown state.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use bluebell_model::{Profile, Usage};
use bluebell_plan::config::speaks_v2;

use super::pair::Pair;
use super::{kernel_log, srp, verbs};
use crate::linux::lab::{Plan, Side};
use crate::rows::Rows;

/// Over ten times what the slowest row takes on an idle machine.
const DEADLINE: Duration = Duration::from_secs(180);
const LOG_LINES: usize = 20;
pub(super) const NOT_A_CARD: &str = "it needs the model";
pub(super) const ONLY_V1: &str = "it needs RoCE v2";

pub(super) struct Boots<'a> {
    rows: &'a mut Rows,
    profile: Option<&'a Profile>,
    /// The guests, or why they would not boot. None are running at first, or after a failure.
    pair: Option<Result<Pair<'a>, ()>>,
    usage: Usage,
    /// From the guest's kernel, in the boots that have ended.
    warnings: Vec<String>,
}

impl<'a> Boots<'a> {
    pub(super) fn new(rows: &'a mut Rows, profile: Option<&'a Profile>) -> Self {
        Self {
            rows,
            profile,
            pair: None,
            usage: Usage::default(),
            warnings: Vec::new(),
        }
    }

    fn full_name(&self, name: &str) -> String {
        let card = self.profile.map(|profile| format!(" ({})", profile.name()));
        format!("{name}{}", card.unwrap_or_default())
    }

    /// A row that has RDMA traffic cross the wire.
    pub(super) fn wire_row(
        &mut self,
        name: &str,
        check: impl FnOnce(&mut Pair) -> Result<()>,
    ) -> Result<()> {
        match self.profile.is_none_or(speaks_v2) {
            true => self.row(name, check),
            false => self.rows.skip(&self.full_name(name), ONLY_V1),
        }
    }

    pub(super) fn row(
        &mut self,
        name: &str,
        check: impl FnOnce(&mut Pair) -> Result<()>,
    ) -> Result<()> {
        let name = &self.full_name(name);
        if !self.rows.wants(name) {
            return Ok(());
        }
        let pair = self.take_pair();
        let start = Instant::now();
        let outcome = pair.and_then(|mut pair| {
            pair.deadline = start + DEADLINE;
            let (outcome, violations) = (check(&mut pair), pair.lab.violations());
            if outcome.is_ok() && violations.is_empty() {
                self.pair = Some(Ok(pair));
                return Ok(());
            }
            let problem = outcome.err().map(|error| format!("{error:#}\n"));
            let [guest, peer] = Side::BOTH.map(|side| pair.lab.log_end(side, LOG_LINES));
            self.note(&pair)?;
            Err(anyhow!(
                "{}{}\n{}{violations}",
                problem.unwrap_or_default(),
                guest?,
                peer?
            ))
        });
        self.rows.record(name, start, &outcome)
    }

    /// A row that means nothing on Soft-RoCE.
    pub(super) fn card_row(
        &mut self,
        name: &str,
        check: fn(&mut Pair) -> Result<()>,
    ) -> Result<()> {
        match self.profile {
            Some(_) => self.row(name, check),
            None => self.rows.skip(name, NOT_A_CARD),
        }
    }

    /// The last row, which judges the log of every boot. Returns what the driver used in them all.
    pub(super) fn log_row(mut self, name: &str) -> Result<Usage> {
        let name = &self.full_name(name);
        if self.profile.is_none() {
            self.rows.skip(name, NOT_A_CARD)?;
        } else if self.rows.wants(name) {
            let pair = self.take_pair();
            let start = Instant::now();
            let outcome = pair.and_then(|pair| {
                self.note(&pair)?;
                ensure!(self.warnings.is_empty(), "{}", self.warnings.join("\n"));
                pair.lab.stop()
            });
            self.rows.record(name, start, &outcome)?;
        }
        Ok(self.usage)
    }

    fn take_pair(&mut self) -> Result<Pair<'a>> {
        let plan = Plan {
            card: self.profile,
            peer: true,
            packages: &verbs::PACKAGES,
            modules: &[&srp::MODULES[..], &["sch_netem"]].concat(),
            ..Plan::default()
        };
        let pair = match self.pair.take() {
            Some(pair) => pair.map_err(|()| anyhow!("the guests would not boot")),
            None => Pair::boot(&plan, self.profile),
        };
        pair.inspect_err(|_| self.pair = Some(Err(())))
    }

    /// Keeps what matters of a boot that is about to end.
    fn note(&mut self, pair: &Pair) -> Result<()> {
        let log = pair.lab.log(Side::Guest)?;
        let warnings = kernel_log::warnings(&log).map(String::from);
        (self.warnings).extend(warnings.filter(|line| !pair.expected_warnings.contains(line)));
        if let Ok((_, card)) = pair.card() {
            self.usage.merge(&card.usage());
        }
        Ok(())
    }
}
