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
    #[command(flatten)]
    card: CardFlags,
}

pub(crate) fn run(flags: &Flags) -> Result<Verdict> {
    let (profile, ops) = (flags.card.profile()?, flags.ops);
    let (mut total, mut shown) = (Tally::default(), Instant::now());
    for seed in (0..flags.seeds).map(|run| flags.seed.wrapping_add(run)) {
        let progress = |tally: &Tally| {
            if shown.elapsed() >= PROGRESS_EVERY {
                shown = Instant::now();
                eprintln!("seed {seed}: {} of {ops} operations", tally.operations);
            }
        };
        let tally = bluebell_soak::run(&profile, seed, ops, progress).with_context(|| {
            let card = flags.card.as_args().join(" ".as_ref());
            format!(
                "to replay it, run `cargo xtask soak --seed {seed} --ops {ops} {}`",
                card.display()
            )
        })?;
        total.add(&tally);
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
        "{} checked over {}, {} and {}; {} came back failed or flushed",
        count(total.operations, "operation"),
        count(flags.seeds, "seed"),
        count(total.connections, "connection"),
        count(total.resets, "reset"),
        count(total.returned, "request"),
    )?;
    Ok(Verdict::Passed)
}
