//! `bluebell list`: the machine's cards and SSDs, and whether each is ready.

use std::io::{self, Write};

use anyhow::Result;
use bluebell_linux::Machine;
use bluebell_plan::Verdict;
use serde_json::{Value, json};
use tabwriter::TabWriter;

use crate::output::{Format, print_json};
use crate::{card, ssd};

const NO_CARD: &str = "There is no ConnectX card in this machine that Bluebell can drive. \
                       `bluebell size` works without one.";

pub(crate) fn run(format: Format) -> Result<Verdict> {
    let machine = Machine::default();
    let cards = machine.cards()?;
    let cards = Vec::from_iter(cards.iter().map(|it| card::describe(&machine, it)));
    let ssds = machine.ssds()?;
    let ssds = Vec::from_iter(ssds.iter().map(|it| ssd::describe(&machine, it)));
    match format {
        Format::Json => print_json(&json!({"ok": true, "cards": cards, "ssds": ssds}))?,
        Format::Text => {
            write_table(&mut io::stdout(), &cards)?;
            write_ssds(&mut io::stdout(), &ssds)?;
        }
    }
    Ok(Verdict::Passed)
}

fn write_table(out: &mut dyn Write, cards: &[Value]) -> io::Result<()> {
    if cards.is_empty() {
        return writeln!(out, "{NO_CARD}");
    }
    let mut table = TabWriter::new(&mut *out);
    writeln!(
        table,
        "ADDRESS\tCARD\tKIND\tDRIVER\tINTERFACE\tGROUP\tNODE\tREADY"
    )?;
    for card in cards {
        let name = card["name"].as_str().or(card["family"].as_str());
        let kind = match (
            card["physical_function"].as_str(),
            &card["virtual_function"],
        ) {
            (Some(parent), _) => format!("VF of {parent}"),
            (None, Value::Bool(true)) => "VF".into(),
            (None, _) => "PF".into(),
        };
        let cells = [
            cell(&card["address"]),
            format!("{} [{}]", name.unwrap_or_default(), cell(&card["pci_id"])),
            kind,
            cell(&card["driver"]),
            cell(&card["interfaces"]),
            cell(&card["iommu_group"]),
            cell(&card["numa_node"]),
            cell(&card["ready"]),
        ];
        writeln!(table, "{}", cells.join("\t"))?;
    }
    table.flush()?;
    let mut problems = cards.iter().filter_map(|card| card["problem"].as_str());
    problems.try_for_each(|problem| writeln!(out, "\n{problem}"))
}

fn write_ssds(out: &mut dyn Write, ssds: &[Value]) -> io::Result<()> {
    if ssds.is_empty() {
        return Ok(());
    }
    writeln!(out)?;
    let mut table = TabWriter::new(&mut *out);
    writeln!(
        table,
        "ADDRESS\tSSD\tSERIAL\tDRIVER\tDEVICE\tGROUP\tNODE\tREADY"
    )?;
    for ssd in ssds {
        let model = ssd["model"].as_str().unwrap_or("NVMe");
        let (address, id) = (cell(&ssd["address"]), cell(&ssd["pci_id"]));
        let rest = [
            "serial",
            "driver",
            "block_devices",
            "iommu_group",
            "numa_node",
            "ready",
        ];
        let rest = rest.map(|field| cell(&ssd[field])).join("\t");
        writeln!(table, "{address}\t{model} [{id}]\t{rest}")?;
    }
    table.flush()?;
    // The others are Linux's, and one may be its root: nobody should be told to bind that.
    let bound = ssds.iter().filter(|ssd| ssd["driver"] == "vfio-pci");
    let mut problems = bound.filter_map(|ssd| ssd["problem"].as_str());
    problems.try_for_each(|problem| writeln!(out, "\n{problem}"))
}

fn cell(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        Value::Bool(true) => "yes".into(),
        Value::Bool(false) => "no".into(),
        Value::Array(items) if !items.is_empty() => {
            Vec::from_iter(items.iter().map(cell)).join(",")
        }
        _ => "-".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(cards: &[Value]) -> String {
        let mut text = Vec::new();
        write_table(&mut text, cards).unwrap();
        String::from_utf8(text).unwrap()
    }

    #[test]
    fn each_card_has_a_row_and_each_problem_a_line() {
        let physical = json!({
            "address": "0000:03:00.0", "pci_id": "15b3:1017", "name": "ConnectX-5",
            "driver": "mlx5_core", "interfaces": ["eth0"], "iommu_group": 12, "numa_node": 1,
            "ready": false, "problem": "bind it",
        });
        let virtual_function = json!({
            "address": "0000:03:00.2", "pci_id": "15b3:101e", "family": "mlx5",
            "physical_function": "0000:03:00.0", "driver": "vfio-pci", "interfaces": [],
            "iommu_group": 70, "ready": true,
        });
        assert_eq!(
            table(&[physical, virtual_function]),
            "\
ADDRESS       CARD                    KIND                DRIVER     INTERFACE  GROUP  NODE  READY
0000:03:00.0  ConnectX-5 [15b3:1017]  PF                  mlx5_core  eth0       12     1     no
0000:03:00.2  mlx5 [15b3:101e]        VF of 0000:03:00.0  vfio-pci   -          70     -     yes

bind it
"
        );
    }

    #[test]
    fn each_ssd_has_a_row_and_only_a_bound_one_gets_advice() {
        let linuxs = json!({
            "address": "0000:04:00.0", "pci_id": "144d:a808", "model": "Fast", "serial": "S4ew",
            "driver": "nvme", "block_devices": ["nvme0n1"], "iommu_group": 13, "ready": false,
            "problem": "bind it",
        });
        let bound = json!({
            "address": "0000:05:00.0", "pci_id": "1b36:0010", "driver": "vfio-pci",
            "block_devices": [], "iommu_group": 14, "ready": false, "problem": "no serial",
        });
        let mut text = Vec::new();
        write_ssds(&mut text, &[linuxs, bound]).unwrap();
        assert_eq!(
            String::from_utf8(text).unwrap(),
            "
ADDRESS       SSD               SERIAL  DRIVER    DEVICE   GROUP  NODE  READY
0000:04:00.0  Fast [144d:a808]  S4ew    nvme      nvme0n1  13     -     no
0000:05:00.0  NVMe [1b36:0010]  -       vfio-pci  -        14     -     no

no serial
"
        );
    }

    #[test]
    fn a_machine_with_no_card_is_told_so() {
        assert!(table(&[]).starts_with("There is no ConnectX card"));
    }
}
