//! Capsules: a submission queue entry with any data after it, and a completion queue entry.

use core::hint::cold_path;

use super::{Status, get};
use crate::target::buffers::MESSAGE_BYTES;
use crate::target::protocol::HostMemory;
use crate::{Remote, RemoteKey};

/// A submission queue entry.
pub(in crate::target::nvmf) const ENTRY_BYTES: usize = 64;
/// The most data that may follow it in its capsule.
pub(in crate::target::nvmf) const CAPSULE_DATA_BYTES: usize = 8192;

const _: () = assert!(ENTRY_BYTES + CAPSULE_DATA_BYTES <= MESSAGE_BYTES);

/// The last byte of an SGL descriptor: its type and its subtype.
mod descriptor {
    pub(super) const IN_CAPSULE: u8 = 0x01;
    pub(super) const KEYED: u8 = 0x40;
    pub(super) const KEYED_TO_INVALIDATE: u8 = 0x4f;
}

/// Where a command's data is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::nvmf) enum DataPointer {
    Keyed(HostMemory),
    /// It lies inside the capsule, at an offset from the capsule's start.
    InCapsule {
        offset: u16,
        len: u16,
    },
    /// A command that has data fails with this.
    Invalid(Status),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::nvmf) struct Submission {
    pub(in crate::target::nvmf) opcode: u8,
    pub(in crate::target::nvmf) is_fused: bool,
    pub(in crate::target::nvmf) id: u16,
    /// A fabrics command has its type in the low byte.
    pub(in crate::target::nvmf) namespace: u32,
    pub(in crate::target::nvmf) data: DataPointer,
    /// The key that its completion is to invalidate.
    pub(in crate::target::nvmf) invalidate: Option<RemoteKey>,
    /// Command dwords 10 to 13.
    pub(in crate::target::nvmf) dwords: [u32; 4],
}

impl Submission {
    /// Reads the entry of a capsule that has `data_len` bytes after it.
    #[inline(always)]
    pub(in crate::target::nvmf) fn parse(entry: &[u8; ENTRY_BYTES], data_len: usize) -> Self {
        let (address, key) = (get(entry, 24..32), RemoteKey(get(entry, 35..39) as u32));
        // PSDT, in the two highest bits, is 1 or 2.
        let uses_sgl = matches!(entry[1], 0x40..0xc0);
        let invalid = |status| {
            cold_path();
            DataPointer::Invalid(status)
        };
        let mut invalidate = None;
        let data = match entry[39] {
            _ if !uses_sgl => invalid(Status::INVALID_FIELD),
            kind @ (descriptor::KEYED | descriptor::KEYED_TO_INVALIDATE) => {
                // The key follows its three bytes.
                let len = get(entry, 32..36) as u32 & 0xff_ffff;
                invalidate = (kind == descriptor::KEYED_TO_INVALIDATE && len > 0).then_some(key);
                let at = Remote { address, key };
                DataPointer::Keyed(HostMemory { at, len })
            }
            descriptor::IN_CAPSULE => match (data_len as u64).checked_sub(address) {
                None => invalid(Status::SGL_OFFSET_INVALID),
                Some(room) if room < get(entry, 32..36) => invalid(Status::SGL_LENGTH_INVALID),
                Some(_) => DataPointer::InCapsule {
                    offset: ENTRY_BYTES as u16 + address as u16,
                    len: get(entry, 32..36) as u16,
                },
            },
            _ => invalid(Status::SGL_TYPE_INVALID),
        };
        Self {
            opcode: entry[0],
            is_fused: entry[1] & 0b11 != 0,
            id: get(entry, 2..4) as u16,
            namespace: get(entry, 4..8) as u32,
            data,
            invalidate,
            dwords: [40, 44, 48, 52].map(|at| get(entry, at..at + 4) as u32),
        }
    }

    /// Whether `len` bytes can go to the host.
    #[inline]
    pub(in crate::target::nvmf) fn can_give(&self, len: u32) -> Result<(), Status> {
        match self.data {
            DataPointer::InCapsule { .. } => Err(Status::SGL_TYPE_INVALID),
            _ => self.can_take(len),
        }
    }

    /// Whether `len` bytes can come from the host.
    #[inline]
    pub(in crate::target::nvmf) fn can_take(&self, len: u32) -> Result<(), Status> {
        let offered = match self.data {
            DataPointer::Keyed(memory) => memory.len,
            DataPointer::InCapsule { len, .. } => len.into(),
            DataPointer::Invalid(status) => return Err(status),
        };
        // Linux gives a whole page for any list of ranges.
        match offered >= len {
            true => Ok(()),
            false => Err(Status::SGL_LENGTH_INVALID),
        }
    }
}

pub(in crate::target::nvmf) struct Completion {
    pub(in crate::target::nvmf) result: u64,
    pub(in crate::target::nvmf) queue_head: u16,
    pub(in crate::target::nvmf) queue_id: u16,
    pub(in crate::target::nvmf) id: u16,
    pub(in crate::target::nvmf) status: Status,
}

impl Completion {
    pub(in crate::target::nvmf) const BYTES: usize = 16;

    #[inline(always)]
    pub(in crate::target::nvmf) fn emit(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; _];
        bytes[0..8].copy_from_slice(&self.result.to_le_bytes());
        bytes[8..10].copy_from_slice(&self.queue_head.to_le_bytes());
        bytes[10..12].copy_from_slice(&self.queue_id.to_le_bytes());
        bytes[12..14].copy_from_slice(&self.id.to_le_bytes());
        // The lowest bit is the phase, which a fabric has no use for.
        bytes[14..16].copy_from_slice(&(self.status.0 << 1).to_le_bytes());
        bytes
    }
}
