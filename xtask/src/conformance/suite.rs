//! A guest in which rdma-core's tests are loaded, and wait to be named.

use std::fs;
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bluebell_model::{Family, Profile};
use serde::de::DeserializeOwned;

use super::outcome::Outcome;
use crate::linux::lab::{Event, Lab, Plan, Side};
use crate::linux::violations::Tally;
use crate::setup::guest;

const PACKAGES: [&str; 3] = ["python3", "python3-pyverbs", "python3-scapy"];
/// The guest leaves documents out, so the tests are copied in.
const TESTS: &str = "usr/share/doc/rdma-core/tests";
const PROGRAMS: [(&str, &str); 2] = [
    ("runner.py", include_str!("runner.py")),
    (
        "test_mlx5_vfio_roce.py",
        include_str!("test_mlx5_vfio_roce.py"),
    ),
];

/// For a test, or for loading them all. A busy machine stretches seconds into minutes.
const DEADLINE: Duration = Duration::from_secs(600);
const LOG_LINES: usize = 10;

pub(super) struct Suite {
    lab: Lab,
    pub(super) vfio: bool,
    pub(super) tests: Vec<String>,
}

impl Suite {
    /// With `vfio` the card belongs to rdma-core's own driver, and otherwise to Linux's.
    pub(super) fn boot(profile: &Profile, vfio: bool) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut copies = vec![guest::unpacked(&PACKAGES)?.join(TESTS)];
        for (name, text) in PROGRAMS {
            copies.push(folder.path().join(name));
            fs::write(folder.path().join(name), text)?;
        }
        let mut lab = Lab::boot(&Plan {
            card: Some(profile),
            vfio,
            // A test has libmlx4 count its completions straight after it posts, as silicon allows.
            no_posted_writes: profile.family() == Family::Mlx4,
            packages: &PACKAGES,
            copies: &copies,
            ..Plan::default()
        })?;
        let device = match vfio {
            true => "--pci-dev $CARD",
            false => "--dev $RDMA_DEVICE --gid $GID_INDEX",
        };
        let script = format!(
            "set -e
            gunzip tests/*.gz
            mv test_*.py tests
            exec python3 runner.py {device} </dev/hvc0"
        );
        lab.start(Side::Guest, script.as_bytes())?;
        let tests = Vec::new();
        let mut suite = Self { lab, vfio, tests };
        suite.tests = suite.reply().context("cannot load rdma-core's tests")?;
        let violations = suite.lab.violations();
        ensure!(violations.is_empty(), "before the first test:{violations}");
        Ok(suite)
    }

    pub(super) fn run(&mut self, test: &str) -> Result<Outcome> {
        writeln!(self.lab.keyboard()?, "{test}")?;
        let mut outcome = self.reply().unwrap_or_else(|error| {
            let mut outcome = Outcome::default();
            outcome.blame(&format!("{error:#}"));
            outcome
        });
        let card = self.lab.card.as_ref().context("the guest has no card")?;
        outcome.blame(&Tally::of(card.server.take_violations()).report());
        if outcome.has_failed() {
            outcome.blame(&self.lab.log_end(Side::Guest, LOG_LINES)?);
        }
        Ok(outcome)
    }

    /// The runner's next line.
    fn reply<T: DeserializeOwned>(&mut self) -> Result<T> {
        let (start, mut line, mut complaints) = (Instant::now(), Vec::new(), Vec::new());
        while !line.ends_with(b"\n") {
            ensure!(
                self.lab.status(Side::Guest).is_none(),
                "the runner has ended\n{}",
                String::from_utf8_lossy(&complaints)
            );
            let limit = DEADLINE.as_secs();
            ensure!(start.elapsed() < DEADLINE, "it did not end in {limit} s");
            match self.lab.next_event()? {
                Some(Event::Stdout(_, bytes)) => line.extend(bytes),
                Some(Event::Stderr(_, bytes)) => complaints.extend(bytes),
                _ => {}
            }
        }
        serde_json::from_slice(&line)
            .with_context(|| format!("the runner said {}", String::from_utf8_lossy(&line)))
    }

    /// Fails if a rule was broken after the last test.
    pub(super) fn stop(self) -> Result<()> {
        self.lab.stop()
    }
}
