//! One target's requests a second, on one thread and on two.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::measure::Benchmark;
use super::tables::{cell, markdown};
use super::{Row, TARGET};

/// One workload on some threads.
pub(super) struct Rate {
    provider: String,
    workload: String,
    threads: u32,
    /// Of all threads together, by the wall clock.
    requests_per_second: f64,
    /// What a request spends in its poll group's turns.
    nanoseconds: f64,
}

impl Rate {
    fn parse(line: &str) -> Option<Self> {
        let fields = Vec::from_iter(line.split('\t'));
        let [provider, workload, TARGET, threads, rate, nanoseconds] = fields[..] else {
            return None;
        };
        Some(Self {
            provider: provider.into(),
            workload: workload.into(),
            threads: threads.parse().ok()?,
            requests_per_second: rate.parse().ok()?,
            nanoseconds: nanoseconds.parse().ok()?,
        })
    }

    /// As a row's, with no count of instructions.
    pub(super) fn json(&self) -> Value {
        let mut object = Row {
            provider: self.provider.clone(),
            workload: format!("{}/threads={}", self.workload, self.threads),
            api: TARGET.into(),
            instructions: 0.0,
            nanoseconds: Some(self.nanoseconds),
            traffic: None,
        }
        .json();
        object["instructions"] = Value::Null;
        object["requests_per_second"] = json!(self.requests_per_second);
        object
    }
}

/// There are none on a machine with one CPU.
pub(super) fn time(storage: &Benchmark) -> Result<Vec<Rate>> {
    eprintln!("Timing two threads against one");
    let rate = |line| Rate::parse(line).with_context(|| format!("`{line}` is no rate"));
    storage.run(&["threads"])?.lines().map(rate).collect()
}

/// Each workload's rate on one thread comes just before that on two.
pub(super) fn table(rates: &[Rate]) -> String {
    let lines = rates.as_chunks().0.iter().map(|[one, two]| {
        let millions = |rate: &Rate| cell(Some(rate.requests_per_second / 1e6), 2, " M/s");
        let gain = two.requests_per_second / one.requests_per_second;
        vec![
            format!("{} {}", one.provider, one.workload),
            millions(one),
            millions(two),
            cell(Some(gain), 2, "x"),
            cell(Some(one.nanoseconds), 0, ""),
            cell(Some(two.nanoseconds), 0, ""),
        ]
    });
    markdown(
        "Workload,One thread,Two threads,Gain,ns with one,ns with two",
        lines,
    )
}

#[test]
fn the_gain_is_two_threads_over_one() {
    let rates = ["1\t2000000\t90.2", "2\t3700000\t99.7"]
        .map(|figures| Rate::parse(&format!("p\tw\t{TARGET}\t{figures}")).unwrap());
    let line = table(&rates).lines().last().unwrap().replace(' ', "");
    assert_eq!(line, "|pw|2.00M/s|3.70M/s|1.85x|90|100|");
    let object = rates[1].json();
    assert_eq!(object["workload"], "w/threads=2");
    assert_eq!(object["requests_per_second"], 3.7e6);
    assert!(object["instructions"].is_null());
}
