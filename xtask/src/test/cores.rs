//! Machines with several cores. Every boot checks that functions run on all of them, and then ends
//! in a different way.

use anyhow::{Result, ensure};

use super::boot::{Xtask, report_and_log};
use super::scenarios::Scenario;

const CORES: usize = 3;
const PANIC: &[&str] = &["on core 2: panic at hw/board/images/", "restarted"];
const HANG: &[&str] = &["core 2 has hung"];

pub(super) const SCENARIOS: &[(&str, Scenario)] = &[
    (
        "x86_64's cores run, and one panics inside a line of the log",
        |xtask| fails(xtask, "--nx --nmi --fault panic", PANIC),
    ),
    ("x86_64's cores run, and one overflows its stack", |xtask| {
        let words = ["on core 2: CPU exception 14 (page fault)", "restarted"];
        fails(xtask, "--fault exception", &words)
    }),
    (
        "x86_64's cores run, and one hangs inside a line of the log",
        |xtask| fails(xtask, "--fault hang", HANG),
    ),
    (
        "aarch64's cores run, and one panics inside a line of the log",
        |xtask| fails(xtask, "--arch aarch64 --fault panic", PANIC),
    ),
    (
        "aarch64's cores run at EL2, and one overflows its stack",
        |xtask| {
            let words = ["on core 2: CPU exception 0x25 (data abort)", "restarted"];
            fails(xtask, "--arch aarch64 --el2 --fault exception", &words)
        },
    ),
    (
        "a BlueField-2's cores run, and one hangs inside a line of the log",
        |xtask| {
            fails(
                xtask,
                "--arch aarch64 --board bluefield2 --fault hang",
                HANG,
            )
        },
    ),
];

fn fails(xtask: &Xtask, flags: &str, words: &[&str]) -> Result<()> {
    let mut qemu = xtask.command(&format!("qemu --cores {CORES} {flags}"));
    let (report, log) = report_and_log(&mut qemu, 1)?;
    let verdict = format!("cores: ok, {CORES} ran functions");
    let lines = (0..CORES).flat_map(|core| (1..=8).map(move |line| (core, line)));
    let lines = lines.map(|(core, line)| format!("core {core} logs line {line}\n"));
    for line in lines.chain([verdict]) {
        ensure!(
            log.matches(&line).count() == 1,
            "the log lacks {line:?}, or repeats it:\n{log}"
        );
    }
    let error = report["error"].as_str().unwrap_or_default();
    for word in words {
        ensure!(error.contains(word), "the error lacks {word:?}: {error}");
    }
    Ok(())
}
