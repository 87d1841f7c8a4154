//! One queue's operations, and the commands that each is split into.

use super::command::{self, Command};
use super::ring::{Ring, SCRATCH_WORDS};
use super::staging::Run;
use crate::block::{DiskError, DiskOperation};
use crate::platform::Registers;
use crate::sizing::footprint::PAGE;

/// What commands to one namespace are made from.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub(super) namespace: u32,
    pub(super) block_shift: u8,
    /// In one read or write.
    pub(super) most_blocks: u32,
    /// In one Write Zeroes, if the drive has that.
    pub(super) most_zeroed_blocks: Option<u32>,
    pub(super) zeroes_may_deallocate: bool,
    /// Every write has FUA.
    pub(super) writes_through: bool,
    /// Where the drive sees the staging memory, the list of its pages, and the page of zeros.
    pub(super) staging: u64,
    pub(super) list: u64,
    pub(super) zeros: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Step {
    #[default]
    Free,
    Reserved,
    Submitted,
    Ended,
    /// It was released against the rules while submitted, and is freed when it ends.
    Abandoned,
}

/// Where an operation's data is.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Source {
    #[default]
    Staging,
    /// In the caller's memory, aligned to 4 bytes.
    InPlace,
    Zeros,
    None,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Operation {
    pub(super) step: Step,
    pub(super) id: u64,
    /// Where its part of the staging memory is, and how large.
    pub(super) offset: u32,
    pub(super) bytes: u32,
    pub(super) run: Run,
    pub(super) source: Source,
    /// Where the drive sees the data that is still to be sent.
    pub(super) address: u64,
    pub(super) opcode: u8,
    flags: u32,
    /// The next block to be sent, or a flush's number.
    pub(super) position: u64,
    blocks_left: u32,
    most_blocks: u32,
    /// Its commands in flight, and one more while it has others to send.
    pub(super) unfinished: u16,
    /// What it writes may stay in the drive's cache.
    pub(super) is_cached: bool,
    pub(super) error: Option<DiskError>,
    /// In the list that it is in.
    pub(super) next: u16,
}

impl Operation {
    /// Returns whether the lease suits `wanted`.
    #[inline(always)]
    pub(super) fn prepare(&mut self, wanted: DiskOperation, disk: &Geometry) -> bool {
        let (mut source, mut flags, mut most_blocks) = (self.source, 0, disk.most_blocks);
        let (opcode, first, count, fua) = match wanted {
            DiskOperation::Read { first, count, fua } => (command::READ, first, count, fua),
            DiskOperation::Write { first, count, fua } => (command::WRITE, first, count, fua),
            DiskOperation::Flush => {
                source = Source::None;
                (command::FLUSH, 0, 1, false)
            }
            DiskOperation::Deallocate { first, count } => {
                (source, most_blocks) = (Source::None, u32::MAX);
                (command::DATASET_MANAGEMENT, first, count, false)
            }
            DiskOperation::WriteZeroes {
                first,
                count,
                fua,
                may_deallocate,
            } => match disk.most_zeroed_blocks {
                Some(most) => {
                    (source, most_blocks) = (Source::None, most);
                    if may_deallocate && disk.zeroes_may_deallocate {
                        flags = command::MAY_DEALLOCATE;
                    }
                    (command::WRITE_ZEROES, first, count, fua)
                }
                None => {
                    source = Source::Zeros;
                    (command::WRITE, first, count, fua)
                }
            },
        };
        let has_room = u64::from(count) << disk.block_shift <= self.bytes.into();
        let is_sound = match source {
            Source::Staging => has_room,
            // The drive must never write to the caller's memory.
            Source::InPlace => {
                most_blocks = most_blocks.min((SCRATCH_WORDS * PAGE) as u32 >> disk.block_shift);
                has_room && opcode == command::WRITE
            }
            Source::Zeros | Source::None => true,
        };
        if !is_sound || count == 0 {
            return false;
        }
        self.source = source;
        let is_write = matches!(opcode, command::WRITE | command::WRITE_ZEROES);
        let fua = fua || is_write && disk.writes_through;
        self.flags = flags | if fua { command::FORCE_UNIT_ACCESS } else { 0 };
        self.is_cached = is_write && !fua;
        (self.opcode, self.position, self.blocks_left) = (opcode, first, count);
        (self.most_blocks, self.unfinished, self.error) = (most_blocks, 1, None);
        true
    }

    pub(super) fn is_all_sent(&self) -> bool {
        self.blocks_left == 0
    }

    /// Its next command, which will have `place` in `ring`.
    #[inline]
    pub(super) fn next_command(
        &mut self,
        disk: &Geometry,
        ring: &Ring<impl Registers>,
        place: u16,
    ) -> Command {
        let (first, blocks) = (self.position, self.blocks_left.min(self.most_blocks));
        let bytes = u64::from(blocks) << disk.block_shift;
        self.blocks_left -= blocks;
        let (data, arguments) = match self.opcode {
            command::FLUSH => ([0; 2], [0; 3]),
            command::DATASET_MANAGEMENT => ([self.address, 0], [0, command::DEALLOCATE, 0]),
            _ => {
                let data = self.pointers(bytes, disk, ring, place);
                self.position = first.wrapping_add(blocks.into());
                self.address += bytes;
                (
                    data,
                    [
                        first as u32,
                        (first >> 32) as u32,
                        self.flags | (blocks - 1),
                    ],
                )
            }
        };
        Command {
            opcode: self.opcode,
            namespace: disk.namespace,
            data,
            arguments,
        }
    }

    /// The second is unused for one page, the other page for two, and a list for more.
    #[inline]
    fn pointers(
        &self,
        bytes: u64,
        disk: &Geometry,
        ring: &Ring<impl Registers>,
        place: u16,
    ) -> [u64; 2] {
        const PAGE_BYTES: u64 = PAGE as u64;
        let (start, second_page) = match self.source {
            Source::None => return [0; 2],
            Source::Zeros => (disk.zeros, disk.zeros),
            _ => (self.address, (self.address | (PAGE_BYTES - 1)) + 1),
        };
        let pages = (start % PAGE_BYTES + bytes).div_ceil(PAGE_BYTES);
        let second = match (pages, self.source) {
            (1, _) => 0,
            (2, _) => second_page,
            (_, Source::Staging) => disk.list + (second_page - disk.staging) / PAGE_BYTES * 8,
            (_, Source::Zeros) => disk.zeros + PAGE_BYTES,
            _ => ring.scratch(place, (0..pages - 1).map(|n| second_page + n * PAGE_BYTES)),
        };
        [start, second]
    }
}
