//! `cargo xtask test`: the host tests, and then scenarios in QEMU.

mod boot;
mod host;
mod scenarios;
mod signals;

use std::env;
use std::io::{self, Write};
use std::time::Instant;

use anyhow::Result;
use clap::Args;

use self::boot::Xtask;
use self::scenarios::SCENARIOS;
use crate::Verdict;
use crate::image::Image;
use crate::setup::emulator::Emulator;

#[derive(Args)]
pub(crate) struct Flags {
    /// Run only the rows whose names contain this
    filter: Option<String>,
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
    skipped: usize,
}

pub(crate) fn run(flags: &Flags) -> Result<Verdict> {
    // Asked before the host tests can relink this very file.
    let xtask = Xtask(env::current_exe()?);
    let wanted = |name: &str| flags.filter.as_ref().is_none_or(|part| name.contains(part));
    let mut tally = Tally::default();

    if wanted(host::NAME) {
        let (start, outcome) = (Instant::now(), host::run(&mut tally));
        // A build error or a crash fails no single test.
        tally.failed = tally.failed.max(outcome.is_err().into());
        row(host::NAME, start, &outcome)?;
    } else {
        tally.skipped += 1;
    }

    let scenarios: Vec<_> = SCENARIOS.iter().filter(|(name, _)| wanted(name)).collect();
    tally.skipped += SCENARIOS.len() - scenarios.len();
    if !scenarios.is_empty() {
        // Here, so that a missing tool is reported once, and no row's time includes a download.
        Emulator::provide()?;
        Image::build()?;
    }
    for (name, scenario) in scenarios {
        let (start, outcome) = (Instant::now(), scenario(&xtask));
        match outcome {
            Ok(()) => tally.passed += 1,
            Err(_) => tally.failed += 1,
        }
        row(name, start, &outcome)?;
    }

    let Tally {
        passed,
        failed,
        skipped,
    } = tally;
    writeln!(
        io::stdout(),
        "\n{passed} passed, {failed} failed, {skipped} skipped"
    )?;
    anyhow::ensure!(passed + failed > 0, "no row's name contains the filter");
    Ok(match failed {
        0 => Verdict::Passed,
        _ => Verdict::Failed,
    })
}

fn row(name: &str, start: Instant, outcome: &Result<()>) -> io::Result<()> {
    let seconds = start.elapsed().as_secs_f32();
    match outcome {
        Ok(()) => writeln!(io::stdout(), "pass {seconds:>6.1} s  {name}"),
        Err(error) => writeln!(io::stdout(), "FAIL {seconds:>6.1} s  {name}\n{error:#}\n"),
    }
}
