//! Running the benchmarks, and reading what they print.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::{Row, Traffic};
use crate::cargo::{self, BENCH, root};
use crate::image::Image;
use crate::process::{Run, command};
use crate::qemu::layout::Layout;
use crate::qemu::machine::Machine;
use crate::qemu::watch;
use crate::setup::apt;
use crate::setup::emulator::Emulator;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    /// One pair at the peer's depth, or the storage cases that are quick to set up.
    Standard,
    All,
}

/// Reads lines of a provider, a workload, an API and a figure, which is taken for instructions. The
/// figures of its [`Traffic`] may follow.
pub(super) fn rows<'a>(lines: impl Iterator<Item = &'a str>) -> Result<Vec<Row>> {
    let row = |line: &str| {
        let fields = Vec::from_iter(line.split('\t'));
        let (&[provider, workload, api, figure], rest) = fields.split_first_chunk()?;
        Some(Row {
            provider: provider.into(),
            workload: workload.into(),
            api: api.into(),
            instructions: figure.parse().ok()?,
            nanoseconds: None,
            traffic: match rest {
                [] => None,
                [doorbells, cq_entries, drive_doorbells] => Some(Traffic {
                    doorbells: doorbells.parse().ok()?,
                    cq_entries: cq_entries.parse().ok()?,
                    drive_doorbells: drive_doorbells.parse().ok()?,
                }),
                _ => return None,
            },
        })
    };
    let rows = lines.map(|line| row(line).with_context(|| format!("`{line}` is no measurement")));
    rows.collect()
}

fn with_times<'a>(mut counts: Vec<Row>, times: impl Iterator<Item = &'a str>) -> Result<Vec<Row>> {
    let times = rows(times)?;
    let is_same = counts
        .iter()
        .map(Row::label)
        .eq(times.iter().map(Row::label));
    ensure!(is_same, "a benchmark timed other cases than it counted");
    for (row, time) in counts.iter_mut().zip(times) {
        row.nanoseconds = Some(time.instructions);
    }
    Ok(counts)
}

fn to_a_tenth(figure: f64) -> f64 {
    (10.0 * figure).round() / 10.0
}

pub(super) fn peer() -> Result<Vec<Row>> {
    apt::provide(&["gcc", "libc6-dev", "libibverbs-dev", "ibverbs-providers"])?;
    eprintln!("Counting and timing rdma-core");
    let run = |mode| command(root().join("benches/peer/run")).arg(mode).read();
    with_times(
        rows(run("count")?.lines().skip(1))?,
        run("time")?.lines().skip(1),
    )
}

/// One of our benchmarks, built for the host.
pub(super) struct Benchmark {
    program: PathBuf,
    /// Selects its cases.
    filter: &'static str,
}

impl Benchmark {
    /// It has the firmware's settings.
    pub(super) fn verbs(scope: Scope) -> Result<Self> {
        Self::build("bench-host", "firmware", scope)
    }

    /// It has the appliance's.
    pub(super) fn storage(scope: Scope) -> Result<Self> {
        Self::build("bench-storage", "appliance", scope)
    }

    fn build(binary: &str, profile: &str, scope: Scope) -> Result<Self> {
        let filter = match scope {
            Scope::Standard => "standard",
            Scope::All => "",
        };
        let mut build = cargo::host("build");
        build.args(["--package", BENCH.package]);
        build.args(["--bin", binary, "--profile", profile]);
        let program = cargo::executable(&mut build, "the benchmark")?;
        Ok(Self { program, filter })
    }

    pub(super) fn count(&self) -> Result<Vec<Row>> {
        apt::provide(&["valgrind"])?;
        let folder = tempfile::tempdir()?;
        let mut valgrind = command("valgrind");
        // The C library would clear the rings with `rep stosb`, which valgrind runs byte by byte.
        valgrind.env(
            "GLIBC_TUNABLES",
            "glibc.cpu.x86_rep_stosb_threshold=0x7fffffff",
        );
        // A bare name, since valgrind would expand any `%` in a path.
        valgrind
            .current_dir(&folder)
            .arg("--callgrind-out-file=counts");
        valgrind.args(["--quiet", "--tool=callgrind", "--combine-dumps=yes"]);
        valgrind.args(["--toggle-collect=measured", "--dump-after=case_ended"]);
        let operations = valgrind
            .arg(&self.program)
            .args(["count", self.filter])
            .read()?;

        let counts = fs::read_to_string(folder.path().join("counts"))?;
        let mut totals = counts
            .lines()
            .filter_map(|line| line.strip_prefix("totals: ")?.parse::<f64>().ok());
        let mut rows = rows(operations.lines())?;
        for row in &mut rows {
            let total = totals
                .next()
                .filter(|&total| total > 0.0)
                .context("callgrind counted nothing")?;
            row.instructions = to_a_tenth(total / row.instructions);
        }
        Ok(rows)
    }

    pub(super) fn time(&self, counts: Vec<Row>) -> Result<Vec<Row>> {
        eprintln!("Timing Bluebell");
        with_times(counts, self.run(&["time", self.filter])?.lines())
    }

    pub(super) fn run(&self, arguments: &[&str]) -> Result<String> {
        command(&self.program).args(arguments).read()
    }
}

pub(super) fn firmware(image: &Image) -> Result<Vec<Row>> {
    let arch = image.arch;
    eprintln!("Counting the {} firmware", arch.name());
    let layout = Layout {
        counts_instructions: true,
        ..Layout::around(image, Vec::new())?
    };
    let mut machine = Machine::boot(Emulator::provide(arch)?, &image.disk()?, &layout)?;
    let mut log = Vec::new();
    watch::until_the_end(&mut machine, &image.elf, &mut log, &mut Default::default())?;

    let log = String::from_utf8(log)?;
    let mut rows = rows(
        log.lines()
            .filter_map(|line| Some(line.split_once(" case ")?.1)),
    )?;
    ensure!(!rows.is_empty(), "the firmware measured nothing:\n{log}");
    for row in &mut rows {
        row.workload = format!("{}/firmware={}", row.workload, arch.name());
        row.instructions = to_a_tenth(row.instructions);
    }
    Ok(rows)
}
