//! What an initiator sends on a channel.

use core::hint::cold_path;

use super::{Logout, TAG, Tag, opcode};
use crate::target::protocol::{CommandOrder, HostMemory};
use crate::target::srp::bytes::{get, set};
use crate::target::srp::scsi::{Cdb, Lun};
use crate::{Remote, RemoteKey};

pub(in crate::target::srp) const DESCRIPTOR_BYTES: usize = 16;
const LOGOUT_BYTES: usize = 16;
/// A task management request, or a command up to the end of its 16-byte CDB.
const FIXED_BYTES: usize = 48;
const MOST_ADDITIONAL_CDB_BYTES: usize = 252;
/// The table's own descriptor, and the total length.
const INDIRECT_BYTES: usize = DESCRIPTOR_BYTES + 4;
const LUN: core::ops::Range<usize> = 20..28;

/// The start of an IU. If the IU is shorter, what follows it makes no difference.
type Head = [u8; Iu::HEAD_BYTES];

mod format {
    pub(super) const NONE: u8 = 0;
    pub(super) const DIRECT: u8 = 1;
    pub(super) const INDIRECT: u8 = 2;
    pub(super) const IMMEDIATE: u8 = 3;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) enum Iu {
    /// [`SrpCommand::parse`] reads the rest.
    Command(Tag, Lun),
    Management(Tag, TaskManagement),
    Logout,
}

/// SRP_CMD.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) struct SrpCommand {
    pub(in crate::target::srp) order: CommandOrder,
    pub(in crate::target::srp) cdb: Cdb,
    pub(in crate::target::srp) buffer: DataBuffer,
    /// It has data both ways, or an attribute that we lack. No command of a disk's needs either.
    pub(in crate::target::srp) is_unsupported: bool,
}

/// As the initiator sees it: a READ's data comes in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) enum DataDirection {
    In,
    Out,
}

/// The memory that the initiator offers for a command's data. It may have no bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) struct DataBuffer {
    pub(in crate::target::srp) direction: DataDirection,
    pub(in crate::target::srp) len: u32,
    pub(in crate::target::srp) placement: Placement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) enum Placement {
    /// The data is in the IU, at this offset.
    Immediate(u16),
    /// The data is where descriptors say.
    Listed {
        /// The offset in the IU of the first descriptor.
        at: u16,
        /// The descriptors that the IU has.
        count: u16,
        /// The part of an indirect table that comes after those, in the initiator's memory.
        rest: HostMemory,
    },
}

/// Reads a memory descriptor: an address, a key and a length.
#[inline]
pub(in crate::target::srp) fn parse_descriptor(bytes: &[u8]) -> HostMemory {
    HostMemory {
        at: Remote {
            address: get(bytes, 0..8),
            key: RemoteKey(get(bytes, 8..12) as u32),
        },
        len: get(bytes, 12..16) as u32,
    }
}

/// The bytes that [`parse_descriptor`] reads as `memory`.
#[inline(always)]
pub(in crate::target::srp) fn emit_descriptor(memory: HostMemory) -> [u8; DESCRIPTOR_BYTES] {
    let mut bytes = [0; DESCRIPTOR_BYTES];
    set(&mut bytes, 0..8, memory.at.address);
    set(&mut bytes, 8..12, memory.at.key.0.into());
    set(&mut bytes, 12..16, memory.len.into());
    bytes
}

/// SRP_TSK_MGMT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) struct TaskManagement {
    pub(in crate::target::srp) lun: Lun,
    /// Absent for one that we lack.
    pub(in crate::target::srp) function: Option<ManagementFunction>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) enum ManagementFunction {
    AbortTask(Tag),
    AbortTaskSet,
    ClearTaskSet,
    LunReset,
}

impl Iu {
    /// The most of an IU that is parsed. The rest is descriptors or data.
    pub(in crate::target::srp) const HEAD_BYTES: usize =
        FIXED_BYTES + MOST_ADDITIONAL_CDB_BYTES + INDIRECT_BYTES;

    /// Tells what an IU of `len` bytes is.
    #[inline(always)]
    pub(in crate::target::srp) fn parse(head: &Head, len: usize) -> Result<Self, Logout> {
        let tag = Tag(get(head, TAG));
        match (head[0], len) {
            (opcode::CMD, FIXED_BYTES..) => Ok(Self::Command(tag, Lun(get(head, LUN)))),
            (opcode::TSK_MGMT, FIXED_BYTES..) => {
                Ok(Self::Management(tag, TaskManagement::parse(head)))
            }
            (opcode::I_LOGOUT, LOGOUT_BYTES..) => Ok(Self::Logout),
            (opcode::CMD | opcode::TSK_MGMT | opcode::I_LOGOUT, _) | (_, 0) => {
                Err(Logout::InvalidLength)
            }
            (opcode::CRED_RSP | opcode::AER_RSP, _) => Err(Logout::UnexpectedResponse),
            _ => Err(Logout::InvalidType),
        }
    }
}

impl TaskManagement {
    #[inline(always)]
    fn parse(iu: &Head) -> Self {
        Self {
            lun: Lun(get(iu, LUN)),
            function: match iu[30] {
                0x01 => Some(ManagementFunction::AbortTask(Tag(get(iu, 32..40)))),
                0x02 => Some(ManagementFunction::AbortTaskSet),
                0x04 => Some(ManagementFunction::ClearTaskSet),
                0x08 => Some(ManagementFunction::LunReset),
                _ => None,
            },
        }
    }
}

impl SrpCommand {
    /// One with no data, which stands in where there is no command.
    pub(in crate::target::srp) const NONE: Self = Self {
        order: CommandOrder::Simple,
        cdb: [0; _],
        buffer: DataBuffer {
            direction: DataDirection::In,
            len: 0,
            placement: Placement::Immediate(0),
        },
        is_unsupported: true,
    };

    /// Reads an IU of `len` bytes. Every offset in the result is inside the IU.
    #[inline(always)]
    pub(in crate::target::srp) fn parse(
        head: &Head,
        len: usize,
        immediate_offset: Option<u16>,
    ) -> Result<Self, Logout> {
        let (format_out, format_in) = (head[5] >> 4, head[5] & 0xf);
        if format_out > immediate_offset.map_or(format::INDIRECT, |_| format::IMMEDIATE) {
            return Err(Logout::UnsupportedOutFormat);
        }
        if format_in > format::INDIRECT {
            return Err(Logout::UnsupportedInFormat);
        }
        let (direction, format, count) = match format_out {
            format::NONE => (DataDirection::In, format_in, head[7]),
            _ => (DataDirection::Out, format_out, head[6]),
        };

        let at = FIXED_BYTES + usize::from(head[31] & !0b11);
        let described = &head[at..][..INDIRECT_BYTES];
        let listed = |at: usize, count: u16, rest| {
            let end = at + usize::from(count) * DESCRIPTOR_BYTES;
            let at = at as u16;
            (Placement::Listed { at, count, rest }, end)
        };
        let (data_len, (placement, end)) = match (format, immediate_offset) {
            (format::DIRECT, _) => (get(described, 12..16), listed(at, 1, HostMemory::EMPTY)),
            (format::INDIRECT, _) => {
                let mut table = parse_descriptor(described);
                let present = table.take(u32::from(count) * DESCRIPTOR_BYTES as u32);
                let count = (present.len as usize / DESCRIPTOR_BYTES) as u16;
                (
                    get(described, 16..20),
                    listed(at + INDIRECT_BYTES, count, table),
                )
            }
            (format::IMMEDIATE, Some(offset)) if usize::from(offset) >= at + 4 => {
                let data_len = get(described, 0..4);
                let end = usize::from(offset).saturating_add(data_len as usize);
                (data_len, (Placement::Immediate(offset), end))
            }
            (format::IMMEDIATE, _) => return Err(Logout::InvalidLength),
            _ => (0, listed(at, 0, HostMemory::EMPTY)),
        };
        if end > len {
            return Err(Logout::InvalidLength);
        }

        let attribute = match head[29] & 0b111 {
            0 => Some(CommandOrder::Simple),
            other => {
                cold_path();
                match other {
                    1 => Some(CommandOrder::HeadOfQueue),
                    2 => Some(CommandOrder::Ordered),
                    _ => None,
                }
            }
        };
        Ok(Self {
            order: attribute.unwrap_or(CommandOrder::Simple),
            // Bytes 32 to 48.
            cdb: head.as_chunks().0[2],
            buffer: DataBuffer {
                direction,
                len: data_len as u32,
                placement,
            },
            is_unsupported: attribute.is_none()
                || (direction == DataDirection::Out && format_in != format::NONE),
        })
    }
}
