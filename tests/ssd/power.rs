//! What a flush and FUA promise, when the power goes.

use std::time::Duration;

use bluebell::block::ssd::Settings;
use bluebell::block::{Disk, DiskError, DiskOperation, DiskQueue, Lease};
use bluebell::{MIB, block_on};
use bluebell_sim::ssd::Fault;

use crate::rig::*;

const BLOCKS: usize = 512;
const SEEDS: u64 = 40;
const CUTS: usize = 5;

/// What one write put in one block. Version 0 is zeros, as a block is at first.
fn contents(block: usize, version: u64) -> Vec<u8> {
    match version {
        0 => vec![0; 512],
        _ => pattern(version << 16 | block as u64, 512),
    }
}

/// What each block may hold after a loss of power, from what the queues have said alone.
#[derive(Clone, Default)]
struct Block {
    /// Its versions, from the last that was promised to be durable. Only one is in flight at once.
    allowed: Vec<(u64, u64)>,
    /// The number of its last write that has ended.
    ended: u64,
    is_busy: bool,
}

impl Block {
    fn promise(&mut self, write: u64) {
        self.allowed.retain(|&(number, _)| number >= write);
    }
}

enum Pending {
    Write(std::ops::Range<usize>, u64, bool),
    /// With each block's last write that had ended when it was submitted.
    Flush(Vec<u64>),
}

struct Workload {
    random: fastrand::Rng,
    blocks: Vec<Block>,
    writes: u64,
    promises: u64,
    /// One request in so many is a flush.
    flush_odds: u8,
    /// It believes in each flush, and does not send it.
    omits_flushes: bool,
    /// It takes every write that has ended for durable.
    trusts_every_write: bool,
}

impl Workload {
    fn begin(&mut self, user: &mut User) -> Option<(Lease, Pending)> {
        if self.random.u8(..self.flush_odds) == 0 {
            let operation = if self.omits_flushes {
                read(0, 1)
            } else {
                DiskOperation::Flush
            };
            let covered = self.blocks.iter().map(|block| block.ended).collect();
            return Some((user.try_begin(operation, &[])?, Pending::Flush(covered)));
        }
        let start = self.random.usize(..BLOCKS);
        let range = start..BLOCKS.min(start + self.random.usize(1..=40));
        if self.blocks[range.clone()].iter().any(|block| block.is_busy) {
            return None;
        }
        self.writes += 1;
        let (first, count, fua) = (start as u64, range.len() as u32, self.random.u8(..4) == 0);
        let version = if self.random.u8(..6) == 0 {
            0
        } else {
            self.writes
        };
        let lease = if version == 0 {
            let may_deallocate = self.random.bool();
            user.try_begin(
                DiskOperation::WriteZeroes {
                    first,
                    count,
                    fua,
                    may_deallocate,
                },
                &[],
            )?
        } else {
            let data = Vec::from_iter(range.clone().flat_map(|block| contents(block, version)));
            user.try_begin(DiskOperation::Write { first, count, fua }, &data)?
        };
        for block in &mut self.blocks[range.clone()] {
            block.allowed.push((self.writes, version));
            block.is_busy = true;
        }
        Some((lease, Pending::Write(range, self.writes, fua)))
    }

    fn end(&mut self, pending: Pending) {
        match pending {
            Pending::Write(range, number, fua) => {
                let fua = fua || self.trusts_every_write;
                for block in &mut self.blocks[range] {
                    (block.ended, block.is_busy) = (number, false);
                    block.promise(if fua { number } else { 0 });
                }
                self.promises += u64::from(fua);
            }
            Pending::Flush(covered) => {
                for (block, write) in self.blocks.iter_mut().zip(covered) {
                    block.promise(write);
                }
                self.promises += 1;
            }
        }
    }

    /// Writes on both queues, cuts the power at some moment, and lets each request end. After a
    /// dip the drive comes back and the work goes on, so a flush must not vouch for what was lost.
    fn run(&mut self, users: &mut [User; 2], sim: &Judge, is_dip: bool) {
        let mut pending = [Vec::new(), Vec::new()];
        let cut = self.random.usize(1..150);
        let last = if is_dip { cut + 150 } else { cut };
        for turn in 0.. {
            if turn == cut {
                sim.drive().lose_power();
                if is_dip {
                    sim.drive().restore_power();
                }
            } else if turn > last && pending.iter().all(Vec::is_empty) {
                return;
            }
            let side = self.random.usize(..2);
            let (user, pending) = (&mut users[side], &mut pending[side]);
            if turn < last {
                pending.extend(self.begin(user));
            }
            user.turn(Duration::from_millis(if turn < cut { 0 } else { 20 }));
            let ended = std::mem::take(&mut user.ended);
            for (lease, it) in
                pending.extract_if(.., |(lease, _)| ended.contains_key(&lease.token()))
            {
                match ended[&lease.token()] {
                    Ok(()) => self.end(it),
                    Err(_) => assert!(turn >= cut),
                }
                user.queue.release(lease);
            }
        }
    }

    /// Reads every block back, and counts those that hold something that they may not.
    fn audit(&mut self, user: &mut User) -> usize {
        let mut missing = 0;
        for (at, block) in self.blocks.iter_mut().enumerate() {
            let mut versions = block.allowed.iter().map(|&(_, version)| version);
            let found = versions.rfind(|&version| user.holds(at as u64, &contents(at, version)));
            missing += usize::from(found.is_none());
            *block = Block {
                allowed: vec![(0, found.unwrap_or(0))],
                ..Block::default()
            };
        }
        missing
    }
}

#[derive(Clone, Copy, Debug)]
struct Trial {
    settings: Settings,
    fault: Option<Fault>,
    omits_flushes: bool,
    trusts_every_write: bool,
}

const WRITE_BACK: Trial = Trial {
    settings: Settings::new().write_back(true),
    fault: None,
    omits_flushes: false,
    trusts_every_write: false,
};

/// The blocks that were missing after one seed's cuts, and the promises that were put to the test.
fn cut_power(card: &Card, seed: u64, trial: Trial) -> (usize, u64) {
    let spec = spec_with(|it| {
        (it.seed, it.latency, it.largest_transfer) = (seed, Duration::from_micros(500), 1);
        (it.io_queues, it.can_write_zeroes) = (1 + (seed % 2) as u16, seed % 4 < 2);
    });
    let settings = trial.settings.queues(2).depth(32).staging(2 * MIB);
    let sim = Judge::new(spec).0;
    trial.fault.inspect(|&fault| sim.drive().inject(fault));
    let blank = Block {
        allowed: vec![(0, 0)],
        ..Block::default()
    };
    let mut workload = Workload {
        random: fastrand::Rng::with_seed(seed),
        blocks: vec![blank; BLOCKS],
        writes: 0,
        promises: 0,
        flush_odds: [6, 12, 60][seed as usize % 3],
        omits_flushes: trial.omits_flushes,
        trusts_every_write: trial.trusts_every_write,
    };
    let mut cuts = 0;
    loop {
        let drive = card.start(sim.restart(), settings);
        let disk = card.namespace(&drive, 1).unwrap();
        let mut users = [(); 2].map(|()| User::new(card, &sim, &disk));
        let missing = workload.audit(&mut users[0]);
        let is_over = missing != 0 || cuts == CUTS;
        if !is_over {
            // A drive that stays off keeps its staging memory for good, so few do.
            let stays_off = seed >= SEEDS - 3 && cuts == 0;
            workload.run(&mut users, &sim, !stays_off);
        }
        drop(users);
        block_on(disk.close(&card.nic)).unwrap();
        if is_over {
            return (missing, workload.promises);
        }
        // Half of the audits see what a further cut leaves, and half all that the drive had kept.
        if cuts % 2 == 0 {
            sim.drive().lose_power();
            sim.drive().restore_power();
        } else {
            block_on(drive.close()).unwrap();
        }
        cuts += 1;
    }
}

#[test]
fn no_flushed_or_fua_write_is_missing_after_a_loss_of_power() {
    let (card, mut all_promises) = (Card::new(), 0);
    for seed in 0..SEEDS {
        let (missing, promises) = cut_power(&card, seed, WRITE_BACK);
        assert_eq!(missing, 0, "with seed {seed}");
        all_promises += promises;
    }
    assert!(all_promises > 1000, "{all_promises}");
}

#[test]
fn by_default_no_answered_write_is_missing_after_a_loss_of_power() {
    let (card, mut trial) = (Card::new(), WRITE_BACK);
    (trial.settings, trial.trusts_every_write) = (Settings::new(), true);
    for seed in SEEDS - 12..SEEDS {
        let (missing, promises) = cut_power(&card, seed, trial);
        assert!(missing == 0 && promises > 0, "with seed {seed}");
    }
    assert!(take_log().contains("ssd SSD0: write-through"));
}

#[test]
fn leaving_out_the_flush_or_fua_is_caught() {
    let card = Card::new();
    let changes: [fn(&mut Trial); _] = [
        |it| it.omits_flushes = true,
        |it| it.trusts_every_write = true,
        |it| it.fault = Some(Fault::IgnoreFlush),
        |it| it.fault = Some(Fault::IgnoreFua),
    ];
    for change in changes {
        let mut trial = WRITE_BACK;
        change(&mut trial);
        let caught = (0..10).filter(|&seed| cut_power(&card, seed, trial).0 != 0);
        assert!(caught.count() >= 5, "{trial:?}");
    }
}

#[derive(Clone, Copy, Debug)]
enum Mishap {
    Hang,
    LinkDrop,
    PowerDip,
    Crash,
}

/// The drive is reset for it, and comes back.
fn suffer(rig: &Rig, user: &mut User, mishap: Mishap) {
    let mut drive = rig.sim.drive();
    match mishap {
        Mishap::Hang => drive.inject(Fault::Hang),
        Mishap::Crash => drive.inject(Fault::Fatal),
        Mishap::LinkDrop => {
            drive.inject(Fault::Vanish);
            drive.mend();
        }
        Mishap::PowerDip => {
            drive.lose_power();
            drive.restore_power();
        }
    }
    drop(drive);
    assert_eq!(user.run(read(0, 1)), Err(DiskError::NotReady));
}

#[test]
fn a_flush_fails_for_good_if_the_cache_was_lost_with_writes_in_it() {
    for (mishap, is_kept) in [
        (Mishap::Hang, true),
        (Mishap::LinkDrop, true),
        (Mishap::PowerDip, false),
        (Mishap::Crash, false),
    ] {
        let rig = Rig::new(spec(), Settings::new().queues(2).write_back(true));
        let (disk, data) = (rig.disk(), pattern(1, 32768));
        let [mut flusher, mut writer] = [(); 2].map(|()| rig.user(&disk));
        writer.write(0, &data).unwrap();
        drop(writer);
        suffer(&rig, &mut flusher, mishap);
        let outcome = if is_kept {
            Ok(())
        } else {
            Err(DiskError::Hardware)
        };
        for _ in 0..2 {
            assert_eq!(flusher.run(DiskOperation::Flush), outcome, "{mishap:?}");
        }
        assert_eq!(rig.sim.drive().read_durable(1, 0, 64) == data, is_kept);
        assert_eq!(take_log().contains("every flush now fails"), !is_kept);
        flusher.assert_works();

        drop(flusher);
        block_on(disk.close(&rig.card.nic)).unwrap();
        assert_eq!(rig.user(&rig.disk()).run(DiskOperation::Flush), Ok(()));
    }
}

#[test]
fn a_lost_cache_with_nothing_in_it_costs_no_flush() {
    for mishap in [Mishap::PowerDip, Mishap::Crash] {
        on(spec(), |rig, user| {
            user.assert_works();
            user.run(DiskOperation::Flush).unwrap();
            let (first, count, fua) = (0, 1, true);
            user.run(DiskOperation::Write { first, count, fua })
                .unwrap();
            suffer(rig, user, mishap);
            user.assert_works();
            assert_eq!(user.run(DiskOperation::Flush), Ok(()));
        });
        on(
            spec_with(|it| it.has_volatile_cache = false),
            |rig, user| {
                user.assert_works();
                suffer(rig, user, mishap);
                assert_eq!(user.run(DiskOperation::Flush), Ok(()));
                assert_eq!(user.disk.counters().errors, 0);
            },
        );
    }
}
