//! Stock Linux against the appliance.

mod disk;
mod login;
mod network;
mod recovery;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bluebell_model::{Fault, Profile};
use bluebell_plan::config::{Config, speaks_v2};

use super::initiator::TOOLS;
use super::pair::Pair;
use crate::appliance::{Appliance, Blueprint};
use crate::arch::Arch;
use crate::linux::lab::{Lab, Plan, Side};
use crate::rows::Rows;
use crate::setup::emulator::Emulator;

/// Over ten times what the slowest row takes on an idle machine.
const DEADLINE: Duration = Duration::from_secs(300);
/// What Linux logs when a command fails or times out, or a connection breaks. It recovers from
/// those by itself, so a row would not notice.
const TROUBLE: [&str; 6] = [
    "I/O error",
    "SRP abort",
    "SRP reset",
    "ib_srp: failed",
    "reconnect",
    "Call Trace",
];

type Row = (&'static str, fn(&mut Pair) -> Result<()>);

/// An appliance and a guest, and the rows that share them until one fails.
struct Boot {
    config: &'static str,
    faults: &'static [Fault],
    /// The guest's own modelled card. With none it has Soft-RoCE.
    guest_card: Option<&'static str>,
    packages: &'static [&'static str],
    second_processor: bool,
    rows: &'static [Row],
}

const BOOTS: [Boot; 3] = [
    Boot {
        config: include_str!("usual.toml"),
        faults: &[],
        guest_card: None,
        packages: TOOLS,
        second_processor: false,
        rows: &[
            ("answers ping", network::answers_ping),
            ("answers rping -c -V", network::answers_rping),
            ("pings rping -s", network::pings_linux),
            ("logs the depths that a login tried", login::halves),
            ("keeps ext4 across a new login", disk::keeps_ext4),
            ("passes fio", disk::passes_fio),
            ("passes fio with 2% loss", disk::passes_fio_with_loss),
            ("answers sg3_utils", disk::answers_queries),
            ("rejects three kinds of login", login::rejects),
            (
                "passes fio across a link flap and a card reset",
                recovery::passes_fio,
            ),
            (
                "serves an idle login again after a link flap",
                recovery::keeps_idle_data,
            ),
            (
                "passes fio across resets of the disk",
                recovery::passes_fio_with_resets,
            ),
            ("has used under half of its stack", has_stack_to_spare),
            (
                "fails its hosts' I/O after a restart",
                recovery::fails_a_lost_disk,
            ),
        ],
    },
    Boot {
        config: "",
        faults: &[],
        guest_card: Some("connectx5"),
        packages: &[],
        second_processor: false,
        rows: &[
            ("serves Linux's mlx5 driver", disk::keeps_data),
            (
                "keeps the disk for the first address",
                login::keeps_to_its_owner,
            ),
        ],
    },
    Boot {
        config: include_str!("unusual.toml"),
        faults: &[Fault::LinkDown],
        guest_card: None,
        packages: TOOLS,
        second_processor: true,
        rows: &[
            ("boots with the link down", network::waits_for_the_link),
            (
                "uses a VLAN, a gateway and jumbo frames",
                network::is_routed,
            ),
            (
                "takes immediate data on two channels",
                disk::takes_immediate,
            ),
            ("leaves room for a second host", login::leaves_room),
        ],
    },
];

/// With no profile, or a card that Soft-RoCE cannot talk to, the rows are skipped.
pub(crate) fn rows(rows: &mut Rows, profile: Option<&Profile>, arch: Arch) -> Result<()> {
    let card = profile.map_or("no card", Profile::name);
    for boot in &BOOTS {
        let mut running = None;
        for (name, check) in boot.rows {
            let name = &format!("the appliance {name} ({card}, {})", arch.name());
            match profile.filter(|profile| speaks_v2(profile)) {
                None => rows.skip(name, "it needs the model of a card with RoCE v2")?,
                Some(_) if !rows.wants(name) => {}
                Some(profile) => {
                    let pair = running.take().map_or_else(|| boot.start(profile, arch), Ok);
                    let start = Instant::now();
                    let outcome = pair.and_then(|pair| pair.judge(*check, DEADLINE, &TROUBLE));
                    rows.record(name, start, &outcome.map(|pair| running = Some(pair)))?;
                }
            }
        }
    }
    Ok(())
}

impl Boot {
    fn start<'a>(&self, profile: &'a Profile, arch: Arch) -> Result<Pair<'a>> {
        let mut appliance =
            Blueprint::new(Config::parse("the row's", self.config)?, profile, arch)?;
        appliance.faults = self.faults;
        // Every row then shows that it is fed.
        appliance.watchdog = Emulator::provide(arch)?.has_watchdog()?;
        let guest_card = self.guest_card.map(Profile::load).transpose()?;
        let lab = Lab::boot(&Plan {
            appliance: Some(&appliance),
            card: guest_card.as_ref(),
            packages: self.packages,
            second_processor: self.second_processor,
            ..Plan::default()
        })?;
        let mut pair = Pair {
            lab,
            profile: Some(profile),
            deadline: Instant::now() + DEADLINE,
            expected_warnings: Vec::new(),
        };
        pair.define_functions(Side::Guest)?;
        Ok(pair)
    }
}

/// It logs each new high-water mark within a second.
fn has_stack_to_spare(pair: &mut Pair) -> Result<()> {
    pair.sh("sleep 2")?;
    let mark = pair.logged(0, "stack: ", 1)?.pop().unwrap_or_default();
    let numbers = Vec::from_iter(mark.split(' ').filter_map(|word| word.parse::<u64>().ok()));
    println!("      {mark}");
    ensure!(
        matches!(numbers[..], [used, size] if used < size / 2),
        "{mark}"
    );
    Ok(())
}

impl Pair<'_> {
    fn appliance(&self) -> Result<&Appliance> {
        self.lab.appliance.as_ref().context("there is no appliance")
    }

    /// Gives the fault to the appliance's card.
    fn inject(&self, fault: Fault) -> Result<()> {
        self.appliance().map(|it| it.card.server.inject(fault))
    }

    /// How many lines the appliance has logged.
    fn mark(&self) -> Result<usize> {
        Ok(self.appliance()?.log.len())
    }

    /// Waits for the appliance to log `count` lines with `words` after `mark`, and returns them.
    fn logged(&mut self, mark: usize, words: &str, count: usize) -> Result<Vec<String>> {
        let end = self.deadline.min(Instant::now() + Duration::from_secs(30));
        loop {
            let lines = self.appliance()?.log[mark..].iter();
            let found = Vec::from_iter(lines.filter(|line| line.contains(words)).cloned());
            if found.len() >= count {
                return Ok(found);
            }
            let seen = found.len();
            ensure!(
                Instant::now() < end,
                "the appliance logged {words:?} {seen} times, not {count}"
            );
            self.lab.next()?;
        }
    }
}
