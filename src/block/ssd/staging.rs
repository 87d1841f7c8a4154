//! Staging memory, where data waits between the card and the drive.
//!
//! Each queue has its own part. A transfer of up to a page uses the page that belongs to its
//! operation. A larger one takes a run of units in one chunk, which one word keeps track of.
//!
//! The chunks never move, so one PRP list of all their pages is written at the start. A command
//! points into it, and builds no list of its own.

use super::Settings;
use super::settings::{LEAST_DEPTH, paged};
use crate::MIB;
use crate::sizing::footprint::PAGE;

/// The largest transfer. Its list is half a page, so no command's list crosses into the next page.
pub(super) const CHUNK: usize = MIB;
const UNIT: usize = CHUNK / u64::BITS as usize;
/// With two, one can be held for a large transfer while small ones go on.
pub(super) const LEAST_CHUNKS: usize = 2;
pub(super) const MOST_CHUNKS: usize = 32;

/// A namespace's staging memory: every queue's chunks, every queue's pages, and then the list.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub(super) queues: usize,
    /// For each queue.
    pub(super) chunks: usize,
    pub(super) operations: usize,
}

impl Layout {
    pub(super) const fn of(settings: &Settings) -> Self {
        Self {
            queues: settings.queues as usize,
            chunks: settings.staging / CHUNK,
            operations: settings.depth as usize,
        }
    }

    pub(super) fn halved(self) -> Option<Self> {
        let halved = Self {
            chunks: (self.chunks / 2).max(LEAST_CHUNKS),
            operations: (self.operations / 2).max(LEAST_DEPTH as usize),
            ..self
        };
        (halved.bytes() < self.bytes()).then_some(halved)
    }

    /// Where a queue's chunks start. Those of the queue after the last would start where all end.
    pub(super) const fn chunks_of(self, queue: usize) -> usize {
        queue * self.chunks * CHUNK
    }

    pub(super) const fn pages_of(self, queue: usize) -> usize {
        self.chunks_of(self.queues) + queue * self.operations * PAGE
    }

    pub(super) const fn list(self) -> usize {
        self.pages_of(self.queues)
    }

    pub(super) const fn bytes(self) -> usize {
        self.list() + paged(self.chunks_of(self.queues) / PAGE * 8)
    }

    /// Writes the list into `staging`, which the drive sees at `address`.
    pub(super) fn write_list(self, staging: &mut [u8], address: u64) {
        let pages = (0..self.chunks_of(self.queues) as u64).step_by(PAGE);
        for (entry, page) in staging[self.list()..].chunks_exact_mut(8).zip(pages) {
            entry.copy_from_slice(&(address + page).to_le_bytes());
        }
    }
}

/// Adjacent units of one chunk. The default has none.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Run {
    chunk: u8,
    first: u8,
    units: u8,
}

impl Run {
    /// From the start of the queue's chunks.
    #[inline]
    pub(super) fn offset(self) -> usize {
        usize::from(self.chunk) * CHUNK + usize::from(self.first) * UNIT
    }

    #[inline]
    fn mask(self) -> u64 {
        u64::MAX >> (u64::BITS - u32::from(self.units)) << self.first
    }
}

/// A chunk that is left to empty for a transfer that found no room.
#[derive(Clone, Copy)]
struct Hold {
    chunk: usize,
    units: u32,
    is_still_wanted: bool,
}

/// Which units of one queue's chunks are free.
pub(super) struct Chunks {
    free: [u64; MOST_CHUNKS],
    count: usize,
    hold: Option<Hold>,
}

impl Chunks {
    pub(super) fn new(count: usize) -> Self {
        Self {
            free: [u64::MAX; _],
            count,
            hold: None,
        }
    }

    /// Room for from 1 byte to a chunk.
    #[inline(never)]
    pub(super) fn take(&mut self, bytes: usize) -> Option<Run> {
        let units = bytes.div_ceil(UNIT) as u32;
        let held = (self.hold.filter(|hold| units < hold.units)).map(|hold| hold.chunk);
        for (chunk, free) in self.free[..self.count].iter_mut().enumerate() {
            let starts = starts_of_runs(*free, units);
            if starts != 0 && held != Some(chunk) {
                let run = Run {
                    chunk: chunk as u8,
                    first: starts.trailing_zeros() as u8,
                    units: units as u8,
                };
                *free &= !run.mask();
                self.hold = self.hold.filter(|_| held.is_some());
                return Some(run);
            }
        }
        if held.is_none() {
            self.hold_for(units);
        }
        None
    }

    #[cold]
    fn hold_for(&mut self, units: u32) {
        let emptiest = (0..self.count).max_by_key(|&chunk| self.free[chunk].count_ones());
        self.hold = (self.hold.map(|hold| hold.chunk).or(emptiest)).map(|chunk| Hold {
            chunk,
            units,
            is_still_wanted: true,
        });
    }

    #[inline]
    pub(super) fn give_back(&mut self, run: Run) {
        if run.units != 0 {
            self.free[usize::from(run.chunk)] |= run.mask();
        }
    }

    /// Ends a hold whose transfer has not been asked for since the last call.
    pub(super) fn age(&mut self) {
        self.hold = (self.hold.filter(|hold| hold.is_still_wanted)).map(|hold| Hold {
            is_still_wanted: false,
            ..hold
        });
    }
}

/// The bits of `free` at which `units` set bits start, in at most six steps.
#[inline]
fn starts_of_runs(mut free: u64, units: u32) -> u64 {
    let mut covered = 1;
    while covered < units {
        let step = covered.min(units - covered);
        free &= free >> step;
        covered += step;
    }
    free
}
