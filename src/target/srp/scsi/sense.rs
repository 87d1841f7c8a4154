//! Sense data: why a command failed.

use core::num::NonZeroU8;

use super::Cdb;
use super::opcodes::{BYTE_CHECK, BlockCommand, ScsiCommand, identify};
use crate::block::DiskError;

mod key {
    pub(super) const NOT_READY: u8 = 0x2;
    pub(super) const MEDIUM_ERROR: u8 = 0x3;
    pub(super) const HARDWARE_ERROR: u8 = 0x4;
    pub(super) const ILLEGAL_REQUEST: u8 = 0x5;
    pub(super) const UNIT_ATTENTION: u8 = 0x6;
    pub(super) const DATA_PROTECT: u8 = 0x7;
    pub(super) const MISCOMPARE: u8 = 0xe;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::target::srp) struct Sense {
    key: u8,
    /// The additional sense code, and its qualifier.
    code: [u8; 2],
    /// The CDB's byte that is at fault, which is never the opcode.
    field: Option<NonZeroU8>,
}

impl Sense {
    pub(in crate::target::srp) const BYTES: usize = 18;

    pub(super) const NONE: Self = Self::new(0, 0x00, 0);
    pub(super) const LIST_LENGTH_ERROR: Self = Self::new(key::ILLEGAL_REQUEST, 0x1a, 0);
    pub(super) const INVALID_OPCODE: Self = Self::new(key::ILLEGAL_REQUEST, 0x20, 0);
    pub(super) const LBA_OUT_OF_RANGE: Self = Self::new(key::ILLEGAL_REQUEST, 0x21, 0);
    pub(in crate::target::srp) const LUN_NOT_SUPPORTED: Self =
        Self::new(key::ILLEGAL_REQUEST, 0x25, 0);
    pub(super) const INVALID_FIELD_IN_LIST: Self = Self::new(key::ILLEGAL_REQUEST, 0x26, 0);
    pub(super) const SAVING_NOT_SUPPORTED: Self = Self::new(key::ILLEGAL_REQUEST, 0x39, 0);
    pub(in crate::target::srp) const INVALID_FIELD_IN_IU: Self =
        Self::new(key::ILLEGAL_REQUEST, 0x0e, 3);
    pub(in crate::target::srp) const MISCOMPARE: Self = Self::new(key::MISCOMPARE, 0x1d, 0);
    pub(in crate::target::srp) const LUN_WAS_RESET: Self = Self::new(key::UNIT_ATTENTION, 0x29, 3);

    const fn new(key: u8, code: u8, qualifier: u8) -> Self {
        Self {
            key,
            code: [code, qualifier],
            field: None,
        }
    }

    pub(super) const fn invalid_field(byte: usize) -> Self {
        Self {
            field: NonZeroU8::new(byte as u8),
            ..Self::new(key::ILLEGAL_REQUEST, 0x24, 0)
        }
    }

    pub(in crate::target::srp) fn of_disk(error: DiskError, cdb: &Cdb) -> Self {
        use BlockCommand::{Read, Verify};
        let command = identify(cdb).map(|(command, _)| command);
        let was_reading = matches!(command, Ok(ScsiCommand::Blocks(Read | Verify)));
        let was_comparing = command == Ok(ScsiCommand::Blocks(Verify)) && cdb[1] & BYTE_CHECK != 0;
        match error {
            DiskError::Medium if was_reading => Self::new(key::MEDIUM_ERROR, 0x11, 0),
            DiskError::Medium => Self::new(key::MEDIUM_ERROR, 0x0c, 0),
            DiskError::NotReady => Self::new(key::NOT_READY, 0x04, 1),
            DiskError::WriteProtected => Self::new(key::DATA_PROTECT, 0x27, 0),
            DiskError::Unsupported if was_comparing => Self::invalid_field(1),
            DiskError::Unsupported => Self::INVALID_OPCODE,
            DiskError::Hardware => Self::new(key::HARDWARE_ERROR, 0x44, 0),
        }
    }

    pub(in crate::target::srp) fn fixed(self) -> [u8; Self::BYTES] {
        let mut data = [0; Self::BYTES];
        (data[0], data[2], data[7]) = (0x70, self.key, Self::BYTES as u8 - 8);
        [data[12], data[13]] = self.code;
        if let Some(byte) = self.field {
            // The field pointer is valid, and points into the CDB.
            (data[15], data[17]) = (0xc0, byte.get());
        }
        data
    }

    /// The descriptor format, with no descriptors.
    pub(super) fn descriptor(self) -> [u8; 8] {
        [0x72, self.key, self.code[0], self.code[1], 0, 0, 0, 0]
    }
}
