//! The test's side of an SSD, and what goes wrong with it.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, bail};
use bluebell_sim::ssd::{Fault, NamespaceSpec, Spec, SsdBoard, SsdSim};
use fastrand::Rng;

use super::reference::{BLOCK_SIZES, DISK_BYTES, Job, Kind};

/// Each kind of fault strikes once in about so many steps, if the drive is well.
const ODDS: u32 = 1500;
/// A drive is well again once it has served so many commands, which is more than can be in flight.
const RECOVERY: u32 = 24;
const INTERNAL_ERROR: u16 = 0x06;

pub(super) struct Drive {
    pub(super) sim: SsdSim,
    block_size: usize,
    /// The steps until a lasting fault is mended.
    mends_in: u32,
    /// The successes that it still has to show.
    owes: u32,
    /// When it last came to owe none, in the reference's time.
    well_since: u64,
    /// It may have lost writes that had been answered, which every later flush then reports.
    has_crashed: bool,
}

impl Drive {
    pub(super) fn new(index: usize, rng: &mut Rng) -> (Self, SsdBoard) {
        let block_size = BLOCK_SIZES[index];
        let blocks = (DISK_BYTES / block_size) as u64;
        let (sim, board) = SsdSim::new(Spec {
            // So that long commands are split.
            largest_transfer: 2,
            can_write_zeroes: index == 0 || rng.bool(),
            latency: Duration::from_millis(3),
            seed: rng.u64(..),
            namespaces: vec![NamespaceSpec::new(block_size as u32, blocks)],
            ..Spec::new(&format!("SSD{index}"), 0)
        });
        let drive = Self {
            sim,
            block_size,
            mends_in: 0,
            owes: 0,
            well_since: 0,
            has_crashed: false,
        };
        (drive, board)
    }

    /// The news of a failure can be late, so what counts is how the drive was when the command began.
    pub(super) fn may_fail(&self, job: &Job) -> bool {
        let reports_a_loss = self.has_crashed && job.kind == Kind::Flush;
        self.owes > 0 || job.number <= self.well_since || reports_a_loss
    }

    pub(super) fn count_success(&mut self, now: u64) {
        if self.mends_in == 0 && self.owes > 0 {
            (self.owes, self.well_since) = (self.owes - 1, now);
        }
    }

    /// Now and then injects a fault, and returns it with its name.
    pub(super) fn misbehave(
        &mut self,
        rng: &mut Rng,
        may_crash: bool,
    ) -> Option<(&'static str, Fault)> {
        if self.mends_in == 1 {
            self.sim.drive().mend();
        }
        self.mends_in = self.mends_in.saturating_sub(1);
        if self.owes > 0 {
            return None;
        }
        let (namespace, block) = (1, rng.u64(..(DISK_BYTES / self.block_size) as u64));
        let bad_block = Fault::MediaError { namespace, block };
        let (name, fault, steps) = match rng.u32(..ODDS) {
            0..3 => ("SSD slow", Fault::Hang, rng.u32(1..200)),
            3 => ("SSD hung", Fault::Hang, 0),
            4..6 if may_crash => ("SSD crashed", Fault::Fatal, 0),
            6 => ("SSD command failed", Fault::FailNext(INTERNAL_ERROR), 0),
            7 => ("SSD completion misdirected", Fault::WrongQueue, 0),
            8 => ("SSD media error", bad_block, 300),
            _ => return None,
        };
        (self.mends_in, self.owes) = (steps, RECOVERY);
        self.has_crashed |= fault == Fault::Fatal;
        self.sim.drive().inject(fault);
        Some((name, fault))
    }

    /// What is on the medium in these bytes, whatever the cache holds.
    pub(super) fn medium(&self, bytes: Range<usize>) -> Vec<u8> {
        let [first, count] = [bytes.start, bytes.len()].map(|it| (it / self.block_size) as u64);
        self.sim.drive().read_durable(1, first, count)
    }

    pub(super) fn check_rules(&self) -> Result<()> {
        match self.sim.drive().violations() {
            [] => Ok(()),
            [first, ..] => bail!("SSD model violation: {first:?}"),
        }
    }
}
