//! What a whole machine spends on an NVMe command from Linux's host: the appliance's image, and
//! Linux's own target. Each runs on the modelled card, under a clock that goes by instructions.

mod appliance;
mod linux;
mod load;

use std::ops::Sub;

use anyhow::Result;
use bluebell_model::Profile;

use self::load::{Load, Operation};
use super::Row;
use super::tables::{cell, markdown};
use crate::arch::Arch;

/// What a target spent on some commands.
#[derive(Clone, Copy)]
struct Spent {
    commands: u64,
    /// The appliance's busy turns, or Linux's interrupts from its card.
    turns: u64,
    instructions: u64,
}

impl Sub for Spent {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        Self {
            commands: self.commands - earlier.commands,
            turns: self.turns - earlier.turns,
            instructions: self.instructions - earlier.instructions,
        }
    }
}

/// One target's cost under one load.
pub(super) struct Count {
    /// `linux`, or the architecture of the appliance.
    target: &'static str,
    operation: Operation,
    load: Load,
    spent: Spent,
}

impl Count {
    fn instructions(&self) -> f64 {
        self.spent.instructions as f64 / self.spent.commands as f64
    }

    fn commands_a_turn(&self) -> f64 {
        self.spent.commands as f64 / self.spent.turns as f64
    }

    fn workload(&self) -> String {
        format!("{}/{}", self.operation.workload, self.load.name)
    }

    pub(super) fn row(&self) -> Row {
        let (api, variant) = match self.target {
            linux::NAME => ("linux_nvmet", String::new()),
            arch => ("bluebell_appliance", format!("/firmware={arch}")),
        };
        Row {
            provider: "mlx5".into(),
            workload: self.workload() + &variant,
            api: api.into(),
            instructions: self.instructions().round(),
            nanoseconds: None,
            traffic: None,
        }
    }
}

pub(super) fn count() -> Result<Vec<Count>> {
    let card = Profile::load(Profile::DEFAULT)?;
    let mut counts = Vec::new();
    for arch in Arch::ALL {
        eprintln!("Counting the {} appliance", arch.name());
        counts.extend(appliance::count(&card, arch)?);
    }
    eprintln!("Counting Linux's NVMe over Fabrics target");
    counts.extend(linux::count(&card)?);
    Ok(counts)
}

/// A line for each workload, with the null card's figure from `rows` where it has a like load.
pub(super) fn table(counts: &[Count], rows: &[Row]) -> String {
    let targets = [Arch::X86_64.name(), Arch::Aarch64.name(), linux::NAME];
    let workloads = counts.iter().filter(|count| count.target == targets[0]);
    let lines = workloads.map(|first| {
        let null = (first.load.null_variant).and_then(|variant| {
            let workload = format!("{}{variant}", first.operation.workload);
            (rows.iter()).find(|row| row.provider == "mlx5" && row.workload == workload)
        });
        let null = cell(null.map(|row| row.instructions), 0, "");
        let mut line = vec![first.workload(), null];
        for target in targets {
            let count = (counts.iter())
                .find(|count| count.target == target && count.workload() == first.workload());
            line.push(cell(count.map(Count::instructions), 0, ""));
            line.push(cell(count.map(Count::commands_a_turn), 1, ""));
        }
        line
    });
    markdown(
        "Workload,Null card,x86_64,A turn,aarch64,A turn,Linux,An interrupt",
        lines,
    )
}

#[test]
fn a_line_has_each_target_beside_the_null_card() {
    let count = |target, load, turns, instructions| Count {
        target,
        operation: Operation::READ,
        load,
        spent: Spent {
            commands: 64,
            turns,
            instructions,
        },
    };
    let [lone, _, bursts] = Load::ALL;
    let counts = [
        count("x86_64", bursts, 2, 6400),
        count("linux", lone, 64, 999_999),
        count("linux", bursts, 16, 64_000),
    ];
    let null = [
        "mlx5\tnvmf_read4k/depth=1\tt\t7",
        "mlx5\tnvmf_read4k\tt\t90",
    ];
    let table = table(&counts, &super::measure::rows(null.into_iter()).unwrap());
    let line = table.lines().last().unwrap().replace(' ', "");
    assert_eq!(line, "|nvmf_read4k/bursts|90|100|32.0|||1000|4.0|");
}
