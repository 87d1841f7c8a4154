//! Cards on a switch.

mod clock;
mod switch;
mod tap;

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use bluebell::platform::PciAddress;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use switch::{Plug, Switch};
pub use tap::Tap;

use crate::{Board, Fault, Profile, Sim, Violation};

type Frame = Vec<u8>;
type Mac = [u8; 6];

/// Any number of modelled cards on a learning switch, with one clock.
///
/// The switch floods broadcast, multicast and unknown unicast, and passes VLAN tags as they are.
/// Frames travel only in [`run`](Self::run), [`step`](Self::step) and [`advance`](Self::advance), and
/// take no time. A test with one thread does the same on every run.
///
/// ```
/// use bluebell::{MIB, Mlx5, Nic, block_on};
/// use bluebell_sim::{Lan, Profile};
///
/// let lan = Lan::new();
/// let (sim, board) = lan.add(&Profile::load("connectx4")?);
/// let nic = block_on(Mlx5::open(board, bluebell_sim::memory(64 * MIB)?))?;
/// lan.cut(&sim);
/// assert!(!lan.run(nic.port(1))?.is_up);
/// assert_eq!(lan.violations(), []);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Lan {
    cards: RefCell<Vec<Sim>>,
    switch: RefCell<Switch>,
    /// The time that all cards have reached.
    time: Cell<Duration>,
    /// How long nothing has happened.
    idle: Cell<Duration>,
    patience: Cell<Duration>,
    is_real_time: Cell<bool>,
}

impl Default for Lan {
    fn default() -> Self {
        Self::new()
    }
}

impl Lan {
    /// A switch with nothing on it.
    pub fn new() -> Self {
        Self {
            cards: RefCell::default(),
            switch: RefCell::default(),
            time: Cell::default(),
            idle: Cell::default(),
            patience: Cell::new(Duration::from_secs(300)),
            is_real_time: Cell::new(false),
        }
    }

    /// Powers on a card, and plugs in each of its ports. The first card has the MAC address
    /// `02:00:00:00:00:01` and is on PCI bus 1, and so on. A second port has 1 in the fourth byte.
    pub fn add(&self, profile: &Profile) -> (Sim, Board) {
        let (sim, board) = Sim::new(profile).expect("the model takes any profile that loads");
        let [.., high, low] = (self.cards.borrow().len() + 1).to_be_bytes();
        for number in 1.. {
            match sim.card().port(number) {
                Some(mut port) => port.set_mac([2, 0, 0, number - 1, high, low]),
                None => break,
            }
        }
        self.attach(&sim);
        let address = PciAddress {
            segment: high.into(),
            bus: low,
            device: 0,
            function: 0,
        };
        (sim, board.with_pci_address(address))
    }

    /// Plugs in each port of a card that was made elsewhere. It keeps its addresses.
    pub fn attach(&self, sim: &Sim) {
        assert!(
            self.plug(sim, 1).is_none(),
            "the card is on this LAN already"
        );
        let behind = self.now().saturating_sub(sim.card().now());
        sim.advance(behind);
        self.cards.borrow_mut().push(sim.clone());
        let plugs = ports(sim).map(|port| Plug::Card {
            sim: sim.clone(),
            port,
        });
        self.switch.borrow_mut().plugs.extend(plugs);
    }

    /// Pulls a card's cables. Its links go down, and what it has sent since the last step is lost.
    #[track_caller]
    pub fn cut(&self, sim: &Sim) {
        for port in ports(sim) {
            self.cut_port(sim, port);
        }
    }

    /// Plugs a card's cables in again.
    #[track_caller]
    pub fn mend(&self, sim: &Sim) {
        for port in ports(sim) {
            self.mend_port(sim, port);
        }
    }

    /// Like [`Self::cut`], for one port. They count from 1.
    #[track_caller]
    pub fn cut_port(&self, sim: &Sim, port: u8) {
        let plug = self.change_link(sim, port, Fault::LinkDown);
        self.switch.borrow_mut().unplug(plug);
    }

    /// Like [`Self::mend`], for one port.
    #[track_caller]
    pub fn mend_port(&self, sim: &Sim, port: u8) {
        self.change_link(sim, port, Fault::LinkUp);
    }

    /// Loses so many frames in a hundred. The same seed loses the same ones.
    #[track_caller]
    pub fn lose(&self, percent: f64, seed: u64) {
        assert!(
            (0.0..=100.0).contains(&percent),
            "{percent} is not a percentage"
        );
        let mut random = StdRng::seed_from_u64(seed);
        self.lose_if(move |_| random.random_bool(percent / 100.0));
    }

    /// Loses each frame that `is_lost` picks. It replaces any earlier rule of loss.
    pub fn lose_if(&self, is_lost: impl FnMut(&[u8]) -> bool + 'static) {
        self.switch.borrow_mut().loss = Some(Box::new(is_lost));
    }

    /// Ends the rule of [`Self::lose`] or [`Self::lose_if`].
    pub fn stop_losing(&self) {
        self.switch.borrow_mut().loss = None;
    }

    /// In place of each frame that is not lost, forwards those that `tamper` returns. So it can
    /// damage, double or reorder frames. It replaces any earlier one.
    pub fn tamper(&self, tamper: impl FnMut(Vec<u8>) -> Vec<Vec<u8>> + 'static) {
        self.switch.borrow_mut().tamper = Some(Box::new(tamper));
    }

    /// Another host, played by the test. It gets what is flooded, and what is sent to it.
    pub fn tap(&self) -> Tap {
        self.add_tap(Plug::Tap)
    }

    /// A tap that gets every frame as it enters the switch, even one that is then lost.
    pub fn mirror(&self) -> Tap {
        self.add_tap(Plug::Mirror)
    }

    /// The mistakes of every card's driver.
    pub fn violations(&self) -> Vec<Violation> {
        let cards = self.cards.borrow();
        let of_each = cards
            .iter()
            .flat_map(|sim| sim.card().violations().to_vec());
        of_each.collect()
    }

    fn add_tap(&self, plug: fn(Weak<tap::Queues>) -> Plug) -> Tap {
        let (plugs, queues) = (&mut self.switch.borrow_mut().plugs, Rc::default());
        plugs.push(plug(Rc::downgrade(&queues)));
        let [.., high, low] = plugs.len().to_be_bytes();
        let mac = [2, 0, 1, 0, high, low];
        Tap { mac, queues }
    }

    fn plug(&self, card: &Sim, number: u8) -> Option<usize> {
        self.switch.borrow().plugs.iter().position(|plug| {
            matches!(plug, Plug::Card { sim, port } if Arc::ptr_eq(&sim.card, &card.card) && *port == number)
        })
    }

    /// Returns the port's plug.
    #[track_caller]
    fn change_link(&self, sim: &Sim, number: u8, change: Fault) -> usize {
        let (plug, mut card) = (self.plug(sim, number), sim.card());
        let Some((plug, mut port)) = plug.zip(card.port(number)) else {
            panic!("the card has no port {number} on this LAN");
        };
        port.inject(change);
        self.idle.take();
        plug
    }
}

fn ports(sim: &Sim) -> impl Iterator<Item = u8> {
    (1..).take_while(|&number| sim.card().port(number).is_some())
}
