//! `cargo test`, with its tests counted.

use std::io::{self, BufRead, BufReader, Write};
use std::process::Stdio;

use anyhow::{Result, ensure};

use super::Tally;
use crate::cargo;
use crate::process::Run;

pub(super) const NAME: &str = "host tests";

pub(super) fn run(tally: &mut Tally) -> Result<()> {
    let mut cargo = cargo::host("test")
        .args(["--workspace", "--no-fail-fast", "--", "--quiet"])
        .stdout(Stdio::piped())
        .start()?;
    for line in BufReader::new(cargo.0.stdout.take().expect("stdout is piped")).lines() {
        let line = line?;
        count(&line, tally);
        writeln!(io::stdout(), "{line}")?;
    }
    ensure!(cargo.0.wait()?.success(), "`cargo test` failed");
    Ok(())
}

fn count(line: &str, tally: &mut Tally) {
    let Some(summary) = line.strip_prefix("test result: ") else {
        return;
    };
    let words: Vec<_> = summary.split([' ', ';']).collect();
    for pair in words.windows(2) {
        match (pair[0].parse::<usize>(), pair[1]) {
            (Ok(number), "passed") => tally.passed += number,
            (Ok(number), "failed") => tally.failed += number,
            (Ok(number), "ignored") => tally.skipped += number,
            _ => {}
        }
    }
}

#[test]
fn summaries_add_up() {
    let mut tally = Tally::default();
    for line in [
        "test result: ok. 7 passed; 0 failed; 1 ignored; 0 measured; 0 filtered out",
        "9 passed in some test's own output",
        "test result: FAILED. 3 passed; 2 failed; 0 ignored; 0 measured; 0 filtered out",
    ] {
        count(line, &mut tally);
    }
    assert_eq!((tally.passed, tally.failed, tally.skipped), (10, 2, 1));
}
