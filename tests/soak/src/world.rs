//! The two hosts, their connections, and what goes wrong.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bluebell::{Family, QKey};
use bluebell_sim::{Fault, Profile};
use fastrand::Rng;

use crate::Tally;
use crate::cable::{Cable, DOUBLED};
use crate::host::Card;
use crate::ledger::{Ledger, Name};
use crate::node::{Node, expected};
use crate::pair::Peer;
use crate::reference::Service;

const MOST_CONNECTIONS: usize = 5;
const SERVICES: [Service; 4] = [Service::Rc, Service::Rc, Service::Uc, Service::Ud];
pub(crate) const STEP: Duration = Duration::from_micros(500);
/// Each kind of fault in a card strikes once in about so many steps.
const ODDS: u32 = 750;
/// Longer than any fault takes to be noticed and cured.
pub(crate) const MOST_STEPS_STALLED: u32 = 100_000;

/// Those that both families have, by mlx5's names.
pub(crate) const COMMANDS: [&str; 8] = [
    "CREATE_MKEY",
    "DESTROY_MKEY",
    "CREATE_CQ",
    "DESTROY_CQ",
    "RST2INIT_QP",
    "INIT2RTR_QP",
    "RTR2RTS_QP",
    "2RST_QP",
];

/// Fewer pages than a real card's make a reset quick.
pub(crate) fn with_few_pages(profile: &Profile) -> Result<Profile> {
    let figures: &[&str] = match Family::of(profile.pci_id().device) {
        Some(Family::Mlx5) => &["init_pages", "later_pages"],
        _ => &["fw_pages"],
    };
    let mut profile = profile.clone();
    for figure in figures {
        profile.set(figure, "100")?;
    }
    Ok(profile)
}

pub(crate) struct World<D: Card> {
    nodes: [Node<D>; 2],
    cables: [Cable; 2],
    ledger: Ledger,
    /// The steps until the link comes back.
    link_down_for: u32,
    is_mlx5: bool,
}

impl<D: Card> World<D> {
    pub(crate) fn new(profile: &Profile, seed: u64) -> Result<Self> {
        let is_mlx5 = Family::of(profile.pci_id().device) == Some(Family::Mlx5);
        let profile = with_few_pages(profile)?;
        let mut rng = Rng::with_seed(seed);
        let mut node = |side| Node::new(&profile, side, rng.u64(..));
        Ok(Self {
            nodes: [node(0)?, node(1)?],
            cables: Default::default(),
            ledger: Ledger {
                accounts: Default::default(),
                repeats: 0,
                rng,
                tally: Tally::default(),
            },
            link_down_for: 0,
            is_mlx5,
        })
    }

    pub(crate) fn run(
        mut self,
        operations: u64,
        mut progress: impl FnMut(&Tally),
    ) -> Result<Tally> {
        let mut stalled = 0;
        while self.ledger.tally.operations < operations {
            let before = self.ledger.tally.operations;
            let outcome = self.step();
            self.check_rules().and(outcome)?;
            stalled = if self.ledger.tally.operations == before {
                stalled + 1
            } else {
                0
            };
            ensure!(stalled < MOST_STEPS_STALLED, "service did not return");
            progress(&self.ledger.tally);
        }
        (0..2).try_for_each(|side| self.take_stock(side))?;
        self.check_rules()?;
        let Ledger {
            accounts,
            repeats,
            tally,
            ..
        } = self.ledger;
        ensure!(accounts.is_empty(), "a connection was never judged");
        let doubled = tally.faults.get(DOUBLED).copied().unwrap_or(0);
        ensure!(
            repeats <= doubled,
            "{repeats} messages came again, in {doubled} doubled frames"
        );
        Ok(tally)
    }

    fn check_rules(&self) -> Result<()> {
        self.nodes
            .iter()
            .try_for_each(|node| node.host.check_rules())
    }

    fn step(&mut self) -> Result<()> {
        self.misbehave()?;
        self.tidy()?;
        if self.ledger.live().len() < MOST_CONNECTIONS && self.ledger.rng.u8(..4) == 0 {
            self.connect().context("connecting")?;
        }
        for node in &mut self.nodes {
            node.poll(&mut self.ledger)?;
            node.post(&mut self.ledger)?;
        }
        self.carry();
        for node in &mut self.nodes {
            node.host.sim.advance(STEP);
            let nic = &node.host.open().nic;
            while nic.poll_event().is_some() {}
            node.needs_reset |= nic.health().is_err();
        }
        Ok(())
    }

    /// Closes the connections that are over, and resets a card if nothing less will do.
    fn tidy(&mut self) -> Result<()> {
        for node in &mut self.nodes {
            node.close_ends(&mut self.ledger)?;
            if node.needs_reset {
                self.ledger.tally.resets += 1;
                node.reset(&mut self.ledger)
                    .context("resetting a failed card")?;
            }
        }
        Ok(())
    }

    fn carry(&mut self) {
        let ([a, b], [out, back]) = (
            self.nodes.each_ref().map(|node| &node.host.sim),
            &mut self.cables,
        );
        let Ledger { rng, tally, .. } = &mut self.ledger;
        for _ in 0..rng.u8(1..16) {
            if !(out.carry([a, b], rng, tally) | back.carry([b, a], rng, tally)) {
                break;
            }
        }
    }

    fn misbehave(&mut self) -> Result<()> {
        if self.link_down_for > 0 {
            self.link_down_for -= 1;
            if self.link_down_for == 0 {
                (self.nodes.iter()).for_each(|node| node.host.sim.card().inject(Fault::LinkUp));
            }
        }
        let (live, rng) = (self.ledger.live(), &mut self.ledger.rng);
        let (side, victim) = (rng.usize(..2), rng.choice(live));
        let node = &mut self.nodes[side];
        // In a card that has stopped, the fault would wait, and strike another CQ after the reset.
        let sound =
            (node.hubs.values_mut()).filter(|hub| hub.cq.is_some() && !node.host.has_stopped);
        let hub = rng.choice(Vec::from_iter(sound));
        let cqn = (hub.as_ref().and_then(|hub| hub.cq.as_ref())).map(|cq| cq.number().get());
        let (name, fault) = match (rng.u32(..ODDS), victim) {
            (0, _) => {
                self.link_down_for = rng.u32(1..200);
                ("link flap", Fault::LinkDown)
            }
            (1, _) => (
                "command failed",
                format!(
                    "fail-command={}:0x0f",
                    COMMANDS[rng.usize(..COMMANDS.len())]
                )
                .parse()?,
            ),
            (2, _) => (
                "command late",
                Fault::DelayCommand {
                    opcode: None,
                    by: Duration::from_millis(rng.u64(..200)),
                },
            ),
            (3, _) if cqn.is_some() => ("CQ overrun", Fault::CqOverrun { cqn }),
            (4, _) if cqn.is_some() => ("CQ access error", Fault::CqAccessError { cqn }),
            (5, _) if self.is_mlx5 => (
                "pages asked for or offered",
                Fault::PageRequest(rng.i32(-20..20)),
            ),
            (6, _) if rng.u8(..4) == 0 => ("card dead", Fault::Dead),
            (7, _) if rng.u8(..4) == 0 => ("firmware stopped", Fault::HealthSyndrome(8)),
            (8, _) if rng.u8(..4) == 0 => (
                "command never answered",
                Fault::IgnoreCommand { opcode: None },
            ),
            (9, _) if rng.u8(..4) == 0 => {
                self.ledger.tally.note("card reset under load");
                return self.take_stock(side);
            }
            (10, _) if self.is_mlx5 && rng.u8(..4) == 0 => ("heartbeat stalled", Fault::Stall),
            (11..31, Some(name)) => {
                self.ledger.tally.note("connection closed under load");
                self.ledger.account(name).is_over = true;
                return Ok(());
            }
            (31..35, _) => {
                node.retire_hub(&mut self.ledger);
                return Ok(());
            }
            (35..38, _) => return node.stock.drop_pools(&mut self.ledger.tally),
            _ => return Ok(()),
        };
        if let (Fault::CqOverrun { .. } | Fault::CqAccessError { .. }, Some(hub)) = (&fault, hub) {
            (hub.may_fail, hub.is_retiring) = (true, true);
        }
        node.host.has_stopped |=
            matches!(fault, Fault::Dead | Fault::HealthSyndrome(_) | Fault::Stall);
        self.ledger.tally.note(name);
        node.host.sim.card().inject(fault);
        Ok(())
    }

    fn connect(&mut self) -> Result<()> {
        let service = SERVICES[self.ledger.rng.usize(..SERVICES.len())];
        let name = self.ledger.open(service);
        let mut is_whole = true;
        for (side, node) in self.nodes.iter_mut().enumerate() {
            if !node.open_end(name, service, &mut self.ledger)? {
                self.ledger.bury(name, side, None, true)?;
                is_whole = false;
            }
        }
        if is_whole {
            let is_connected = self.start(name, 0)? && self.start(name, 1)?;
            self.ledger.account(name).is_over = !is_connected;
            self.ledger.tally.connections += u64::from(is_connected);
        }
        Ok(())
    }

    /// Returns whether the card connected this end.
    fn start(&mut self, name: Name, side: usize) -> Result<bool> {
        let [own, other] = self.nodes.get_disjoint_mut([side, 1 - side])?;
        self.cables[side].empty(&own.host.sim);
        let (open, theirs, far) = (
            own.host.open(),
            &other.host.open().source,
            &other.ends[&name],
        );
        let peer = Peer {
            route: open.source.route(theirs.gid(), theirs.mac())?,
            endpoint: far.pair.as_ref().expect("it is new").endpoint(),
            window: far.window.remote(),
            // With its highest bit, a key would stand for the sender's own.
            qkey: QKey(name as u32 >> 1),
        };
        let near = own.ends.get_mut(&name).expect("it is new");
        near.peer = Some(peer);
        let started = near
            .pair
            .as_mut()
            .expect("it is new")
            .start(&open.nic, peer);
        Ok(expected(started)?.is_some())
    }

    fn take_stock(&mut self, side: usize) -> Result<()> {
        self.ledger.tally.resets += 1;
        self.nodes[side].take_stock(&mut self.ledger)
    }
}
