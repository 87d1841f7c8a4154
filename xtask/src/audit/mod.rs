//! `cargo xtask audit`: what our driver does on the card that Linux's does not vouch for.

mod entries;
mod explained;
mod ours;

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use bluebell_model::{Profile, Usage};
use bluebell_plan::{BadFlags, Verdict};

use self::entries::Entry;
use crate::rows::Rows;
use crate::{cargo, interop};

const NAME: &str = "the audit finds nothing unexplained";
const PAGE: &str = "docs/audit.md";
/// The usual card of each family, on which the family's tables must be exact.
pub(crate) const DEVICES: [&str; 2] = [Profile::DEFAULT, "connectx3-pro"];
/// The cards that have tables of their own, for what they add.
const VARIANTS: [&str; 2] = ["connectx6-dx", "connectx5-vf"];

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Audit this card [default: connectx5 and connectx3-pro]
    #[arg(long, value_name = "NAME|FILE")]
    device: Option<String>,
}

pub(crate) fn run(flags: &Flags) -> Result<Verdict> {
    let mut rows = Rows::default();
    let chosen = flags.device.as_deref();
    for device in chosen.map_or(DEVICES.to_vec(), |device| vec![device]) {
        let profile = Profile::load(device).map_err(|error| BadFlags(error.to_string()))?;
        let linux = interop::linux_rows(&mut rows, Some(&profile), interop::Scope::Full)?;
        row(&mut rows, &profile, linux.as_ref())?;
    }
    rows.conclude()
}

/// `linux` is what Linux used in its rows, if it passed them all.
pub(crate) fn row(rows: &mut Rows, profile: &Profile, linux: Option<&Usage>) -> Result<()> {
    let name = &format!("{NAME} ({})", profile.name());
    if !rows.wants(name) {
        return Ok(());
    }
    let start = Instant::now();
    let linux = linux.ok_or_else(|| anyhow!("it needs all of Linux's rows to have run and passed"));
    rows.record(name, start, &linux.and_then(|linux| check(profile, linux)))
}

/// The entries that are explained for a card, and those of them that it must have.
fn tables(profile: &Profile) -> Result<[BTreeSet<Entry>; 2]> {
    let page = fs::read_to_string(cargo::root().join(PAGE)).context(PAGE)?;
    let of = |owner: &str| explained::entries(&page, owner).context(PAGE);
    let is = |device| Profile::load(device).is_ok_and(|known| known == *profile);
    let (mut explained, mut expected) = (of(&profile.family().to_string())?, BTreeSet::new());
    if DEVICES.into_iter().any(is) {
        return Ok([explained.clone(), explained]);
    }
    for variant in VARIANTS {
        explained.extend(of(variant)?);
        if is(variant) {
            expected = of(variant)?;
        }
    }
    Ok([explained, expected])
}

fn check(profile: &Profile, linux: &Usage) -> Result<()> {
    let [explained, expected] = tables(profile)?;
    let found = entries::between(&ours::usage(profile)?, linux, &explained);

    let (mut out, mut differences) = (io::stdout().lock(), Vec::new());
    for entry in found.union(&expected) {
        let state = match (found.contains(entry), explained.contains(entry)) {
            (true, true) => "explained",
            (true, false) => "UNEXPLAINED",
            (false, _) => "STALE",
        };
        let line = format!("{state:<14} {entry}{}", entry.linux_value(linux));
        writeln!(out, "{line}")?;
        differences.extend((state != "explained").then_some(line));
    }
    ensure!(
        differences.is_empty(),
        "change the driver, or {PAGE}: these are unexplained or stale\n{}",
        differences.join("\n")
    );
    Ok(())
}
