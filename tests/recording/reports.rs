//! Reports of `bluebell check`, such as one that a user has sent.

use std::env;
use std::path::{Path, PathBuf};

use bluebell::LogHook;
use bluebell_check::Report;
use libtest_mimic::{Failed, Trial};
use walkdir::WalkDir;

/// Names a report, or a folder of them.
const VARIABLE: &str = "BLUEBELL_REPORT";

static PRINT: LogHook = |_, _, line| println!("{line}");

/// A test for each report that the environment names.
pub fn trials() -> Vec<Trial> {
    let Some(named) = env::var_os(VARIABLE) else {
        return Vec::new();
    };
    let trial = |path: PathBuf| {
        let name = format!("a_report_replays({})", path.display());
        Trial::test(name, move || replay(&path))
    };
    let entries = WalkDir::new(&named).sort_by_file_name().into_iter();
    let paths =
        entries.map(|entry| entry.map_or_else(|_| named.clone().into(), |it| it.into_path()));
    let trials = Vec::from_iter(paths.filter(|path| !path.is_dir()).map(trial));
    assert!(!trials.is_empty(), "{VARIABLE} names a folder with no file");
    trials
}

fn replay(path: &Path) -> Result<(), Failed> {
    bluebell::set_log_hook(&PRINT);
    let report = Report::read(path)?;
    println!("\n{}", report.replay()?);
    if let Some(ending) = report.ending() {
        println!("the check's own ending: {ending}");
    }
    Ok(())
}
