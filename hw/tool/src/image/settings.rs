//! A firmware's card and console, from the `[board]` section of a file.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Result, anyhow};
use bluebell_handoff::BoardSettings;
use bluebell_plan::BadFlags;
use serde::Deserialize;
use serde::de::IgnoredAny;

#[derive(Deserialize)]
struct File {
    #[serde(default)]
    board: Board,
    #[serde(flatten)]
    rest: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Board {
    card: Option<String>,
    console: Option<String>,
}

/// The file may be an `appliance.toml`, whose other settings mean nothing to this firmware.
pub(super) fn load(path: &Path) -> Result<BoardSettings, BadFlags> {
    let name = path.display();
    let read = fs::read_to_string(path).map_err(Into::into);
    let (board, unused) = (read.and_then(|text| parse(&text)))
        .map_err(|error| BadFlags(format!("cannot read {name}: {error:#}")))?;
    if !unused.is_empty() {
        let unused = unused.join(", ");
        eprintln!("warning: {name}: this firmware takes only [board], and not {unused}");
    }
    Ok(board)
}

/// The settings, and the names of the file's other keys and sections.
fn parse(text: &str) -> Result<(BoardSettings, Vec<String>)> {
    let File { board, rest } = toml::from_str(text)?;
    let card = board.card.map(|text| text.parse()).transpose();
    let console = board.console.map(|text| text.parse()).transpose();
    let settings = BoardSettings {
        card: card.map_err(|cause| anyhow!("board.card: {cause}"))?,
        console: console.map_err(|cause| anyhow!("board.console: {cause}"))?,
    };
    let unused = rest.into_keys().filter(|key| key != "format");
    Ok((settings, unused.collect()))
}

#[cfg(test)]
mod tests {
    use bluebell_handoff::Console;

    use super::*;

    #[test]
    fn the_board_is_read_and_nothing_else_is_dropped_in_silence() {
        let text = "format = 1\n[board]\ncard = '03:00.1'\nconsole = 'io:0x2f8'\n[srp]\nport = 1";
        let (board, unused) = parse(text).unwrap();
        assert_eq!(board.card.unwrap().to_string(), "0000:03:00.1");
        assert_eq!(board.console, Some(Console::Port(0x2f8)));
        assert_eq!(unused, ["srp"]);
        for (text, cause) in [
            ("board.cards = '03:00.1'", "unknown field `cards`"),
            ("board.card = '3'", "board.card: a PCI address"),
            ("board.console = 'ttyS0'", "board.console: a console"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
