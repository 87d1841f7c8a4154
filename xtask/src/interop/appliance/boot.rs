//! An appliance and a guest, and the rows that share them until one fails.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use bluebell_model::{Fault, Profile};
use bluebell_plan::config::{Config, speaks_v2};

use crate::appliance::{self, Appliance};
use crate::arch::Arch;
use crate::interop::Scope;
use crate::interop::initiator::{MODULES, TOOLS};
use crate::interop::pair::{Check, Pair, SharedBoot};
use crate::linux::lab::Plan;
use crate::rows::Rows;
use crate::setup::emulator::Emulator;
use crate::ssd::{Shape, Ssd};

/// Every SSD is this large.
pub(crate) const SSD_BYTES: u64 = 48 << 20;

pub(crate) struct Boot {
    /// What the names of its rows start with.
    pub(crate) title: &'static str,
    pub(crate) config: &'static str,
    /// Of a second appliance on the same wire, which gets the last SSD.
    pub(crate) second_config: Option<&'static str>,
    pub(crate) cores: u16,
    pub(crate) ssds: &'static [Shape],
    pub(crate) faults: &'static [Fault],
    /// The guest's own modelled card. With none it has Soft-RoCE.
    pub(crate) guest_card: Option<&'static str>,
    /// The guest's, each of which gets an I/O queue.
    pub(crate) processors: u16,
    /// What fails a row when Linux logs it.
    pub(crate) trouble: &'static [&'static str],
    pub(crate) rows: &'static [(&'static str, Scope, Check)],
}

impl Boot {
    /// With no profile, or a card that Soft-RoCE cannot talk to, the rows are skipped.
    pub(crate) fn run(
        &self,
        rows: &mut Rows,
        profile: Option<&Profile>,
        arch: Arch,
        scope: Scope,
    ) -> Result<()> {
        let card = profile.map_or("no card", Profile::name);
        let mut shared = SharedBoot::new(self.trouble);
        for (name, _, check) in self.rows.iter().filter(|(_, least, _)| *least <= scope) {
            let name = &format!("{} {name} ({card}, {})", self.title, arch.name());
            match profile.filter(|profile| speaks_v2(profile)) {
                None => rows.skip(name, "it needs the model of a card with RoCE v2")?,
                Some(profile) => shared.row(rows, name, *check, || self.start(profile, arch))?,
            }
        }
        Ok(())
    }

    fn start<'a>(&self, profile: &'a Profile, arch: Arch) -> Result<Pair<'a>> {
        let blank = |(index, &shape)| Ssd::blank(index, SSD_BYTES, shape);
        let ssds: Vec<_> = (self.ssds.iter().enumerate().map(blank)).collect::<Result<_>>()?;
        let (own, last) = ssds.split_at(ssds.len() - usize::from(self.second_config.is_some()));
        let blueprint = |number, config, ssds| {
            let config = Config::parse("the row's", config)?;
            let mut appliance = appliance::blueprint(config, profile, arch, self.cores)?;
            (appliance.number, appliance.ssds, appliance.faults) = (number, ssds, self.faults);
            // Every row then shows that it is fed.
            appliance.watchdog = Emulator::provide(arch)?.has_watchdog()?;
            anyhow::Ok(appliance)
        };
        let second = (self.second_config.map(|config| blueprint(2, config, last))).transpose()?;
        let guest_card = self.guest_card.map(Profile::load).transpose()?;
        let plan = Plan {
            appliance: Some(&blueprint(0, self.config, own)?),
            second_appliance: second.as_ref(),
            card: guest_card.as_ref(),
            packages: TOOLS,
            modules: &MODULES,
            extra_processors: self.processors - 1,
            ..Plan::default()
        };
        Pair::boot(&plan, Some(profile))
    }
}

impl Pair<'_> {
    pub(crate) fn appliance(&self) -> Result<&Appliance> {
        self.lab.appliance.as_ref().context("there is no appliance")
    }

    /// Gives the fault to the appliance's card.
    pub(crate) fn inject(&self, fault: Fault) -> Result<()> {
        self.appliance().map(|it| it.card.server.inject(fault))
    }

    /// How many lines the appliance has logged.
    pub(crate) fn mark(&self) -> Result<usize> {
        Ok(self.appliance()?.log.len())
    }

    /// Waits for the appliance to log `count` lines with `words` after `mark`, and returns them.
    pub(crate) fn logged(&mut self, mark: usize, words: &str, count: usize) -> Result<Vec<String>> {
        loop {
            let lines = self.appliance()?.log[mark..].iter();
            let found = Vec::from_iter(lines.filter(|line| line.contains(words)).cloned());
            if found.len() >= count {
                return Ok(found);
            }
            let seen = found.len();
            ensure!(
                Instant::now() < self.deadline,
                "the appliance logged {words:?} {seen} times, not {count}"
            );
            self.lab.next_event()?;
        }
    }
}
