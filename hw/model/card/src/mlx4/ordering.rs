//! The check of a driver's barriers on a send ring.
//!
//! At each barrier the card copies the bytes past the last descriptor that it owns. When it comes to
//! own the next, that must still equal the copy; if not, it was written with no barrier before its
//! ownership bit. A barrier on another thread only makes the copy newer.

use std::collections::BTreeSet;

use super::send_ring::{CHUNK, Fetched, SendRing, first_word, is_stamp};
use crate::machine::Machine;
use crate::violation::{Violation, require, violation};

/// How much of each post is checked.
const WINDOW: usize = 256;
/// A BlueFlame post changes the bytes before the size once more, after the barrier.
const FIRST_COMPARED: usize = 7;

#[derive(Default)]
pub(super) struct BarrierCheck {
    /// The first slot that has not been seen owned.
    seen: u16,
    /// `seen` at the last doorbell barrier.
    fenced: u16,
    /// The bytes from `seen` on, at the last barrier.
    copy: Vec<u8>,
    /// The offsets in `copy` of chunks whose stamp went with no barrier after the rest of them.
    hasty: BTreeSet<usize>,
    /// So nothing can be judged until the next one has been seen.
    pub(super) has_missed_barriers: bool,
}

impl BarrierCheck {
    pub(super) fn barrier(
        &mut self,
        machine: &mut Machine,
        ring: &SendRing,
        before_doorbell: bool,
    ) -> Result<(), Violation> {
        let (is_blind, mut passed) = (std::mem::take(&mut self.has_missed_barriers), 0);
        if is_blind {
            self.copy.clear();
            self.hasty.clear();
        }
        while passed < ring.entries() * ring.stride()
            && let Some(owned) = ring.peek(machine, self.seen)?
            && first_word(&owned.bytes[4..]) != 0
        {
            if !is_blind && let Err(violation) = self.compare(&owned, passed) {
                let place = format!("descriptor {} of QP {:#x}", owned.index, ring.qpn);
                machine.report(violation.within(place));
            }
            self.seen = self.seen.wrapping_add(owned.slots);
            passed += usize::from(owned.slots) * ring.stride();
        }
        let mut now = vec![0; WINDOW];
        ring.read(machine, self.seen, &mut now)?;
        self.hasty = (self.hasty.iter().filter_map(|at| at.checked_sub(passed))).collect();
        let before = self.copy.get(passed..).unwrap_or_default();
        let pairs = before.chunks(CHUNK).zip(now.chunks(CHUNK));
        for (at, (before, now)) in (0..).step_by(CHUNK).zip(pairs) {
            if is_stamp(first_word(now)) {
                self.hasty.remove(&at);
            } else if is_stamp(first_word(before)) && before[4..] != now[4..] {
                self.hasty.insert(at);
            }
        }
        self.copy = now;
        if before_doorbell || is_blind {
            self.fenced = self.seen;
        }
        Ok(())
    }

    /// Compares a descriptor with the copy, in which it starts at `offset`.
    fn compare(&self, owned: &Fetched, offset: usize) -> Result<(), Violation> {
        let copy = self.copy.get(offset..).unwrap_or_default();
        let mut pairs = owned.bytes.iter().zip(copy).skip(FIRST_COMPARED);
        let any_barrier = !self.copy.is_empty();
        require!(
            any_barrier && pairs.all(|(now, before)| now == before),
            MissingWriteBarrier,
            "it was written after the last barrier before its ownership bit"
        );
        let mut later = (CHUNK..owned.bytes.len()).step_by(CHUNK);
        match later.find(|at| self.hasty.contains(&(offset + at))) {
            Some(at) => Err(violation!(
                MissingWriteBarrier,
                "the stamp at byte {at} was overwritten with no barrier after the rest of its chunk"
            )),
            None => Ok(()),
        }
    }

    pub(super) fn doorbell(
        &mut self,
        machine: &mut Machine,
        ring: &SendRing,
    ) -> Result<(), Violation> {
        self.barrier(machine, ring, false)?;
        require!(
            std::mem::replace(&mut self.fenced, self.seen) == self.seen,
            MissingDoorbellBarrier,
            "QP {:#x}: an ownership bit was written after the last barrier",
            ring.qpn
        );
        Ok(())
    }
}
