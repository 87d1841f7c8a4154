//! `cargo xtask qemu`: boots the firmware on a modelled card, and judges its self-test.

mod board;
mod host;
pub(crate) mod layout;
pub(crate) mod machine;
pub(crate) mod serial;
pub(crate) mod watch;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use bluebell_model::{ModelError, Profile};
use bluebell_plan::answer::{self, count, row};
use bluebell_plan::flags::{CardFlags, RequestFlags};
use bluebell_plan::{BadFlags, Verdict};
use bluebell_selftest::settings::{STATIC_MEMORY, Sabotage, Settings};
use bytesize::ByteSize;
use clap::{Args, value_parser};
use serde_json::{Value, json};

use self::host::HostFlags;
use self::machine::Machine;
use crate::card::Card;

use crate::setup::emulator::Emulator;

#[derive(Args)]
pub(crate) struct Flags {
    /// Print one JSON object on stdout, and the log on stderr
    #[arg(long)]
    json: bool,
    /// Record the wire
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Tag the self-test's frames with this VLAN id
    #[arg(long, value_name = "ID", value_parser = value_parser!(u16).range(..=4094))]
    vlan: Option<u16>,
    /// The Ethernet priority in their VLAN tag
    #[arg(long, value_name = "N", requires = "vlan", value_parser = value_parser!(u8).range(..=7))]
    priority: Option<u8>,
    /// Their IP traffic class: the DSCP times four
    #[arg(long, value_name = "N")]
    traffic_class: Option<u8>,
    #[arg(long = "fault", value_name = "FAULT", value_parser = fault, help = fault_help())]
    faults: Vec<Fault>,
    #[command(flatten)]
    host: HostFlags,
    #[command(flatten)]
    card: CardFlags,
    #[command(flatten)]
    request: RequestFlags,
}

#[derive(Clone)]
enum Fault {
    Firmware(Sabotage),
    Card(bluebell_model::Fault),
}

fn fault(text: &str) -> Result<Fault, String> {
    let mut named = Sabotage::NAMED.into_iter();
    match named.find(|(name, _)| name.eq_ignore_ascii_case(text.trim())) {
        Some((_, sabotage)) => Ok(Fault::Firmware(sabotage)),
        None => text.parse().map(Fault::Card).map_err(|error| {
            format!(
                "{error}\nThe firmware's own faults are {}",
                firmware_faults()
            )
        }),
    }
}

fn firmware_faults() -> String {
    Sabotage::NAMED.map(|(name, _)| name).join(", ")
}

fn fault_help() -> String {
    let (firmware, card) = (firmware_faults(), bluebell_model::Fault::FORMS.join(", "));
    format!("Make something go wrong (repeatable). The firmware: {firmware}. The card: {card}")
}

impl Flags {
    fn profile(&self) -> Result<Profile, BadFlags> {
        let profile = self.card.profile()?;
        let (family, mut faults) = (profile.family(), self.card_faults().into_iter());
        match faults.find(|fault| !fault.applies_to(family)) {
            Some(fault) => Err(BadFlags(format!(
                "--fault: {}",
                ModelError::ForeignFault { fault, family }
            ))),
            None => Ok(profile),
        }
    }

    fn settings(&self) -> Result<Settings, BadFlags> {
        let mut settings = self.request.settings(Settings {
            vlan: self.vlan,
            priority: self.priority.unwrap_or_default(),
            traffic_class: self.traffic_class.unwrap_or_default(),
            ..Settings::DEFAULT
        })?;
        if let Some(memory) = settings
            .memory
            .filter(|&bytes| bytes > STATIC_MEMORY as u64)
        {
            let most = ByteSize(STATIC_MEMORY as u64);
            return Err(BadFlags(format!(
                "--memory is {memory} bytes, but the image has {STATIC_MEMORY} ({most}) of static memory"
            )));
        }
        for fault in &self.faults {
            if let Fault::Firmware(sabotage) = *fault
                && settings
                    .sabotage
                    .replace(sabotage)
                    .is_some_and(|other| other != sabotage)
            {
                return Err(BadFlags(
                    "--fault: the firmware can fail in only one way a run".into(),
                ));
            }
        }
        Ok(settings)
    }

    fn card_faults(&self) -> Vec<bluebell_model::Fault> {
        let of_card = |fault: &Fault| match fault {
            Fault::Card(fault) => Some(fault.clone()),
            Fault::Firmware(_) => None,
        };
        self.faults.iter().filter_map(of_card).collect()
    }
}

pub(crate) fn run(flags: &Flags) -> Result<Verdict> {
    let (profile, settings) = (flags.profile()?, flags.settings()?);
    let mut report = json!({"ok": false, "tried": []});
    let outcome = boot(flags, &profile, &settings, &mut report);

    report["ok"] = outcome.is_ok().into();
    if flags.host.is_self_test() {
        report["assumed"] = answer::assumed(&profile, &settings).into();
    }
    if let Err(error) = &outcome
        && report.get("error").is_none()
    {
        report["error"] = format!("{error:#}").into();
    }
    match flags.json {
        true => writeln!(io::stdout(), "{report}")?,
        false => summarise(&mut io::stdout(), &report)?,
    }
    outcome.map(|()| Verdict::Passed)
}

fn boot(flags: &Flags, profile: &Profile, settings: &Settings, report: &mut Value) -> Result<()> {
    let (image, disk) = flags.host.image(settings)?;
    flags.host.check(image.arch)?;
    let emulator = Emulator::provide(image.arch)?;
    let (mut faults, pcap) = (flags.card_faults(), flags.pcap.as_deref());
    // Your own firmware meets only the faults that you ask for, as in its host tests.
    if flags.host.is_users_firmware() {
        faults.insert(0, bluebell_model::Fault::LinkTraining(Duration::ZERO));
    }
    let mut cards = Vec::new();
    for is_used in flags.host.cards() {
        cards.push(match is_used {
            true => Card::serve(profile, &faults, pcap)?,
            // A firmware that takes the wrong card fails.
            false => Card::serve(profile, &[bluebell_model::Fault::Dead], None)?,
        });
    }
    let layout = flags
        .host
        .layout(&image, cards.iter().map(Card::socket).collect())?;
    let mut machine = Machine::boot(emulator, &disk, &layout)?;
    let log: &mut dyn Write = match flags.json {
        true => &mut io::stderr(),
        false => &mut io::stdout(),
    };
    let outcome = watch::until_the_end(&mut machine, &image.elf, log, report);
    drop(machine);
    match (outcome, cards.into_iter().try_for_each(Card::stop)) {
        // Either may have caused the other.
        (Err(firmware), Err(card)) => bail!("{firmware:#}\n{card:#}"),
        (firmware, card) => firmware.and(card),
    }
}

fn summarise(out: &mut dyn Write, report: &Value) -> io::Result<()> {
    let tried = report["tried"].as_array().into_iter().flatten();
    let tried: Vec<_> = tried.map(Value::to_string).collect();
    if !tried.is_empty() {
        writeln!(out)?;
        row(out, "Depths tried", tried.join(", "))?;
    }
    if report.get("send").is_some() {
        answer::write_grant(out, report)?;
    }
    if let (true, Some(checked)) = (report["ok"] == true, report["self_test"].as_str()) {
        row(out, "Self-test", format!("passed: {checked}"))?;
    } else if report["ok"] == true && report.get("verified").is_none() {
        row(out, "Firmware", "passed")?;
    } else if report["ok"] == true {
        let verified = count(&report["verified"], "operation");
        row(out, "Self-test", format!("passed: {verified} verified"))?;
    }
    Ok(())
}
