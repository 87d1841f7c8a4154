//! The pass and fail rows that the testing commands print.

use std::io::{self, Write};
use std::iter;
use std::panic::resume_unwind;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use bluebell_plan::Verdict;

const REPEATED_LINES: usize = 12;
/// More would starve rows that take a silence of seconds for a hang, on a small machine.
const AT_ONCE: usize = 2;

/// Some rows, which run in their order.
pub(crate) type Job<'a> = Box<dyn FnOnce(&mut Rows) -> Result<()> + Send + 'a>;

#[derive(Default)]
pub(crate) struct Rows {
    /// In lower case.
    filter: String,
    pub(crate) passed: usize,
    pub(crate) failed: usize,
    pub(crate) skipped: usize,
    /// The rows that failed, each with the start of its error.
    failures: Vec<String>,
}

impl Rows {
    /// Only the rows whose names contain `filter` are run.
    pub(crate) fn new(filter: Option<&str>) -> Self {
        let filter = filter.unwrap_or_default().to_lowercase();
        Self {
            filter,
            ..Self::default()
        }
    }

    /// Whether to run a row. One that is not wanted counts as skipped.
    pub(crate) fn wants(&mut self, name: &str) -> bool {
        let wanted = name.to_lowercase().contains(&self.filter);
        self.skipped += usize::from(!wanted);
        wanted
    }

    pub(crate) fn skip(&mut self, name: &str, reason: &str) -> Result<()> {
        if self.wants(name) {
            self.skipped += 1;
            writeln!(io::stdout(), "skip {:8}  {name}: {reason}", "")?;
        }
        Ok(())
    }

    pub(crate) fn record(
        &mut self,
        name: &str,
        start: Instant,
        outcome: &Result<()>,
    ) -> Result<()> {
        self.passed += usize::from(outcome.is_ok());
        self.failed += usize::from(outcome.is_err());
        Ok(self.show(name, start, outcome)?)
    }

    /// Prints a row that is counted in some other way.
    pub(crate) fn show(
        &mut self,
        name: &str,
        start: Instant,
        outcome: &Result<()>,
    ) -> io::Result<()> {
        let seconds = start.elapsed().as_secs_f32();
        let Err(error) = outcome else {
            return writeln!(io::stdout(), "pass {seconds:>6.1} s  {name}");
        };
        let report = format!("FAIL {seconds:>6.1} s  {name}\n{error:#}\n");
        let start: Vec<_> = report.lines().take(REPEATED_LINES).collect();
        self.failures.push(start.join("\n"));
        writeln!(io::stdout(), "{report}")
    }

    /// Runs jobs that do not depend on each other, two at a time. They start in their order.
    pub(crate) fn side_by_side(&mut self, jobs: Vec<Job>) -> Result<()> {
        let (jobs, filter) = (Mutex::new(jobs.into_iter()), &self.filter);
        let next = || jobs.lock().expect("nothing panics with the lock").next();
        let work = || {
            let mut rows = Self::new(Some(filter));
            iter::from_fn(next).try_for_each(|job| job(&mut rows))?;
            anyhow::Ok(rows)
        };
        let shares = thread::scope(|scope| {
            let workers = [(); AT_ONCE].map(|()| scope.spawn(work));
            workers.map(|worker| worker.join().unwrap_or_else(|panic| resume_unwind(panic)))
        });
        for share in shares {
            let share = share?;
            self.passed += share.passed;
            self.failed += share.failed;
            self.skipped += share.skipped;
            self.failures.extend(share.failures);
        }
        Ok(())
    }

    /// Repeats the failures, since the end of a long log is all that some readers see.
    pub(crate) fn conclude(self) -> Result<Verdict> {
        let Self {
            passed,
            failed,
            skipped,
            failures,
            ..
        } = self;
        for failure in failures {
            writeln!(io::stdout(), "\n{failure}")?;
        }
        writeln!(
            io::stdout(),
            "\n{passed} passed, {failed} failed, {skipped} skipped"
        )?;
        ensure!(passed + failed > 0, "no row was run: check the filter");
        Ok(match failed {
            0 => Verdict::Passed,
            _ => Verdict::Failed,
        })
    }
}

#[test]
fn jobs_overlap_and_every_outcome_is_counted() {
    let both = &std::sync::Barrier::new(2);
    let job = |name: &'static str| -> Job {
        Box::new(move |rows| {
            both.wait();
            // Recording a row would print it among the real ones.
            match (rows.wants(name), name.ends_with("passes")) {
                (true, true) => rows.passed += 1,
                (true, false) => {
                    rows.failed += 1;
                    rows.failures.push(name.into());
                }
                (false, _) => {}
            }
            Ok(())
        })
    };
    let mut rows = Rows::new(Some("mock"));
    let names = [
        "a mock passes",
        "a mock fails",
        "unwanted",
        "this mock passes",
    ];
    rows.side_by_side(names.map(job).into()).unwrap();
    assert_eq!((rows.passed, rows.failed, rows.skipped), (2, 1, 1));
    assert_eq!(rows.failures.len(), 1);
}
