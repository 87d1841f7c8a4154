//! `cargo xtask bench`: what posting and polling cost, beside rdma-core, and what a whole request to
//! the storage target costs, in one run.

mod chart;
pub(crate) mod gate;
mod measure;
mod served;
mod tables;
mod threads;

use std::fs;
use std::io::{self, Write};

use anyhow::{Context, Result};
use bluebell_plan::Verdict;
use serde_json::{Value, json};

use self::measure::{Benchmark, Scope};
use crate::arch::Arch;
use crate::cargo::root;
use crate::image;

const SAFE: &str = "bluebell";
const RAW: &str = "bluebell_raw";
const REGION: &str = "bluebell_region";
const CONNECTX: &str = "bluebell_connectx";
/// The API of the rows that measure a storage target.
const TARGET: &str = "bluebell_target";
const MANUAL: &str = "docs/performance.md";
const CHART: &str = "docs/performance.svg";

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Print every measurement as a JSON list
    #[arg(long)]
    json: bool,
    /// Also measure other depths, many pairs, and in QEMU the firmware of each architecture and Linux's target
    #[arg(long)]
    all: bool,
    /// Measure all that, and rewrite the manual's tables, its chart, and the counts that `test` holds us to
    #[arg(long)]
    save: bool,
}

/// The cost of one operation.
#[derive(Clone)]
struct Row {
    provider: String,
    /// A variant follows a slash, as in `write1/depth=64`.
    workload: String,
    api: String,
    instructions: f64,
    nanoseconds: Option<f64>,
    /// Only a storage target's rows on the host count it.
    traffic: Option<Traffic>,
}

/// What passes between a storage target and its devices, for one request.
#[derive(Clone, Copy)]
struct Traffic {
    doorbells: f64,
    cq_entries: f64,
    drive_doorbells: f64,
}

impl Traffic {
    fn figures(self) -> [(&'static str, f64); 3] {
        [
            ("doorbells", self.doorbells),
            ("CQ entries", self.cq_entries),
            ("doorbells of the drive", self.drive_doorbells),
        ]
    }
}

impl Row {
    fn label(&self) -> String {
        format!("{}\t{}\t{}", self.provider, self.workload, self.api)
    }

    fn json(&self) -> Value {
        json!({
            "provider": self.provider,
            "workload": self.workload,
            "api": self.api,
            "instructions": self.instructions,
            "ns": self.nanoseconds,
            "doorbells": self.traffic.map(|it| it.doorbells),
            "cq_entries": self.traffic.map(|it| it.cq_entries),
            "drive_doorbells": self.traffic.map(|it| it.drive_doorbells),
        })
    }
}

pub(crate) fn run(flags: &Flags) -> Result<Verdict> {
    let scope = match flags.all || flags.save {
        true => Scope::All,
        false => Scope::Standard,
    };
    let (mut counts, mut rows) = (Vec::new(), measure::peer()?);
    let (verbs, storage) = (Benchmark::verbs(scope)?, Benchmark::storage(Scope::All)?);
    for benchmark in [&verbs, &storage] {
        let counted = benchmark.count()?;
        rows.extend(benchmark.time(counted.clone())?);
        counts.extend(counted);
    }
    let rates = threads::time(&storage)?;
    let mut tables = vec![
        ("comparison", tables::comparison(&rows)),
        ("styles", tables::styles(&rows)),
        ("storage", tables::storage(&rows)),
        ("threads", threads::table(&rates)),
    ];
    if scope == Scope::All {
        for arch in Arch::ALL {
            rows.extend(measure::firmware(&image::benchmark(arch)?)?);
            rows.extend(measure::firmware(&image::storage_benchmark(arch)?)?);
        }
        tables.push(("scaling", tables::scaling(&rows)));
        tables.push(("firmware", tables::firmware(&rows)));
        tables.push(("storage firmware", tables::storage_firmware(&rows)));
        let served = served::count()?;
        tables.push(("served", served::table(&served, &rows)));
        rows.extend(served.iter().map(served::Count::row));
    }

    let mut out = io::stdout().lock();
    if flags.json {
        let list = (rows.iter().map(Row::json)).chain(rates.iter().map(threads::Rate::json));
        writeln!(out, "{}", Value::from_iter(list))?;
    } else {
        let texts = Vec::from_iter(tables.iter().map(|(_, table)| table.as_str()));
        write!(out, "{}", texts.join("\n"))?;
    }

    if flags.save {
        let mut manual = fs::read_to_string(root().join(MANUAL))?;
        for (name, table) in &tables {
            manual = with_table(&manual, name, table)?;
        }
        fs::write(root().join(MANUAL), manual)?;
        fs::write(root().join(CHART), chart::draw(&rows))?;
        gate::save(&counts)?;
    }
    gate::check(&counts)?;
    Ok(Verdict::Passed)
}

/// Replaces what stands between two comments that name the table.
fn with_table(manual: &str, name: &str, table: &str) -> Result<String> {
    let mark = format!("<!-- {name} -->");
    let parts: [&str; 3] = (Vec::from_iter(manual.split(&mark)).try_into().ok())
        .with_context(|| format!("{MANUAL} must have `{mark}` before and after that table"))?;
    Ok(format!("{}{mark}\n\n{table}\n{mark}{}", parts[0], parts[2]))
}

#[test]
fn a_table_replaces_only_its_own_place() {
    let saved = with_table("a\n<!-- x -->\nold\n<!-- x -->\nb", "x", "new\n").unwrap();
    assert_eq!(saved, "a\n<!-- x -->\n\nnew\n\n<!-- x -->\nb");
    assert!(with_table(&saved, "y", "new\n").is_err());
}
