//! A storage appliance on a bad cable, with faults in its card and its SSDs. An NVMe host and an SRP
//! initiator use the same blocks, which are checked against a reference.

mod drives;
mod firmware;
mod nvme_host;
mod reference;
mod srp_host;
mod workload;

use std::cell::RefCell;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Result, ensure};
use bluebell::{MIB, net, poll_once};
use bluebell_sim::{Board, Fault, Profile, Sim, ssd};
use bluebell_storage_tests::invalidation::disarm;
use bluebell_storage_tests::station::Station;
use fastrand::Rng;

use self::drives::Drive;
use self::firmware::Panel;
use self::nvme_host::NvmeHost;
use self::reference::{DISK_BYTES, Reference};
use self::srp_host::SrpHost;
use self::workload::Ledger;
use crate::Tally;
use crate::cable::Cable;
use crate::world::{COMMANDS, MOST_STEPS_STALLED, STEP, with_few_pages};

/// Each kind of fault in the card strikes once in about so many steps in which it serves.
const ODDS: u32 = 3000;

struct World<'a> {
    sim: Sim,
    panel: &'a Panel,
    stations: &'a [Station; 2],
    ledger: &'a RefCell<Ledger>,
    /// To each station, and from it.
    cables: [[Cable; 2]; 2],
    link_down_for: u32,
}

fn power_on(profile: &Profile, number: u8, rng: &mut Rng) -> Result<(Sim, Board)> {
    let (sim, board) = Sim::new(&with_few_pages(profile)?)?;
    sim.card().set_mac([2, 0, 0, 0, 0, number]);
    sim.card().set_weak_ordering(true);
    Ok((sim, board.with_seed(rng.u64(..))))
}

fn step(task: Pin<&mut impl Future<Output = Result<Infallible>>>) -> Result<()> {
    match poll_once(task) {
        Poll::Pending => Ok(()),
        Poll::Ready(Err(error)) => Err(error),
    }
}

pub(crate) fn run(
    profile: &Profile,
    seed: u64,
    commands: u64,
    mut progress: impl FnMut(&Tally),
) -> Result<Tally> {
    let (mut rng, panel) = (Rng::with_seed(seed), Panel::default());
    let (sim, board) = power_on(profile, 1, &mut rng)?;
    let (drives, slots) = (0..2).map(|index| Drive::new(index, &mut rng)).unzip();
    let memory = bluebell_sim::memory(64 * MIB)?;
    let write_back = seed as usize % 2;
    let mut firmware = Box::pin(firmware::run((board, memory), (slots, write_back), &panel));

    let mut station = |number| {
        let card = power_on(profile, number, &mut rng)?;
        let address = net::Settings::new(Ipv4Addr::new(192, 0, 2, number), 24);
        anyhow::Ok(Station::on(card, address))
    };
    let stations = [station(2)?, station(3)?];
    let ledger = RefCell::new(Ledger {
        reference: Reference::new(write_back),
        drives,
        rng,
        tally: Tally::default(),
        idle_for: [0; 2],
    });
    let mut nvme = pin!(workload::run::<NvmeHost>((0, &stations[0]), &ledger));
    let mut srp = pin!(workload::run::<SrpHost>((1, &stations[1]), &ledger));
    let mut world = World {
        sim,
        panel: &panel,
        stations: &stations,
        ledger: &ledger,
        cables: Default::default(),
        link_down_for: 0,
    };
    while ledger.borrow().tally.commands < commands {
        world.misbehave(commands)?;
        let outcome = step(firmware.as_mut())
            .and_then(|()| step(nvme.as_mut()))
            .and_then(|()| step(srp.as_mut()));
        world.check_rules().and(outcome)?;
        world.carry()?;
        progress(&ledger.borrow().tally);
    }

    let ledger = ledger.borrow();
    for (disk, drive) in ledger.drives.iter().enumerate() {
        (ledger.reference).check_medium(disk, 0, &drive.medium(0..DISK_BYTES))?;
    }
    Ok(Tally {
        resets: panel.resets.get(),
        ..ledger.tally.clone()
    })
}

impl World<'_> {
    fn sims(&self) -> impl Iterator<Item = &Sim> {
        (self.stations.iter().map(|station| &station.sim)).chain([&self.sim])
    }

    fn check_rules(&self) -> Result<()> {
        for card in self.sims().map(Sim::card) {
            let found = card.violations();
            ensure!(found.is_empty(), "model violation: {}", found[0]);
        }
        let ledger = &mut *self.ledger.borrow_mut();
        for (steps, name) in ledger.idle_for.iter_mut().zip(["NVMe", "SRP"]) {
            *steps += 1;
            ensure!(*steps < MOST_STEPS_STALLED, "{name} service did not return");
        }
        ledger.drives.iter().try_for_each(Drive::check_rules)
    }

    /// Carries the frames, and lets a little time pass.
    fn carry(&mut self) -> Result<()> {
        let ledger = &mut *self.ledger.borrow_mut();
        let Ledger { rng, tally, .. } = ledger;
        for _ in 0..rng.u8(1..4) {
            let mut frames = self.sim.card().take_outgoing();
            frames.iter_mut().for_each(|frame| disarm(frame));
            for ((station, [out, back]), number) in
                self.stations.iter().zip(&mut self.cables).zip(2..)
            {
                let own = frames
                    .iter()
                    .filter(|frame| [number, 0xff].contains(&frame[5]));
                out.deliver(own.cloned().collect(), &station.sim, rng, tally);
                back.carry([&station.sim, &self.sim], rng, tally);
            }
        }
        self.sims().for_each(|sim| sim.advance(STEP));
        (ledger.drives.iter()).for_each(|drive| drive.sim.advance(STEP));
        Ok((self.stations.iter()).try_for_each(|station| station.manager.poll())?)
    }

    fn misbehave(&mut self, commands: u64) -> Result<()> {
        if self.link_down_for == 1 {
            self.sim.card().inject(Fault::LinkUp);
        }
        self.link_down_for = self.link_down_for.saturating_sub(1);
        let ledger = &mut *self.ledger.borrow_mut();
        let Ledger { rng, tally, .. } = ledger;
        // A drive that has lost writes fails every later flush, which then shows nothing.
        let may_crash = tally.commands > commands / 2;
        for (disk, drive) in ledger.drives.iter_mut().enumerate() {
            if let Some((name, fault)) = drive.misbehave(rng, may_crash) {
                tally.note(name);
                if fault == ssd::Fault::Fatal {
                    ledger.reference.crash(disk);
                }
            }
        }

        // Otherwise most would strike a card that has failed already.
        if !ledger.idle_for.contains(&1) {
            return Ok(());
        }
        let (name, fault) = match rng.u32(..ODDS) {
            0..3 => {
                self.link_down_for = rng.u32(1..200);
                ("link flap", Fault::LinkDown)
            }
            3..6 => {
                let command = COMMANDS[rng.usize(..COMMANDS.len())];
                (
                    "command failed",
                    format!("fail-command={command}:0x0f").parse()?,
                )
            }
            6..9 => {
                let (opcode, by) = (None, Duration::from_millis(rng.u64(..200)));
                ("command late", Fault::DelayCommand { opcode, by })
            }
            9 => ("card dead", Fault::Dead),
            10 => ("firmware stopped", Fault::HealthSyndrome(8)),
            11..13 => {
                tally.note("card reset under load");
                self.panel.wants_reset.set(true);
                return Ok(());
            }
            _ => return Ok(()),
        };
        tally.note(name);
        self.sim.card().inject(fault);
        Ok(())
    }
}
