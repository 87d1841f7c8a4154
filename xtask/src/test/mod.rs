//! `cargo xtask test`: the host tests, and then scenarios in QEMU.

mod boot;
mod host;
mod scenarios;
mod signals;

use std::env;
use std::time::Instant;

use anyhow::Result;
use clap::Args;

use self::boot::Xtask;
use self::scenarios::SCENARIOS;
use crate::Verdict;
use crate::image::Image;
use crate::rows::Rows;
use crate::setup::emulator::Emulator;

#[derive(Args)]
pub(crate) struct Flags {
    /// Run only the rows whose names contain this
    filter: Option<String>,
}

pub(crate) fn run(flags: &Flags) -> Result<Verdict> {
    // Asked before the host tests can relink this very file.
    let xtask = Xtask(env::current_exe()?);
    let mut rows = Rows::new(flags.filter.as_deref());

    if rows.wants(host::NAME) {
        let (start, outcome) = (Instant::now(), host::run(&mut rows));
        // A build error or a crash fails no single test.
        rows.failed = rows.failed.max(outcome.is_err().into());
        Rows::show(host::NAME, start, &outcome)?;
    }

    let scenarios: Vec<_> = SCENARIOS
        .iter()
        .filter(|(name, _)| rows.wants(name))
        .collect();
    if !scenarios.is_empty() {
        // Here, so that a missing tool is reported once, and no row's time includes a download.
        Emulator::provide()?;
        Image::build()?;
    }
    for (name, scenario) in scenarios {
        rows.record(name, Instant::now(), &scenario(&xtask))?;
    }
    rows.conclude()
}
