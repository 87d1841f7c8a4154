//! Running a check on the model, and getting its report as a file would have it.

use std::cell::Cell;
use std::io::{self, Write};
use std::sync::Arc;

use bluebell::sizing::usable_memory;
use bluebell::{MIB, Memory};
use bluebell_check::report::{Ending, Entry};
use bluebell_check::{Options, Progress, Recorder, Report, check};
use bluebell_sim::{Board, Profile, Sim};
use parking_lot::Mutex;

pub const MLX4: &str = "connectx3-pro";
pub const MLX5: &str = "connectx5";
pub const BOTH: [&str; 2] = [MLX4, MLX5];

/// What has been written so far.
#[derive(Clone, Default)]
pub struct Written(Arc<Mutex<Vec<u8>>>);

impl Written {
    pub fn text(&self) -> String {
        String::from_utf8(self.0.lock().clone()).unwrap()
    }

    pub fn report(&self) -> Report {
        Report::parse(&self.0.lock()).unwrap()
    }
}

impl Write for Written {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn profile(device: &str, changes: &[(&str, &str)]) -> Profile {
    let mut profile = Profile::load(device).unwrap();
    for (name, value) in changes {
        profile.set(name, value).unwrap();
    }
    profile
}

/// Static memory is never freed, so a test uses its own again once all of it is free.
pub fn memory(bytes: usize) -> Memory {
    thread_local!(static LAST: Cell<Option<Memory>> = const { Cell::new(None) });
    let is_free = |last: &Memory| last.free_bytes() as u64 == usable_memory(bytes as u64);
    let memory = LAST.get().filter(is_free);
    let memory = memory.unwrap_or_else(|| bluebell_sim::memory(bytes).unwrap());
    LAST.set(Some(memory));
    memory
}

pub struct Rig {
    pub sim: Sim,
    pub board: Board,
    pub options: Options,
    pub written: Written,
}

impl Rig {
    pub fn new(device: &str, faults: &[&str]) -> Self {
        Self::of(&profile(device, &[]), faults)
    }

    pub fn of(profile: &Profile, faults: &[&str]) -> Self {
        let (sim, board) = Sim::new(profile).unwrap();
        sim.card().set_weak_ordering(true);
        for fault in faults {
            sim.card().inject(fault.parse().unwrap());
        }
        let mut options = Options::DEFAULT;
        options.settings.memory = Some(160 * MIB as u64);
        let written = Written::default();
        Self {
            sim,
            board,
            options,
            written,
        }
    }

    /// Runs the check, and returns the report as it reads back.
    pub fn run(
        self,
        progress: impl FnMut(Progress<'_>),
        is_interrupted: impl Fn() -> bool,
    ) -> Report {
        let memory = memory(self.options.static_memory() as usize);
        let recorder = Recorder::new(self.written.clone());
        let report = check(
            self.board,
            memory,
            &self.options,
            &recorder,
            progress,
            is_interrupted,
        );
        assert_eq!(self.sim.card().violations(), []);
        assert!(self.written.report() == report, "the file differs");
        report
    }

    pub fn run_to_the_end(self) -> Report {
        self.run(|_| {}, || false)
    }

    /// The self-test's data takes most of the time, and a report has none of it.
    pub fn run_up_to_the_data(self) -> Report {
        let is_connected = Cell::new(false);
        let progress = |progress: Progress<'_>| {
            is_connected.set(is_connected.get() || is_connection(progress));
        };
        self.run(progress, || is_connected.get())
    }
}

pub fn is_connection(progress: Progress<'_>) -> bool {
    matches!(progress, Progress::Reached(Entry::Connected { .. }))
}

pub fn failure(report: &Report) -> &str {
    match report.ending() {
        Some(Ending::Failed(cause)) => cause,
        other => panic!("{other:?}"),
    }
}
