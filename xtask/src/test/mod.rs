//! `cargo xtask test`: the host tests, scenarios in QEMU, the interop rows and the audit.

mod barriers;
mod board;
mod boot;
mod cores;
mod elf;
mod host;
mod linux;
mod log;
mod mlx4;
pub(crate) mod outside;
mod scenarios;
mod signals;

use std::env;
use std::time::Instant;

use anyhow::Result;
use bluebell_model::Profile;
use bluebell_plan::Verdict;
use clap::Args;

use self::boot::Xtask;
use crate::arch::Arch;
use crate::image;
use crate::interop::Scope;
use crate::rows::{Job, Rows};
use crate::setup::emulator::Emulator;
use crate::{audit, bench, interop};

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
        rows.show(host::NAME, start, &outcome)?;
    }

    let scenarios: Vec<_> = (scenarios::SCENARIOS
        .iter()
        .chain(mlx4::SCENARIOS)
        .chain(board::SCENARIOS)
        .chain(cores::SCENARIOS)
        .chain(elf::SCENARIOS)
        .chain(linux::SCENARIOS))
    .filter(|(name, _)| rows.wants(name))
    .collect();
    if !scenarios.is_empty() {
        // Here, so that a missing tool is reported once, and no row's time includes a download.
        for arch in Arch::ALL {
            Emulator::provide(arch)?;
            image::self_test(arch)?.disk()?;
        }
    }
    // Each of these keeps about one core busy. The longest come first, so that they end together.
    let xtask = &xtask;
    let mut jobs: Vec<Job> = vec![
        Box::new(|rows| outside::rows(rows, xtask)),
        Box::new(bench::gate::row),
        Box::new(barriers::row),
        Box::new(|rows| board::watchdog_rows(rows, xtask)),
    ];
    for device in audit::DEVICES {
        let card = [format!("--device={device}").into()];
        jobs.push(Box::new(move |rows| interop::capture::row(rows, &card)));
    }
    for &(name, scenario) in scenarios {
        jobs.push(Box::new(move |rows| {
            rows.record(name, Instant::now(), &scenario(xtask))
        }));
    }
    rows.side_by_side(jobs)?;

    // These have two machines each, and so run alone. `interop --all` runs the rest of them.
    for (device, scope) in audit::DEVICES.into_iter().zip([Scope::Usual, Scope::Brief]) {
        let profile = Profile::load(device)?;
        let linux = interop::linux_rows(&mut rows, Some(&profile), scope)?;
        audit::row(&mut rows, &profile, linux.as_ref())?;
        interop::appliance::rows(&mut rows, Some(&profile), Arch::X86_64, scope)?;
        interop::nvme::rows(&mut rows, Some(&profile), Arch::X86_64, scope)?;
    }
    interop::vfio::rows(&mut rows, Some(&Profile::load(Profile::DEFAULT)?))?;
    rows.conclude()
}
