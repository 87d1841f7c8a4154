//! The NVM command set: what each command on an I/O queue asks of a disk.

use super::MOST_TRANSFER_BYTES;
use super::command::{NvmeCommand, Plan, Progress};
use super::namespace::{ALL_NAMESPACES, Namespace, Namespaces};
use super::wire::{Status, Submission, get};
use crate::block::DiskOperation;
use crate::target::buffers::MessageBuffer;
use crate::target::protocol::{Action, PlainIo, Then};

pub(super) mod opcode {
    pub(in crate::target::nvmf) const FLUSH: u8 = 0x00;
    pub(in crate::target::nvmf) const WRITE: u8 = 0x01;
    pub(in crate::target::nvmf) const READ: u8 = 0x02;
    pub(in crate::target::nvmf) const WRITE_ZEROES: u8 = 0x08;
    pub(in crate::target::nvmf) const DATASET_MANAGEMENT: u8 = 0x09;
}

/// In command dword 12.
const FUA: u32 = 1 << 30;
const ZEROES_MAY_DEALLOCATE: u32 = 1 << 25;
/// In command dword 11 of Dataset Management. Its other attributes are hints that we ignore.
const DEALLOCATE: u32 = 1 << 2;
const RANGE_BYTES: u16 = 16;

/// A read or a write that the disk takes at once.
#[inline(always)]
pub(super) fn plan_plain(entry: &Submission, namespaces: &Namespaces) -> Option<PlainIo> {
    let is_write = match entry.opcode {
        opcode::READ => false,
        opcode::WRITE => true,
        _ => return None,
    };
    let (namespace, first, count) = blocks_of(entry, namespaces, Some(is_write)).ok()?;
    (count <= namespace.most_blocks).then_some(PlainIo {
        tag: entry.id.into(),
        disk: namespace.disk,
        is_write,
        first,
        count,
        fua: entry.dwords[2] & FUA != 0,
        len: count << namespace.block_shift,
    })
}

/// The namespace, the first block and the count that a command names, if it may. One that has data
/// says whether it `is_write`.
#[inline(always)]
fn blocks_of<'a>(
    entry: &Submission,
    namespaces: &'a Namespaces,
    is_write: Option<bool>,
) -> Result<(&'a Namespace, u64, u32), Status> {
    let [low, high, attributes, _] = entry.dwords;
    let namespace = namespaces.get(entry.namespace)?;
    let first = u64::from(high) << 32 | u64::from(low);
    let count = (attributes & 0xffff) + 1;
    let len = u64::from(count) << namespace.block_shift;
    match is_write {
        None => {}
        _ if len > MOST_TRANSFER_BYTES.into() => return Err(Status::INVALID_FIELD),
        Some(false) => entry.can_give(len as u32)?,
        Some(true) => entry.can_take(len as u32)?,
    }
    namespace.check_range(first, count)?;
    Ok((namespace, first, count))
}

pub(super) fn plan(command: &mut NvmeCommand, namespaces: &Namespaces) -> Plan {
    let entry = &command.entry;
    match entry.opcode {
        opcode::READ | opcode::WRITE | opcode::WRITE_ZEROES => {
            let has_data = entry.opcode != opcode::WRITE_ZEROES;
            let is_write = has_data.then_some(entry.opcode == opcode::WRITE);
            let (namespace, first, count) = blocks_of(entry, namespaces, is_write)?;
            Ok(next_blocks(command, namespace, first, count))
        }
        opcode::FLUSH if entry.namespace == ALL_NAMESPACES => {
            Ok(flush_next(command, namespaces, 0))
        }
        opcode::FLUSH => Ok(flush(namespaces.get(entry.namespace)?, Then::Answer)),
        opcode::DATASET_MANAGEMENT => {
            namespaces.get(entry.namespace)?;
            let len = range_count(command) * RANGE_BYTES;
            match entry.dwords[1] & DEALLOCATE {
                0 => Ok(Action::Nothing),
                _ => command.gather(len.into(), |at| Progress::RangesArriving { at }),
            }
        }
        _ => Err(Status::INVALID_OPCODE),
    }
}

/// Reads, writes or zeroes as many of these blocks as the disk takes at once.
pub(super) fn next_blocks(
    command: &mut NvmeCommand,
    namespace: &Namespace,
    first: u64,
    all: u32,
) -> Action {
    let (attributes, is_zeroing) = (
        command.entry.dwords[2],
        command.entry.opcode == opcode::WRITE_ZEROES,
    );
    let fua = attributes & FUA != 0;
    let count = all.min(match is_zeroing {
        true => namespace.most_zeroed_blocks,
        false => namespace.most_blocks,
    });
    let operation = match command.entry.opcode {
        opcode::READ => DiskOperation::Read { first, count, fua },
        opcode::WRITE => DiskOperation::Write { first, count, fua },
        _ => DiskOperation::WriteZeroes {
            first,
            count,
            fua,
            may_deallocate: attributes & ZEROES_MAY_DEALLOCATE != 0,
        },
    };
    let mut then = Then::Answer;
    if count < all {
        let (first, count) = (first + u64::from(count), all - count);
        (command.progress, then) = (Progress::Blocks { first, count }, Then::Resume);
    }
    Action::Disk {
        disk: namespace.disk,
        operation,
        len: if is_zeroing {
            0
        } else {
            count << namespace.block_shift
        },
        then,
    }
}

fn flush(namespace: &Namespace, then: Then) -> Action {
    Action::Disk {
        disk: namespace.disk,
        operation: DiskOperation::Flush,
        len: 0,
        then,
    }
}

/// Flushes the namespace with the least id above `after`, if there is one.
pub(super) fn flush_next(command: &mut NvmeCommand, namespaces: &Namespaces, after: u32) -> Action {
    namespaces.after(after).map_or(Action::Nothing, |next| {
        command.progress = Progress::Flushing { after: next.id };
        flush(next, Then::Resume)
    })
}

fn range_count(command: &NvmeCommand) -> u16 {
    (command.entry.dwords[0] & 0xff) as u16 + 1
}

/// The first block and the count of the range at an offset.
fn range_at(buffer: &MessageBuffer<'_>, at: u16) -> (u64, u32) {
    let range: &[u8; RANGE_BYTES as usize] = buffer.get(at.into());
    (get(range, 8..16), get(range, 4..8) as u32)
}

/// Starts on the list of ranges at an offset. If any leaves the namespace, none is deallocated.
pub(super) fn deallocate(
    command: &mut NvmeCommand,
    namespace: &Namespace,
    buffer: &MessageBuffer<'_>,
    at: u16,
) -> Plan {
    let ranges = range_count(command);
    for index in 0..ranges {
        let (first, count) = range_at(buffer, at + index * RANGE_BYTES);
        namespace.check_range(first, count)?;
    }
    Ok(deallocate_next(command, namespace, buffer, (at, ranges, 0)))
}

/// Goes on from [`Progress::Ranges`].
pub(super) fn deallocate_next(
    command: &mut NvmeCommand,
    namespace: &Namespace,
    buffer: &MessageBuffer<'_>,
    (mut at, mut left, mut done): (u16, u16, u32),
) -> Action {
    while left > 0 {
        let (start, all) = range_at(buffer, at);
        if done < all {
            let first = start + u64::from(done);
            let count = (all - done).min(namespace.most_deallocated_blocks);
            done += count;
            command.progress = Progress::Ranges { at, left, done };
            return Action::Disk {
                disk: namespace.disk,
                operation: DiskOperation::Deallocate { first, count },
                len: 0,
                then: Then::Resume,
            };
        }
        (at, left, done) = (at + RANGE_BYTES, left - 1, 0);
    }
    Action::Nothing
}
