//! `bluebell profile`: a card's limits, for `size` and the model.

use std::io::{self, Write};

use anyhow::{Result, bail};
use bluebell::Error;
use bluebell_check::report::Opened;
use bluebell_check::{SurveyError, survey};
use bluebell_linux::Card;
use bluebell_model::{Figure, Origin, Profile};
use bluebell_plan::{Verdict, flags, size};
use clap::Args;
use serde_json::{Map, Value, json};

use crate::card::CardAddress;
use crate::output::{Format, print_json};
use crate::{check, signals};

#[derive(Args)]
#[command(after_help = "The card is reset. To size a request for it:
  bluebell profile ADDRESS > card.toml
  bluebell size --device card.toml --depth 16384")]
pub(crate) struct Flags {
    #[command(flatten)]
    card: CardAddress,
    /// Static memory to open the card with, in bytes or as 64M, 1.5GiB (powers of 1024)
    #[arg(long, value_name = "SIZE", default_value = "256M", value_parser = flags::size)]
    memory: u64,
}

pub(crate) fn run(flags: &Flags, format: Format) -> Result<Verdict> {
    let should_stop = signals::stop_requests()?;
    let card = Card::open(flags.card.address)?;
    let memory = card.memory(flags.memory.try_into()?)?;
    bluebell::set_log_hook(&check::SHOW_WARNINGS);
    let report = match survey(card, memory, should_stop) {
        Ok(report) => report,
        Err(SurveyError::Card {
            cause,
            error: Error::CardNeedsMemory { .. } | Error::Memory(_),
        }) => bail!("{cause}: give it more with --memory"),
        Err(SurveyError::Card { cause, .. }) => {
            bail!("{cause}; `bluebell check --report FILE` records what the card says")
        }
        Err(other) => bail!(other),
    };
    let profile = report.profile()?;
    let notes = match report.opened() {
        Some(card) => notes(&profile, card)?,
        None => Vec::new(),
    };
    for note in &notes {
        log::warn!("{note}");
    }

    let comments = String::from_iter(notes.iter().map(|note| format!("# {note}\n")));
    let text = comments + &profile.to_toml();
    match format {
        Format::Text => io::stdout().write_all(text.as_bytes())?,
        Format::Json => print_json(&json!({
            "ok": true,
            "name": profile.name(),
            "family": profile.family().to_string(),
            "figures": figures(&profile),
            "notes": notes,
            "toml": text,
        }))?,
    }
    Ok(Verdict::Passed)
}

/// Each limit that `size` would take otherwise than the card has it, since no figure holds it.
fn notes(profile: &Profile, card: &Opened) -> Result<Vec<String>> {
    let sized = Opened::fields_of(size::limits::of(profile)?);
    let limits = card.limits.as_object().into_iter().flatten();
    // The firmware asks for those only after the card's limits were read.
    let others = limits.filter(|&(name, value)| name != "later_pages" && sized[name] != *value);
    let note = |(name, value): (&String, _)| {
        format!(
            "the card's {name} is {value}, but a profile cannot say so, and `size` takes {}",
            sized[name]
        )
    };
    Ok(others.map(note).collect())
}

fn figures(profile: &Profile) -> Map<String, Value> {
    let describe = |figure| {
        let value = match figure {
            Figure::PciId => json!(profile.pci_id().to_string()),
            Figure::FwVer => json!(profile.fw_ver().to_string()),
            _ => json!(profile.get(figure)),
        };
        match profile.origin(figure) {
            Some(Origin::Sourced(source)) => json!({"value": value, "source": source}),
            _ => json!({"value": value, "assumed": true}),
        }
    };
    (profile
        .figures()
        .map(|figure| (figure.name().to_owned(), describe(figure))))
    .collect()
}

#[cfg(test)]
mod tests {
    use bluebell::MIB;
    use bluebell_sim::Sim;

    use super::*;

    #[test]
    fn a_limit_that_no_figure_holds_is_noted() {
        let card = Profile::load("connectx3-pro").unwrap();
        let (board, memory) = (Sim::new(&card).unwrap().1, bluebell_sim::memory(96 * MIB));
        let report = survey(board, memory.unwrap(), || false).unwrap();
        let (profile, mut card) = (report.profile().unwrap(), report.opened().unwrap().clone());
        assert_eq!(notes(&profile, &card).unwrap(), [""; 0]);
        card.limits["log_max_msg"] = 24.into();
        let notes = notes(&profile, &card).unwrap();
        assert!(
            matches!(&notes[..], [note] if note.contains("log_max_msg is 24")),
            "{notes:?}"
        );
    }
}
