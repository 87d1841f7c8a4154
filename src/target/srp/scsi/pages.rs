//! How a disk describes itself: INQUIRY, READ CAPACITY and MODE SENSE.

use super::compound::MOST_UNMAP_DESCRIPTORS;
use super::opcodes::ScsiCommand;
use super::{Cdb, LogicalUnit, ReplyData, Sense};
use crate::block::DiskOperations;

const VENDOR: &[u8; 8] = b"BLUEBELL";
const PRODUCT_AND_REVISION: &[u8; 20] = b"SRP disk        0001";
/// SAM-5, SRP, SPC-4 and SBC-3, with no version claimed of any.
const STANDARDS: [u8; 8] = [0x00, 0xa0, 0x09, 0x40, 0x04, 0x60, 0x04, 0xc0];
const VITAL_PAGES: [u8; 6] = [0x00, 0x80, 0x83, 0xb0, 0xb1, 0xb2];
const SERIAL_BYTES: u8 = 32;

const ALL_PAGES: u8 = 0x3f;
const MODE_PAGES: [&[u8]; 2] = [
    // Caching. It claims a write cache, so that initiators send flushes.
    &[
        0x08, 18, 0x04, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
    ],
    // Control: no saved logs, free reordering, TASK ABORTED status, and no limit on being busy.
    &[0x0a, 10, 0x02, 0x10, 0, 0x40, 0, 0, 0xff, 0xff, 0, 0],
];

pub(super) fn standard_inquiry(has_unit: bool, reply: &mut ReplyData) {
    let kind = if has_unit { 0x00 } else { 0x7f };
    // SPC-4, hierarchical LUNs, and command queueing.
    reply.push(&[kind, 0, 0x06, 0x12, 0, 0, 0, 0x02]);
    reply.push(VENDOR);
    reply.push(PRODUCT_AND_REVISION);
    reply.resize(58);
    reply.push(&STANDARDS);
    reply.resize(96);
    reply.set_length(4..5);
}

impl LogicalUnit {
    pub(super) fn short_capacity(&self, reply: &mut ReplyData) {
        reply.resize(8);
        reply.set(0..4, (self.blocks - 1).min(u32::MAX.into()));
        reply.set(4..8, self.block_size.into());
    }

    pub(super) fn long_capacity(&self, reply: &mut ReplyData) {
        // Linux looks no further for a way to discard unless this is set.
        const LBPME: u64 = 0x80;
        reply.resize(32);
        reply.set(0..8, self.blocks - 1);
        reply.set(8..12, self.block_size.into());
        if self.has(ScsiCommand::Unmap) {
            reply.set(14..15, LBPME);
        }
    }

    pub(super) fn vital_page(&self, page: u8, reply: &mut ReplyData) -> Result<(), Sense> {
        reply.push(&[0, page, 0, 0]);
        match page {
            0x00 => reply.push(&VITAL_PAGES),
            0x80 => self.serial_number(reply),
            0x83 => {
                // An NAA name, and a T10 vendor's name.
                reply.push(&[0x01, 0x03, 0, 8]);
                reply.push(&self.identity.wwn().to_be_bytes());
                reply.push(&[0x02, 0x01, 0, VENDOR.len() as u8 + SERIAL_BYTES]);
                reply.push(VENDOR);
                self.serial_number(reply);
            }
            0xb0 => self.block_limits(reply),
            0xb1 => {
                const DOES_NOT_ROTATE: u64 = 1;
                reply.resize(64);
                reply.set(4..6, DOES_NOT_ROTATE);
            }
            0xb2 => self.provisioning(reply),
            _ => return Err(Sense::invalid_field(2)),
        }
        reply.set_length(2..4);
        Ok(())
    }

    fn block_limits(&self, reply: &mut ReplyData) {
        reply.resize(64);
        reply.set(8..12, self.most_blocks.into());
        if self.has(ScsiCommand::Unmap) {
            reply.set(20..24, self.most_unmapped_blocks().into());
            reply.set(24..28, MOST_UNMAP_DESCRIPTORS as u64);
        }
        if self.has(ScsiCommand::WriteSame) {
            // It refuses a count of zero.
            const WSNZ: u64 = 0x01;
            reply.set(4..5, WSNZ);
            reply.set(36..44, self.most_same_blocks().into());
        }
    }

    /// LBPRZ stays clear, since no disk promises what its deallocated blocks read as.
    fn provisioning(&self, reply: &mut ReplyData) {
        const BY_UNMAP: u64 = 0x80;
        const BY_EITHER_WRITE_SAME: u64 = 0x60;
        const THIN: u64 = 2;
        reply.resize(8);
        if self.has(ScsiCommand::Unmap) {
            let zeroing_unmaps = self.has(ScsiCommand::WriteSame)
                && self.operations.contains(DiskOperations::WRITE_ZEROES);
            let ways = BY_UNMAP | (u64::from(zeroing_unmaps) * BY_EITHER_WRITE_SAME);
            reply.set(5..6, ways);
            reply.set(6..7, THIN);
        }
    }

    fn serial_number(&self, reply: &mut ReplyData) {
        for byte in self.identity.serial_number.to_be_bytes() {
            reply.push(&[byte >> 4, byte & 0xf].map(|digit| b"0123456789abcdef"[digit as usize]));
        }
    }

    pub(super) fn mode_sense(
        &self,
        cdb: &Cdb,
        is_ten: bool,
        reply: &mut ReplyData,
    ) -> Result<(), Sense> {
        const DPOFUA: u8 = 0x10;
        let is_write_protected = !self.operations.contains(DiskOperations::WRITE);
        let abilities = u8::from(is_write_protected) << 7 | DPOFUA;
        let (wants_descriptor, wants_long) = (cdb[1] & 0x08 == 0, cdb[1] & 0x10 != 0);
        let (control, code) = (cdb[2] >> 6, cdb[2] & ALL_PAGES);
        let (wants_changeable, wants_saved) = (control == 1, control == 3);
        if wants_saved {
            return Err(Sense::SAVING_NOT_SUPPORTED);
        }
        if !matches!(cdb[3], 0 | 0xff) {
            return Err(Sense::invalid_field(3));
        }

        let is_long = wants_descriptor && wants_long;
        let (count_bytes, descriptor_bytes) = if is_long { (8, 16) } else { (4, 8) };
        let descriptor = if wants_descriptor {
            descriptor_bytes
        } else {
            0
        };
        match is_ten {
            true => reply.push(&[0, 0, 0, abilities, is_long.into(), 0, 0, descriptor]),
            false => reply.push(&[0, 0, abilities, descriptor]),
        }
        let (start, end) = (reply.len(), reply.len() + usize::from(descriptor));
        reply.resize(end);
        if wants_descriptor && !wants_changeable {
            let most = if is_long { u64::MAX } else { u32::MAX.into() };
            reply.set(start..start + count_bytes, self.blocks.min(most));
            reply.set(end - 4..end, self.block_size.into());
        }

        for page in MODE_PAGES {
            if code == ALL_PAGES || page.first() == Some(&code) {
                let end = reply.len() + page.len();
                reply.push(if wants_changeable { &page[..2] } else { page });
                reply.resize(end);
            }
        }
        if reply.len() == end {
            return Err(Sense::invalid_field(2));
        }
        reply.set_length(0..1 + usize::from(is_ten));
        Ok(())
    }
}
