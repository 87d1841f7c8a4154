//! Fails on a rise in our instruction counts. Times are never judged.

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};

use super::measure::{self, Benchmark, Scope};
use super::{Row, Traffic};
use crate::cargo::root;
use crate::process::{Run, command};
use crate::rows::Rows;

const NAME: &str = "bench: no instruction count has risen by 5%";
/// The compiler's version, and then the counts.
const SAVED: &str = "benches/counts.tsv";
/// It calls the C library's `memcpy`, which differs between machines.
const UNSTEADY: &str = "write32_array";
/// These make one call of it, and a teardown also walks a tree that is shaped by addresses.
const ROUGH: [&str; 4] = [
    "write4_array",
    "poll_destroyed",
    "srp_write4k_immediate",
    "nvmf_write4k_in_capsule",
];
/// The share that a count may rise by, so that clear code need not be bent to a number.
const ALLOWED: f64 = 0.05;
/// The share that another compiler may add, and another machine to a rough count.
const OTHER_COMPILER: f64 = 0.25;

pub(crate) fn row(rows: &mut Rows) -> Result<()> {
    if !cfg!(target_arch = "x86_64") {
        return rows.skip(NAME, "the saved counts are x86_64's");
    }
    if rows.wants(NAME) {
        let count = || {
            let verbs = Benchmark::verbs(Scope::All)?;
            let storage = Benchmark::storage(Scope::Standard)?;
            check(&[verbs.count()?, storage.count()?].concat())
        };
        rows.record(NAME, Instant::now(), &count())?;
    }
    Ok(())
}

fn compiler() -> Result<String> {
    command("rustc").current_dir(root()).arg("--version").read()
}

pub(super) fn save(counts: &[Row]) -> Result<()> {
    let lines = counts.iter().map(|row| {
        let figures = row.traffic.into_iter().flat_map(Traffic::figures);
        let traffic = String::from_iter(figures.map(|(_, figure)| format!("\t{figure}")));
        format!("{}\t{:.1}{traffic}\n", row.label(), row.instructions)
    });
    Ok(fs::write(
        root().join(SAVED),
        compiler()? + &String::from_iter(lines),
    )?)
}

pub(super) fn check(counts: &[Row]) -> Result<()> {
    let saved = fs::read_to_string(root().join(SAVED)).context(SAVED)?;
    let mut lines = saved.lines();
    let share = match lines.next() == compiler()?.lines().next() {
        true => ALLOWED,
        false => OTHER_COMPILER,
    };
    let rises = rises(&measure::rows(lines).context(SAVED)?, counts, share);
    ensure!(
        rises.is_empty(),
        "{}\nIf that is meant, run `cargo xtask bench --save`",
        rises.join("\n")
    );
    Ok(())
}

fn rises(saved: &[Row], counts: &[Row], share: f64) -> Vec<String> {
    let rise = |row: &Row| {
        let (name, now) = (row.label().replace('\t', " "), row.instructions);
        let Some(before) = saved.iter().find(|before| before.label() == row.label()) else {
            return Some(format!("{name} is not in {SAVED}"));
        };
        let figures = |row: &Row| row.traffic.into_iter().flat_map(Traffic::figures);
        for ((what, before), (_, now)) in figures(before).zip(figures(row)) {
            if now > before {
                return Some(format!("{name} has risen from {before} to {now} {what}"));
            }
        }
        let is_rough = ROUGH.iter().any(|name| row.workload.starts_with(name));
        let share = if is_rough { OTHER_COMPILER } else { share };
        let before = before.instructions;
        (now > before * (1.0 + share))
            .then(|| format!("{name} has risen from {before:.1} to {now:.1} instructions"))
    };
    (counts.iter().filter(|row| row.workload != UNSTEADY))
        .filter_map(rise)
        .collect()
}

#[test]
fn more_than_a_twentieth_is_a_rise_and_so_is_an_unsaved_case() {
    let rows = |text: &str| measure::rows(text.lines()).unwrap();
    let saved = rows("p\ta\tx\t40\np\tb\tx\t40\np\tc\tx\t40");
    let counts = rows("p\ta\tx\t42.1\np\tb\tx\t42\np\tc\tx\t30\np\td\tx\t1");
    let unsaved = "p d x is not in benches/counts.tsv";
    assert_eq!(
        rises(&saved, &counts, ALLOWED),
        ["p a x has risen from 40.0 to 42.1 instructions", unsaved]
    );
    assert_eq!(rises(&saved, &counts, OTHER_COMPILER), [unsaved]);
}

#[test]
fn a_rough_count_may_vary_but_not_grow_with_the_pairs() {
    let row =
        |count| measure::rows([&*format!("p\tpoll_destroyed/pairs=1024\tx\t{count}")].into_iter());
    let rises_to = |count| rises(&row(2000).unwrap(), &row(count).unwrap(), 0.0).len();
    assert_eq!([2100, 4000].map(rises_to), [0, 1]);
}

#[test]
fn any_more_doorbells_or_cq_entries_are_a_rise() {
    let row = |traffic| measure::rows([&*format!("p\ta\tx\t700\t{traffic}")].into_iter());
    let rises_to = |traffic| rises(&row("0.5\t1\t0").unwrap(), &row(traffic).unwrap(), 0.0);
    assert_eq!(rises_to("0.5\t1\t0"), [""; 0]);
    for (traffic, rise) in [
        ("0.6\t1\t0", "0.5 to 0.6 doorbells"),
        ("0.5\t1.1\t0", "1 to 1.1 CQ entries"),
        ("0.5\t1\t0.1", "0 to 0.1 doorbells of the drive"),
    ] {
        assert_eq!(rises_to(traffic), [format!("p a x has risen from {rise}")]);
    }
}
