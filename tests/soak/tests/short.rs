//! A short soak on each family.

use std::collections::BTreeSet;
use std::thread;

use bluebell_sim::Profile;
use bluebell_soak::{Tally, run};

const CASES: [&str; 26] = [
    "RC message received",
    "UC message received",
    "UD message received",
    "RC message received through a shared queue",
    "UC message received through a shared queue",
    "UD message received through a shared queue",
    "UC WRITE received",
    "request with a list",
    "message received into a list",
    "pair made on a shared CQ",
    "pair made while a destroyed one's completions waited",
    "buffer dropped",
    "list dropped",
    "list dropped full",
    "list put back full",
    "completion dropped",
    "completion dropped on another thread",
    "post rejected as full, and dropped",
    "post rejected as wrong, and dropped",
    "rejected receives dropped",
    "pool dropped with items out",
    "dropped pool freed by its last item",
    "pair dropped",
    "CQ dropped",
    "region dropped",
    "shared queue dropped",
];

fn survives(device: &str, kinds_of_fault: usize) {
    let (profile, mut total) = (Profile::load(device).unwrap(), Tally::default());
    for seed in 1..=4 {
        total.add(
            &run(&profile, seed, 100_000, |_| ())
                .unwrap_or_else(|error| panic!("seed {seed}: {error:#}")),
        );
    }
    assert!(total.faults.len() >= kinds_of_fault, "{total:?}");
    assert_eq!(BTreeSet::from_iter(total.covered.into_keys()), CASES.into());
}

#[test]
fn mlx4_survives() {
    survives("connectx3-pro", 12);
}

#[test]
fn mlx5_survives() {
    survives("connectx5", 14);
}

#[test]
fn a_seed_replays_its_run_beside_any_other() {
    let profile = Profile::load("connectx5").unwrap();
    let [first, again, other] = thread::scope(|scope| {
        let profile = &profile;
        let runs = [7, 7, 8].map(|seed| scope.spawn(move || run(profile, seed, 20_000, |_| ())));
        runs.map(|run| run.join().unwrap().unwrap())
    });
    assert!(first == again && first != other);
}
