//! A firmware in its own QEMU, on a modelled card: our storage appliance, or a user's service.

mod hardware;

use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::mpsc::TryRecvError;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use bluebell_handoff::{FIRMWARE_FAILED, FIRMWARE_PASSED, LOADER_FAILED};
use bluebell_model::{Fault, Profile};
use defmt_decoder::Table;
use rustix::process::Pid;

use self::hardware::Hardware;
use crate::card::Card;
use crate::image::Image;
use crate::log::serial::{self, CUT_SHORT, Decoder, Line};
use crate::qemu::machine::Machine;
use crate::ssd::Ssd;

/// Enough for a failure and what led to it.
const LOG_LINES: usize = 200;

/// What the lab must know of a firmware.
#[derive(Default)]
pub struct Service {
    /// What messages call it.
    pub name: &'static str,
    /// It is ready once a message contains this. With none, the lab does not wait for it.
    pub ready: Option<String>,
    /// The variables that put a Linux guest on its network, as a shell reads them.
    pub environment: String,
    /// The Debian packages that the guest needs in order to use it.
    pub packages: &'static [&'static str],
    /// And the kernel modules.
    pub modules: &'static [&'static str],
}

/// A firmware that is built and configured, and the machine to boot it on.
pub struct Blueprint<'a> {
    pub(crate) service: Service,
    image: Image,
    profile: &'a Profile,
    /// The machine's drives.
    pub ssds: &'a [Ssd],
    /// How many cores it has.
    pub cores: u16,
    /// Sets it apart from other appliances on the same wire.
    pub number: u8,
    /// What is to go wrong with its card.
    pub faults: &'a [Fault],
    /// Where to record its wire.
    pub pcap: Option<&'a Path>,
    /// Whether its log goes to stderr as it comes.
    pub shows_log: bool,
    /// Off unless asked for, since it would end a QEMU that had been suspended.
    pub watchdog: bool,
    /// Whether its clock goes by instructions, and not by time.
    pub counts_instructions: bool,
}

impl<'a> Blueprint<'a> {
    /// On one core, with a card of this profile that has no faults.
    pub fn new(image: Image, service: Service, profile: &'a Profile) -> Self {
        Self {
            service,
            image,
            profile,
            ssds: &[],
            cores: 1,
            number: 0,
            faults: &[],
            pcap: None,
            shows_log: false,
            watchdog: false,
            counts_instructions: false,
        }
    }
}

/// A machine that has been powered on.
pub struct Appliance {
    // Declared first, so that QEMU ends before its card does.
    machine: Machine,
    /// Its card.
    pub card: Card,
    hardware: Hardware,
    table: &'static Table,
    decoder: Decoder<'static>,
    name: &'static str,
    ready: Option<String>,
    shows_log: bool,
    /// Each message so far, with no time or level.
    pub log: Vec<String>,
    /// Whether it has said so since it was last powered on.
    is_ready: bool,
}

impl Appliance {
    /// Starts it, with nothing at the other end of its cable yet.
    pub fn start(plan: &Blueprint) -> Result<Self> {
        let table = serial::table(&plan.image.elf)?;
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
            name: plan.service.name,
            ready: plan.service.ready.clone(),
            shows_log: plan.shows_log,
            log: Vec::new(),
            is_ready: false,
        })
    }

    /// Cuts its power, and powers it on again. Fails as [`Self::stop`] does.
    pub fn restart(mut self) -> Result<Self> {
        let followed = self.follow();
        drop(self.machine);
        self.card.stop().and(followed)?;
        if self.shows_log {
            eprintln!("The {}'s power was cut", self.name);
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
    pub fn cable(&self) -> Result<UnixDatagram> {
        self.hardware.cable()
    }

    /// Its drives.
    pub fn ssds(&self) -> &[Ssd] {
        self.hardware.ssds()
    }

    /// The process that emulates it.
    pub fn emulator(&self) -> Pid {
        self.machine.process()
    }

    /// Whether it is ready. Fails if it should have been by now, given that it was powered on at `start`.
    pub(crate) fn has_booted(&self, start: Instant, limit: Duration) -> Result<bool> {
        let Some(text) = self.ready.as_ref().filter(|_| !self.is_ready) else {
            return Ok(true);
        };
        let waited = start.elapsed();
        ensure!(
            waited < limit && !self.has_passed(),
            "the {} was not ready after {} s: it has not logged {text:?}\n{}",
            self.name,
            waited.as_secs(),
            self.log_end(LOG_LINES)
        );
        Ok(false)
    }

    /// Whether it has done its job, and halted.
    pub(crate) fn has_passed(&self) -> bool {
        self.log.last().is_some_and(|last| last == FIRMWARE_PASSED)
    }

    /// The messages in one or more of the datagrams that carry its log.
    pub fn decode(&self, datagrams: &[u8]) -> Vec<String> {
        let lines = serial::datagram(self.table, datagrams).into_iter();
        Vec::from_iter(lines.filter_map(|line| match line {
            Line::Log { message, .. } => Some(message),
            _ => None,
        }))
    }

    /// Takes in what it has logged, without waiting. Fails if it has stopped.
    pub fn follow(&mut self) -> Result<()> {
        loop {
            let bytes = match self.machine.serial.try_recv() {
                Ok(bytes) => bytes,
                Err(TryRecvError::Empty) => return Ok(()),
                Err(TryRecvError::Disconnected) => {
                    bail!("the {} stopped: {}", self.name, self.machine.last_words()?)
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
                bail!(message)
            }
            Line::Log { shown, message } => (shown, message),
            Line::Garbled => (CUT_SHORT.into(), CUT_SHORT.into()),
            Line::Console(text) => match text.find(LOADER_FAILED) {
                Some(start) => bail!("{}", &text[start..]),
                None => return Ok(()),
            },
        };
        if self.shows_log {
            eprintln!("{}: {shown}", self.name);
        }
        self.is_ready |= self
            .ready
            .as_ref()
            .is_some_and(|text| message.contains(text));
        self.log.push(message);
        Ok(())
    }

    /// The last so many lines of the log, under a heading.
    pub fn log_end(&self, count: usize) -> String {
        let end = &self.log[self.log.len().saturating_sub(count)..];
        format!("The {}'s log ends:\n{}", self.name, end.join("\n"))
    }

    /// Ends it and closes the capture. Fails if it had failed, or if it broke a rule of the card's.
    pub fn stop(mut self) -> Result<()> {
        let followed = self.follow();
        drop(self.machine);
        self.card.stop().and(followed)
    }
}
