//! Times one target on one pinned thread, and on two.
//!
//! Each line has a case's name, the threads, their requests a second by the wall clock, and the
//! nanoseconds that a request spends in its poll group's turns.

use std::error::Error;
use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use bluebell::Memory;
use bluebell_bench::{StorageCase, Worker, with_two_groups};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::harness::Stopwatch;

const ROUNDS: usize = 60;
const ROUND_TIME: Duration = Duration::from_millis(20);
/// Between a thread's looks at the clock.
const REQUESTS: u64 = 1 << 10;

struct Round {
    requests_per_second: f64,
    nanoseconds: f64,
}

pub fn main(memory: Memory) -> Result<(), Box<dyn Error>> {
    let allowed = sched_getaffinity(None)?;
    let cpus = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)));
    if cpus.len() < 2 {
        eprintln!("Two threads are not timed, since there is only one CPU to run on");
        return Ok(());
    }
    for case in StorageCase::threaded() {
        let mut rounds = [Vec::new(), Vec::new()];
        with_two_groups(case, memory, |workers| {
            // Rounds are interleaved, so a busy spell hits both alike. A virtual machine's CPUs
            // differ in speed, so the lone thread has each in turn.
            for lone in (0..2).cycle().take(ROUNDS) {
                rounds[0].push(round(&mut workers[lone..=lone], &cpus[lone..]));
                rounds[1].push(round(workers, &cpus));
            }
        })?;
        for (threads, rounds) in (1..).zip(rounds) {
            let mean = |of: fn(&Round) -> f64| rounds.iter().map(of).sum::<f64>() / ROUNDS as f64;
            let (rate, nanoseconds) =
                (mean(|it| it.requests_per_second), mean(|it| it.nanoseconds));
            println!("{case}\t{threads}\t{rate:.0}\t{nanoseconds:.2}");
        }
    }
    Ok(())
}

/// The clock runs from the first thread's start to the last one's end.
fn round(workers: &mut [&mut dyn Worker], cpus: &[usize]) -> Round {
    let ready = &Barrier::new(workers.len());
    let work = |worker: &mut dyn Worker, cpu| {
        let mut only = CpuSet::new();
        only.set(cpu);
        let pinned = sched_setaffinity(None, &only);
        ready.wait();
        pinned.expect("the process may run on that CPU");
        let (mut watch, start) = (Stopwatch::default(), Instant::now());
        let mut requests = 0;
        while start.elapsed() < ROUND_TIME {
            requests += worker.serve(REQUESTS, &mut watch);
        }
        (start..Instant::now(), requests as f64, watch)
    };
    let shares: Vec<_> = thread::scope(|scope| {
        let placed = workers.iter_mut().zip(cpus);
        let threads = placed.map(|(worker, &cpu)| scope.spawn(move || work(*worker, cpu)));
        (Vec::from_iter(threads).into_iter())
            .map(|thread| thread.join().expect("every check holds"))
            .collect()
    });
    let spans = shares.iter().map(|(span, ..)| span.clone());
    let whole = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
    let whole = whole.expect("there is a thread");
    let requests: f64 = shares.iter().map(|(_, requests, _)| requests).sum();
    let in_turns: f64 = shares.iter().map(|(.., watch)| watch.nanoseconds()).sum();
    Round {
        requests_per_second: requests / (whole.end - whole.start).as_secs_f64(),
        nanoseconds: in_turns / requests,
    }
}
