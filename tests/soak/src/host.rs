//! A machine with a card, which it resets when that fails.

use std::net::Ipv4Addr;

use anyhow::{Result, bail, ensure};
use bluebell::{Address, Domain, Driver, Error, Memory, Nic, Refused, Source, block_on};
use bluebell_sim::{Board, Profile, Sim};

/// A fault that makes a command fail strikes once, but a few may be waiting.
const ATTEMPTS: usize = 8;

pub(crate) trait Card: Driver<Platform = Board> + 'static {}

impl<D: Driver<Platform = Board> + 'static> Card for D {}

pub(crate) struct Open<D: Card> {
    pub(crate) nic: Nic<D>,
    pub(crate) domain: Domain,
    pub(crate) source: Source,
}

pub(crate) struct Host<D: Card> {
    pub(crate) sim: Sim,
    /// The card has been given a fault that only a reset cures.
    pub(crate) has_stopped: bool,
    /// Absent only during a reset.
    open: Option<Open<D>>,
    ip: Ipv4Addr,
    memory: Memory,
}

/// Repeats a call that gives its value back when the card refuses.
pub(crate) fn insist<V, T>(
    mut value: V,
    mut call: impl FnMut(V) -> Result<T, Refused<V>>,
) -> Result<T, Refused<V>> {
    for _ in 1..ATTEMPTS {
        match call(value) {
            Err(refused) if matches!(refused.error, Error::Command(_)) => value = refused.value,
            outcome => return outcome,
        }
    }
    call(value)
}

impl<D: Card> Host<D> {
    pub(crate) fn new(profile: &Profile, number: u8, seed: u64, memory: Memory) -> Result<Self> {
        let (sim, board) = Sim::new(profile)?;
        sim.card().set_mac([2, 0, 0, 0, 0, number]);
        sim.card().set_weak_ordering(true);
        let mut host = Self {
            sim,
            has_stopped: false,
            open: None,
            ip: Ipv4Addr::new(192, 0, 2, number),
            memory,
        };
        host.start(board.with_seed(seed))?;
        Ok(host)
    }

    pub(crate) fn open(&self) -> &Open<D> {
        self.open.as_ref().expect("the card is open")
    }

    fn start(&mut self, mut board: Board) -> Result<()> {
        // Faults that were injected before the reset may still be waiting.
        for _ in 0..ATTEMPTS {
            board = match block_on(Nic::<D>::open(board, self.memory)) {
                Ok(nic) => match block_on(async {
                    Ok::<_, Error>((
                        nic.create_domain().await?,
                        nic.add_address(Address::new(self.ip)).await?,
                    ))
                }) {
                    Ok((domain, source)) => {
                        self.open = Some(Open {
                            nic,
                            domain,
                            source,
                        });
                        return Ok(());
                    }
                    Err(_) => block_on(nic.close()).map_err(Error::from)?,
                },
                Err(refused) => refused.value,
            };
        }
        bail!("the card did not come up in {ATTEMPTS} attempts")
    }

    /// Its handles go stale. Returns the bytes of memory that were free while it was closed.
    pub(crate) fn reset(&mut self) -> Result<usize> {
        let Open { nic, domain, .. } = self.open.take().expect("the card is open");
        drop(domain);
        let board = block_on(nic.close()).map_err(Error::from)?;
        self.has_stopped = false;
        let free = self.memory.free_bytes();
        self.start(board).map(|()| free)
    }

    pub(crate) fn check_rules(&self) -> Result<()> {
        let card = self.sim.card();
        ensure!(
            card.violations().is_empty(),
            "model violation: {}",
            card.violations()[0]
        );
        Ok(())
    }
}
