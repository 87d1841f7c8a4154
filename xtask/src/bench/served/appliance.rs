//! The appliance's image on one core, by its own log of what its busy turns took.

use anyhow::{Context, Result, ensure};
use bluebell_model::Profile;
use bluebell_plan::config::Config;

use super::load::{CONNECT, Load, Operation};
use super::{Count, Spent};
use crate::appliance;
use crate::arch::Arch;
use crate::interop::initiator::{MODULES, TOOLS};
use crate::interop::pair::Pair;
use crate::linux::lab::Plan;
use crate::qemu::layout::INSTRUCTION_NS;
use crate::ssd::{Shape, Ssd};

const NVME: &str = "nvme.allow = '192.0.2.2'";
const WITH_AN_SSD: &str = "nvme.allow = '192.0.2.2'\n[[ssd]]\nserial = 'SSD0'";
const SSD_BYTES: u64 = 64 << 20;
/// What is in each line of totals.
const TOTALS: &str = " busy turns, ";
/// A core logs no new totals for as few commands as this.
const UNLOGGED: u64 = 16;

/// Each disk has a boot of its own, so that neither is charged for polling the other.
pub(super) fn count(card: &Profile, arch: Arch) -> Result<Vec<Count>> {
    let ssd = Ssd::blank(0, SSD_BYTES, Shape::USUAL)?;
    let mut counts = Vec::new();
    for (settings, ssds, operations) in [
        (NVME, &[][..], &[Operation::READ, Operation::WRITE][..]),
        (WITH_AN_SSD, &[ssd], &[Operation::READ_SSD]),
    ] {
        let config = Config::parse("the benchmark's", settings)?;
        let mut appliance = appliance::blueprint(config, card, arch, 1)?;
        (appliance.ssds, appliance.counts_instructions) = (ssds, true);
        let plan = Plan {
            appliance: Some(&appliance),
            packages: TOOLS,
            modules: &MODULES,
            ..Plan::default()
        };
        let mut pair = Pair::boot(&plan, Some(card))?;
        pair.sh(CONNECT)?;
        let mut sent = (pair.sh("disks; counter poll_group_0_commands")?.trim()).parse()?;
        let mut totals = totals_after(&mut pair, &mut sent, Operation::READ, Load::WARM_UP)?;
        for &operation in operations {
            for load in Load::ALL {
                let before = totals;
                totals = totals_after(&mut pair, &mut sent, operation, load)?;
                counts.push(Count {
                    target: arch.name(),
                    operation,
                    load,
                    spent: totals - before,
                });
            }
        }
        pair.lab.stop()?;
    }
    Ok(counts)
}

/// Runs a load after `sent` commands, and waits for the totals that the core logs once it is quiet.
fn totals_after(
    pair: &mut Pair,
    sent: &mut u64,
    operation: Operation,
    load: Load,
) -> Result<Spent> {
    let mut mark = pair.mark()?;
    load.run(pair, operation, pair.appliance()?.emulator())?;
    *sent += load.commands;
    loop {
        let line = pair.logged(mark, TOTALS, 1)?.pop().unwrap_or_default();
        let totals = parse(&line).with_context(|| format!("cannot read {line:?}"))?;
        let counted = totals.commands;
        ensure!(
            counted <= *sent + UNLOGGED,
            "the host sent {sent} commands, but the appliance counted {counted}"
        );
        // Otherwise the host only paused.
        if counted + UNLOGGED >= *sent {
            return Ok(totals);
        }
        mark = pair.mark()?;
    }
}

fn parse(line: &str) -> Option<Spent> {
    let (commands, rest) = line.strip_prefix("core 0: ")?.split_once(" commands in ")?;
    let (turns, time) = rest.split_once(TOTALS)?;
    let nanoseconds: u64 = time.strip_suffix(" ns")?.parse().ok()?;
    Some(Spent {
        commands: commands.parse().ok()?,
        turns: turns.parse().ok()?,
        instructions: nanoseconds / INSTRUCTION_NS,
    })
}
