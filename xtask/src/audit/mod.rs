//! `cargo xtask audit`: what our driver does on the card that Linux's does not vouch for.

mod entries;
mod explained;
mod ours;

use std::fs;
use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use bluebell_model::{Profile, Usage};

use crate::rows::Rows;
use crate::{Verdict, cargo, interop};

const NAME: &str = "the audit finds nothing unexplained";
const PAGE: &str = "docs/hardware.md";

pub(crate) fn run() -> Result<Verdict> {
    let (profile, mut rows) = (Profile::load(Profile::DEFAULT)?, Rows::default());
    let linux = interop::linux_rows(&mut rows, Some(&profile))?;
    row(&mut rows, &profile, linux.as_ref())?;
    rows.conclude()
}

/// `linux` is what Linux used in its rows, if it passed them all.
pub(crate) fn row(rows: &mut Rows, profile: &Profile, linux: Option<&Usage>) -> Result<()> {
    if !rows.wants(NAME) {
        return Ok(());
    }
    let start = Instant::now();
    let linux = linux.ok_or_else(|| anyhow!("it needs all of Linux's rows to have run and passed"));
    rows.record(NAME, start, &linux.and_then(|linux| check(profile, linux)))
}

fn check(profile: &Profile, linux: &Usage) -> Result<()> {
    let page = fs::read_to_string(cargo::root().join(PAGE)).context(PAGE)?;
    let explained = explained::entries(&page).context(PAGE)?;
    let found = entries::between(&ours::usage(profile)?, linux);

    let mut out = io::stdout().lock();
    for entry in found.union(&explained) {
        let state = match (found.contains(entry), explained.contains(entry)) {
            (true, true) => "explained",
            (true, false) => "UNEXPLAINED",
            (false, _) => "STALE",
        };
        writeln!(out, "{state:<14} {entry}")?;
    }
    ensure!(
        found == explained,
        "{} unexplained and {} stale: change the driver, or {PAGE}",
        found.difference(&explained).count(),
        explained.difference(&found).count()
    );
    Ok(())
}
