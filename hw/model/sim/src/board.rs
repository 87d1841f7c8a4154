//! The library's platform, with the model in the card's place.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::ptr::NonNull;
use std::thread;
use std::time::Duration;

use bluebell::platform::{
    Bar, Barrier, BusAddress, Caching, PciAddress, Platform, PlatformError, Registers, Reset,
};
use bluebell_model::{Barrier as Seen, Profile};
use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::Sim;
use crate::bus::Bus;

const CHIP_RESET: Duration = Duration::from_secs(1);

/// A board with one modelled card.
///
/// No two boards have the same entropy. It is seeded by the name of the thread that makes the board,
/// and by how many were made under that name before. So a test repeats, whatever runs beside it.
pub struct Board {
    sim: Sim,
    bus: Bus,
    device_id: u16,
    pci_address: Option<PciAddress>,
    entropy: Mutex<StdRng>,
}

impl Board {
    pub(crate) fn new(sim: Sim, bus: Bus, profile: &Profile) -> Self {
        let entropy = Mutex::new(StdRng::seed_from_u64(next_seed()));
        Self {
            sim,
            bus,
            device_id: profile.pci_id().device,
            pci_address: None,
            entropy,
        }
    }

    /// Makes its entropy depend on `seed` alone, for a run that must repeat wherever it is made.
    /// Boards with one seed give the same keys, so show them to no common peer.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        *self.entropy.lock() = StdRng::seed_from_u64(seed);
        self
    }

    /// Gives the card an address, by which a memory that serves several cards tells them apart.
    #[must_use]
    pub fn with_pci_address(mut self, address: PciAddress) -> Self {
        self.pci_address = Some(address);
        self
    }
}

fn next_seed() -> u64 {
    static BOARDS_MADE: Mutex<BTreeMap<Option<String>, u64>> = Mutex::new(BTreeMap::new());
    let (name, mut hasher) = (
        thread::current().name().map(String::from),
        DefaultHasher::new(),
    );
    name.hash(&mut hasher);
    let mut made = BOARDS_MADE.lock();
    let count = made.entry(name).or_default();
    *count += 1;
    count.hash(&mut hasher);
    hasher.finish()
}

// SAFETY: `Sim::new` makes one board for each card, whose only way to memory is `bus`. The model
// does all its work inside calls, so none is under way once a reset has returned.
unsafe impl Platform for Board {
    type Registers = Window;

    fn device_id(&self) -> u16 {
        self.device_id
    }

    fn pci_address(&self) -> Option<PciAddress> {
        self.pci_address
    }

    unsafe fn registers(
        &self,
        bar: Bar,
        range: Range<usize>,
        caching: Caching,
    ) -> Result<Window, PlatformError> {
        let size = self.sim.card().bar_size(bar.0);
        if size.is_none_or(|size| range.end as u64 > size) {
            return Err(PlatformError("the card has no such registers"));
        }
        Ok(Window {
            sim: self.sim.clone(),
            bus: self.bus.clone(),
            bar,
            start: range.start as u64,
            combining: (caching == Caching::WriteCombining).then(Mutex::default),
        })
    }

    fn reset(&self, how: Reset<'_>) -> Result<(), PlatformError> {
        match how {
            Reset::FunctionLevel => self.sim.card().reset(),
            Reset::Chip(start) => {
                start();
                self.sim.advance(CHIP_RESET);
            }
        }
        Ok(())
    }

    unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError> {
        Ok(self.bus.map(memory))
    }

    unsafe fn unmap(&self, _: NonNull<[u8]>, address: BusAddress) {
        self.bus.unmap(address);
    }

    fn now(&self) -> Duration {
        let mut card = self.sim.card();
        card.advance(self.sim.pace.tick());
        card.now()
    }

    fn entropy(&self) -> u64 {
        self.entropy.lock().next_u64()
    }
}

/// Some of the modelled card's registers.
pub struct Window {
    sim: Sim,
    bus: Bus,
    bar: Bar,
    start: u64,
    /// In a write-combining window, the offsets and bytes that wait for their barrier.
    combining: Option<Mutex<Vec<Write>>>,
}

type Write = (usize, Vec<u8>);

impl Window {
    fn write(&self, offset: usize, bytes: &[u8]) {
        match &self.combining {
            Some(waiting) => waiting.lock().push((offset, bytes.into())),
            None => self.deliver(offset, bytes),
        }
    }

    fn deliver(&self, offset: usize, bytes: &[u8]) {
        self.sim.pace.note_work();
        self.sim
            .card()
            .write_register(self.bar.0, self.start + offset as u64, bytes);
    }
}

// SAFETY: each access is one call into the model, under its lock.
unsafe impl Registers for Window {
    unsafe fn read32(&self, offset: usize) -> u32 {
        let mut bytes = [0; 4];
        self.sim
            .card()
            .read_register(self.bar.0, self.start + offset as u64, &mut bytes);
        if let Some(lie) = &self.bus.lie {
            lie(&mut bytes);
        }
        u32::from_ne_bytes(bytes)
    }

    unsafe fn write32(&self, offset: usize, value: u32) {
        self.write(offset, &value.to_ne_bytes());
    }

    unsafe fn write64(&self, offset: usize, value: u64) {
        self.write(offset, &value.to_ne_bytes());
    }

    fn barrier(&self, barrier: Barrier) {
        let seen = match (barrier, &self.combining) {
            (Barrier::WriteCombining, Some(waiting)) => {
                for (offset, bytes) in waiting.lock().drain(..) {
                    self.deliver(offset, &bytes);
                }
                Seen::Doorbell
            }
            // A write-combining write may overtake an ordinary doorbell's barrier.
            (Barrier::Write, _) | (Barrier::Doorbell, Some(_)) => Seen::Write,
            (Barrier::Doorbell | Barrier::WriteCombining, None) => Seen::Doorbell,
            (Barrier::Read, _) => Seen::Read,
            _ => return barrier.issue(),
        };
        self.sim.card().barrier(seen);
    }
}
