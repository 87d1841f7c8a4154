//! `cargo xtask interop`: Linux's driver on the model, with Soft-RoCE across the wire.

pub(crate) mod appliance;
mod bluefield;
mod boots;
pub(crate) mod capture;
mod counters;
mod driver;
mod ethernet;
pub(crate) mod initiator;
mod kernel_log;
pub(crate) mod nvme;
pub(crate) mod pair;
mod srp;
mod traffic;
mod verbs;
pub(crate) mod vfio;

use std::ffi::OsString;

use anyhow::Result;
use bluebell_model::{Profile, Usage};
use bluebell_plan::Verdict;
use bluebell_plan::config::speaks_v2;
use bluebell_plan::flags::CardFlags;
use clap::Args;

use self::boots::{Boots, NOT_A_CARD, ONLY_V1};
use self::pair::Pair;
use self::traffic::TOOLS;
use crate::arch::Arch;
use crate::audit;
use crate::linux::lab::Side;
use crate::rows::Rows;

/// A virtual function differs from its card only to the `bluebell` command.
const VIRTUAL_FUNCTION: &str = "connectx5-vf";

/// How many of a card's rows are run. Each row is marked with the least scope that has it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope {
    /// What `test` runs on the second family: the rows in which the family matters most.
    Brief,
    /// What `test` runs on the usual card.
    Usual,
    Full,
}

#[derive(Args)]
pub(crate) struct Flags {
    /// Run only the rows whose names contain this
    filter: Option<String>,
    /// Run the rows on a card of each family, on a virtual function, and on aarch64
    #[arg(long, conflicts_with_all = ["device", "changes", "soft_roce", "arch"])]
    all: bool,
    /// Put Soft-RoCE in the model's place, to see whose fault a failure is
    #[arg(long, conflicts_with_all = ["device", "changes"])]
    soft_roce: bool,
    /// The appliance's architecture
    #[arg(long, default_value = "x86_64", ignore_case = true)]
    arch: Arch,
    #[command(flatten)]
    card: CardFlags,
}

pub(crate) fn run(flags: &Flags) -> Result<Verdict> {
    let profile = flags.card.profile()?;
    let mut rows = Rows::new(flags.filter.as_deref());
    if flags.all {
        on_every_card(&mut rows)?;
    } else {
        let profile = (!flags.soft_roce).then_some(&profile);
        on_one_card(&mut rows, profile, &flags.card.as_args(), flags.arch)?;
    }
    rows.conclude()
}

fn on_every_card(rows: &mut Rows) -> Result<()> {
    for device in audit::DEVICES {
        let flags = [format!("--device={device}").into()];
        on_one_card(rows, Some(&Profile::load(device)?), &flags, Arch::X86_64)?;
    }
    vfio::rows(rows, Some(&Profile::load(VIRTUAL_FUNCTION)?))?;
    let usual = Profile::load(Profile::DEFAULT)?;
    appliance::rows(rows, Some(&usual), Arch::Aarch64, Scope::Full)?;
    nvme::rows(rows, Some(&usual), Arch::Aarch64, Scope::Full)
}

/// `flags` name the same card to another xtask. With no card, Soft-RoCE takes its place.
fn on_one_card(
    rows: &mut Rows,
    profile: Option<&Profile>,
    flags: &[OsString],
    arch: Arch,
) -> Result<()> {
    linux_rows(rows, profile, Scope::Full)?;
    match profile {
        None => rows.skip(capture::NAME, NOT_A_CARD)?,
        Some(profile) if !speaks_v2(profile) => rows.skip(capture::NAME, ONLY_V1)?,
        Some(_) => capture::row(rows, flags)?,
    }
    appliance::rows(rows, profile, arch, Scope::Full)?;
    nvme::rows(rows, profile, arch, Scope::Full)?;
    vfio::rows(rows, profile)
}

/// Runs the rows that boot Linux, and returns what its driver used of the card if all passed.
pub(crate) fn linux_rows(
    rows: &mut Rows,
    profile: Option<&Profile>,
    scope: Scope,
) -> Result<Option<Usage>> {
    let unpassed = |rows: &Rows| rows.failed + rows.skipped;
    let before = unpassed(rows);
    let mut boots = Boots::new(rows, profile);
    boots.card_row(
        "ibv_devinfo shows the profile's limits",
        driver::shows_the_limits,
    )?;
    let directions = [(Side::Guest, "to the peer"), (Side::Peer, "from the peer")];
    for tool in TOOLS {
        for (client, direction) in directions {
            let name = format!("{} {direction}", tool.command);
            let check = |pair: &mut Pair| tool.run(pair, client);
            match tool.uses_rdma() {
                true => boots.wire_row(&name, check)?,
                false => boots.row(&name, check)?,
            }
        }
    }
    for tool in TOOLS.iter().filter(|tool| tool.runs_with_loss(scope)) {
        for (client, direction) in directions {
            let name = format!("{} {direction}, with 2% loss", tool.command);
            boots.wire_row(&name, |pair| tool.run_with_loss(pair, client))?;
        }
    }
    boots.row(
        "every verb that our library has, through libibverbs",
        verbs::loop_back,
    )?;
    boots.card_row(
        "Linux reads the card's counters",
        counters::grow_by_what_happened,
    )?;
    boots.row("TCP carries a file each way", ethernet::carries_a_file)?;
    boots.wire_row(
        "ib_srpt finds a send queue that fits, and serves a disk",
        srp::halves_and_serves,
    )?;
    boots.card_row(
        "the driver reloads, and every page is returned",
        driver::reloads,
    )?;
    let mut usage = boots.log_row("the kernel log has no warning")?;
    // These choose their own cards, so they do not run again for each `--device`.
    if profile == Some(&Profile::load(Profile::DEFAULT)?) {
        usage.merge(&bluefield::rows(rows)?);
    }
    Ok((unpassed(rows) == before).then_some(usage))
}
