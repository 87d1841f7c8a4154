//! `linux`: boots Debian, with the model as its card or cabled to a firmware, and runs a script.

pub(crate) mod archive;
mod console;
pub mod lab;
mod machine;
mod names;
mod plan;
mod script;
mod service;
mod terminal;
pub mod violations;

use std::io::{self, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use bluebell_handoff::BoardSettings;
use bluebell_model::{Fault, Profile};
use bluebell_plan::flags::CardFlags;
use bluebell_plan::lab::speaks_v2;
use bluebell_plan::{BadFlags, Verdict};
use clap::{Args, value_parser};

pub use self::console::follow;
use self::lab::{Lab, Plan, Side};
pub use self::script::Script;
use self::service::ServiceFlags;
pub use self::service::address_beside;
use self::terminal::Terminal;
use crate::appliance::Blueprint;
use crate::card::fault_help;
use crate::image::{FirmwareFlags, Image};
use crate::qemu::layout::MOST_CORES;
use crate::ssd::Ssd;

/// The flags of `linux`.
#[derive(Args)]
#[command(about = None)]
#[group(id = "linux-flags")]
pub struct Flags {
    /// Run this file, or else these shell commands, and exit with the status [default: a shell]
    #[arg(long, value_name = "SCRIPT", value_parser = Script::parser())]
    pub run: Option<Script>,
    /// Add Debian packages
    #[arg(long = "with", value_name = "PKG,...", value_delimiter = ',', value_parser = names::package)]
    packages: Vec<String>,
    /// Add kernel modules, for a script to load
    #[arg(long = "module", value_name = "NAME,...", value_delimiter = ',', value_parser = names::module)]
    modules: Vec<String>,
    /// Copy a file or folder into the scripts' working folder (repeatable)
    #[arg(long = "copy", value_name = "PATH")]
    copies: Vec<PathBuf>,
    /// Start the script before the guest's driver is loaded; `rdma-up` then loads it
    #[arg(long)]
    pub no_driver: bool,
    /// What is at the far end of the wire.
    #[command(flatten)]
    pub firmware: FirmwareFlags,
    #[command(flatten)]
    service: ServiceFlags,
    /// The firmware's cores. The guest gets as many processors
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=MOST_CORES))]
    pub cores: u16,
    /// Give the firmware an NVMe SSD that is backed by this file (repeatable)
    #[arg(long = "ssd", value_name = "FILE")]
    pub ssds: Vec<PathBuf>,
    /// Record the wire
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// What is to go wrong with the card.
    #[arg(long = "fault", value_name = "FAULT", help = fault_help())]
    pub faults: Vec<Fault>,
    /// The modelled card.
    #[command(flatten)]
    pub card: CardFlags,
}

impl Flags {
    /// The profile of a firmware's card, which must be able to talk to the guest.
    pub fn firmwares_card(&self) -> Result<Profile, BadFlags> {
        let profile = self.card.profile()?;
        match speaks_v2(&profile) {
            true => Ok(profile),
            false => Err(BadFlags(format!(
                "a {} has no RoCE v2, and Soft-RoCE has nothing else",
                profile.name()
            ))),
        }
    }

    /// Cables the guest to the user's firmware that `get` gives, and runs the script.
    pub fn run_with_firmware(
        &self,
        get: impl FnOnce(&FirmwareFlags) -> Result<Image>,
    ) -> Result<Verdict> {
        let (profile, service) = (self.firmwares_card()?, self.service.service()?);
        let ssds = Ssd::open_all(&self.ssds)?;
        let mut image = get(&self.firmware)?;
        // A real machine's card and console are not this one's.
        image.configure_board(BoardSettings::default())?;
        let firmware = Blueprint::new(image, service, &profile);
        self.run_beside(firmware, &ssds, |lab| match self.no_driver {
            true => Ok(()),
            false => self.service.await_ping(lab),
        })
    }

    /// Cables the guest to `firmware`, and runs the script once `prepare` has returned.
    pub fn run_beside<'a>(
        &'a self,
        mut firmware: Blueprint<'a>,
        ssds: &'a [Ssd],
        prepare: impl FnOnce(&mut Lab) -> Result<()>,
    ) -> Result<Verdict> {
        (firmware.faults, firmware.pcap) = (&self.faults, self.pcap.as_deref());
        (firmware.cores, firmware.ssds, firmware.shows_log) = (self.cores, ssds, true);
        let plan = Plan {
            appliance: Some(&firmware),
            ..Plan::default()
        };
        self.run_in(plan, prepare)
    }

    /// Boots `plan` with what the flags add, and runs the script once `prepare` has returned.
    pub fn run_in(
        &self,
        plan: Plan,
        prepare: impl FnOnce(&mut Lab) -> Result<()>,
    ) -> Result<Verdict> {
        let interactive = self.run.is_none() && io::stdin().is_terminal();
        let script = match &self.run {
            Some(script) => script.clone(),
            None if interactive => Terminal::shell()?,
            None => {
                let mut piped = Vec::new();
                io::stdin().read_to_end(&mut piped)?;
                Script::new(piped)
            }
        };
        let mut lab = Lab::boot(&Plan {
            faults: &self.faults,
            pcap: self.pcap.as_deref(),
            no_driver: self.no_driver,
            extra_processors: self.cores - 1,
            packages: &Vec::from_iter(self.packages.iter().map(String::as_str)),
            modules: &Vec::from_iter(self.modules.iter().map(String::as_str)),
            copies: &self.copies,
            ..plan
        })?;
        prepare(&mut lab)?;
        let _terminal = (interactive.then(|| Terminal::lend(lab.keyboard()?))).transpose()?;
        lab.start(Side::Guest, &script.0)?;
        let status = follow(&mut lab);
        match (status, lab.stop()) {
            (Err(error), Err(violation)) => Err(anyhow!("{error:#}\n{violation:#}")),
            (status, stopped) => stopped.and(status).map(Verdict::Status),
        }
    }
}
