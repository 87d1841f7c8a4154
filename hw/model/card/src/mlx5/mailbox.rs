//! The chained blocks that carry a command's bytes beyond the first sixteen.

use super::layout::mailbox;
use crate::machine::Machine;
use crate::violation::{Violation, violation};

pub(super) const DATA_LEN: usize = 512;
const BLOCK_LEN: usize = 576;
const FIRST_ALIGNMENT: u64 = 512;
const NEXT_ALIGNMENT: u64 = 1024;

/// Why a command did not reach the firmware: the entry's `status` field.
#[derive(Clone, Copy)]
pub(super) enum Delivery {
    Signature = 0x1,
    Token = 0x2,
    BlockNumber = 0x3,
    OutputAlignment = 0x4,
    InputAlignment = 0x5,
    Firmware = 0x6,
    InputLength = 0x7,
    OutputLength = 0x8,
    Reserved = 0x9,
    Type = 0x10,
}

pub(super) struct Undelivered(pub(super) Delivery, pub(super) Violation);

impl Delivery {
    pub(super) fn check(self, ok: bool, detail: impl Fn() -> String) -> Result<(), Undelivered> {
        match ok {
            true => Ok(()),
            false => Err(Undelivered(self, violation!(BadCommand, "{}", detail()))),
        }
    }
}

/// A signature makes the exclusive or of all that it covers 0xff.
pub(super) fn parity(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, byte| sum ^ byte)
}

pub(super) struct Block {
    address: u64,
    bytes: [u8; BLOCK_LEN],
}

impl Block {
    pub(super) fn data(&self) -> &[u8] {
        &self.bytes[..DATA_LEN]
    }

    pub(super) fn is_signed(&self) -> bool {
        parity(&self.bytes[DATA_LEN..BLOCK_LEN - 1]) == 0xff && parity(&self.bytes) == 0xff
    }

    pub(super) fn fill(
        mut self,
        machine: &mut Machine,
        data: &[u8],
        sign: bool,
    ) -> Result<(), Violation> {
        if !sign {
            return machine.write_guarded(self.address, data);
        }
        let bytes = &mut self.bytes;
        bytes[..data.len()].copy_from_slice(data);
        let control = !parity(&bytes[DATA_LEN..BLOCK_LEN - 2]);
        mailbox::CTRL_SIG.set(bytes, control);
        let whole = !parity(&bytes[..BLOCK_LEN - 1]);
        mailbox::SIG.set(bytes, whole);
        machine.write_guarded(self.address, bytes)
    }
}

/// Reads the blocks that hold `len` bytes.
pub(super) fn read_chain(
    machine: &mut Machine,
    mut address: u64,
    len: usize,
    token: u32,
    misaligned: Delivery,
) -> Result<Vec<Block>, Undelivered> {
    let mut blocks = Vec::new();
    for number in 0..len.div_ceil(DATA_LEN) as u32 {
        let alignment = [NEXT_ALIGNMENT, FIRST_ALIGNMENT][usize::from(number == 0)];
        misaligned.check(address.is_multiple_of(alignment), || {
            format!("mailbox {number} at {address:#x} is not aligned to {alignment}")
        })?;
        let mut bytes = [0; BLOCK_LEN];
        let read = machine.read(address, &mut bytes);
        read.map_err(|violation| Undelivered(Delivery::Firmware, violation))?;
        let found = mailbox::BLOCK_NUM.get(&bytes);
        Delivery::BlockNumber.check(found == number, || {
            format!("mailbox {number} has block_num {found}")
        })?;
        let found = mailbox::TOKEN.get(&bytes);
        Delivery::Token.check(found == token, || {
            format!("mailbox {number} has token {found}, and its command {token}")
        })?;
        blocks.push(Block { address, bytes });
        address = mailbox::NEXT.get64(&bytes);
    }
    Ok(blocks)
}
