//! What each sector of each disk may hold, given what the hosts have been told.

use std::ops::Range;

use anyhow::{Result, ensure};
use fastrand::Rng;

pub(super) const SECTOR: usize = 512;
/// A command stays within one extent, which no other then uses.
pub(super) const EXTENT: usize = 64 * SECTOR;
const EXTENTS: usize = 12;
pub(super) const DISK_BYTES: usize = EXTENTS * EXTENT;
/// Two SSDs, and then the RAM disk.
pub(super) const BLOCK_SIZES: [usize; 3] = [512, 4096, 512];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Read,
    Write,
    WriteZeroes,
    Deallocate,
    Flush,
}

/// A command, in either protocol.
#[derive(Clone, Debug)]
pub(super) struct Job {
    pub(super) kind: Kind,
    pub(super) disk: usize,
    /// Of the disk. A flush has none.
    pub(super) bytes: Range<usize>,
    pub(super) is_forced: bool,
    /// Whether its change is on the medium by the time that it is answered.
    pub(super) is_durable: bool,
    /// Whether a write's data goes inside its command.
    pub(super) is_inside: bool,
    /// When it began, by the count of beginnings, ends and crashes.
    pub(super) number: u64,
}

impl Job {
    /// Its first block, and how many it has.
    pub(super) fn blocks(&self) -> (u64, usize) {
        let size = BLOCK_SIZES[self.disk];
        ((self.bytes.start / size) as u64, self.bytes.len() / size)
    }

    fn sectors(&self) -> Range<usize> {
        self.bytes.start / SECTOR..self.bytes.end / SECTOR
    }

    /// What it writes.
    pub(super) fn data(&self) -> Vec<u8> {
        (self
            .sectors()
            .flat_map(|sector| written(self.number, sector)))
        .collect()
    }

    fn content(&self) -> Option<Content> {
        match self.kind {
            Kind::Write => Some(Content::Written(self.number)),
            Kind::WriteZeroes => Some(Content::Zeros),
            Kind::Deallocate => Some(Content::Anything),
            Kind::Read | Kind::Flush => None,
        }
    }
}

/// It starts with the command's number, so that a failure can say what it found.
fn written(number: u64, sector: usize) -> [u8; SECTOR] {
    let mut bytes = [0; SECTOR];
    Rng::with_seed(number << 16 | sector as u64).fill(&mut bytes);
    bytes[..8].copy_from_slice(&number.to_le_bytes());
    bytes
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Content {
    Zeros,
    /// By the command with this number.
    Written(u64),
    Anything,
}

fn check(possible: &[Content], sector: usize, bytes: &[u8]) -> Result<()> {
    let is_it = |content: &Content| match *content {
        Content::Zeros => bytes == [0; SECTOR],
        Content::Written(number) => bytes == written(number, sector),
        Content::Anything => true,
    };
    let found = u64::from_le_bytes(bytes[..8].try_into()?);
    ensure!(
        possible.iter().any(is_it),
        "sector {sector} starts as write {found} would, and should be one of {possible:?}"
    );
    Ok(())
}

#[derive(Clone)]
struct Sector {
    /// What a read may return.
    readable: Vec<Content>,
    /// What it may hold once the cache is lost, which includes all of those.
    durable: Vec<Content>,
    /// When its last change was answered, unless one has begun since.
    settled_at: Option<u64>,
}

struct Disk {
    sectors: Vec<Sector>,
    is_busy: [bool; EXTENTS],
    crashed_at: u64,
}

pub(super) struct Reference {
    disks: [Disk; 3],
    /// The one whose answered writes may be in its cache alone.
    write_back: usize,
    count: u64,
}

impl Reference {
    pub(super) fn new(write_back: usize) -> Self {
        let blank = Sector {
            readable: vec![Content::Zeros],
            durable: vec![Content::Zeros],
            settled_at: None,
        };
        let disks = BLOCK_SIZES.map(|_| Disk {
            sectors: vec![blank.clone(); DISK_BYTES / SECTOR],
            is_busy: [false; EXTENTS],
            crashed_at: 0,
        });
        Self {
            disks,
            write_back,
            count: 0,
        }
    }

    /// The time, by which commands are numbered.
    pub(super) fn now(&self) -> u64 {
        self.count
    }

    /// A random command, unless its extent is in use. It is, from now until [`Self::release`].
    pub(super) fn begin(&mut self, rng: &mut Rng) -> Option<Job> {
        let (index, extent) = (rng.usize(..BLOCK_SIZES.len()), rng.usize(..EXTENTS));
        let (disk, size) = (&mut self.disks[index], BLOCK_SIZES[index]);
        let kind = match rng.u8(..24) {
            0 => Kind::Flush,
            1 => Kind::Deallocate,
            2 => Kind::WriteZeroes,
            3..13 => Kind::Write,
            _ => Kind::Read,
        };
        let longest = if rng.u8(..4) == 0 { EXTENT } else { 4096 };
        let len = size * rng.usize(1..=longest / size);
        let start = extent * EXTENT + size * rng.usize(..=(EXTENT - len) / size);
        if kind != Kind::Flush && std::mem::replace(&mut disk.is_busy[extent], true) {
            return None;
        }
        self.count += 1;
        let is_forced = kind == Kind::Write && rng.u8(..4) == 0;
        let is_write = matches!(kind, Kind::Write | Kind::WriteZeroes);
        let job = Job {
            kind,
            disk: index,
            bytes: if kind == Kind::Flush {
                0..0
            } else {
                start..start + len
            },
            is_forced,
            is_durable: is_forced || is_write && index != self.write_back,
            is_inside: len <= 4096 && rng.bool(),
            number: self.count,
        };
        if let Some(content) = job.content() {
            for sector in &mut disk.sectors[job.sectors()] {
                sector.readable.push(content);
                sector.durable.push(content);
                sector.settled_at = None;
            }
        }
        Some(job)
    }

    /// Records a command's success.
    pub(super) fn succeed(&mut self, job: &Job) {
        self.count += 1;
        let disk = &mut self.disks[job.disk];
        // Its success may date from before the cache was lost.
        let is_in_doubt = disk.crashed_at > job.number && !job.is_durable;
        if is_in_doubt {
            return;
        }
        if let Some(content) = job.content() {
            for sector in &mut disk.sectors[job.sectors()] {
                (sector.readable, sector.settled_at) = (vec![content], Some(self.count));
                if job.is_durable {
                    sector.durable = vec![content];
                }
            }
        } else if job.kind == Kind::Flush {
            for sector in &mut disk.sectors {
                if sector.settled_at.is_some_and(|time| time < job.number) {
                    sector.durable.clone_from(&sector.readable);
                }
            }
        }
    }

    /// The command can change nothing any more: it has been answered, or its host has reconnected.
    pub(super) fn release(&mut self, job: &Job) {
        if job.kind != Kind::Flush {
            self.disks[job.disk].is_busy[job.bytes.start / EXTENT] = false;
        }
    }

    /// The disk may have lost its cache.
    pub(super) fn crash(&mut self, disk: usize) {
        self.count += 1;
        self.disks[disk].crashed_at = self.count;
        for sector in &mut self.disks[disk].sectors {
            sector.readable.clone_from(&sector.durable);
        }
    }

    /// Judges what was read from a disk, starting at that byte.
    pub(super) fn check_read(&self, disk: usize, start: usize, bytes: &[u8]) -> Result<()> {
        let sectors = &self.disks[disk].sectors;
        ((start / SECTOR..).zip(bytes.chunks(SECTOR)))
            .try_for_each(|(at, bytes)| check(&sectors[at].readable, at, bytes))
    }

    /// Judges what is on a disk's medium, starting at that byte.
    pub(super) fn check_medium(&self, disk: usize, start: usize, bytes: &[u8]) -> Result<()> {
        let sectors = &self.disks[disk].sectors;
        ((start / SECTOR..).zip(bytes.chunks(SECTOR)))
            .try_for_each(|(at, bytes)| check(&sectors[at].durable, at, bytes))
    }
}
