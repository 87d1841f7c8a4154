//! Linux's NVMe over Fabrics target, in a guest with one processor.

use anyhow::{Context, Result};
use bluebell_model::Profile;

use super::load::{CONNECT, Load, Operation};
use super::{Count, Spent};
use crate::interop::initiator::{MODULES, TOOLS};
use crate::interop::pair::Pair;
use crate::linux::lab::{Plan, Side};

pub(super) const NAME: &str = "linux";
const NQN: &str = "nqn.2014-08.org.example:null";
/// Prints the nanoseconds that were not idle, and the card's interrupts for completions.
/// /proc/uptime has the same times, but only to a hundredth of a second.
const READING: &str = r#"awk '/^now at/ { now = $3 } /\.idle_sleeptime/ { idle = $3 }
    /mlx5_comp/ { interrupts += $2 }
    END { if (idle) printf "%.0f %.0f", now - idle, interrupts }' /proc/timer_list /proc/interrupts"#;

pub(super) fn count(card: &Profile) -> Result<Vec<Count>> {
    let plan = Plan {
        card: Some(card),
        peer: true,
        counts_instructions: true,
        packages: TOOLS,
        modules: &[&MODULES[..], &["null_blk", "nvmet_rdma"]].concat(),
        ..Plan::default()
    };
    let mut pair = Pair::boot(&plan, Some(card))?;
    let serve = format!("nqn={NQN}\n{}", include_str!("linux.sh"));
    pair.run(Side::Guest, &serve)?;
    pair.sh(&format!(
        "echo export NVME_PORT=4420 NVME_NQN={NQN} >>/run/environment; {CONNECT}"
    ))?;

    let (target, mut counts) = (pair.lab.emulator(Side::Guest), Vec::new());
    Load::WARM_UP.run(&mut pair, Operation::READ, target)?;
    // A reading is a script, which has a cost of its own.
    read(&mut pair)?;
    let own_cost = during(&mut pair, |_| Ok(()))?.instructions;
    for operation in [Operation::READ, Operation::WRITE] {
        for load in Load::ALL {
            let mut spent = during(&mut pair, |pair| load.run(pair, operation, target))?;
            spent.commands = load.commands;
            spent.instructions -= own_cost;
            counts.push(Count {
                target: NAME,
                operation,
                load,
                spent,
            });
        }
    }
    pair.lab.stop().map(|()| counts)
}

fn during(pair: &mut Pair, work: impl FnOnce(&mut Pair) -> Result<()>) -> Result<Spent> {
    let before = read(pair)?;
    work(pair)?;
    Ok(read(pair)? - before)
}

fn read(pair: &mut Pair) -> Result<Spent> {
    let reading = pair.run(Side::Guest, READING)?;
    let parse = || {
        let (nanoseconds, interrupts) = reading.split_once(' ')?;
        Some(Spent {
            commands: 0,
            turns: interrupts.parse().ok()?,
            instructions: nanoseconds.parse().ok()?,
        })
    };
    parse().with_context(|| format!("Linux gave {reading:?} for its busy time and interrupts"))
}
