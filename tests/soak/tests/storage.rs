//! A short soak of the storage appliance on each family.

use bluebell_sim::Profile;
use bluebell_soak::{Tally, run_storage};

/// Seven kinds of command, in each protocol.
const CASES: usize = 14;
const FAULTS: [&str; 6] = [
    "SSD crashed",
    "SSD hung",
    "SSD media error",
    "card reset under load",
    "host vanished",
    "link flap",
];

fn survives(device: &str) {
    let (profile, mut total) = (Profile::load(device).unwrap(), Tally::default());
    for seed in 1..=2 {
        let tally = run_storage(&profile, seed, 10_000, |_| ());
        total.add(&tally.unwrap_or_else(|error| panic!("seed {seed}: {error:#}")));
    }
    let has_struck = |fault| total.faults.contains_key(fault);
    assert!(FAULTS.iter().all(has_struck), "{total:?}");
    assert_eq!(total.covered.len(), CASES, "{total:?}");
}

#[test]
fn mlx4_survives() {
    survives("connectx3-pro");
}

#[test]
fn mlx5_survives() {
    survives("connectx5");
}

#[test]
fn a_seed_replays_its_run() {
    let profile = Profile::load("connectx5").unwrap();
    let [first, again, other] =
        [7, 7, 8].map(|seed| run_storage(&profile, seed, 1000, |_| ()).unwrap());
    assert!(first == again && first != other);
}
