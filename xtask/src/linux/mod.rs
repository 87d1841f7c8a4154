//! `cargo xtask linux`: what it adds to the tool's is the appliance, a peer, and VFIO.

pub(crate) mod cli;

use std::io;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use bluebell_appliance::Settings;
use bluebell_model::Fault;
use bluebell_plan::config::{Config, LabSsds};
use bluebell_plan::{BadFlags, Verdict};
use bluebell_tool::linux::{self, Script};
pub(crate) use bluebell_tool::linux::{lab, violations};
use bluebell_tool::sources::Sources;
use clap::{ArgGroup, Args};

use self::lab::{Lab, Plan, Side};
use crate::appliance::{self, guest};
use crate::ssd::Ssd;

/// Either flag that puts the card in a machine of its own.
const FAR_END: &str = "far-end";

#[derive(Args)]
#[command(group(ArgGroup::new(FAR_END).args(["appliance", "elf"]).conflicts_with_all(["peer_run", "vfio"])))]
#[command(group(ArgGroup::new("its-machine").args(["arch", "cores", "ssds"]).multiple(true).requires(FAR_END)))]
#[command(group(ArgGroup::new("its-service").args(["address", "ready"]).multiple(true).requires("elf").conflicts_with("appliance")))]
#[command(mut_arg("elf", |flag| flag.help("Put the card in a machine that boots this firmware, and give the guest Soft-RoCE")))]
pub(crate) struct Flags {
    /// Run this in a second guest, with Soft-RoCE at 192.0.2.1
    #[arg(long, value_name = "SCRIPT", value_parser = Script::parser())]
    peer_run: Option<Script>,
    /// Put the card in the appliance, and give the guest Soft-RoCE
    #[arg(long)]
    appliance: bool,
    /// The appliance's settings [default: ./appliance.toml, if it is there]
    #[arg(
        long,
        value_name = "FILE",
        requires = "appliance",
        conflicts_with = "elf"
    )]
    config: Option<PathBuf>,
    /// Put the card behind an IOMMU and bind it to vfio-pci, with its address in $CARD, and put `bluebell` on the path
    #[arg(long, conflicts_with = "no_driver")]
    vfio: bool,
    #[command(flatten)]
    linux: linux::Flags,
}

pub(crate) fn run(flags: &Flags) -> Result<Verdict> {
    match flags.linux.firmware.given(Sources::Workspace)? {
        Some(image) => flags.linux.run_with_firmware(|_| Ok(image)),
        None if flags.appliance => run_with_the_appliance(flags),
        None => run_on_the_card(flags),
    }
}

fn run_on_the_card(flags: &Flags) -> Result<Verdict> {
    let profile = flags.linux.card.profile()?;
    let command = (flags.vfio && cli::CAN_BUILD)
        .then(cli::build)
        .transpose()?;
    let plan = Plan {
        card: Some(&profile),
        peer: flags.peer_run.is_some(),
        vfio: flags.vfio,
        programs: command.as_slice(),
        ..Plan::default()
    };
    flags.linux.run_in(plan, |lab| match &flags.peer_run {
        Some(script) => lab.start(Side::Peer, &script.0),
        None => Ok(()),
    })
}

fn run_with_the_appliance(Flags { linux, config, .. }: &Flags) -> Result<Verdict> {
    let (profile, ssds) = (linux.firmwares_card()?, Ssd::open_all(&linux.ssds)?);
    let attached = LabSsds {
        count: ssds.len(),
        guest: guest::addresses_beside,
    };
    let config = Config::find_with_ssds(config.as_deref(), attached)?;
    if config.settings.network.roce_version == Some(bluebell::RoceVersion::V1) {
        let cause = "network.roce_version is 1, and Soft-RoCE has only v2";
        return Err(BadFlags(cause.into()).into());
    }
    if linux.no_driver && config.settings.network.ipv4 == bluebell_appliance::Ipv4::Dhcp {
        let cause =
            "network.address is \"dhcp\", and with --no-driver the guest has no DHCP server";
        return Err(BadFlags(cause.into()).into());
    }
    config.summarise(&mut io::stderr())?;
    let settings = config.settings.clone();
    let appliance = appliance::blueprint(config, &profile, linux.firmware.arch(), linux.cores)?;
    linux.run_beside(appliance, &ssds, |lab| prepare(linux, &settings, lab))
}

fn prepare(flags: &linux::Flags, settings: &Settings, lab: &mut Lab) -> Result<()> {
    let mut script = String::new();
    if (flags.faults.iter()).any(|fault| matches!(fault, Fault::Loss { .. })) {
        let options = guest::WITHOUT_REGISTRATION;
        eprintln!("Soft-RoCE's memory registration fails under loss, so ib_srp gets {options}");
        script = format!(
            "mkdir -p /etc/modprobe.d
            echo options ib_srp {options} >/etc/modprobe.d/ib_srp.conf\n"
        );
    }
    if flags.run.is_none() && !flags.no_driver {
        script += &guest::log_in(settings);
    }
    lab.start(Side::Guest, format!("set -e\n{script}").as_bytes())?;
    ensure!(linux::follow(lab)? == 0, "cannot log in to the appliance");
    Ok(())
}
