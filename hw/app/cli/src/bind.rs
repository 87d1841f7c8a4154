//! `bluebell bind` and `bluebell unbind`.

use std::io::{self, Write};
use std::os::unix::fs::chown;

use anyhow::{Context, Result};
use bluebell_linux::{Function, Machine};
use bluebell_plan::Verdict;
use clap::Args;
use nix::unistd::User;
use serde_json::json;

use crate::card::{self, CardAddress};
use crate::output::{Format, print_json};

#[derive(Args)]
pub(crate) struct BindFlags {
    #[command(flatten)]
    card: CardAddress,
    /// Give the card's IOMMU group to this user, who then needs no root to use it
    #[arg(long, value_name = "NAME|UID", value_parser = user_id)]
    user: Option<u32>,
    /// Take the card even if its interface is up and has an address, or it has virtual functions
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub(crate) struct UnbindFlags {
    #[command(flatten)]
    card: CardAddress,
}

pub(crate) fn bind(flags: &BindFlags, format: Format) -> Result<Verdict> {
    let machine = Machine::default();
    let card = machine.bind(flags.card.address, flags.force)?;
    if let Some((user, group)) = flags.user.zip(card.iommu_group) {
        let file = machine.group_file(group);
        chown(&file, Some(user), None)
            .with_context(|| format!("cannot give {} to user {user}", file.display()))?;
    }
    // The two ports of a card may share a group, and are bound one at a time.
    if let Err(problem) = machine.check_ready(&card) {
        log::warn!("{problem}");
    }
    answer(&machine, &card, format)
}

pub(crate) fn unbind(flags: &UnbindFlags, format: Format) -> Result<Verdict> {
    let machine = Machine::default();
    answer(&machine, &machine.unbind(flags.card.address)?, format)
}

fn answer(machine: &Machine, card: &Function, format: Format) -> Result<Verdict> {
    let driver = card.driver.as_deref().unwrap_or("no driver");
    match format {
        Format::Json => print_json(&json!({"ok": true, "card": card::describe(machine, card)}))?,
        Format::Text => writeln!(io::stdout(), "{} is bound to {driver}", card.address)?,
    }
    Ok(Verdict::Passed)
}

fn user_id(text: &str) -> Result<u32, String> {
    match User::from_name(text) {
        Ok(Some(user)) => Ok(user.uid.as_raw()),
        _ => text.parse().map_err(|_| "there is no such user".into()),
    }
}
