//! `cargo xtask linux`: boots Debian with the model as its card, and runs a script or a shell.

pub(crate) mod archive;
pub(crate) mod cli;
pub(crate) mod lab;
mod machine;
mod plan;
mod script;
mod terminal;
pub(crate) mod violations;

use std::io::{self, IsTerminal, Read, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use bluebell_appliance::Settings;
use bluebell_model::{Fault, Profile};
use bluebell_plan::config::{Config, LabSsds, speaks_v2};
use bluebell_plan::flags::CardFlags;
use bluebell_plan::{BadFlags, Verdict};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, value_parser};

use self::lab::{Event, Lab, Plan, Side};
use self::script::Script;
use self::terminal::Terminal;
use self::violations::Tally;
use crate::appliance::{Blueprint, guest};
use crate::arch::Arch;
use crate::qemu::layout::MOST_CORES;
use crate::ssd::Ssd;

/// How long the peer's script may outlast the guest's. It may be a server that never ends.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Args)]
pub(crate) struct Flags {
    /// Run this file, or else these shell commands, and exit with the status [default: a shell]
    #[arg(long, value_name = "SCRIPT", value_parser = script())]
    run: Option<Script>,
    /// Run this in a second guest, with Soft-RoCE at 192.0.2.1
    #[arg(long, value_name = "SCRIPT", value_parser = script())]
    peer_run: Option<Script>,
    /// Put the card in the appliance, and give the guest Soft-RoCE
    #[arg(long, conflicts_with = "peer_run")]
    appliance: bool,
    /// The appliance's settings [default: ./appliance.toml, if it is there]
    #[arg(long, value_name = "FILE", requires = "appliance")]
    config: Option<PathBuf>,
    /// The appliance's architecture [default: x86_64]
    #[arg(long, requires = "appliance", ignore_case = true)]
    arch: Option<Arch>,
    /// The appliance's cores. The guest gets as many processors, and so as many I/O queues [default: 1]
    #[arg(long, value_name = "N", requires = "appliance", value_parser = value_parser!(u16).range(1..=MOST_CORES))]
    cores: Option<u16>,
    /// Give the appliance an NVMe SSD that is backed by this file (repeatable)
    #[arg(long = "ssd", value_name = "FILE", requires = "appliance")]
    ssds: Vec<PathBuf>,
    /// Add Debian packages
    #[arg(long = "with", value_name = "PKG,...", value_delimiter = ',', value_parser = package)]
    packages: Vec<String>,
    /// Add kernel modules, for a script to load
    #[arg(long = "module", value_name = "NAME,...", value_delimiter = ',', value_parser = module)]
    modules: Vec<String>,
    /// Copy a file or folder into the scripts' working folder (repeatable)
    #[arg(long = "copy", value_name = "PATH")]
    copies: Vec<PathBuf>,
    /// Start the script before the card's driver is loaded; `rdma-up` then loads it
    #[arg(long)]
    no_driver: bool,
    /// Put the card behind an IOMMU and bind it to vfio-pci, with its address in $CARD, and put `bluebell` on the path
    #[arg(long, conflicts_with_all = ["appliance", "no_driver"])]
    vfio: bool,
    /// Record the wire
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    #[arg(long = "fault", value_name = "FAULT", help = fault_help())]
    faults: Vec<Fault>,
    #[command(flatten)]
    card: CardFlags,
}

impl Flags {
    fn cores(&self) -> u16 {
        self.cores.unwrap_or(1)
    }
}

fn script() -> impl TypedValueParser<Value = Script> {
    OsStringValueParser::new().try_map(|argument| Script::from_argument(&argument))
}

fn package(text: &str) -> Result<String, String> {
    name(text, "+-.").map(|name| name.to_lowercase())
}

fn module(text: &str) -> Result<String, String> {
    name(text, "_-").map(|name| name.to_lowercase().replace('-', "_"))
}

/// apt and modprobe would take anything else for an option, a pattern or a path.
fn name<'a>(text: &'a str, signs: &str) -> Result<&'a str, String> {
    let (name, plain) = (text.trim(), |c: char| c.is_ascii_alphanumeric());
    let valid = name.starts_with(plain) && name.chars().all(|c| plain(c) || signs.contains(c));
    match valid && !name.ends_with('-') {
        true => Ok(name),
        false => Err(format!(
            "a name is letters and digits, with any of {signs} between them"
        )),
    }
}

fn fault_help() -> String {
    let forms = Fault::FORMS.join(", ");
    format!("Make something go wrong (repeatable): {forms}")
}

pub(crate) fn run(flags: &Flags) -> Result<Verdict> {
    let profile = flags.card.profile()?;
    let ssds = Ssd::open_all(&flags.ssds)?;
    let appliance = (flags.appliance.then(|| appliance(flags, &profile, &ssds))).transpose()?;
    let interactive = flags.run.is_none() && io::stdin().is_terminal();
    let script = match &flags.run {
        Some(script) => script.clone(),
        None if interactive => Terminal::shell()?,
        None => {
            let mut piped = Vec::new();
            io::stdin().read_to_end(&mut piped)?;
            Script::new(piped)
        }
    };
    let command = (flags.vfio && cli::CAN_BUILD)
        .then(cli::build)
        .transpose()?;
    let mut lab = Lab::boot(&Plan {
        card: appliance.is_none().then_some(&profile),
        appliance: appliance.as_ref(),
        second_appliance: None,
        ssds: &[],
        faults: &flags.faults,
        pcap: flags.pcap.as_deref(),
        peer: flags.peer_run.is_some(),
        no_driver: flags.no_driver,
        vfio: flags.vfio,
        no_posted_writes: false,
        extra_processors: flags.cores() - 1,
        counts_instructions: false,
        packages: &Vec::from_iter(flags.packages.iter().map(String::as_str)),
        modules: &Vec::from_iter(flags.modules.iter().map(String::as_str)),
        copies: &flags.copies,
        programs: command.as_slice(),
    })?;
    if let Some(appliance) = &appliance {
        prepare_for_the_appliance(flags, &appliance.settings, &mut lab)?;
    }
    let _terminal = (interactive.then(|| Terminal::lend(lab.keyboard()?))).transpose()?;
    lab.start(Side::Guest, &script.0)?;
    if let Some(script) = &flags.peer_run {
        lab.start(Side::Peer, &script.0)?;
    }
    let status = follow(&mut lab);
    match (status, lab.stop()) {
        (Err(error), Err(violation)) => Err(anyhow!("{error:#}\n{violation:#}")),
        (status, stopped) => stopped.and(status).map(Verdict::Status),
    }
}

fn appliance<'a>(flags: &'a Flags, profile: &'a Profile, ssds: &'a [Ssd]) -> Result<Blueprint<'a>> {
    let attached = LabSsds {
        count: ssds.len(),
        guest: guest::address_beside,
    };
    let config = Config::find_with_ssds(flags.config.as_deref(), attached)?;
    if !speaks_v2(profile) {
        let name = profile.name();
        return Err(BadFlags(format!(
            "a {name} has no RoCE v2, and Soft-RoCE has nothing else"
        ))
        .into());
    }
    if config.settings.network.roce_version == Some(bluebell::RoceVersion::V1) {
        let cause = "network.roce_version is 1, and Soft-RoCE has only v2";
        return Err(BadFlags(cause.into()).into());
    }
    config.summarise(&mut io::stderr())?;
    let arch = flags.arch.unwrap_or_default();
    let mut appliance = Blueprint::new(config, profile, arch, flags.cores())?;
    (appliance.faults, appliance.pcap) = (&flags.faults, flags.pcap.as_deref());
    (appliance.ssds, appliance.shows_log) = (ssds, true);
    Ok(appliance)
}

fn prepare_for_the_appliance(flags: &Flags, settings: &Settings, lab: &mut Lab) -> Result<()> {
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
    ensure!(follow(lab)? == 0, "cannot log in to the appliance");
    Ok(())
}

/// Streams the scripts' output, and returns the guest's status, or if that is 0, the peer's.
fn follow(lab: &mut Lab) -> Result<u8> {
    let mut console = Console::default();
    let status = loop {
        match lab.status(Side::Guest) {
            Some(status) => break status,
            None => console.show_next(lab)?,
        }
    };
    if lab.sides().count() == 1 {
        return Ok(status);
    }
    let start = Instant::now();
    while lab.status(Side::Peer).is_none() && start.elapsed() < GRACE {
        console.show_next(lab)?;
    }
    console.end_peer_line();
    let peer = lab.status(Side::Peer);
    match peer {
        None => eprintln!("The peer's script was still running, and has been ended"),
        Some(0) => {}
        Some(peer) => eprintln!("The peer's script failed with status {peer}"),
    }
    Ok(if status == 0 {
        peer.unwrap_or(0)
    } else {
        status
    })
}

/// The guest's output passes as it is. The peer's goes to stderr, a labelled line at a time.
#[derive(Default)]
struct Console {
    peer_line: Vec<u8>,
    violations: Tally,
    violations_seen: usize,
}

impl Console {
    fn show_next(&mut self, lab: &mut Lab) -> Result<()> {
        match lab.next()? {
            Some(Event::Stdout(Side::Guest, bytes) | Event::Terminal(bytes)) => {
                io::stdout().write_all(&bytes)?;
                io::stdout().flush()?;
            }
            Some(Event::Stderr(Side::Guest, bytes)) => io::stderr().write_all(&bytes)?,
            Some(Event::Stdout(Side::Peer, bytes) | Event::Stderr(Side::Peer, bytes)) => {
                for byte in bytes {
                    self.peer_line.push(byte);
                    if byte == b'\n' {
                        self.end_peer_line();
                    }
                }
            }
            None => {}
        }
        let violations = lab.cards().flat_map(|card| card.server.violations());
        for violation in violations.skip(self.violations_seen) {
            self.violations_seen += 1;
            if self.violations.add(&violation) {
                eprintln!("model violation: {violation}");
            }
        }
        Ok(())
    }

    fn end_peer_line(&mut self) {
        if !self.peer_line.is_empty() {
            let line = String::from_utf8_lossy(&self.peer_line);
            eprintln!("peer: {}", line.trim_end());
            self.peer_line.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_tidied_and_never_become_options_or_patterns() {
        assert_eq!(package(" G++ ").unwrap(), "g++");
        assert_eq!(module("IB-srpt").unwrap(), "ib_srpt");
        for text in ["", "-o", "?essential", "a b", "./a.deb", "a;b", "kmod-"] {
            assert!(package(text).is_err() && module(text).is_err(), "{text}");
        }
    }
}
