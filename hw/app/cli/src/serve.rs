//! `bluebell serve`: the appliance, as a process.

use std::path::PathBuf;

use anyhow::{Result, bail};
use bluebell::platform::PciAddress;
use bluebell::{ConnectX, MIB};
use bluebell_linux::{Card, Function, Machine, parse_address};
use bluebell_plan::config::Config;
use bluebell_plan::{BadFlags, Verdict};
use clap::Args;
use serde_json::json;

use crate::output::{Format, print_json};
use crate::threads::Threads;
use crate::{card, signals, ssd};

#[derive(Args)]
pub(crate) struct Flags {
    /// The card [default: board.card in the settings, or else the one card that is bound to vfio-pci]
    #[arg(value_parser = parse_address)]
    address: Option<PciAddress>,
    /// The appliance's settings [default: ./appliance.toml, if it is there]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub(crate) fn run(flags: &Flags, format: Format) -> Result<Verdict> {
    let threads = Threads::new(signals::stop_requests()?)?;
    let mut config = Config::find(flags.config.as_deref())?.on_machine_with(threads.count());
    if let Some(host) = config.settings.log_host.take() {
        log::warn!("log.host is for the firmware: this log goes to stderr, and not to {host}");
    }
    let machine = Machine::default();
    let named = flags
        .address
        .or(config.board.card.map(bluebell_pci::address_of));
    let function = match named {
        Some(address) => machine.card(address)?,
        None => only_card(&machine.cards()?)?,
    };

    let profile = card::nearest_profile(&function)?;
    let bytes = config.memory(&profile)? as usize;
    let mut summary = Vec::new();
    config.summarise(&mut summary)?;
    for line in String::from_utf8(summary)?.lines() {
        log::info!("{line}");
    }
    for warning in config.warnings(&profile)? {
        log::warn!("{warning}");
    }

    let card = Card::open(function.address)?;
    log::info!(
        "using the card at {}, with {} MiB",
        card.address(),
        bytes / MIB
    );
    let settings = &config.settings;
    let drives = ssd::open_named(&machine, settings)?;
    let memory = card.shared_memory(bytes, drives.len())?;
    bluebell_appliance::run::<ConnectX<_>>(card, drives, memory, settings, &threads)?;
    if format == Format::Json {
        print_json(&json!({"ok": true}))?;
    }
    Ok(Verdict::Passed)
}

/// Another card that is bound may be meant for a virtual machine, so this never picks among several.
fn only_card(cards: &[Function]) -> Result<Function> {
    match Vec::from_iter(cards.iter().filter(|card| card.is_bound()))[..] {
        [card] => Ok(card.clone()),
        [] if cards.is_empty() => bail!("there is no ConnectX card in this machine"),
        [] => bail!("no card is bound to vfio-pci: `bluebell list` says what to do"),
        ref several => {
            let all =
                Vec::from_iter(several.iter().map(|card| card.address.to_string())).join(", ");
            bail!(BadFlags(format!(
                "several cards are bound to vfio-pci ({all}): name one, here or as board.card"
            )))
        }
    }
}
