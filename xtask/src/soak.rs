//! `cargo xtask soak`: runs the simulation for a range of seeds.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bluebell_plan::Verdict;
use bluebell_plan::answer::count;
use bluebell_plan::flags::CardFlags;
use bluebell_soak::Tally;
use clap::{Args, value_parser};

const PROGRESS_EVERY: Duration = Duration::from_secs(2);

#[derive(Args)]
pub(crate) struct Flags {
    /// The first run's seed
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// How many runs, each with the next seed
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    seeds: u64,
    /// The operations that must succeed in each run
    #[arg(long, value_name = "N", default_value_t = 100_000, value_parser = value_parser!(u64).range(1..))]
    ops: u64,
    /// The NVMe and SCSI commands that must succeed in each run [default: a tenth of --ops]
    #[arg(long, value_name = "N")]
    commands: Option<u64>,
    #[command(flatten)]
    card: CardFlags,
}

pub(crate) fn run(flags: &Flags) -> Result<Verdict> {
    let (profile, ops) = (flags.card.profile()?, flags.ops);
    let commands = flags.commands.unwrap_or(ops / 10);
    let (mut total, mut shown) = (Tally::default(), Instant::now());
    for seed in (0..flags.seeds).map(|run| flags.seed.wrapping_add(run)) {
        let mut show = |done: u64, wanted: u64, what: &str| {
            if shown.elapsed() >= PROGRESS_EVERY {
                shown = Instant::now();
                eprintln!("seed {seed}: {done} of {wanted} {what}");
            }
        };
        let replay = || {
            let card = flags.card.as_args().join(" ".as_ref());
            format!(
                "to replay it, run `cargo xtask soak --seed {seed} --ops {ops} --commands {commands} {}`",
                card.display()
            )
        };
        let progress = |tally: &Tally| show(tally.operations, ops, "operations");
        total.add(&bluebell_soak::run(&profile, seed, ops, progress).with_context(replay)?);
        if commands > 0 {
            let progress = |tally: &Tally| show(tally.commands, commands, "storage commands");
            let tally = bluebell_soak::run_storage(&profile, seed, commands, progress);
            total.add(&tally.with_context(replay)?);
        }
    }

    let mut out = io::stdout();
    writeln!(out, "Injected and survived, on a {}:", profile.name())?;
    for (fault, times) in &total.faults {
        writeln!(out, "{times:>10}  {fault}")?;
    }
    writeln!(out, "Checked:")?;
    for (case, times) in &total.covered {
        writeln!(out, "{times:>10}  {case}")?;
    }
    writeln!(
        out,
        "{} and {} checked over {}, {} and {}; {} came back failed or flushed",
        count(total.operations, "operation"),
        count(total.commands, "storage command"),
        count(flags.seeds, "seed"),
        count(total.connections, "connection"),
        count(total.resets, "reset"),
        count(total.returned, "request"),
    )?;
    Ok(Verdict::Passed)
}
