//! Finds the barriers in the aarch64 machine code, since emulation forgives their absence.
//!
//! `tests/probe` has a function for each path. Its debug information says which source each load and
//! store came from, and [`rules`] says which of them a barrier must stand between.

mod code;
mod decode;
mod paths;
mod rules;

use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;

use self::code::{Code, Step};
use self::decode::{Access, Instruction};
use self::rules::{RULES, Role};
use crate::arch::Arch;
use crate::cargo::{self, PROBES};
use crate::rows::Rows;

const NAME: &str = "barriers: the aarch64 machine code has them in order";

pub(super) fn row(rows: &mut Rows) -> Result<()> {
    if rows.wants(NAME) {
        rows.record(NAME, Instant::now(), &check())?;
    }
    Ok(())
}

fn check() -> Result<()> {
    let mut build = PROBES.cargo(cargo::root(), "build", Arch::Aarch64)?;
    build.args(["--quiet", "--profile", "probe"]);
    // A jump table would hide where a path goes on.
    build.env("CARGO_ENCODED_RUSTFLAGS", "-Cjump-tables=no");
    let elf = cargo::executable(&mut build, "the probes")?;
    let code = Code::read(&fs::read(&elf)?)?;

    let mut faults = Vec::new();
    for rule in RULES {
        for probe in rule.probes {
            for &[earlier, later] in rule.order.array_windows() {
                if let Err(fault) = check_order(&code, probe, [earlier, later], rule.conditional_in)
                {
                    faults.push(format!(
                        "{probe}: {}, then {}: {fault}",
                        earlier.name, later.name
                    ));
                }
            }
        }
    }
    ensure!(
        faults.is_empty(),
        "{}\nin {}",
        faults.join("\n"),
        elf.display()
    );
    Ok(())
}

fn check_order(
    code: &Code,
    probe: &str,
    [earlier, later]: [Role; 2],
    conditional_in: Option<&str>,
) -> Result<()> {
    let entry = code.functions.get(&format!("bluebell_probe::{probe}"));
    let entry = *entry.context("there is no such probe")?;
    let source = Regex::new(conditional_in.unwrap_or_default())?;
    let is_barrier =
        |step: &Step| step.instruction.orders(earlier.access) && source.is_match(&step.source);
    let is_release =
        |step: &Step| later.is_for_a_core && step.instruction == Instruction::ReleaseStore;
    let found = paths::follow(
        code,
        entry,
        plays(earlier)?,
        is_barrier,
        plays(later)?,
        is_release,
    )?;
    let needed = match earlier.access {
        Access::Load => "dmb oshld",
        Access::Store => "dmb oshst",
    };
    match (found.unordered.first(), found.ordered.is_empty()) {
        (None, true) => bail!("no path has the two: was a function renamed?"),
        (Some(address), never) if never || conditional_in.is_none() => {
            bail!("a path reaches {address:#x} with no `{needed}` between them")
        }
        _ => Ok(()),
    }
}

fn plays(role: Role) -> Result<impl Fn(&Step) -> bool> {
    let pattern = Regex::new(role.pattern)?;
    Ok(move |step: &Step| step.accesses.contains(&role.access) && pattern.is_match(&step.source))
}
