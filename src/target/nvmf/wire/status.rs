//! How a command ended.

use crate::block::DiskError;

/// A completion's status field: the code's type, the code, and whether a retry is pointless.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::target::nvmf) struct Status(pub(super) u16);

const DO_NOT_RETRY: u16 = 1 << 14;

macro_rules! refusals {
    ($($name:ident = $code:literal,)*) => {
        $(pub(in crate::target::nvmf) const $name: Self = Self($code | DO_NOT_RETRY);)*
    };
}

impl Status {
    pub(in crate::target::nvmf) const SUCCESS: Self = Self(0);
    pub(in crate::target::nvmf) const ABORTED: Self = Self(0x007);
    const NAMESPACE_NOT_READY: Self = Self(0x082);

    refusals! {
        INVALID_OPCODE = 0x001,
        INVALID_FIELD = 0x002,
        INTERNAL_ERROR = 0x006,
        INVALID_NAMESPACE = 0x00b,
        COMMAND_SEQUENCE_ERROR = 0x00c,
        SGL_LENGTH_INVALID = 0x00f,
        SGL_TYPE_INVALID = 0x011,
        SGL_OFFSET_INVALID = 0x016,
        WRITE_PROTECTED = 0x020,
        LBA_OUT_OF_RANGE = 0x080,
        EVENT_LIMIT_EXCEEDED = 0x105,
        INVALID_LOG_PAGE = 0x109,
        FEATURE_NOT_SAVEABLE = 0x10d,
        FEATURE_NOT_CHANGEABLE = 0x10e,
        CONNECT_INCOMPATIBLE_FORMAT = 0x180,
        CONNECT_INVALID_PARAMETER = 0x182,
        CONNECT_INVALID_HOST = 0x184,
        WRITE_FAULT = 0x280,
        UNRECOVERED_READ_ERROR = 0x281,
    }

    pub(in crate::target::nvmf) fn of_disk(error: DiskError, was_reading: bool) -> Self {
        match error {
            DiskError::Medium if was_reading => Self::UNRECOVERED_READ_ERROR,
            DiskError::Medium => Self::WRITE_FAULT,
            DiskError::NotReady => Self::NAMESPACE_NOT_READY,
            DiskError::WriteProtected => Self::WRITE_PROTECTED,
            DiskError::Unsupported => Self::INVALID_OPCODE,
            DiskError::Hardware => Self::INTERNAL_ERROR,
        }
    }
}
