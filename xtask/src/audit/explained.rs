//! The entries that `docs/audit.md` explains.
//!
//! A table's heading names its kind and its owner, which is a family or a profile. A row names entries as code
//! in its first cell, and then gives a reason and a source.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use super::entries::{Entry, Kind};

const HEADINGS: [(&str, Kind); 3] = [
    ("used by us and never by Linux", Kind::OnlyOurs),
    ("always set by Linux and never by us", Kind::LeftAtZero),
    ("set to another value than Linux's", Kind::OtherValue),
];

pub(super) fn entries(page: &str, owner: &str) -> Result<BTreeSet<Entry>> {
    let (mut entries, mut kind) = (BTreeSet::new(), None);
    // The text of the heading or of each cell so far, and the code in a row's first cell.
    let (mut texts, mut names) = (Vec::<String>::new(), Vec::new());
    for event in Parser::new_ext(page, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Heading { .. }) => texts = vec![String::new()],
            Event::Start(Tag::TableRow) => (texts, names) = Default::default(),
            Event::Start(Tag::TableCell) => texts.push(String::new()),
            Event::Code(name) if texts.len() == 1 => names.push(name.into_string()),
            Event::Text(text) | Event::Code(text) => {
                texts.last_mut().into_iter().for_each(|last| *last += &text)
            }
            Event::End(TagEnd::Heading(_)) => {
                let known = HEADINGS
                    .iter()
                    .find(|(heading, _)| texts == [format!("{owner}: {heading}")]);
                kind = known.map(|&(_, kind)| kind);
            }
            Event::End(TagEnd::TableRow) => {
                let Some(kind) = kind else { continue };
                ensure!(
                    matches!(&texts[..], [_, why, source] if !why.is_empty() && !source.is_empty()),
                    "the row of {names:?} needs a reason and a source"
                );
                entries.extend(names.drain(..).map(|name| Entry { kind, name }));
            }
            _ => {}
        }
    }
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn page(owner: &str, heading: &str, row: &str) -> String {
        format!(
            "### {owner}: {heading}\r\n\r\n| Entry | Why | Source |\r\n|---|---|---|\r\n{row}\r\n\r\n"
        )
    }

    #[test]
    fn only_the_first_cells_of_the_owners_tables_count() {
        let page = page("mlx4", HEADINGS[1].0, "| `a b`, `c` | as `d` does | `e` |")
            + &page("mlx4", "something else", "| `f` | | |")
            + &page("mlx5", HEADINGS[1].0, "| `g` | why | source |");
        let entry = |name: &str| Entry {
            kind: Kind::LeftAtZero,
            name: name.into(),
        };
        assert_eq!(
            entries(&page, "mlx4").unwrap(),
            [entry("a b"), entry("c")].into()
        );
    }

    #[test]
    fn an_explanation_needs_a_reason_and_a_source() {
        for row in ["| `a` | | source |", "| `a` | reason | |", "| `a` |"] {
            assert!(
                entries(&page("mlx5", HEADINGS[0].0, row), "mlx5").is_err(),
                "{row}"
            );
        }
    }
}
