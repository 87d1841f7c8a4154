//! The two hosts, their connections, and what goes wrong.

use std::mem;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bluebell::{Buffer, Error, Family, Pool, block_on};
use bluebell_sim::{Fault, Profile};
use fastrand::Rng;

use crate::cable::Cable;
use crate::end::{Book, End, Judge};
use crate::host::{Card, Host, insist};
use crate::reference::Reference;
use crate::{BUFFER, Tally};

const MOST_CONNECTIONS: usize = 4;
const STEP: Duration = Duration::from_micros(500);
/// Each kind of fault in a card strikes once in about so many steps.
const ODDS: u32 = 1500;
/// Longer than any fault takes to be noticed and cured.
const MOST_STEPS_STALLED: u32 = 100_000;

/// Those that both families have, by mlx5's names.
const COMMANDS: [&str; 8] = [
    "CREATE_MKEY",
    "DESTROY_MKEY",
    "CREATE_CQ",
    "DESTROY_CQ",
    "RST2INIT_QP",
    "INIT2RTR_QP",
    "RTR2RTS_QP",
    "2RST_QP",
];

struct Connection<D: Card> {
    ends: [End<D>; 2],
    references: [Reference; 2],
}

pub(crate) struct World<D: Card> {
    hosts: [Host<D>; 2],
    cables: [Cable; 2],
    connections: Vec<Connection<D>>,
    /// The steps until the link comes back.
    link_down_for: u32,
    is_mlx5: bool,
    rng: Rng,
    tally: Tally,
}

fn judge<'a>(
    side: usize,
    [a, b]: &'a mut [Reference; 2],
    pool: &'a mut Pool<Buffer<BUFFER>>,
    tally: &'a mut Tally,
) -> Judge<'a> {
    let (own, peer) = if side == 0 { (a, b) } else { (b, a) };
    Judge {
        own,
        peer,
        pool,
        tally,
    }
}

impl<D: Card> World<D> {
    pub(crate) fn new(profile: &Profile, seed: u64) -> Result<Self> {
        let is_mlx5 = Family::of(profile.pci_id().device) == Some(Family::Mlx5);
        let mut profile = profile.clone();
        // Fewer pages than a real card's make a reset quick.
        profile.set(if is_mlx5 { "init_pages" } else { "fw_pages" }, "100")?;
        let mut rng = Rng::with_seed(seed);
        let mut host = |number| Host::new(&profile, number, rng.u64(..));
        Ok(Self {
            hosts: [host(1)?, host(2)?],
            cables: Default::default(),
            connections: Vec::new(),
            link_down_for: 0,
            is_mlx5,
            rng,
            tally: Tally::default(),
        })
    }

    pub(crate) fn run(
        mut self,
        operations: u64,
        mut progress: impl FnMut(&Tally),
    ) -> Result<Tally> {
        let mut stalled = 0;
        while self.tally.operations < operations {
            let before = self.tally.operations;
            let outcome = self.step();
            self.hosts
                .iter()
                .try_for_each(Host::check_rules)
                .and(outcome)?;
            stalled = if self.tally.operations == before {
                stalled + 1
            } else {
                0
            };
            ensure!(stalled < MOST_STEPS_STALLED, "service did not return");
            progress(&self.tally);
        }
        (0..2).try_for_each(|side| self.take_stock(side))?;
        self.hosts.iter().try_for_each(Host::check_rules)?;
        Ok(self.tally)
    }

    fn step(&mut self) -> Result<()> {
        self.misbehave()?;
        self.close_the_broken()?;
        if self.connections.len() < MOST_CONNECTIONS && self.rng.u8(..4) == 0 {
            self.connect().context("connecting")?;
        }
        self.close_the_broken()?;
        for Connection { ends, references } in &mut self.connections {
            for (side, host) in self.hosts.iter_mut().enumerate() {
                let (to, end, rng) = (
                    ends[1 - side].window.remote(),
                    &mut ends[side],
                    &mut self.rng,
                );
                judge(side, references, &mut host.pool, &mut self.tally).poll(
                    &mut end.book,
                    &mut end.link.cq,
                    rng.usize(..100),
                )?;
                let most = if rng.u8(..4) == 0 { 0 } else { rng.usize(..32) };
                if end.replenish(&mut host.pool, most)? == 0 {
                    self.tally.note("receiver left with no buffer");
                }
                end.post(to, &mut references[side], &mut host.pool, rng)?;
            }
        }
        self.carry();
        for side in 0..2 {
            self.hosts[side].sim.advance(STEP);
            while self.hosts[side].open().nic.poll_event().is_some() {}
            if self.hosts[side].open().nic.health().is_err() {
                self.reset(side).context("resetting a failed card")?;
            }
        }
        Ok(())
    }

    fn carry(&mut self) {
        let ([a, b], [out, back]) = (
            self.hosts.each_ref().map(|host| &host.sim),
            &mut self.cables,
        );
        let (rng, tally) = (&mut self.rng, &mut self.tally);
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
                self.hosts
                    .iter()
                    .for_each(|host| host.sim.card().inject(Fault::LinkUp));
            }
        }
        let (side, rng) = (self.rng.usize(..2), &mut self.rng);
        let victim = (!self.connections.is_empty()).then(|| rng.usize(..self.connections.len()));
        let cqn = victim.map(|index| self.connections[index].ends[side].link.cq.number().get());
        // In a card that has stopped, the fault would wait, and strike another CQ after the reset.
        let has_live_cq = cqn.is_some() && !self.hosts[side].has_stopped;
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
            (3, _) if has_live_cq => ("CQ overrun", Fault::CqOverrun { cqn }),
            (4, _) if has_live_cq => ("CQ access error", Fault::CqAccessError { cqn }),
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
                self.tally.note("card reset under load");
                return self.take_stock(side);
            }
            (10, _) if self.is_mlx5 && rng.u8(..4) == 0 => ("heartbeat stalled", Fault::Stall),
            (11..21, Some(index)) => {
                self.tally.note("connection closed under load");
                return self.disconnect(index);
            }
            _ => return Ok(()),
        };
        if let (Fault::CqOverrun { .. } | Fault::CqAccessError { .. }, Some(index)) =
            (&fault, victim)
        {
            self.connections[index].ends[side].book.cq_may_fail = true;
        }
        self.hosts[side].has_stopped |=
            matches!(fault, Fault::Dead | Fault::HealthSyndrome(_) | Fault::Stall);
        self.tally.note(name);
        self.hosts[side].sim.card().inject(fault);
        Ok(())
    }

    fn connect(&mut self) -> Result<()> {
        let Some(near) = expected(End::new(&self.hosts[0], &mut self.rng))? else {
            return Ok(());
        };
        let Some(far) = expected(End::new(&self.hosts[1], &mut self.rng))? else {
            return self
                .close(0, near, &mut [Reference::new(), Reference::new()])
                .map(drop);
        };
        let mut ends = [near, far];
        for side in 0..2 {
            let (own, peer) = (self.hosts[side].open(), self.hosts[1 - side].open());
            self.cables[side].empty(&self.hosts[side].sim);
            let route = own.source.route(peer.source.gid(), peer.source.mac())?;
            let terms = bluebell::Connection::new(route, ends[1 - side].link.pair.endpoint())
                .ack_timeout(Duration::from_millis(2))
                .rnr_delay(Duration::from_micros(100));
            let connected = block_on(own.nic.connect(&mut ends[side].link.pair, terms));
            ends[side].book.is_broken = expected(connected)?.is_none();
        }
        self.tally.connections += u64::from(!ends.iter().any(|end| end.book.is_broken));
        self.connections.push(Connection {
            ends,
            references: [Reference::new(), Reference::new()],
        });
        Ok(())
    }

    fn disconnect(&mut self, index: usize) -> Result<()> {
        let Connection {
            ends: [near, far],
            mut references,
        } = self.connections.swap_remove(index);
        let remains = [
            self.close(0, near, &mut references)?,
            self.close(1, far, &mut references)?,
        ];
        references
            .into_iter()
            .zip(remains.iter().rev())
            .try_for_each(|(own, (book, window))| {
                book.conclude()?;
                own.conclude(window, !book.cq_may_fail)
            })
    }

    /// Takes back all that an end has in flight, by resetting the card if nothing less will do.
    fn close(
        &mut self,
        side: usize,
        end: End<D>,
        references: &mut [Reference; 2],
    ) -> Result<(Book, Vec<u8>)> {
        let End {
            mut link,
            mut window,
            mut book,
        } = end;
        let mut outcome = Ok(());
        loop {
            let (open, pool) = self.hosts[side].parts();
            let mut judge = judge(side, references, pool, &mut self.tally);
            let mut each = |done| {
                outcome = mem::replace(&mut outcome, Ok(())).and(judge.take(&mut book, done))
            };
            match insist(link, |link| {
                block_on(open.nic.destroy_link(link, &mut each))
            }) {
                Ok(()) => break,
                Err(refused) => link = refused.value,
            }
            self.reset(side)?;
        }
        loop {
            match insist(window, |window| {
                block_on(self.hosts[side].open().nic.revoke(window))
            }) {
                Ok(block) => return outcome.map(|()| (book, block.to_vec())),
                Err(refused) => window = refused.value,
            }
            self.reset(side)?;
        }
    }

    /// Every connection is then broken, and must be closed before it is posted on.
    fn reset(&mut self, side: usize) -> Result<()> {
        self.tally.resets += 1;
        self.connections
            .iter_mut()
            .for_each(|connection| connection.ends[side].book.is_broken = true);
        self.hosts[side].reset().map(drop)
    }

    fn close_the_broken(&mut self) -> Result<()> {
        let is_broken =
            |connection: &Connection<D>| connection.ends.iter().any(|end| end.book.is_broken);
        while let Some(index) = self.connections.iter().position(is_broken) {
            self.disconnect(index)?;
        }
        Ok(())
    }

    /// Resets a card under load, and checks that everything comes back.
    fn take_stock(&mut self, side: usize) -> Result<()> {
        self.reset(side)?;
        self.close_the_broken()?;
        let [buffers, bytes] = self.hosts[side].reset()?;
        ensure!(
            buffers + bytes == 0,
            "{buffers} buffers and {bytes} bytes of memory never came back"
        );
        Ok(())
    }
}

/// A command may fail, or its card. Any other error is the library's.
fn expected<T>(outcome: Result<T, Error>) -> Result<Option<T>> {
    match outcome {
        Err(Error::Command(_) | Error::Timeout { .. } | Error::CardFailed { .. }) => Ok(None),
        other => Ok(Some(other?)),
    }
}
