//! The `bluebell` command in a guest that has the card behind an IOMMU, with Soft-RoCE across the wire.
//!
//! Each row finds the card bound to vfio-pci and given to `user`, and leaves it so.

mod binding;
mod board;
mod perf;
mod report;
mod serve;
mod ssd;

use anyhow::{Context, Result};
use bluebell_model::Profile;
use bluebell_plan::config::{Config, speaks_v2};
use serde_json::Value;

use super::boots::{NOT_A_CARD, ONLY_V1};
use super::initiator::{MODULES, TOOLS};
use super::pair::{Check, Pair, SharedBoot};
use crate::appliance::guest::targets;
use crate::linux::cli;
use crate::linux::lab::{Plan, Side};
use crate::rows::Rows;
use crate::ssd::{Shape, Ssd};

/// What the guest's kernel logs when a card reaches memory that is not mapped, or worse.
const TROUBLE: [&str; 2] = ["DMAR: [DMA", "Call Trace"];

/// Whom a row's RDMA traffic goes to.
#[derive(PartialEq, Eq)]
enum Reach {
    OwnPort,
    Peer,
}

type Row = (&'static str, Reach, Check);

const ROWS: &[Row] = &[
    (
        "vfio: check passes after a SIGKILL in mid-traffic",
        Reach::OwnPort,
        board::starts_clean_after_a_kill,
    ),
    (
        "vfio: check's report replays, and profile gives the card's grants",
        Reach::OwnPort,
        report::replays_and_matches_the_profile,
    ),
    (
        "vfio: a failed check's report replays its failure",
        Reach::OwnPort,
        report::replays_a_failure,
    ),
    (
        "vfio: the board leaks no mapping, and uses huge pages",
        Reach::OwnPort,
        board::passes_its_tests,
    ),
    (
        "vfio: perf is the client and the server of ib_write_bw -R",
        Reach::Peer,
        perf::write,
    ),
    (
        "vfio: perf is the client and the server of ib_read_bw -R",
        Reach::Peer,
        perf::read,
    ),
    (
        "vfio: perf is the client and the server of ib_send_bw -R",
        Reach::Peer,
        perf::send,
    ),
    (
        "vfio: perf refuses another version of perftest",
        Reach::Peer,
        perf::refuses_another_version,
    ),
    (
        "vfio: serve passes fio across a card reset, and stops on SIGTERM",
        Reach::Peer,
        serve::passes_fio_and_stops,
    ),
    (
        "nvme: vfio: serve takes an SSD from Linux, passes fio, and shuts the drive down",
        Reach::Peer,
        ssd::serves_and_shuts_down,
    ),
    (
        "vfio: bind, check and unbind leave the card to Linux's rping",
        Reach::OwnPort,
        binding::round_trip,
    ),
];

pub(crate) fn rows(rows: &mut Rows, profile: Option<&Profile>) -> Result<()> {
    let card = profile.map_or("no card", Profile::name);
    let mut shared = SharedBoot::new(&TROUBLE);
    for (name, reach, check) in ROWS {
        let name = &format!("{name} ({card})");
        match profile {
            None => rows.skip(name, NOT_A_CARD)?,
            Some(_) if !cli::CAN_BUILD => rows.skip(name, cli::OTHER_HOST)?,
            Some(profile) if *reach == Reach::Peer && !speaks_v2(profile) => {
                rows.skip(name, ONLY_V1)?;
            }
            Some(profile) => shared.row(rows, name, *check, || boot(profile))?,
        }
    }
    Ok(())
}

fn boot(profile: &Profile) -> Result<Pair<'_>> {
    let plan = Plan {
        card: Some(profile),
        peer: true,
        vfio: true,
        // `serve` then has two threads, and the peer two queues.
        extra_processors: 1,
        ssds: &[Ssd::blank(0, 32 << 20, Shape::USUAL)?],
        packages: TOOLS,
        modules: &MODULES,
        programs: &[cli::build()?, board::tests()?],
        ..Plan::default()
    };
    Pair::boot(&plan, Some(profile))
}

impl Pair<'_> {
    /// Points the peer's `srp-login` and `nvme-login` at a server with these settings.
    fn tell_the_peer(&mut self, settings: &str) -> Result<()> {
        let targets = targets(&Config::parse("the row's", settings)?.settings);
        let script = format!("cat >>/run/environment <<'END'\nexport {targets}\nEND");
        self.run(Side::Peer, &script).map(drop)
    }

    /// Runs `bluebell --json ARGUMENTS` in the guest, as `user`. It must succeed.
    fn bluebell(&mut self, arguments: &str) -> Result<Value> {
        let script = format!(
            "as-user bluebell --json {arguments} 2>/tmp/stderr || {{ cat /tmp/stderr; exit 1; }}"
        );
        let answer = self.run(Side::Guest, &script)?;
        serde_json::from_str(&answer).with_context(|| format!("this is not JSON: {answer}"))
    }
}
