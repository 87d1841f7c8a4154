//! Linux guests on a wire, and the scripts that they run.

use std::io::Write;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use bluebell_model::{Family, Fault, Profile};
use bluebell_plan::config::speaks_v2;

use super::machine::{Adapter, Boot, Channel, Machine, Message};
use super::script::Stream;
use super::violations::Tally;
use crate::appliance::{self, Appliance, Blueprint};
use crate::card::Card;
use crate::setup::guest::System;

const TICK: Duration = Duration::from_millis(100);
/// Ten seconds are usual. Linux waits a minute for a command, and its complaint is worth having.
const BOOT_TIME: Duration = Duration::from_secs(180);
/// Enough for a panic and what led to it.
const LOG_LINES: usize = 200;
const VFIO_MODULES: [&str; 2] = ["vfio_iommu_type1", "vfio_pci"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    /// At 192.0.2.2.
    Guest,
    /// At 192.0.2.1, with Soft-RoCE.
    Peer,
}

impl Side {
    pub(crate) const BOTH: [Self; 2] = [Self::Guest, Self::Peer];

    pub(crate) fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }

    pub(crate) fn name(self) -> &'static str {
        ["guest", "peer"][self as usize]
    }

    /// The last byte of its addresses.
    fn host(self) -> u8 {
        [2, 1][self as usize]
    }
}

/// What drives a guest's adapter.
struct Driver {
    /// In the order in which they can be removed.
    modules: &'static str,
    device: &'static str,
    /// The newest version that it speaks.
    roce: &'static str,
}

impl Driver {
    const SOFT_ROCE: Self = Self {
        modules: "rdma_rxe",
        device: "rxe0",
        roce: "v2",
    };

    fn of(profile: &Profile) -> Self {
        let (modules, device) = match profile.family() {
            Family::Mlx4 => ("mlx4_ib mlx4_en mlx4_core", "mlx4_0"),
            _ => ("mlx5_ib mlx5_core", "mlx5_0"),
        };
        let roce = if speaks_v2(profile) { "v2" } else { "v1" };
        Self {
            modules,
            device,
            roce,
        }
    }
}

/// What to boot.
#[derive(Default)]
pub(crate) struct Plan<'a> {
    /// The guest's card. With none it has Soft-RoCE, like its peer.
    pub(crate) card: Option<&'a Profile>,
    pub(crate) faults: &'a [Fault],
    pub(crate) pcap: Option<&'a Path>,
    pub(crate) peer: bool,
    /// What is at the far end of the wire, in the peer's place.
    pub(crate) appliance: Option<&'a Blueprint<'a>>,
    /// Leaves `rdma-up` to the guest's script.
    pub(crate) no_driver: bool,
    /// Puts the guest's card behind an IOMMU, and binds it to vfio-pci and not to its driver.
    pub(crate) vfio: bool,
    /// Has the guest wait for the card at each register write, so that it cannot outrun the model.
    pub(crate) no_posted_writes: bool,
    pub(crate) second_processor: bool,
    pub(crate) packages: &'a [&'a str],
    pub(crate) modules: &'a [&'a str],
    pub(crate) copies: &'a [PathBuf],
    /// Files to put on the path.
    pub(crate) programs: &'a [PathBuf],
}

pub(crate) enum Event {
    Stdout(Side, Vec<u8>),
    Stderr(Side, Vec<u8>),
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

pub(crate) struct Lab {
    // Declared first, so that the QEMUs end before their card does.
    guests: Vec<Guest>,
    pub(crate) card: Option<Card>,
    pub(crate) appliance: Option<Appliance>,
    messages: Receiver<Message>,
    boot: Boot,
}

impl Lab {
    /// Returns once each guest's port is active, and the appliance is ready.
    pub(crate) fn boot(plan: &Plan) -> Result<Self> {
        let mut modules = plan.modules.to_vec();
        modules.extend(
            plan.appliance
                .iter()
                .flat_map(|_| appliance::guest::MODULES),
        );
        modules.extend(VFIO_MODULES.iter().filter(|_| plan.vfio));
        let system = System::provide(plan.packages, &modules)?;
        let mut boot = Boot::new(system, plan.copies, plan.programs)?;
        boot.processors += u8::from(plan.second_processor);
        let mut appliance = plan.appliance.map(Appliance::start).transpose()?;
        let ethernet = |side: Side, wire| {
            let mac = format!("02:00:00:00:01:{:02x}", side.host());
            (Adapter::Ethernet { wire, mac }, Driver::SOFT_ROCE)
        };
        let (card, near, far) = match (plan.card, &mut appliance) {
            (Some(profile), appliance) => {
                let mut card = Card::serve(profile, plan.faults, plan.pcap)?;
                let adapter = Adapter::Card {
                    socket: card.socket(),
                    behind_iommu: plan.vfio,
                    no_posted_writes: plan.no_posted_writes,
                };
                let near = (adapter, Driver::of(profile));
                let far = plan.peer.then(|| card.plug()).transpose()?;
                if let Some(appliance) = appliance {
                    appliance.join(card.plug()?)?;
                }
                (Some(card), near, far)
            }
            (None, Some(appliance)) => (None, ethernet(Side::Guest, appliance.cable()?), None),
            (None, None) => {
                let (near, far) = UnixDatagram::pair()?;
                (None, ethernet(Side::Guest, near), Some(far))
            }
        };
        let far = far.map(|wire| ethernet(Side::Peer, wire));

        let (sender, messages) = mpsc::sync_channel(64);
        let mut lab = Self {
            guests: Vec::new(),
            card,
            appliance,
            messages,
            boot,
        };
        let ends = [near].into_iter().chain(far);
        for (side, (adapter, driver)) in Side::BOTH.into_iter().zip(ends) {
            lab.guests.push(Guest {
                machine: Machine::start(&lab.boot, adapter, side as usize, &sender)?,
                stdout: Stream::default(),
                stderr: Stream::default(),
                statuses: String::new(),
                scripts: 0,
                waits_to_meet: false,
                restart_began: None,
            });
            let (name, here, there) = (side.name(), side.host(), side.other().host());
            let Driver {
                modules,
                device,
                roce,
            } = driver;
            let network = match plan.appliance {
                Some(plan) => appliance::guest::environment(&plan.settings)?,
                None => format!("ADDRESS=192.0.2.{here} OTHER=192.0.2.{there} PREFIX=24"),
            };
            let mut script = format!(
                "hostname {name}
                echo 'export RDMA_DRIVER=\"{modules}\" RDMA_DEVICE={device} ROCE={roce} \
                    {network}' >/run/environment\n"
            );
            script += match side {
                Side::Guest if plan.vfio => "vfio-up",
                Side::Guest if plan.no_driver => "",
                _ => "rdma-up",
            };
            lab.start(side, script.as_bytes())?;
        }
        match lab.await_ports() {
            Ok(()) => Ok(lab),
            Err(error) => Err(anyhow!("{error:#}{}", lab.violations())),
        }
    }

    fn await_ports(&mut self) -> Result<()> {
        let (start, mut said) = (Instant::now(), Vec::new());
        for side in self.sides() {
            while self.status(side).is_none() && start.elapsed() < BOOT_TIME {
                if let Some(Event::Stdout(_, bytes) | Event::Stderr(_, bytes)) = self.next()? {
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
        while let Some(appliance) = &self.appliance
            && !has_booted(appliance, start)?
        {
            self.next()?;
        }
        Ok(())
    }

    pub(crate) fn sides(&self) -> impl Iterator<Item = Side> + use<> {
        Side::BOTH.into_iter().take(self.guests.len())
    }

    /// Starts a script. The last one on that side must have ended.
    pub(crate) fn start(&mut self, side: Side, script: &[u8]) -> Result<()> {
        let guest = &mut self.guests[side as usize];
        guest.scripts += 1;
        guest.machine.send(script)
    }

    /// The last script's exit status, once all its output has been delivered.
    pub(crate) fn status(&self, side: Side) -> Option<u8> {
        let guest = &self.guests[side as usize];
        let delivered = guest.stdout.ends.min(guest.stderr.ends) >= guest.scripts;
        let line = (guest.statuses.split_inclusive('\n')).nth(guest.scripts - 1)?;
        line.strip_suffix('\n')?.parse().ok().filter(|_| delivered)
    }

    /// Waits a moment for output. Fails if a guest or the appliance has stopped.
    pub(crate) fn next(&mut self) -> Result<Option<Event>> {
        self.appliance.iter_mut().try_for_each(Appliance::follow)?;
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
                (Some(start), Some(appliance)) if has_booted(appliance, start)? => "ready\n",
                (Some(_), None) => "absent\n",
                _ => continue,
            };
            guest.restart_began = None;
            guest.machine.power.write_all(answer.as_bytes())?;
        }
        Ok(())
    }

    /// Where keys typed at the guest's terminal go.
    pub(crate) fn keyboard(&self) -> Result<UnixStream> {
        Ok(self.guests[0].machine.terminal.try_clone()?)
    }

    /// What the kernel has logged. A line starts with its priority, such as `<4>`.
    pub(crate) fn log(&self, side: Side) -> Result<String> {
        self.guests[side as usize].machine.log()
    }

    /// The last so many lines of the log, under a heading.
    pub(crate) fn log_end(&self, side: Side, count: usize) -> Result<String> {
        let log = self.log(side)?;
        let lines = Vec::from_iter(log.lines());
        let end = lines[lines.len().saturating_sub(count)..].join("\n");
        Ok(format!("The {}'s kernel log ends:\n{end}", side.name()))
    }

    /// The guest's card and the appliance's, where they have one.
    pub(super) fn cards(&self) -> impl Iterator<Item = &Card> {
        (self.card.iter()).chain(self.appliance.iter().map(|appliance| &appliance.card))
    }

    /// The model's violations under a heading, or nothing.
    pub(crate) fn violations(&self) -> String {
        Tally::of(self.cards().flat_map(|card| card.server.violations())).report()
    }

    /// Ends the guests and closes the capture. Fails if the driver broke a rule.
    pub(crate) fn stop(mut self) -> Result<()> {
        self.guests.clear();
        let appliance = self.appliance.take().map_or(Ok(()), Appliance::stop);
        self.card.take().map_or(Ok(()), Card::stop).and(appliance)
    }
}

/// Fails if an appliance that was powered on at `start` should have been ready by now.
fn has_booted(appliance: &Appliance, start: Instant) -> Result<bool> {
    ensure!(
        appliance.is_ready() || start.elapsed() < BOOT_TIME,
        "the appliance was not ready after {} s\n{}",
        BOOT_TIME.as_secs(),
        appliance.log_end(LOG_LINES)
    );
    Ok(appliance.is_ready())
}
