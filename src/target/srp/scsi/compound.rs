//! The commands whose data the target itself reads, and which may take many operations on the disk.

use super::opcodes::{self, BYTE_CHECK, BlockCommand, ScsiCommand};
use super::{Cdb, Extent, LogicalUnit, Sense};
use crate::target::srp::bytes::get;

/// The most of a command's data that the target holds at once.
pub(in crate::target::srp) const HELD_BYTES: usize = 4096;

const LIST_HEADER_BYTES: usize = 8;
const DESCRIPTOR_BYTES: usize = 16;
pub(super) const MOST_UNMAP_DESCRIPTORS: usize =
    (HELD_BYTES - LIST_HEADER_BYTES) / DESCRIPTOR_BYTES;

// These keep a command well within a host's timeout. A pattern is written a few blocks at a time.
const MOST_UNMAPPED_BYTES: u32 = 1 << 30;
const MOST_SAME_BYTES: u32 = 256 << 20;

/// A command whose CDB has been checked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) enum Compound {
    Unmap {
        list_bytes: u32,
    },
    WriteSame {
        blocks: Extent,
        /// Without data, it writes zeros.
        has_data: bool,
        may_unmap: bool,
    },
    /// VERIFY with a byte check.
    Compare {
        blocks: Extent,
        /// The data is one block, which each must match.
        is_repeated: bool,
    },
}

impl LogicalUnit {
    pub(super) fn can_hold_a_block(&self) -> bool {
        self.block_size as usize <= HELD_BYTES
    }

    pub(super) fn most_unmapped_blocks(&self) -> u32 {
        MOST_UNMAPPED_BYTES / self.block_size
    }

    pub(super) fn most_same_blocks(&self) -> u32 {
        MOST_SAME_BYTES / self.block_size
    }

    /// Reads a CDB that needs [`Steps`](super::Need::Steps).
    pub(in crate::target::srp) fn compound(&self, cdb: &Cdb) -> Result<Compound, Sense> {
        let (command, cdb_bytes) = opcodes::identify(cdb)?;
        let extent = |least, most| match self.extent(cdb, cdb_bytes)? {
            (blocks, _) if (least..=most).contains(&blocks.count) => Ok(blocks),
            (_, count_byte) => Err(Sense::invalid_field(count_byte)),
        };
        match command {
            ScsiCommand::Unmap if self.has(command) => match get(cdb, 7..9) as usize {
                1..LIST_HEADER_BYTES => Err(Sense::LIST_LENGTH_ERROR),
                bytes => Ok(Compound::Unmap {
                    list_bytes: bytes as u32,
                }),
            },
            ScsiCommand::WriteSame if self.has(command) => Ok(Compound::WriteSame {
                // A count of zero would mean the whole rest of the disk.
                blocks: extent(1, self.most_same_blocks())?,
                has_data: cdb[1] & 0x01 == 0,
                may_unmap: cdb[1] & 0x08 != 0,
            }),
            ScsiCommand::Blocks(BlockCommand::Verify) => match (cdb[1] & BYTE_CHECK) >> 1 {
                mode @ (0b01 | 0b11) if self.can_hold_a_block() => Ok(Compound::Compare {
                    blocks: extent(0, self.most_blocks)?,
                    is_repeated: mode == 0b11,
                }),
                _ => Err(Sense::invalid_field(1)),
            },
            _ => Err(Sense::INVALID_OPCODE),
        }
    }

    /// The bytes that the initiator must offer.
    pub(in crate::target::srp) fn data_bytes(&self, command: Compound) -> u32 {
        match command {
            Compound::Unmap { list_bytes } => list_bytes,
            Compound::WriteSame { has_data, .. } => u32::from(has_data) * self.block_size,
            Compound::Compare {
                blocks,
                is_repeated,
            } => match is_repeated {
                true => blocks.count.min(1) * self.block_size,
                false => blocks.count * self.block_size,
            },
        }
    }

    /// Checks all of UNMAP's parameter list, and returns how many descriptors it has.
    ///
    /// `read` is asked for nothing beyond `list_bytes`, which hold a header, or beyond [`HELD_BYTES`].
    pub(in crate::target::srp) fn check_unmap_list(
        &self,
        list_bytes: u32,
        read: impl Fn(usize, &mut [u8]),
    ) -> Result<u8, Sense> {
        const { assert!(MOST_UNMAP_DESCRIPTORS <= u8::MAX as usize) };
        let mut header = [0; LIST_HEADER_BYTES];
        read(0, &mut header);
        // A last descriptor that is incomplete is ignored.
        let count = get(&header, 2..4) as usize / DESCRIPTOR_BYTES;
        if LIST_HEADER_BYTES + count * DESCRIPTOR_BYTES > list_bytes as usize {
            return Err(Sense::LIST_LENGTH_ERROR);
        }
        if count > MOST_UNMAP_DESCRIPTORS {
            return Err(Sense::INVALID_FIELD_IN_LIST);
        }
        let mut total = 0;
        for index in 0..count as u8 {
            let Extent { first, count } = unmap_descriptor(index, &read);
            if first > self.blocks || u64::from(count) > self.blocks - first {
                return Err(Sense::LBA_OUT_OF_RANGE);
            }
            total += u64::from(count);
        }
        match total <= self.most_unmapped_blocks().into() {
            true => Ok(count as u8),
            false => Err(Sense::INVALID_FIELD_IN_LIST),
        }
    }
}

/// The blocks that one descriptor of UNMAP's parameter list names. There may be none.
pub(in crate::target::srp) fn unmap_descriptor(
    index: u8,
    read: impl Fn(usize, &mut [u8]),
) -> Extent {
    let mut descriptor = [0; DESCRIPTOR_BYTES];
    let at = LIST_HEADER_BYTES + usize::from(index) * DESCRIPTOR_BYTES;
    read(at, &mut descriptor);
    Extent {
        first: get(&descriptor, 0..8),
        count: get(&descriptor, 8..12) as u32,
    }
}
