//! The NVM command set.

use std::ops::Range;

use crate::entry::{Outcome, blame, fail, require, status};
use crate::registers::PAGE;
use crate::{Drive, Fault, NamespaceSpec, Submission};

const FLUSH: u8 = 0x00;
const WRITE: u8 = 0x01;
const READ: u8 = 0x02;
const WRITE_ZEROES: u8 = 0x08;
const DATASET_MANAGEMENT: u8 = 0x09;

fn within(namespace: &NamespaceSpec, first: u64, count: u64) -> Outcome<Range<u64>> {
    match first.checked_add(count) {
        Some(end) if end <= namespace.blocks => Ok(first..end),
        _ => blame(status::OUT_OF_RANGE, "blocks outside the namespace"),
    }
}

/// The blocks of a command whose dword 12 may have these bits besides their count and FUA.
fn blocks(namespace: &NamespaceSpec, command: &Submission, bits: u32) -> Outcome<Range<u64>> {
    let is_plain = command.dwords[12] & !(0xc000_ffff | bits) == 0 && command.dwords[13] == 0;
    require(is_plain, status::INVALID_FIELD, "a flag that it lacks")?;
    within(namespace, command.first_block(), command.blocks())
}

impl Drive {
    pub(crate) fn execute_io(&mut self, command: &Submission) -> Outcome<()> {
        let id = command.namespace();
        let is_servable = |it: &&NamespaceSpec| it.metadata == 0 && it.command_set == 0;
        let Some(namespace) = self.spec.namespace(id).filter(is_servable).cloned() else {
            return blame(
                status::INVALID_NAMESPACE,
                "a namespace that takes no plain blocks",
            );
        };
        let size = u64::from(namespace.block_size);
        match command.opcode() {
            FLUSH => {
                self.counts.flushes += 1;
                if !self.has(Fault::IgnoreFlush) {
                    self.media.entry(id).or_default().flush();
                }
                Ok(())
            }
            READ => {
                let blocks = blocks(&namespace, command, 0)?;
                self.check_medium(id, &blocks, status::UNRECOVERED_READ)?;
                let data = self.read_blocks(id, blocks.start, command.blocks());
                if command.is_fua() {
                    self.media.entry(id).or_default().commit(blocks);
                }
                self.counts.reads += 1;
                self.counts.bytes_read += data.len() as u64;
                self.give_to_host(command, &data)
            }
            _ if namespace.is_write_protected => fail(status::WRITE_PROTECTED),
            WRITE => {
                let blocks = blocks(&namespace, command, 0)?;
                let data = self.take_from_host(command, command.blocks() * size)?;
                self.check_medium(id, &blocks, status::WRITE_FAULT)?;
                self.counts.writes += 1;
                self.counts.bytes_written += data.len() as u64;
                self.store(
                    id,
                    blocks.start,
                    &data,
                    self.writes_through(command.is_fua()),
                );
                Ok(())
            }
            WRITE_ZEROES if self.spec.can_write_zeroes => {
                let blocks = blocks(&namespace, command, 1 << 25)?;
                // Some drives that state no limit have that of a transfer.
                let limits = [self.spec.largest_zeroing, self.spec.largest_transfer];
                let limit = limits.into_iter().find(|&limit| limit != 0);
                let fits =
                    limit.is_none_or(|limit| command.blocks() * size <= PAGE << limit.min(32));
                require(fits, status::INVALID_FIELD, "more zeros than WZSL")?;
                self.check_medium(id, &blocks, status::WRITE_FAULT)?;
                self.clear(id, blocks, command.is_fua());
                Ok(())
            }
            DATASET_MANAGEMENT if self.spec.can_deallocate => self.deallocate(command, &namespace),
            _ => blame(status::INVALID_OPCODE, "an I/O command that it lacks"),
        }
    }

    fn deallocate(&mut self, command: &Submission, namespace: &NamespaceSpec) -> Outcome<()> {
        let is_plain = command.dwords[10] <= 0xff && command.dwords[11] == 1 << 2;
        require(is_plain, status::INVALID_FIELD, "a hint that it lacks")?;
        let ranges = self.take_from_host(command, 16 * (u64::from(command.dwords[10]) + 1))?;
        for &range in ranges.as_chunks().0 {
            let range = u128::from_le_bytes(range);
            let (first, count) = ((range >> 64) as u64, (range >> 32) as u32);
            let limit = self.spec.largest_deallocation;
            let fits = limit == 0 || count <= limit;
            require(fits, status::INVALID_FIELD, "a range larger than DMRSL")?;
            self.clear(
                command.namespace(),
                within(namespace, first, count.into())?,
                false,
            );
        }
        Ok(())
    }

    fn clear(&mut self, namespace: u32, blocks: Range<u64>, is_fua: bool) {
        let writes_through = self.writes_through(is_fua);
        let medium = self.media.entry(namespace).or_default();
        medium.clear(blocks.clone());
        if writes_through {
            medium.commit(blocks);
        }
    }

    fn writes_through(&self, is_fua: bool) -> bool {
        is_fua && !self.has(Fault::IgnoreFua) || !self.spec.has_volatile_cache
    }

    fn check_medium(&mut self, id: u32, blocks: &Range<u64>, status: u16) -> Outcome<()> {
        let is_bad = |fault: &Fault| match fault {
            Fault::MediaError { namespace, block } => *namespace == id && blocks.contains(block),
            _ => false,
        };
        if !self.faults.iter().any(is_bad) {
            return Ok(());
        }
        self.counts.media_errors += 1;
        fail(status)
    }

    /// Takes some of the writes in flight as far as the cache, as the power goes.
    pub(crate) fn tear_writes(&mut self) {
        for (_, mut command) in std::mem::take(&mut self.queues.fetched) {
            let is_write = command.queue != 0 && command.opcode() == WRITE;
            if is_write && self.is_bus_master && self.random.bool() {
                command.dwords[12] &= !(1 << 30);
                // Nobody is left to hear how it ended.
                let _ = self.execute_io(&command);
            }
        }
    }
}
