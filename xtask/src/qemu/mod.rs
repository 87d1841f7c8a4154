//! `cargo xtask qemu`: boots the firmware on a modelled card, and judges its self-test.

pub(crate) mod watch;

use std::io::{self, Write};

use anyhow::Result;
use bluebell_model::Profile;
use bluebell_plan::answer::{self, count, row};
use bluebell_plan::flags::RequestFlags;
use bluebell_plan::{BadFlags, Verdict};
use bluebell_selftest::settings::{STATIC_MEMORY, Sabotage, Settings};
use bluebell_tool::qemu::NO_LINK_TRAINING;
pub(crate) use bluebell_tool::qemu::{layout, machine};
use bluebell_tool::sources::Sources;
use bytesize::ByteSize;
use clap::{Args, value_parser};
use serde_json::{Value, json};

use crate::image;

/// What only our own self-test reads.
const SELF_TEST_FLAGS: [&str; 3] = ["vlan", "traffic_class", "RequestFlags"];

#[derive(Args)]
#[command(mut_arg("elf", |flag| flag.conflicts_with_all(SELF_TEST_FLAGS)))]
#[command(mut_arg("image", |flag| flag.conflicts_with_all(SELF_TEST_FLAGS)))]
#[command(mut_arg("patience", |flag| flag.default_value(watch::SECONDS_OF_A_HANG)))]
pub(crate) struct Flags {
    /// Print one JSON object on stdout, and the log on stderr
    #[arg(long)]
    json: bool,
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
    qemu: bluebell_tool::qemu::Flags,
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
        if settings.sabotage.is_some() && self.qemu.host.names_a_file() {
            let cause = "--fault: only our own self-test can be told to fail";
            return Err(BadFlags(cause.into()));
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
    let (profile, settings) = (flags.qemu.profile(&flags.card_faults())?, flags.settings()?);
    let mut report = json!({"ok": false, "tried": []});
    let outcome = boot(flags, &profile, &settings, &mut report);

    report["ok"] = outcome.is_ok().into();
    if !flags.qemu.host.names_a_file() {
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
    let (host, mut faults) = (&flags.qemu.host, flags.card_faults());
    let disk = host.disk(Sources::Workspace, |firmware| {
        if let Some(image) = firmware.given(Sources::Workspace)? {
            faults.insert(0, NO_LINK_TRAINING);
            return Ok(image);
        }
        let mut image = image::self_test(firmware.arch())?;
        image.configure(settings.encode().as_flattened())?;
        Ok(image)
    })?;
    let log: &mut dyn Write = match flags.json {
        true => &mut io::stderr(),
        false => &mut io::stdout(),
    };
    let judge = |message: &str| watch::judge(message, report);
    flags.qemu.boot(disk, profile, &faults, log, judge)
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
