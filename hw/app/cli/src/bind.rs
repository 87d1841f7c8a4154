//! `bluebell bind` and `bluebell unbind`.

use std::io::{self, Write};
use std::os::unix::fs::chown;

use anyhow::{Context, Result};
use bluebell::platform::PciAddress;
use bluebell_linux::{Machine, parse_address};
use bluebell_plan::Verdict;
use clap::Args;
use nix::unistd::User;
use serde_json::{Value, json};

use crate::output::{Format, print_json};
use crate::{card, ssd};

#[derive(Args)]
pub(crate) struct BindFlags {
    /// The PCI address of the card or the SSD, as `bluebell list` shows it
    #[arg(value_parser = parse_address)]
    address: PciAddress,
    /// Give its IOMMU group to this user, who then needs no root to use it
    #[arg(long, value_name = "NAME|UID", value_parser = user_id)]
    user: Option<u32>,
    /// Take it even if Linux is using it, such as a card that has an address or an SSD that is mounted
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub(crate) struct UnbindFlags {
    /// The PCI address of the card or the SSD, as `bluebell list` shows it
    #[arg(value_parser = parse_address)]
    address: PciAddress,
}

pub(crate) fn bind(flags: &BindFlags, format: Format) -> Result<Verdict> {
    let (machine, address) = (Machine::default(), flags.address);
    let give_to_user = |group: Option<u32>| {
        let Some((user, group)) = flags.user.zip(group) else {
            return Ok(());
        };
        let file = machine.group_file(group);
        chown(&file, Some(user), None)
            .with_context(|| format!("cannot give {} to user {user}", file.display()))
    };
    let (kind, function) = if machine.ssd(address).is_ok() {
        let bound = machine.bind_ssd(address, flags.force)?;
        give_to_user(bound.iommu_group)?;
        if bound.serial.is_none()
            && let Err(error) = ssd::identify(&machine, address)
        {
            log::warn!("{address} cannot be asked for its serial number: {error:#}");
        }
        ("ssd", ssd::describe(&machine, &machine.ssd(address)?))
    } else {
        let bound = machine.bind(address, flags.force)?;
        give_to_user(bound.iommu_group)?;
        ("card", card::describe(&machine, &bound))
    };
    // The two ports of a card may share a group, and are bound one at a time.
    if let Some(problem) = function["problem"].as_str() {
        log::warn!("{problem}");
    }
    answer(address, kind, &function, format)
}

pub(crate) fn unbind(flags: &UnbindFlags, format: Format) -> Result<Verdict> {
    let (machine, address) = (Machine::default(), flags.address);
    let (kind, function) = match machine.ssd(address) {
        Ok(_) => (
            "ssd",
            ssd::describe(&machine, &machine.unbind_ssd(address)?),
        ),
        Err(_) => ("card", card::describe(&machine, &machine.unbind(address)?)),
    };
    answer(address, kind, &function, format)
}

fn answer(address: PciAddress, kind: &str, function: &Value, format: Format) -> Result<Verdict> {
    let driver = function["driver"].as_str().unwrap_or("no driver");
    match format {
        Format::Json => print_json(&json!({"ok": true, kind: function}))?,
        Format::Text => writeln!(io::stdout(), "{address} is bound to {driver}")?,
    }
    Ok(Verdict::Passed)
}

fn user_id(text: &str) -> Result<u32, String> {
    match User::from_name(text) {
        Ok(Some(user)) => Ok(user.uid.as_raw()),
        _ => text.parse().map_err(|_| "there is no such user".into()),
    }
}
