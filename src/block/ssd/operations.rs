//! One queue's operations, and the commands that each is split into.

use super::command::{self, Command};
use super::ring::{PLACE_MASK, Ring, SCRATCH_WORDS};
use super::settings::paged;
use super::staging::{Chunks, Layout, Run};
use crate::block::{DiskError, DiskOperation};
use crate::platform::Registers;
use crate::sizing::footprint::PAGE;
use crate::{Array, Memory, MemoryError};

/// The end of a list.
const NONE: u16 = u16::MAX;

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
    /// What its lease has room for.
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
    next: u16,
}

impl Operation {
    /// Returns whether the lease suits `wanted`.
    #[inline]
    pub(super) fn prepare(&mut self, wanted: DiskOperation, disk: &Geometry) -> bool {
        let (mut flags, mut most_blocks) = (0, disk.most_blocks);
        let (opcode, first, count, fua) = match wanted {
            DiskOperation::Read { first, count, fua } => (command::READ, first, count, fua),
            DiskOperation::Write { first, count, fua } => (command::WRITE, first, count, fua),
            DiskOperation::Flush => {
                self.source = Source::None;
                (command::FLUSH, 0, 1, false)
            }
            DiskOperation::Deallocate { first, count } => {
                (self.source, most_blocks) = (Source::None, u32::MAX);
                (command::DATASET_MANAGEMENT, first, count, false)
            }
            DiskOperation::WriteZeroes {
                first,
                count,
                fua,
                may_deallocate,
            } => match disk.most_zeroed_blocks {
                Some(most) => {
                    (self.source, most_blocks) = (Source::None, most);
                    if may_deallocate && disk.zeroes_may_deallocate {
                        flags = command::MAY_DEALLOCATE;
                    }
                    (command::WRITE_ZEROES, first, count, fua)
                }
                None => {
                    self.source = Source::Zeros;
                    (command::WRITE, first, count, fua)
                }
            },
        };
        let has_room = u64::from(count) << disk.block_shift <= self.bytes.into();
        let is_sound = match self.source {
            Source::Staging => has_room,
            // The drive must never write to the caller's memory.
            Source::InPlace => {
                most_blocks = most_blocks.min((SCRATCH_WORDS * PAGE) as u32 >> disk.block_shift);
                has_room && opcode == command::WRITE
            }
            Source::Zeros => true,
            Source::None => opcode != command::READ && opcode != command::WRITE,
        };
        self.flags = flags | if fua { command::FORCE_UNIT_ACCESS } else { 0 };
        self.is_cached = !fua && matches!(opcode, command::WRITE | command::WRITE_ZEROES);
        (self.opcode, self.position, self.blocks_left) = (opcode, first, count);
        (self.most_blocks, self.unfinished, self.error) = (most_blocks, 1, None);
        is_sound && count != 0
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
            command::DATASET_MANAGEMENT => {
                let range = ring.scratch(place, [u64::from(blocks) << 32, first].into_iter());
                ([range, 0], [0, command::DEALLOCATE, 0])
            }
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

/// Operations in the order that they joined. Each is in at most one list.
pub(super) struct List {
    first: u16,
    last: u16,
}

impl List {
    const EMPTY: Self = Self {
        first: NONE,
        last: NONE,
    };

    #[inline]
    pub(super) fn first(&self) -> Option<u16> {
        (self.first != NONE).then_some(self.first)
    }

    #[inline]
    pub(super) fn push(&mut self, operations: &mut [Operation], index: u16) {
        operations[usize::from(index)].next = NONE;
        match self.first {
            NONE => self.first = index,
            _ => operations[usize::from(self.last)].next = index,
        }
        self.last = index;
    }

    #[inline]
    pub(super) fn pop(&mut self, operations: &[Operation]) -> Option<u16> {
        let index = self.first()?;
        self.first = operations[usize::from(index)].next;
        Some(index)
    }
}

/// One of the queue's places in its ring.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// The id of its last command.
    pub(super) id: u16,
    /// Whose command is in flight there.
    pub(super) operation: Option<u16>,
    /// Zero until a tick has found the command in flight, and then one more than the ticks since.
    pub(super) age: u16,
    next_free: u16,
}

/// All that a queue keeps in static memory.
#[repr(align(64))]
pub(super) struct Tables {
    pub(super) operations: Array<Operation>,
    free_operation: u16,
    /// Those with commands still to send, and those that have ended and are yet to be reported.
    pub(super) waiting: List,
    pub(super) ended: List,
    pub(super) places: Array<Place>,
    free_place: u16,
    pub(super) in_flight: u16,
    pub(super) chunks: Chunks,
    /// Its last queue was dropped with leases out, so the card may still write to its staging memory.
    pub(super) is_tainted: bool,
}

impl Tables {
    pub(super) const fn bytes(layout: Layout) -> usize {
        paged(layout.operations * size_of::<Operation>())
            + paged(layout.operations * size_of::<Place>())
    }

    pub(super) fn new(memory: Memory, layout: Layout) -> Result<Self, MemoryError> {
        let unused = Place {
            id: 0,
            operation: None,
            age: 0,
            next_free: NONE,
        };
        Ok(Self {
            operations: memory.array(layout.operations, |_| Operation::default())?,
            free_operation: NONE,
            waiting: List::EMPTY,
            ended: List::EMPTY,
            places: memory.array(layout.operations, |_| unused)?,
            free_place: NONE,
            in_flight: 0,
            chunks: Chunks::new(layout.chunks),
            is_tainted: false,
        })
    }

    /// Frees everything, for a queue whose `share` of its ring starts at `first_place`.
    pub(super) fn clear(&mut self, chunks: usize, first_place: u16, share: u16) {
        (self.free_operation, self.free_place) = (NONE, NONE);
        (self.waiting, self.ended) = (List::EMPTY, List::EMPTY);
        for index in (0..self.operations.len() as u16).rev() {
            self.operations[usize::from(index)] = Operation::default();
            self.free_operation(index);
        }
        for index in (0..share.min(self.places.len() as u16)).rev() {
            let place = &mut self.places[usize::from(index)];
            place.id = place.id & !PLACE_MASK | (first_place + index);
            self.free_place(index);
        }
        (self.in_flight, self.chunks) = (0, Chunks::new(chunks));
    }

    /// A free operation, with a run of the chunks if `bytes` is more than its own page holds.
    #[inline]
    pub(super) fn take_operation(&mut self, bytes: usize) -> Option<(u16, &mut Operation)> {
        let index = self.free_operation;
        let operation = self.operations.get_mut(usize::from(index))?;
        operation.run = match bytes {
            ..=PAGE => Run::default(),
            _ => self.chunks.take(bytes)?,
        };
        (operation.step, operation.bytes) = (Step::Reserved, bytes as u32);
        self.free_operation = operation.next;
        Some((index, operation))
    }

    #[inline]
    pub(super) fn free_operation(&mut self, index: u16) {
        let operation = &mut self.operations[usize::from(index)];
        self.chunks.give_back(operation.run);
        (operation.step, operation.next) = (Step::Free, self.free_operation);
        self.free_operation = index;
    }

    /// Puts a command of `operation` in flight, and returns its id.
    #[inline]
    pub(super) fn take_place(&mut self, operation: u16) -> Option<u16> {
        let place = self.places.get_mut(usize::from(self.free_place))?;
        self.free_place = place.next_free;
        self.in_flight += 1;
        (place.operation, place.age) = (Some(operation), 0);
        place.id = place.id.wrapping_add(PLACE_MASK + 1);
        Some(place.id)
    }

    #[inline]
    pub(super) fn free_place(&mut self, index: u16) {
        let place = &mut self.places[usize::from(index)];
        (place.operation, place.next_free) = (None, self.free_place);
        self.free_place = index;
    }

    /// Counts off a command of an operation, or its wait to send them.
    #[inline]
    pub(super) fn count_off(&mut self, index: u16, error: Option<DiskError>) {
        let operation = &mut self.operations[usize::from(index)];
        operation.error = operation.error.or(error);
        operation.unfinished -= 1;
        if operation.unfinished == 0 {
            self.ended.push(&mut self.operations, index);
        }
    }

    /// Fails the commands that a drive had when it stopped.
    pub(super) fn fail_in_flight(&mut self, error: DiskError) {
        for index in 0..self.places.len() as u16 {
            if let Some(operation) = self.places[usize::from(index)].operation {
                self.free_place(index);
                self.count_off(operation, Some(error));
            }
        }
        self.in_flight = 0;
        // Only the first that waits can have sent a part of itself, and the rest of that is dropped.
        if let Some(first) = self.waiting.first()
            && self.operations[usize::from(first)].error.is_some()
        {
            self.waiting.pop(&self.operations);
            self.count_off(first, None);
        }
    }

    pub(super) fn fail_waiting(&mut self, error: DiskError) {
        while let Some(index) = self.waiting.pop(&self.operations) {
            self.count_off(index, Some(error));
        }
    }
}
