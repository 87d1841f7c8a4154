//! Two hosts on a bad cable, with faults in their cards, checked against a reference.
//!
//! A run depends on its seed alone. It fails if a request comes back twice, out of order or never,
//! if anything that was acknowledged is lost or altered, if a completion could be taken for another
//! pair's, if memory leaks, or if the model sees a violation.
//!
//! [`run_storage`] does the same to a storage appliance, whose disks two hosts share.

#![forbid(unsafe_code)]
#![expect(clippy::result_large_err, reason = "a refusal gives its handle back")]

mod appliance;
mod cable;
mod host;
mod hub;
mod ledger;
mod node;
mod pair;
mod reference;
mod stock;
mod traffic;
mod world;

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, bail};
use bluebell::{Family, Mlx4, Mlx5};
use bluebell_sim::{Board, Profile};

use crate::world::World;

/// The bytes in a buffer: three packets.
const BUFFER: usize = 3072;

/// What a run did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// The sends, WRITEs, READs and atomics that succeeded and were checked.
    pub operations: u64,
    /// The NVMe and SCSI commands that succeeded and were checked.
    pub commands: u64,
    /// The requests that came back failed or flushed.
    pub returned: u64,
    /// The connections made.
    pub connections: u64,
    /// The times that a card was reset and brought up again.
    pub resets: u64,
    /// How often each fault was injected.
    pub faults: BTreeMap<&'static str, u64>,
    /// How often each kind of traffic, and each way of letting go of a handle, was checked.
    pub covered: BTreeMap<&'static str, u64>,
}

impl Tally {
    /// Takes in another run's.
    pub fn add(&mut self, other: &Self) {
        self.operations += other.operations;
        self.commands += other.commands;
        self.returned += other.returned;
        self.resets += other.resets;
        self.connections += other.connections;
        for (own, others) in [
            (&mut self.faults, &other.faults),
            (&mut self.covered, &other.covered),
        ] {
            for (name, count) in others {
                *own.entry(name).or_default() += count;
            }
        }
    }

    fn cover(&mut self, case: &'static str) {
        *self.covered.entry(case).or_default() += 1;
    }

    fn note(&mut self, fault: &'static str) {
        *self.faults.entry(fault).or_default() += 1;
    }
}

/// Runs until `operations` have succeeded, and calls `progress` now and then.
pub fn run(
    profile: &Profile,
    seed: u64,
    operations: u64,
    progress: impl FnMut(&Tally),
) -> Result<Tally> {
    match Family::of(profile.pci_id().device) {
        Some(Family::Mlx4) => World::<Mlx4<Board>>::new(profile, seed)?.run(operations, progress),
        _ => World::<Mlx5<Board>>::new(profile, seed)?.run(operations, progress),
    }
}

/// Runs a storage appliance until `commands` have succeeded, and calls `progress` now and then.
pub fn run_storage(
    profile: &Profile,
    seed: u64,
    commands: u64,
    progress: impl FnMut(&Tally),
) -> Result<Tally> {
    // The hosts panic at a breach of their protocols.
    let run = AssertUnwindSafe(|| appliance::run(profile, seed, commands, progress));
    catch_unwind(run).unwrap_or_else(|_| bail!("a host or the target panicked"))
}
