//! A learning switch, and what it does to frames on purpose.

use std::collections::BTreeMap;
use std::rc::Weak;

use super::tap::Queues;
use super::{Frame, Mac};
use crate::Sim;

/// Another thread may keep the cards sending for ever, so one call carries only so many answers to
/// answers.
const MOST_HOPS: usize = 1000;

/// What is at the far end of one of the switch's cables.
pub(super) enum Plug {
    Card { sim: Sim, port: u8 },
    Tap(Weak<Queues>),
    Mirror(Weak<Queues>),
}

impl Plug {
    fn take_sent(&self) -> Vec<Frame> {
        match self {
            Self::Card { sim, port } => sim.card().port(*port).map(|mut it| it.take_outgoing()),
            Self::Tap(tap) | Self::Mirror(tap) => tap.upgrade().map(|tap| tap.sent.take()),
        }
        .unwrap_or_default()
    }

    fn deliver(&self, frame: &[u8]) {
        match self {
            Self::Card { sim, port } => {
                if let Some(mut port) = sim.card().port(*port) {
                    port.receive(frame);
                }
            }
            Self::Tap(tap) | Self::Mirror(tap) => {
                if let Some(tap) = tap.upgrade() {
                    tap.received.borrow_mut().push(frame.into());
                }
            }
        }
    }

    fn is_mirror(&self) -> bool {
        matches!(self, Self::Mirror(_))
    }
}

type Loss = Box<dyn FnMut(&[u8]) -> bool>;
type Tamper = Box<dyn FnMut(Frame) -> Vec<Frame>>;

#[derive(Default)]
pub(super) struct Switch {
    pub(super) plugs: Vec<Plug>,
    /// The plug from which each address last sent.
    learned: BTreeMap<Mac, usize>,
    pub(super) loss: Option<Loss>,
    pub(super) tamper: Option<Tamper>,
}

impl Switch {
    /// Loses what is on a plug's cable, and forgets who was behind it.
    pub(super) fn unplug(&mut self, plug: usize) {
        self.plugs[plug].take_sent();
        self.learned.retain(|_, &mut learned| learned != plug);
    }

    /// Carries frames until nobody has any to send. Returns whether there were any.
    pub(super) fn carry(&mut self) -> bool {
        (0..MOST_HOPS).take_while(|_| self.hop()).count() > 0
    }

    fn hop(&mut self) -> bool {
        let mut is_busy = false;
        for from in 0..self.plugs.len() {
            for frame in self.plugs[from].take_sent() {
                is_busy = true;
                self.admit(from, frame);
            }
        }
        is_busy
    }

    fn admit(&mut self, from: usize, frame: Frame) {
        let mirrors = self.plugs.iter().filter(|plug| plug.is_mirror());
        mirrors.for_each(|mirror| mirror.deliver(&frame));
        if self.loss.as_mut().is_some_and(|is_lost| is_lost(&frame)) {
            return;
        }
        if let Some([_, source]) = addresses(&frame)
            && !is_group(source)
        {
            self.learned.insert(source, from);
        }
        let frames = match &mut self.tamper {
            Some(tamper) => tamper(frame),
            None => vec![frame],
        };
        frames.iter().for_each(|frame| self.forward(from, frame));
    }

    fn forward(&self, from: usize, frame: &[u8]) {
        let Some([destination, source]) = addresses(frame) else {
            return;
        };
        // A frame that was held back may be let go along with another plug's.
        let from = self.learned.get(&source).copied().unwrap_or(from);
        let known = self.learned.get(&destination);
        for (to, plug) in self.plugs.iter().enumerate() {
            if to != from && known.is_none_or(|&known| known == to) && !plug.is_mirror() {
                plug.deliver(frame);
            }
        }
    }
}

/// The destination and the source.
fn addresses(frame: &[u8]) -> Option<[Mac; 2]> {
    frame.as_chunks().0.first_chunk().copied()
}

fn is_group(mac: Mac) -> bool {
    mac[0] & 1 == 1
}
