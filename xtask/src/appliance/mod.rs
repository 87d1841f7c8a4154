//! The appliance in its own QEMU, on a modelled card.

pub(crate) mod guest;
mod hardware;

use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::mpsc::TryRecvError;

use anyhow::{Context, Result, bail};
use bluebell_appliance::{READY, Settings, block};
use bluebell_handoff::{FIRMWARE_FAILED, LOADER_FAILED};
use bluebell_model::{Fault, Profile};
use bluebell_plan::config::Config;
use defmt_decoder::Table;
use rustix::process::Pid;

use self::hardware::Hardware;
use crate::arch::Arch;
use crate::card::Card;
use crate::image::Image;
use crate::qemu::machine::Machine;
use crate::qemu::serial::{Decoder, Line};
use crate::ssd::Ssd;

/// Builds the appliance with these settings, and the memory that they take on this card.
pub(crate) fn image(config: &Config, profile: &Profile, arch: Arch) -> Result<Image> {
    let memory = config.memory(profile)?;
    for warning in config.warnings(profile)? {
        eprintln!("warning: {warning}");
    }
    let mut image = Image::appliance(arch)?;
    image.configure(block::encode(&config.image_settings()).as_flattened())?;
    image.configure_board(config.board)?;
    image.add_memory(memory)?;
    Ok(image)
}

/// An appliance that is built and configured, and the card to boot it on.
pub(crate) struct Blueprint<'a> {
    pub(crate) settings: Settings,
    image: Image,
    profile: &'a Profile,
    pub(crate) ssds: &'a [Ssd],
    pub(crate) cores: u16,
    /// Sets it apart from other appliances on the same wire.
    pub(crate) number: u8,
    pub(crate) faults: &'a [Fault],
    pub(crate) pcap: Option<&'a Path>,
    /// Whether its log goes to stderr as it comes.
    pub(crate) shows_log: bool,
    /// Off unless asked for, since it would end a QEMU that had been suspended.
    pub(crate) watchdog: bool,
    /// Whether its clock goes by instructions, and not by time.
    pub(crate) counts_instructions: bool,
}

impl<'a> Blueprint<'a> {
    pub(crate) fn new(
        config: Config,
        profile: &'a Profile,
        arch: Arch,
        cores: u16,
    ) -> Result<Self> {
        let config = config.in_the_lab().on_machine_with(cores.into());
        let image = image(&config, profile, arch)?;
        Ok(Self {
            settings: config.settings,
            image,
            profile,
            ssds: &[],
            cores,
            number: 0,
            faults: &[],
            pcap: None,
            shows_log: false,
            watchdog: false,
            counts_instructions: false,
        })
    }
}

pub(crate) struct Appliance {
    // Declared first, so that QEMU ends before its card does.
    machine: Machine,
    pub(crate) card: Card,
    hardware: Hardware,
    table: &'static Table,
    decoder: Decoder<'static>,
    shows_log: bool,
    /// Each message so far, with no time or level.
    pub(crate) log: Vec<String>,
    /// Whether it has said so since it was last powered on.
    is_ready: bool,
}

impl Appliance {
    /// Starts it, with nothing at the other end of its cable yet.
    pub(crate) fn start(plan: &Blueprint) -> Result<Self> {
        let table = Table::parse(&plan.image.elf)?.context("the firmware has no defmt table")?;
        // The decoder borrows its table, and a run has only a few.
        let table = Box::leak(Box::new(table));
        let mut hardware = Hardware::new(plan)?;
        let (machine, card) = hardware.power_on()?;
        Ok(Self {
            machine,
            card,
            hardware,
            table,
            decoder: Decoder::new(table),
            shows_log: plan.shows_log,
            log: Vec::new(),
            is_ready: false,
        })
    }

    /// Cuts its power, and powers it on again. Fails as [`Self::stop`] does.
    pub(crate) fn restart(mut self) -> Result<Self> {
        let followed = self.follow();
        drop(self.machine);
        self.card.stop().and(followed)?;
        if self.shows_log {
            eprintln!("The appliance's power was cut");
        }
        let (machine, card) = self.hardware.power_on()?;
        Ok(Self {
            machine,
            card,
            decoder: Decoder::new(self.table),
            is_ready: false,
            ..self
        })
    }

    /// The free end of its cable.
    pub(crate) fn cable(&self) -> Result<UnixDatagram> {
        self.hardware.cable()
    }

    pub(crate) fn ssds(&self) -> &[Ssd] {
        self.hardware.ssds()
    }

    /// The process that emulates it.
    pub(crate) fn emulator(&self) -> Pid {
        self.machine.process()
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.is_ready
    }

    /// Takes in what it has logged, without waiting. Fails if it has stopped.
    pub(crate) fn follow(&mut self) -> Result<()> {
        loop {
            let bytes = match self.machine.serial.try_recv() {
                Ok(bytes) => bytes,
                Err(TryRecvError::Empty) => return Ok(()),
                Err(TryRecvError::Disconnected) => {
                    bail!("the appliance stopped: {}", self.machine.last_words()?)
                }
            };
            for line in self.decoder.feed(&bytes) {
                self.note(line)?;
            }
        }
    }

    fn note(&mut self, line: Line) -> Result<()> {
        let (shown, message) = match line {
            Line::Log { message, .. } if message.starts_with(FIRMWARE_FAILED) => {
                bail!("the appliance's {message}")
            }
            Line::Log { shown, message } => (shown, message),
            Line::Garbled => ("(a log frame was cut short)".into(), String::new()),
            Line::Console(text) => match text.find(LOADER_FAILED) {
                Some(start) => bail!("{}", &text[start..]),
                None => return Ok(()),
            },
        };
        if self.shows_log {
            eprintln!("appliance: {shown}");
        }
        self.is_ready |= message == READY;
        self.log.push(message);
        Ok(())
    }

    /// The last so many lines of the log, under a heading.
    pub(crate) fn log_end(&self, count: usize) -> String {
        let end = &self.log[self.log.len().saturating_sub(count)..];
        format!("The appliance's log ends:\n{}", end.join("\n"))
    }

    /// Ends it and closes the capture. Fails if it had failed, or if it broke a rule of the card's.
    pub(crate) fn stop(mut self) -> Result<()> {
        let followed = self.follow();
        drop(self.machine);
        self.card.stop().and(followed)
    }
}
