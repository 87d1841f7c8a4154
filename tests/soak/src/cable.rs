//! One direction of a cable that loses, doubles, delays and damages frames.

use bluebell_sim::Sim;
use fastrand::Rng;

use crate::Tally;

/// Each fault strikes one frame in so many.
const ODDS: u32 = 400;
/// The ICRC covers nothing before this in full.
const HEADERS: usize = 62;

pub(crate) const DOUBLED: &str = "frame doubled";

#[derive(Default)]
pub(crate) struct Cable {
    late: Vec<Vec<u8>>,
}

impl Cable {
    /// Returns whether it carried anything.
    pub(crate) fn carry(
        &mut self,
        [from, to]: [&Sim; 2],
        rng: &mut Rng,
        tally: &mut Tally,
    ) -> bool {
        let frames = from.card().take_outgoing();
        self.deliver(frames, to, rng, tally)
    }

    /// Like [`Self::carry`], for frames that have left their card already.
    pub(crate) fn deliver(
        &mut self,
        mut frames: Vec<Vec<u8>>,
        to: &Sim,
        rng: &mut Rng,
        tally: &mut Tally,
    ) -> bool {
        frames.append(&mut self.late);
        let (mut to, is_busy) = (to.card(), !frames.is_empty());
        for mut frame in frames {
            match rng.u32(..ODDS) {
                0 => tally.note("frame lost"),
                1 => {
                    tally.note(DOUBLED);
                    to.receive(&frame);
                    self.late.push(frame);
                }
                2 => {
                    tally.note("frame reordered");
                    self.late.push(frame);
                }
                3 => {
                    tally.note("frame corrupted");
                    let at = rng.usize(HEADERS.min(frame.len() - 4)..frame.len());
                    frame[at] ^= rng.u8(1..);
                    to.receive(&frame);
                }
                _ => to.receive(&frame),
            }
        }
        is_busy
    }

    /// What time-wait does: no frame of an old connection reaches a new one with its number.
    pub(crate) fn empty(&mut self, from: &Sim) {
        from.card().take_outgoing();
        self.late.clear();
    }
}
