//! Runs a benchmark on the host. It prints a line for each case, with a figure after the case's name.
//!
//! With `count`, the figure is the operations that callgrind has counted inside `measured`, up to
//! its dump after `case_ended`. With `time`, it is the nanoseconds of one. A second word keeps only
//! the cases whose lines hold it, and `standard` those that the program calls so.

use std::env;
use std::fmt::Display;
use std::hint::black_box;
use std::time::{Duration, Instant};

use bluebell_bench::{Meter, Traffic};

const COUNTED_OPERATIONS: u64 = 8192;
const TIMED_OPERATIONS: u64 = 1 << 17;

#[inline(never)]
#[unsafe(no_mangle)]
fn measured(phase: &mut dyn FnMut()) {
    phase();
    black_box(());
}

#[inline(never)]
#[unsafe(no_mangle)]
fn case_ended(case: &dyn Display, operations: u64, traffic: Option<Traffic>) {
    match traffic {
        Some(traffic) => println!("{case}\t{operations}\t{traffic}"),
        None => println!("{case}\t{operations}"),
    }
}

#[derive(Default)]
pub struct Stopwatch {
    elapsed: Duration,
    readings: u32,
}

impl Meter for Stopwatch {
    fn measure(&mut self, phase: &mut dyn FnMut()) {
        let start = Instant::now();
        measured(phase);
        self.elapsed += start.elapsed();
        self.readings += 1;
    }
}

impl Stopwatch {
    /// Without the stopwatch's own.
    pub fn nanoseconds(&self) -> f64 {
        let mut idle = Self::default();
        (0..self.readings).for_each(|_| idle.measure(&mut || ()));
        self.elapsed.saturating_sub(idle.elapsed).as_nanos() as f64
    }
}

/// `run` measures at least so many operations of a case. It returns how many, and their traffic
/// with the devices if it counts that. A time is the median of `rounds`.
pub fn main<C: Copy + Display, E>(
    cases: impl Iterator<Item = C>,
    is_standard: impl Fn(&C) -> bool,
    rounds: usize,
    run: impl Fn(C, u64, &mut Stopwatch) -> Result<(u64, Option<Traffic>), E>,
) -> Result<(), E> {
    let [mode, filter] = [1, 2].map(|index| env::args().nth(index).unwrap_or_default());
    let cases = Vec::from_iter(cases.filter(|case| match &*filter {
        "standard" => is_standard(case),
        part => format!("{case}\t").contains(part),
    }));
    if mode == "count" {
        for case in cases {
            let (operations, traffic) = run(case, COUNTED_OPERATIONS, &mut Stopwatch::default())?;
            case_ended(&case, operations, traffic);
        }
        return Ok(());
    }

    let mut times = vec![Vec::new(); cases.len()];
    // Rounds are interleaved, so a busy spell hits every case alike.
    for _ in 0..rounds {
        for (&case, times) in cases.iter().zip(&mut times) {
            let mut watch = Stopwatch::default();
            let (operations, _) = run(case, TIMED_OPERATIONS, &mut watch)?;
            times.push(watch.nanoseconds() / operations as f64);
        }
    }
    for (case, mut times) in cases.iter().zip(times) {
        times.sort_by(f64::total_cmp);
        println!("{case}\t{:.2}", times[rounds / 2]);
    }
    Ok(())
}
