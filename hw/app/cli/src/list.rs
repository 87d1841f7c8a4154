//! `bluebell list`: the machine's cards, and whether each is ready.

use std::io::{self, Write};

use anyhow::Result;
use bluebell_linux::Machine;
use bluebell_plan::Verdict;
use serde_json::{Value, json};
use tabwriter::TabWriter;

use crate::card;
use crate::output::{Format, print_json};

const NO_CARD: &str = "There is no ConnectX card in this machine that Bluebell can drive. \
                       `bluebell size` works without one.";

pub(crate) fn run(format: Format) -> Result<Verdict> {
    let machine = Machine::default();
    let cards = machine.cards()?;
    let cards = Vec::from_iter(cards.iter().map(|it| card::describe(&machine, it)));
    match format {
        Format::Json => print_json(&json!({"ok": true, "cards": cards}))?,
        Format::Text => write_table(&mut io::stdout(), &cards)?,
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
    fn a_machine_with_no_card_is_told_so() {
        assert!(table(&[]).starts_with("There is no ConnectX card"));
    }
}
