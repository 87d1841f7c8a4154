//! The appliance's cores, as threads that are each pinned to a CPU.

use std::thread;

use anyhow::{Context, Result};
use bluebell_appliance::Machine;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);
const NANOSECONDS: u64 = 1_000_000_000;

pub(crate) struct Threads<S> {
    /// Linux's number for each of the appliance's cores.
    cpus: Vec<usize>,
    should_stop: S,
}

impl<S> Threads<S> {
    /// On the CPUs of this process's affinity mask, but no more than its cgroup has the time for.
    pub(crate) fn new(should_stop: S) -> Result<Self> {
        let mut cpus = allowed_cpus().context("cannot read the process's affinity mask")?;
        cpus.truncate(thread::available_parallelism().map_or(1, usize::from));
        Ok(Self { cpus, should_stop })
    }

    pub(crate) fn count(&self) -> u32 {
        self.cpus.len() as u32
    }
}

fn allowed_cpus() -> nix::Result<Vec<usize>> {
    let mask = sched_getaffinity(THIS_THREAD)?;
    Ok(Vec::from_iter(
        (0..CpuSet::count()).filter(|&cpu| mask.is_set(cpu) == Ok(true)),
    ))
}

fn confine_to(cpus: &[usize]) -> nix::Result<()> {
    let mut mask = CpuSet::new();
    cpus.iter().try_for_each(|&cpu| mask.set(cpu))?;
    sched_setaffinity(THIS_THREAD, &mask)
}

/// A CPU may have been taken away since the start. The thread then serves on any of the others.
fn pin(core: usize, cpus: &[usize]) {
    let cpu = cpus[core];
    let Err(error) = confine_to(&[cpu]) else {
        return log::info!("core {core} is pinned to CPU {cpu}");
    };
    log::warn!("core {core} cannot be pinned to CPU {cpu}: {error}");
    // After a recovery it has inherited the first core's one CPU.
    if let Err(error) = confine_to(cpus) {
        log::warn!("core {core} stays on the CPUs that it has: {error}");
    }
}

impl<S: Fn() -> bool> Machine for Threads<S> {
    fn start_cores(&self, most: u32) -> u32 {
        most.min(self.count())
    }

    fn on_cores<T>(
        &self,
        others: impl Iterator<Item = impl FnOnce() + Send>,
        first: impl FnOnce() -> T,
    ) -> T {
        thread::scope(|scope| {
            for (core, work) in (1..).zip(others) {
                let cpus = &self.cpus;
                let thread = thread::Builder::new().name(format!("core {core}"));
                let spawned = thread.spawn_scoped(scope, move || {
                    pin(core, cpus);
                    work();
                });
                if let Err(error) = spawned {
                    log::error!("cannot start a thread for core {core}: {error}");
                }
            }
            pin(0, &self.cpus);
            first()
        })
    }

    fn should_stop(&self) -> bool {
        (self.should_stop)()
    }

    fn ticks() -> u64 {
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).expect("Linux always has this clock");
        now.tv_sec() as u64 * NANOSECONDS + now.tv_nsec() as u64
    }

    fn ticks_per_second() -> u64 {
        NANOSECONDS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_core_is_pinned_to_a_cpu_of_its_own_within_the_mask_in_every_life() {
        let (mask, threads) = (allowed_cpus().unwrap(), Threads::new(|| false).unwrap());
        let cores = threads.start_cores(4) as usize;
        for _ in 0..2 {
            let mut seen = vec![Vec::new(); cores];
            let (first, others) = seen.split_first_mut().unwrap();
            let others = (others.iter_mut()).map(|seen| || *seen = allowed_cpus().unwrap());
            *first = threads.on_cores(others, || allowed_cpus().unwrap());
            assert_eq!(seen, Vec::from_iter(mask[..cores].chunks(1)));
        }
        // This thread's mask is now one CPU.
        assert_eq!(Threads::new(|| false).unwrap().start_cores(4), 1);
    }

    #[test]
    fn a_thread_whose_cpu_has_gone_gets_the_others() {
        let (mask, gone) = (allowed_cpus().unwrap(), CpuSet::count() - 1);
        let cpus = [&mask[..], &[gone]].concat();
        pin(0, &cpus);
        pin(mask.len(), &cpus);
        assert_eq!(allowed_cpus().unwrap(), mask);
    }
}
