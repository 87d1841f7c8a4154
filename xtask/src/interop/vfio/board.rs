//! The board: its own tests, and a process that is killed.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::cargo;
use crate::interop::driver;
use crate::interop::pair::{Pair, expect};
use crate::linux::lab::Side;

/// Builds the tests of `bluebell-linux` that need a card, as the host tests are built.
pub(super) fn tests() -> Result<PathBuf> {
    let mut build = cargo::host("test");
    build.args(["--workspace", "--test", "on_a_card", "--no-run"]);
    cargo::executable(&mut build, "the Linux board's tests")
}

/// The guest has one node, but does not say that the card is near it.
pub(super) fn passes_its_tests(pair: &mut Pair) -> Result<()> {
    let output = pair.run(
        Side::Guest,
        "echo 0 >/sys/bus/pci/devices/$CARD/numa_node
        echo 150 >/proc/sys/vm/nr_hugepages
        as-user /usr/bin/on_a_card-* --test-threads 1
        echo 0 >/proc/sys/vm/nr_hugepages",
    )?;
    expect(&output, "4 passed; 0 failed; 0 ignored;")
}

pub(super) fn starts_clean_after_a_kill(pair: &mut Pair) -> Result<()> {
    let counts = |pair: &Pair| pair.card().map(|(_, card)| card.counts());
    let in_full_flow = counts(pair)?.doorbells + 200;
    let traffic = "as-user bluebell perf $CARD write --size 4K --pairs 4 --batch 1 --duration 600";
    pair.sh_on(Side::Guest, &format!("start {traffic}"))?;
    while counts(pair)?.doorbells < in_full_flow {
        ensure!(Instant::now() < pair.deadline, "no traffic came");
        pair.sh_on(Side::Guest, "pause")?;
    }
    let killed = "kill -KILL $(pidof bluebell); job_ends_with 137";
    pair.sh_on(Side::Guest, killed)?;
    let left = counts(pair)?;
    ensure!(driver::held(left) == 0, "the card still has {left:?}");
    passes_check(pair)
}

pub(super) fn passes_check(pair: &mut Pair) -> Result<()> {
    let answer = pair.bluebell("check $CARD")?;
    let verified = answer["verified"]
        .as_u64()
        .context("nothing was verified")?;
    ensure!(answer["ok"] == true && verified > 1000, "{answer}");
    Ok(())
}
