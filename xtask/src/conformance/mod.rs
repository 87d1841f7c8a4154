//! `cargo xtask conformance`: rdma-core's own tests, on the model.

mod outcome;
mod suite;

use std::time::Instant;

use anyhow::Result;
use bluebell_model::Family;
use bluebell_plan::Verdict;
use bluebell_plan::flags::CardFlags;
use clap::Args;

use self::suite::Suite;
use crate::rows::Rows;

#[derive(Args)]
pub(crate) struct Flags {
    /// Run only the tests whose names contain this
    filter: Option<String>,
    #[command(flatten)]
    card: CardFlags,
}

/// The tests share a boot, until one fails and leaves the card in an unknown state.
pub(crate) fn run(flags: &Flags) -> Result<Verdict> {
    let profile = flags.card.profile()?;
    let has_vfio = profile.family() == Family::Mlx5;
    let filter = flags.filter.as_deref();
    let mut rows = Rows::new(filter);
    // Either guest lists every test.
    let first = Suite::boot(&profile, has_vfio && filter.is_some_and(needs_vfio))?;
    let mut tests = Vec::from_iter(first.tests.iter().filter(|test| rows.wants(test)).cloned());
    tests.sort_by_key(|test| needs_vfio(test));
    let mut booted = Some(first);
    for test in &tests {
        let vfio = needs_vfio(test);
        if vfio && !has_vfio {
            rows.skip(test, "it needs an mlx5 card")?;
            continue;
        }
        (booted.take_if(|suite| suite.vfio != vfio)).map_or(Ok(()), Suite::stop)?;
        let mut suite = (booted.take()).map_or_else(|| Suite::boot(&profile, vfio), Ok)?;
        let start = Instant::now();
        let outcome = suite.run(test)?;
        outcome.record(&mut rows, test, start)?;
        booted = (!outcome.has_failed()).then_some(suite);
    }
    booted.map_or(Ok(()), Suite::stop)?;
    rows.conclude()
}

/// rdma-core's own driver needs the card to itself.
fn needs_vfio(test: &str) -> bool {
    test.contains("vfio")
}
