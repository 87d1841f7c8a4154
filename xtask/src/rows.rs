//! The pass and fail rows that the testing commands print.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Result, ensure};
use bluebell_plan::Verdict;

const REPEATED_LINES: usize = 12;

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
