//! What the target sends on a channel.

use core::hint::cold_path;

use super::{DataDirection, TAG, Tag, opcode};
use crate::target::protocol::NOTICE_BYTES;
use crate::target::srp::bytes::set;
use crate::target::srp::scsi::Sense;

const FIXED_BYTES: usize = 36;
/// The byte of flags, with which the outcome starts.
const FLAGS: usize = 18;

mod flag {
    pub(super) const RSPVALID: u8 = 1 << 0;
    pub(super) const SNSVALID: u8 = 1 << 1;
    pub(super) const DOOVER: u8 = 1 << 2;
    pub(super) const DIOVER: u8 = 1 << 4;
}

mod status {
    pub(super) const CHECK_CONDITION: u8 = 0x02;
    pub(super) const TASK_ABORTED: u8 = 0x40;
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) enum ResponseStatus {
    Good,
    CheckCondition(Sense),
    /// Task management on another channel ended the command.
    TaskAborted,
    Managed(ManagementCode),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) enum ManagementCode {
    Complete = 0,
    NotSupported = 4,
    Failed = 5,
}

/// The bytes that the initiator offered, against those that the command wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) struct Residual {
    pub(in crate::target::srp) offered: (DataDirection, u32),
    pub(in crate::target::srp) wanted: (DataDirection, u32),
}

impl Residual {
    /// The bytes offered and wanted in one direction.
    #[inline]
    pub(in crate::target::srp) fn towards(&self, direction: DataDirection) -> (u32, u32) {
        let of = |(way, len)| if way == direction { len } else { 0 };
        (of(self.offered), of(self.wanted))
    }
}

/// SRP_RSP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) struct Response {
    pub(in crate::target::srp) tag: Tag,
    /// The further requests that the initiator may now send.
    pub(in crate::target::srp) credits: u32,
    pub(in crate::target::srp) status: ResponseStatus,
    pub(in crate::target::srp) residual: Residual,
}

impl Response {
    /// Gives `write` each part of it, with its offset, and returns its length.
    #[inline(always)]
    pub(in crate::target::srp) fn emit(&self, mut write: impl FnMut(usize, &[u8])) -> usize {
        let mut iu = [0; FIXED_BYTES];
        set(
            &mut iu,
            0..8,
            u64::from(opcode::RSP) << 56 | u64::from(self.credits),
        );
        set(&mut iu, TAG, self.tag.0);
        write(0, &iu);
        // The rest is zeros when all is well.
        match self.status == ResponseStatus::Good && self.residual.offered == self.residual.wanted {
            true => FIXED_BYTES,
            false => Self::emit_outcome(self.status, self.residual, &mut write),
        }
    }

    #[inline(always)]
    fn emit_outcome(
        status: ResponseStatus,
        residual: Residual,
        write: &mut impl FnMut(usize, &[u8]),
    ) -> usize {
        cold_path();
        let mut iu = [0; FIXED_BYTES + Sense::BYTES];
        for (direction, field, overflow) in [
            (DataDirection::Out, 20..24, flag::DOOVER),
            (DataDirection::In, 24..28, flag::DIOVER),
        ] {
            let (offered, wanted) = residual.towards(direction);
            if offered != wanted {
                // Each underflow flag is the bit above its overflow flag.
                iu[FLAGS] |= overflow << u8::from(wanted < offered);
                set(&mut iu, field, offered.abs_diff(wanted).into());
            }
        }
        let appended = match status {
            ResponseStatus::Good => 0,
            ResponseStatus::TaskAborted => {
                iu[19] = status::TASK_ABORTED;
                0
            }
            ResponseStatus::CheckCondition(sense) => {
                iu[FLAGS] |= flag::SNSVALID;
                (iu[19], iu[31]) = (status::CHECK_CONDITION, Sense::BYTES as u8);
                iu[FIXED_BYTES..].copy_from_slice(&sense.fixed());
                Sense::BYTES
            }
            ResponseStatus::Managed(code) => {
                iu[FLAGS] |= flag::RSPVALID;
                (iu[35], iu[FIXED_BYTES + 3]) = (4, code as u8);
                4
            }
        };
        write(FLAGS, &iu[FLAGS..]);
        FIXED_BYTES + appended
    }
}

/// The reason in SRP_T_LOGOUT.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
pub(in crate::target::srp) enum Logout {
    InvalidType = 2,
    UnexpectedResponse = 3,
    NewLogin = 4,
    UnsupportedOutFormat = 6,
    UnsupportedInFormat = 7,
    InvalidLength = 8,
}

impl Logout {
    pub(in crate::target::srp) fn emit(self) -> [u8; NOTICE_BYTES] {
        let mut iu = [0; _];
        (iu[0], iu[7]) = (opcode::T_LOGOUT, self as u8);
        iu
    }
}
