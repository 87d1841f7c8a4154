//! The `bluebell` command in a guest that has the card behind an IOMMU, with Soft-RoCE across the wire.
//!
//! Each row finds the card bound to vfio-pci and given to `user`, and leaves it so.

mod binding;
mod board;
mod perf;
mod report;
mod serve;

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bluebell_model::Profile;
use bluebell_plan::config::speaks_v2;
use serde_json::Value;

use super::boots::{NOT_A_CARD, ONLY_V1};
use super::initiator::TOOLS;
use super::pair::Pair;
use crate::appliance;
use crate::linux::cli;
use crate::linux::lab::{Lab, Plan, Side};
use crate::rows::Rows;

/// Over five times what the slowest row takes on an idle machine.
const DEADLINE: Duration = Duration::from_secs(300);
/// What the guest's kernel logs when a card reaches memory that is not mapped, or worse.
const TROUBLE: [&str; 2] = ["DMAR: [DMA", "Call Trace"];

/// Whom a row's RDMA traffic goes to.
#[derive(PartialEq, Eq)]
enum Reach {
    OwnPort,
    Peer,
}

type Row = (&'static str, Reach, fn(&mut Pair) -> Result<()>);

const ROWS: &[Row] = &[
    (
        "check passes after a SIGKILL in mid-traffic",
        Reach::OwnPort,
        board::starts_clean_after_a_kill,
    ),
    (
        "check's report replays, and profile gives the card's grants",
        Reach::OwnPort,
        report::replays_and_matches_the_profile,
    ),
    (
        "a failed check's report replays its failure",
        Reach::OwnPort,
        report::replays_a_failure,
    ),
    (
        "the board leaks no mapping, and uses huge pages",
        Reach::OwnPort,
        board::passes_its_tests,
    ),
    (
        "perf is the client and the server of ib_write_bw -R",
        Reach::Peer,
        perf::write,
    ),
    (
        "perf is the client and the server of ib_read_bw -R",
        Reach::Peer,
        perf::read,
    ),
    (
        "perf is the client and the server of ib_send_bw -R",
        Reach::Peer,
        perf::send,
    ),
    (
        "perf refuses another version of perftest",
        Reach::Peer,
        perf::refuses_another_version,
    ),
    (
        "serve passes fio across a card reset, and stops on SIGTERM",
        Reach::Peer,
        serve::passes_fio_and_stops,
    ),
    (
        "bind, check and unbind leave the card to Linux's rping",
        Reach::OwnPort,
        binding::round_trip,
    ),
];

pub(crate) fn rows(rows: &mut Rows, profile: Option<&Profile>) -> Result<()> {
    let card = profile.map_or("no card", Profile::name);
    let mut running = None;
    for (name, reach, check) in ROWS {
        let name = &format!("vfio: {name} ({card})");
        match profile {
            None => rows.skip(name, NOT_A_CARD)?,
            Some(_) if !cli::CAN_BUILD => rows.skip(name, cli::OTHER_HOST)?,
            Some(profile) if *reach == Reach::Peer && !speaks_v2(profile) => {
                rows.skip(name, ONLY_V1)?;
            }
            Some(_) if !rows.wants(name) => {}
            Some(profile) => {
                let pair = running.take().map_or_else(|| boot(profile), Ok);
                let start = Instant::now();
                let outcome = pair.and_then(|pair| pair.judge(*check, DEADLINE, &TROUBLE));
                rows.record(name, start, &outcome.map(|pair| running = Some(pair)))?;
            }
        }
    }
    Ok(())
}

fn boot(profile: &Profile) -> Result<Pair<'_>> {
    let lab = Lab::boot(&Plan {
        card: Some(profile),
        peer: true,
        vfio: true,
        packages: TOOLS,
        modules: &appliance::guest::MODULES,
        programs: &[cli::build()?, board::tests()?],
        ..Plan::default()
    })?;
    let mut pair = Pair {
        lab,
        profile: Some(profile),
        deadline: Instant::now() + DEADLINE,
        expected_warnings: Vec::new(),
    };
    for side in Side::BOTH {
        pair.define_functions(side)?;
    }
    Ok(pair)
}

impl Pair<'_> {
    /// Runs `bluebell --json ARGUMENTS` in the guest, as `user`. It must succeed.
    fn bluebell(&mut self, arguments: &str) -> Result<Value> {
        let script = format!(
            "as-user bluebell --json {arguments} 2>/tmp/stderr || {{ cat /tmp/stderr; exit 1; }}"
        );
        let answer = self.run(Side::Guest, &script)?;
        serde_json::from_str(&answer).with_context(|| format!("this is not JSON: {answer}"))
    }
}
