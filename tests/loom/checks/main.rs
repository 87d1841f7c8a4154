//! Loom's checks of the library's hand-overs between cores. See `docs/loom.md`.

extern crate bluebell_loom as bluebell;

mod card;
mod close;
mod dma;
mod pool;
mod queue;
mod ssd;
mod target;

#[allow(dead_code, reason = "the benchmark uses the rest")]
#[path = "../../../benches/datapath/src/null_card.rs"]
mod null_card;
#[path = "../../../benches/datapath/src/null_mlx5.rs"]
mod null_mlx5;

// The private files that `ssd` and `target` compile import these from the crate's root.
use bluebell::{Array, Driver, Error, Memory, MemoryError, Region, platform};

use core::model::{self, Site};
use std::process::{self, Command, Output};
use std::{env, panic};

use libtest_mimic::{Arguments, Failed, Trial};

/// Set for the process that makes one exploration, to its test's name.
const EXPLORE: &str = "BLUEBELL_EXPLORE";
/// That process's exit code if loom or the check has found a fault.
const FAULT: i32 = 3;

struct Check {
    name: &'static str,
    run: fn(),
    /// The orderings that it guards. For each, a test shows that it fails without.
    guards: &'static [Site],
}

const fn site(file: &'static str, text: &'static str) -> Site {
    Site { file, text }
}

/// A check, on the library as it is or with one ordering weakened.
#[derive(Clone, Copy)]
struct Exploration(&'static Check, Option<Site>);

impl Exploration {
    fn all() -> impl Iterator<Item = Self> {
        let parts = [
            queue::CHECKS,
            pool::CHECKS,
            close::CHECKS,
            target::CHECKS,
            ssd::CHECKS,
        ];
        parts.into_iter().flatten().flat_map(|check| {
            let weakened = check.guards.iter().copied().map(Some);
            [None]
                .into_iter()
                .chain(weakened)
                .map(|site| Self(check, site))
        })
    }

    fn name(self) -> String {
        match self {
            Self(check, None) => check.name.into(),
            Self(check, Some(Site { file, text })) => {
                format!("{}, but not if `{text}` in {file} is relaxed", check.name)
            }
        }
    }

    /// A fault ends the process at once, since unwinding could wait for a lock of the other core.
    fn make(self) {
        panic::set_hook(Box::new(|fault| {
            eprintln!("{fault}");
            process::exit(FAULT);
        }));
        model::explore(self.0.run, self.1);
    }

    /// Each has a process of its own, because the library has statics.
    fn test(self) -> Result<(), Failed> {
        let mut process = Command::new(env::current_exe()?);
        let Output { status, stderr, .. } = process.env(EXPLORE, self.name()).output()?;
        match (self.1, status.code()) {
            (None, Some(0)) | (Some(_), Some(FAULT)) => Ok(()),
            (Some(_), Some(0)) => {
                Err("it passed: the text has moved, or it needs no ordering".into())
            }
            _ => Err(format!("{status}\n{}", String::from_utf8_lossy(&stderr)).into()),
        }
    }
}

fn main() {
    if let Ok(name) = env::var(EXPLORE) {
        let named = Exploration::all().find(|it| it.name() == name);
        return named.expect("no test has that name").make();
    }
    let tests = Exploration::all().map(|it| Trial::test(it.name(), move || it.test()));
    libtest_mimic::run(&Arguments::from_args(), tests.collect()).exit();
}
