//! Linux guests on a wire, and the scripts that they run.

use std::io::Write;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use rustix::process::Pid;

use super::machine::{Adapter, Boot, Channel, Machine, Message};
use super::plan::Driver;
pub use super::plan::{Plan, Side};
use super::script::Stream;
use super::violations::Tally;
use crate::appliance::Appliance;
use crate::card::Card;
use crate::hub::Hub;

const TICK: Duration = Duration::from_millis(100);
/// Ten seconds are usual. Linux waits a minute for a command, and its complaint is worth having.
const BOOT_TIME: Duration = Duration::from_secs(180);
/// A machine that counts its instructions takes many seconds over each one that it spins for.
const COUNTED_BOOT_TIME: Duration = Duration::from_secs(900);
/// Enough for a panic and what led to it.
const LOG_LINES: usize = 200;

/// Output from a guest.
pub enum Event {
    /// A script's stdout.
    Stdout(Side, Vec<u8>),
    /// A script's stderr.
    Stderr(Side, Vec<u8>),
    /// What the guest's terminal shows.
    Terminal(Vec<u8>),
}

struct Guest {
    machine: Machine,
    stdout: Stream,
    stderr: Stream,
    /// A line for each script that has ended: its status.
    statuses: String,
    scripts: usize,
    waits_to_meet: bool,
    /// When it asked for a restart of the appliance, if it still waits for that.
    restart_began: Option<Instant>,
}

/// The running machines. They end when it is dropped.
pub struct Lab {
    // Declared first, so that the QEMUs end before their card does.
    guests: Vec<Guest>,
    /// The guest's card, if it has one.
    pub card: Option<Card>,
    /// What is at the far end of the wire, in the peer's place.
    pub appliance: Option<Appliance>,
    /// Another on the same wire.
    pub second_appliance: Option<Appliance>,
    _hub: Hub,
    messages: Receiver<Message>,
    boot: Boot,
}

impl Lab {
    /// Returns once each guest's port is active, and the appliance is ready.
    pub fn boot(plan: &Plan) -> Result<Self> {
        let mut boot = Boot::new(plan.system()?, plan.copies, plan.programs)?;
        boot.processors += plan.extra_processors;
        boot.counted = plan.counts_instructions.then_some(Side::Guest as usize);
        let appliance = plan.appliance.map(Appliance::start).transpose()?;
        let second_appliance = plan.second_appliance.map(Appliance::start).transpose()?;
        let cables = appliance
            .iter()
            .chain(&second_appliance)
            .map(Appliance::cable);
        let mut cables = cables.collect::<Result<Vec<_>>>()?;
        let ethernet = |side: Side, wire| {
            let mac = format!("02:00:00:00:01:{:02x}", side.host());
            (Adapter::Ethernet { wire, mac }, Driver::SOFT_ROCE)
        };
        let mut card = (plan
            .card
            .map(|card| Card::serve(card, plan.faults, plan.pcap)))
        .transpose()?;
        let (near, mut far) = match plan.card.zip(card.as_mut()) {
            Some((profile, card)) => {
                let adapter = Adapter::Card {
                    socket: card.socket(),
                    behind_iommu: plan.vfio,
                    no_posted_writes: plan.no_posted_writes,
                };
                let has_cable = plan.peer || !cables.is_empty();
                let far = has_cable.then(|| card.plug()).transpose()?;
                ((adapter, Driver::of(profile)), far)
            }
            None if cables.len() == 1 => (ethernet(Side::Guest, cables.remove(0)), None),
            None => {
                let (near, far) = UnixDatagram::pair()?;
                (ethernet(Side::Guest, near), Some(far))
            }
        };
        cables.extend(far.take_if(|_| !cables.is_empty()));
        let far = (far.filter(|_| plan.peer)).map(|wire| ethernet(Side::Peer, wire));

        let (sender, messages) = mpsc::sync_channel(64);
        let mut lab = Self {
            guests: Vec::new(),
            card,
            appliance,
            second_appliance,
            _hub: Hub::new(cables),
            messages,
            boot,
        };
        let ends = [near].into_iter().chain(far);
        for (side, (adapter, driver)) in Side::BOTH.into_iter().zip(ends) {
            let ssds = if side == Side::Guest { plan.ssds } else { &[] };
            lab.guests.push(Guest {
                machine: Machine::start(&lab.boot, adapter, ssds, side as usize, &sender)?,
                stdout: Stream::default(),
                stderr: Stream::default(),
                statuses: String::new(),
                scripts: 0,
                waits_to_meet: false,
                restart_began: None,
            });
            lab.start(side, plan.first_script(side, driver).as_bytes())?;
        }
        let is_counted =
            plan.counts_instructions || plan.appliance.is_some_and(|it| it.counts_instructions);
        match lab.await_ports(if is_counted {
            COUNTED_BOOT_TIME
        } else {
            BOOT_TIME
        }) {
            Ok(()) => Ok(lab),
            Err(error) => Err(anyhow!("{error:#}{}", lab.violations())),
        }
    }

    fn await_ports(&mut self, limit: Duration) -> Result<()> {
        let (start, mut said) = (Instant::now(), Vec::new());
        for side in self.sides() {
            while self.status(side).is_none() && start.elapsed() < limit {
                if let Some(Event::Stdout(_, bytes) | Event::Stderr(_, bytes)) =
                    self.next_event()?
                {
                    said.extend(bytes);
                }
            }
            ensure!(
                self.status(side) == Some(0),
                "the {}'s adapter was not active after {} s\n{}{}",
                side.name(),
                start.elapsed().as_secs(),
                String::from_utf8_lossy(&said),
                self.log_end(side, LOG_LINES)?
            );
        }
        while (self.appliances()).try_fold(false, |late, it| {
            it.has_booted(start, limit).map(|booted| late || !booted)
        })? {
            self.next_event()?;
        }
        Ok(())
    }

    /// The guests that it has.
    pub fn sides(&self) -> impl Iterator<Item = Side> + use<> {
        Side::BOTH.into_iter().take(self.guests.len())
    }

    /// Starts a script. The last one on that side must have ended.
    pub fn start(&mut self, side: Side, script: &[u8]) -> Result<()> {
        let guest = &mut self.guests[side as usize];
        guest.scripts += 1;
        guest.machine.send(script)
    }

    /// The last script's exit status, once all its output has been delivered.
    pub fn status(&self, side: Side) -> Option<u8> {
        let guest = &self.guests[side as usize];
        let delivered = guest.stdout.ends.min(guest.stderr.ends) >= guest.scripts;
        let line = (guest.statuses.split_inclusive('\n')).nth(guest.scripts - 1)?;
        line.strip_suffix('\n')?.parse().ok().filter(|_| delivered)
    }

    /// Waits a moment for output. Fails if a guest or the appliance has stopped.
    pub fn next_event(&mut self) -> Result<Option<Event>> {
        (self.appliance.iter_mut().chain(&mut self.second_appliance))
            .try_for_each(Appliance::follow)?;
        self.answer_meetings()?;
        self.answer_restarts()?;
        let Ok((index, channel, bytes)) = self.messages.recv_timeout(TICK) else {
            return Ok(None);
        };
        let (side, guest) = (Side::BOTH[index], &mut self.guests[index]);
        if bytes.is_empty() {
            bail!(
                "the {} stopped\n{}",
                side.name(),
                self.log_end(side, LOG_LINES)?
            );
        }
        match channel {
            Channel::Stdout => return Ok(Some(Event::Stdout(side, guest.stdout.feed(&bytes)))),
            Channel::Stderr => return Ok(Some(Event::Stderr(side, guest.stderr.feed(&bytes)))),
            Channel::Terminal => return Ok(Some(Event::Terminal(bytes))),
            Channel::Control => guest.statuses += str::from_utf8(&bytes)?,
            Channel::Meet => guest.waits_to_meet = true,
            Channel::Power => {
                guest.restart_began = Some(Instant::now());
                self.appliance = self.appliance.take().map(Appliance::restart).transpose()?;
            }
        }
        Ok(None)
    }

    fn answer_meetings(&mut self) -> Result<()> {
        let met = matches!(&self.guests[..], [a, b] if a.waits_to_meet && b.waits_to_meet);
        let alone = self.guests.len() < 2 || self.sides().any(|side| self.status(side).is_some());
        for guest in &mut self.guests {
            if guest.waits_to_meet && (met || alone) {
                guest.waits_to_meet = false;
                let answer = if met { "met\n" } else { "alone\n" };
                guest.machine.meet.write_all(answer.as_bytes())?;
            }
        }
        Ok(())
    }

    fn answer_restarts(&mut self) -> Result<()> {
        for guest in &mut self.guests {
            let answer = match (guest.restart_began, &self.appliance) {
                (Some(start), Some(appliance)) if appliance.has_booted(start, BOOT_TIME)? => {
                    "ready\n"
                }
                (Some(_), None) => "absent\n",
                _ => continue,
            };
            guest.restart_began = None;
            guest.machine.power.write_all(answer.as_bytes())?;
        }
        Ok(())
    }

    /// The process that emulates a guest.
    pub fn emulator(&self, side: Side) -> Pid {
        self.guests[side as usize].machine.process()
    }

    /// Where keys typed at the guest's terminal go.
    pub fn keyboard(&self) -> Result<UnixStream> {
        Ok(self.guests[0].machine.terminal.try_clone()?)
    }

    /// What the kernel has logged. A line starts with its priority, such as `<4>`.
    pub fn log(&self, side: Side) -> Result<String> {
        self.guests[side as usize].machine.log()
    }

    /// The last so many lines of the log, under a heading.
    pub fn log_end(&self, side: Side, count: usize) -> Result<String> {
        let log = self.log(side)?;
        let lines = Vec::from_iter(log.lines());
        let end = lines[lines.len().saturating_sub(count)..].join("\n");
        Ok(format!("The {}'s kernel log ends:\n{end}", side.name()))
    }

    /// The machines that run a firmware.
    pub fn appliances(&self) -> impl Iterator<Item = &Appliance> + use<'_> {
        self.appliance.iter().chain(&self.second_appliance)
    }

    /// The guest's card and the appliances', where they have one.
    pub(super) fn cards(&self) -> impl Iterator<Item = &Card> {
        (self.card.iter()).chain(self.appliances().map(|appliance| &appliance.card))
    }

    /// The model's violations under a heading, or nothing.
    pub fn violations(&self) -> String {
        Tally::of(self.cards().flat_map(|card| card.server.violations())).report()
    }

    /// Ends the guests and closes the capture. Fails if the driver broke a rule.
    pub fn stop(mut self) -> Result<()> {
        self.guests.clear();
        let [first, second] =
            [self.appliance, self.second_appliance].map(|it| it.map_or(Ok(()), Appliance::stop));
        self.card.map_or(Ok(()), Card::stop).and(first).and(second)
    }
}
