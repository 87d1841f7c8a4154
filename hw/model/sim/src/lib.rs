//! Runs the library on the software ConnectX and the software SSD, in a test's own process.
//!
//! ```
//! use bluebell::{MIB, Mlx5, block_on};
//! use bluebell_sim::{Profile, Sim};
//!
//! let (sim, board) = Sim::new(&Profile::load("connectx4")?)?;
//! let nic = block_on(Mlx5::open(board, bluebell_sim::memory(64 * MIB)?))?;
//! assert!(block_on(nic.port(1))?.is_up);
//! assert!(sim.card().violations().is_empty());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Lan`] joins any number of cards.

mod board;
mod bus;
mod lan;
mod pace;
pub mod ssd;

use std::ops::DerefMut;
use std::sync::Arc;
use std::time::Duration;

use bluebell::{Memory, MemoryError};
pub use bluebell_model::{
    Card, Counts, Fault, HostState, ModelError, Profile, Violation, ViolationKind,
};
pub use board::{Board, Window};
pub use lan::{Lan, Tap};
use parking_lot::Mutex;

/// Static memory for a test. It is never returned to the heap, as static memory is not.
pub fn memory(bytes: usize) -> Result<Memory, MemoryError> {
    const PAGE: usize = 4096;
    let leaked = vec![0u8; bytes + PAGE].leak();
    let start = leaked.as_ptr().align_offset(PAGE);
    Memory::new(&mut leaked[start..][..bytes])
}

/// The test's side of a modelled card: faults go in, and violations and frames come out.
#[derive(Clone)]
pub struct Sim {
    card: Arc<Mutex<Card>>,
    pace: Arc<pace::Pace>,
}

impl Sim {
    /// A card that has just been powered on, and the board to open it with.
    pub fn new(profile: &Profile) -> Result<(Self, Board), ModelError> {
        Self::on(bus::Bus::default(), profile)
    }

    /// Like [`Self::new`], but `lie` may change the bytes of each write that the card makes to
    /// memory, and of each register that is read. It must not call the card.
    pub fn lying(
        profile: &Profile,
        lie: impl Fn(&mut [u8]) + Send + Sync + 'static,
    ) -> Result<(Self, Board), ModelError> {
        let mut bus = bus::Bus::default();
        bus.lie = Some(Arc::new(lie));
        Self::on(bus, profile)
    }

    fn on(bus: bus::Bus, profile: &Profile) -> Result<(Self, Board), ModelError> {
        let sim = Self {
            card: Arc::new(Mutex::new(Card::new(profile, bus.clone())?)),
            pace: Arc::default(),
        };
        Ok((sim.clone(), Board::new(sim, bus, profile)))
    }

    /// The card. Let go of it before calling the library, which needs it too.
    pub fn card(&self) -> impl DerefMut<Target = Card> {
        self.card.lock()
    }

    /// Moves the card's clock, which drives retransmission and RNR timers. The clock also moves a
    /// little each time that the library reads it.
    pub fn advance(&self, by: Duration) {
        self.card().advance(by);
    }

    /// Carries frames both ways between two cards, until neither has any to send.
    pub fn exchange(&self, other: &Self) {
        let carry = |from: &Self, to: &Self| {
            let frames = from.card().take_outgoing();
            frames.iter().for_each(|frame| to.card().receive(frame));
            frames.len()
        };
        while carry(self, other) + carry(other, self) > 0 {}
    }
}
