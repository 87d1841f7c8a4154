//! Carrying out a [`Compound`] command, one action at a time.
//!
//! Its data is looked at in the buffer that its IU came in: where it lies if it is immediate, and
//! otherwise at [`HELD_OFFSET`], to which it is fetched.

use super::scsi::{Compound, Extent, HELD_BYTES, LogicalUnit, Sense, unmap_descriptor};
use super::wire::{DESCRIPTOR_BYTES, Placement};
use crate::block::{DiskOperation, DiskOperations};
use crate::target::buffers::{MESSAGE_BYTES, MessageBuffer};
use crate::target::disks::DiskIndex;
use crate::target::protocol::{Action, Then};

/// Memory descriptors end before it.
pub(super) const HELD_OFFSET: usize = MESSAGE_BYTES - HELD_BYTES;
/// A block that stands for many is repeated over this much of the buffer, from its start.
const REPEATED_BYTES: usize = 2 * HELD_BYTES;

const _: () = assert!(REPEATED_BYTES <= MESSAGE_BYTES);

/// How far a command has come.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// The blocks that the disk has been given: the command's, or those of UNMAP's next descriptor.
    done: u32,
    next_descriptor: u8,
    descriptors: u8,
    stage: Stage,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Starting,
    /// Data is on its way from the initiator.
    Fetching,
    Working,
    /// WRITE SAME's block is all zeros, which the disk can write by itself.
    Zeroing,
}

/// A command, with all that its next step is made from.
pub(super) struct Steps<'a, 'b> {
    pub(super) unit: &'a LogicalUnit,
    pub(super) disk: DiskIndex,
    pub(super) command: Compound,
    pub(super) progress: &'a mut Progress,
    /// It holds the command's [data](LogicalUnit::data_bytes).
    pub(super) placement: &'a mut Placement,
    pub(super) buffer: &'a mut MessageBuffer<'b>,
}

impl Steps<'_, '_> {
    fn start(&mut self) -> Result<Action, Sense> {
        if let Placement::Listed { at, count, .. } = *self.placement
            && usize::from(at) + usize::from(count) * DESCRIPTOR_BYTES > HELD_OFFSET
        {
            // Only behind a long additional CDB, which none of these commands has.
            return Err(Sense::INVALID_FIELD_IN_IU);
        }
        self.fetch(self.unit.data_bytes(self.command))
    }

    /// Its first action, or the one after an action that succeeded.
    pub(super) fn next(mut self) -> Result<Action, Sense> {
        match self.command {
            _ if self.progress.stage == Stage::Starting => self.start(),
            _ if self.progress.stage == Stage::Fetching => self.examine(),
            Compound::Compare {
                blocks,
                is_repeated: false,
            } => self.fetch((blocks.count - self.progress.done) * self.unit.block_size),
            _ => Ok(self.work()),
        }
    }

    /// Gets as much as can be held of the data that is left.
    fn fetch(&mut self, bytes_left: u32) -> Result<Action, Sense> {
        if bytes_left == 0 || matches!(self.placement, Placement::Immediate(_)) {
            return self.examine();
        }
        self.progress.stage = Stage::Fetching;
        Ok(Action::Fetch {
            offset: HELD_OFFSET,
            len: bytes_left.min(HELD_BYTES as u32),
        })
    }

    /// Where the data is, from that many bytes into it on.
    fn data_offset(&self, skipped: u32) -> usize {
        match *self.placement {
            Placement::Immediate(at) => usize::from(at) + skipped as usize,
            Placement::Listed { .. } => HELD_OFFSET,
        }
    }

    fn data(&self) -> impl Fn(usize, &mut [u8]) {
        let start = self.data_offset(0);
        move |at, into| self.buffer.read(start + at, into)
    }

    /// Looks at the data that has come, and starts on the disk.
    fn examine(&mut self) -> Result<Action, Sense> {
        self.progress.stage = Stage::Working;
        match self.command {
            Compound::Unmap { list_bytes: 0 } => {}
            Compound::Unmap { list_bytes } => {
                self.progress.descriptors = self.unit.check_unmap_list(list_bytes, self.data())?;
            }
            Compound::WriteSame { has_data, .. } => {
                let is_zeros = self.repeat_block(has_data);
                if is_zeros && self.unit.operations.contains(DiskOperations::WRITE_ZEROES) {
                    self.progress.stage = Stage::Zeroing;
                }
            }
            Compound::Compare {
                blocks,
                is_repeated,
            } => {
                if is_repeated && blocks.count > 0 {
                    self.repeat_block(true);
                }
            }
        }
        Ok(self.work())
    }

    /// Makes copies of the command's one block, or else zeros, its immediate data from now on.
    /// Returns whether they are all zeros.
    fn repeat_block(&mut self, has_data: bool) -> bool {
        let block = &mut [0; HELD_BYTES][..self.unit.block_size as usize];
        if has_data {
            self.data()(0, block);
        }
        for at in (0..REPEATED_BYTES).step_by(block.len()) {
            self.buffer.write(at, block);
        }
        *self.placement = Placement::Immediate(0);
        block.iter().all(|&byte| byte == 0)
    }

    /// The next operation on the disk, if one is left.
    fn work(&mut self) -> Action {
        let action = match self.command {
            Compound::Unmap { .. } => self.deallocate(),
            Compound::WriteSame {
                blocks, may_unmap, ..
            } => self.write(blocks, may_unmap),
            Compound::Compare {
                blocks,
                is_repeated,
            } => self.compare(blocks, is_repeated),
        };
        action.unwrap_or(Action::Nothing)
    }

    /// The next of these blocks, up to `most`.
    fn take(&mut self, blocks: Extent, most: u32) -> Option<Extent> {
        let first = blocks.first + u64::from(self.progress.done);
        let count = most.min(blocks.count - self.progress.done);
        self.progress.done += count;
        (count > 0).then_some(Extent { first, count })
    }

    /// The blocks of one read or write that has at most that many bytes.
    fn blocks_within(&self, bytes: usize) -> u32 {
        (bytes as u32 / self.unit.block_size).min(self.unit.most_blocks)
    }

    fn on_disk(&self, operation: DiskOperation, len: u32) -> Action {
        Action::Disk {
            disk: self.disk,
            operation,
            len,
            then: Then::Resume,
        }
    }

    fn deallocate(&mut self) -> Option<Action> {
        let most = self.unit.most_deallocated_blocks;
        while self.progress.next_descriptor < self.progress.descriptors {
            let blocks = unmap_descriptor(self.progress.next_descriptor, self.data());
            if let Some(Extent { first, count }) = self.take(blocks, most) {
                return Some(self.on_disk(DiskOperation::Deallocate { first, count }, 0));
            }
            self.progress.next_descriptor += 1;
            self.progress.done = 0;
        }
        None
    }

    fn write(&mut self, blocks: Extent, may_deallocate: bool) -> Option<Action> {
        let fua = false;
        if self.progress.stage == Stage::Zeroing {
            let Extent { first, count } = self.take(blocks, self.unit.most_zeroed_blocks)?;
            let operation = DiskOperation::WriteZeroes {
                first,
                count,
                fua,
                may_deallocate,
            };
            return Some(self.on_disk(operation, 0));
        }
        let Extent { first, count } = self.take(blocks, self.blocks_within(REPEATED_BYTES))?;
        let operation = DiskOperation::Write { first, count, fua };
        Some(self.on_disk(operation, count * self.unit.block_size))
    }

    fn compare(&mut self, blocks: Extent, is_repeated: bool) -> Option<Action> {
        let (offset, bytes) = match is_repeated {
            true => (0, REPEATED_BYTES),
            false => {
                let compared = self.progress.done * self.unit.block_size;
                (self.data_offset(compared), HELD_BYTES)
            }
        };
        // All that was fetched is compared at once, since the whole command would fit one read.
        let Extent { first, count } = self.take(blocks, self.blocks_within(bytes))?;
        let fua = true;
        Some(Action::Compare {
            disk: self.disk,
            read: DiskOperation::Read { first, count, fua },
            offset: offset as u16,
            len: (count * self.unit.block_size) as u16,
        })
    }
}
