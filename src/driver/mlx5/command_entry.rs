//! One entry of the command ring, and the chains of mailboxes that carry a long input or output.

#![expect(
    unsafe_code,
    reason = "the entry and its mailboxes are touched only while they are ours"
)]

use core::ptr::NonNull;
use core::time::Duration;

use super::layout::header;
use super::opcodes::{self, Command, Effect};
use crate::dma::{Lent, Mapping, MemoryError};
use crate::driver::common::command::CommandBuffer;
use crate::driver::common::field::Field;
use crate::driver::common::status::refusal;
use crate::platform::BusAddress;
use crate::sizing::footprint::{MAILBOX_PAGES, PAGE};
use crate::verbs::types::Error;

/// The start of an input or output travels in the entry itself.
const INLINE_BYTES: usize = 16;
const MAILBOX_PAYLOAD: usize = 512;
/// A mailbox has 576 bytes, and is aligned to this.
const MAILBOX_STRIDE: usize = 1024;
const PCIE_TRANSPORT: u8 = 7;
const OWNED_BY_CARD: u8 = 1;

#[repr(C)]
struct Entry {
    transport: [u8; 4],
    input_length: [u8; 4],
    input_mailbox: [u8; 8],
    input: [u8; INLINE_BYTES],
    output: [u8; INLINE_BYTES],
    output_mailbox: [u8; 8],
    output_length: [u8; 4],
    token: u8,
    signature: u8,
    reserved: u8,
    status_and_owner: u8,
}

pub(super) const ENTRY_BYTES: usize = size_of::<Entry>();

#[repr(C)]
struct Mailbox {
    payload: [u8; MAILBOX_PAYLOAD],
    reserved: [u8; 48],
    next: [u8; 8],
    block_number: [u8; 4],
    reserved_too: u8,
    token: u8,
    /// Unchecked, as long as `cmdif_checksum` is off.
    signatures: [u8; 2],
}

#[derive(Clone, Copy)]
pub(super) enum Side {
    Input,
    Output,
}

const fn mailboxes(bytes: usize) -> usize {
    bytes.saturating_sub(INLINE_BYTES).div_ceil(MAILBOX_PAYLOAD)
}

pub(super) struct CommandEntry {
    /// Its place in the ring, and so its bit in the doorbell.
    pub(super) index: u32,
    pub(super) command: Command,
    entry: NonNull<Entry>,
    mapping: Mapping,
    standing: Lent,
    /// Replaces `standing` for a command too long for it.
    borrowed: Option<Lent>,
    sent: Option<Duration>,
    token: u8,
}

// SAFETY: the entry is ours alone.
unsafe impl Send for CommandEntry {}

impl CommandBuffer for CommandEntry {
    fn sent(&mut self) -> &mut Option<Duration> {
        &mut self.sent
    }

    fn vacate(&mut self) {
        if !self.is_with_card() {
            self.release();
        }
    }
}

impl CommandEntry {
    /// # Safety
    ///
    /// `entry` is a zeroed entry of the command ring, which outlives this value and is not shared.
    pub(super) unsafe fn new(
        mapping: Mapping,
        index: u32,
        entry: NonNull<u8>,
    ) -> Result<Self, MemoryError> {
        Ok(Self {
            index,
            command: opcodes::ENABLE_HCA,
            entry: entry.cast(),
            mapping,
            standing: mapping.lend(MAILBOX_PAGES * PAGE)?,
            borrowed: None,
            sent: None,
            token: 0,
        })
    }

    fn status_and_owner(&self) -> u8 {
        // SAFETY: the entry is ours.
        unsafe { (&raw const (*self.entry.as_ptr()).status_and_owner).read_volatile() }
    }

    /// Nothing else may be called while the card has the command entry.
    pub(super) fn is_with_card(&self) -> bool {
        self.status_and_owner() & OWNED_BY_CARD != 0
    }

    /// Starts a command whose fields are all zero.
    pub(super) fn prepare(&mut self, command: Command) -> Result<(), MemoryError> {
        self.release();
        let (inputs, outputs) = (
            mailboxes(command.input_bytes),
            mailboxes(command.output_bytes),
        );
        let bytes = (inputs + outputs) * MAILBOX_STRIDE;
        if bytes > self.standing.len() {
            self.borrowed = Some(self.mapping.lend(bytes)?);
        }
        (self.command, self.token) = (command, self.token % u8::MAX + 1);
        let entry = Entry {
            transport: [PCIE_TRANSPORT, 0, 0, 0],
            input_length: (command.input_bytes as u32).to_be_bytes(),
            input_mailbox: self.chain(0, inputs).0.to_be_bytes(),
            input: [0; INLINE_BYTES],
            output: [0; INLINE_BYTES],
            output_mailbox: self.chain(inputs, outputs).0.to_be_bytes(),
            output_length: (command.output_bytes as u32).to_be_bytes(),
            token: self.token,
            signature: 0,
            reserved: 0,
            status_and_owner: 0,
        };
        // SAFETY: the entry is ours, and the card does not have it.
        unsafe { self.entry.write(entry) };
        self.set(&[(header::opcode, command.opcode)]);
        Ok(())
    }

    /// Frees borrowed mailboxes, and with them the output.
    pub(super) fn release(&mut self) {
        // SAFETY: the card does not have the command entry, so it is done with the mailboxes.
        drop(self.borrowed.take().map(|pages| unsafe { pages.reclaim() }));
        self.command = Command {
            input_bytes: INLINE_BYTES,
            output_bytes: INLINE_BYTES,
            ..self.command
        };
    }

    fn mailbox(&self, index: usize) -> NonNull<Mailbox> {
        let pages = self.borrowed.as_ref().unwrap_or(&self.standing);
        assert!(index < pages.len() / MAILBOX_STRIDE);
        // SAFETY: just checked.
        unsafe { pages.start().add(index * MAILBOX_STRIDE).cast() }
    }

    /// Links `count` empty mailboxes, and returns the address of the first, or 0 for none.
    fn chain(&mut self, first: usize, count: usize) -> BusAddress {
        (0..count).rev().fold(BusAddress(0), |next, block| {
            let at = self.mailbox(first + block);
            let mailbox = Mailbox {
                payload: [0; MAILBOX_PAYLOAD],
                reserved: [0; 48],
                next: next.0.to_be_bytes(),
                block_number: (block as u32).to_be_bytes(),
                reserved_too: 0,
                token: self.token,
                signatures: [0; 2],
            };
            // SAFETY: the mailbox is ours, and the card does not have the command entry.
            unsafe { at.write(mailbox) };
            self.mapping.bus(at.cast())
        })
    }

    /// Where a byte of the input or output is. A word is never split.
    fn locate(&self, side: Side, byte: usize) -> NonNull<u8> {
        let (inline, first, len) = match side {
            Side::Input => (
                core::mem::offset_of!(Entry, input),
                0,
                self.command.input_bytes,
            ),
            Side::Output => (
                core::mem::offset_of!(Entry, output),
                mailboxes(self.command.input_bytes),
                self.command.output_bytes,
            ),
        };
        assert!(byte < len, "the field is not part of this command");
        // SAFETY: each offset is inside its entry or mailbox.
        unsafe {
            match byte.checked_sub(INLINE_BYTES) {
                None => self.entry.cast::<u8>().add(inline + byte),
                Some(byte) => self
                    .mailbox(first + byte / MAILBOX_PAYLOAD)
                    .cast::<u8>()
                    .add(byte % MAILBOX_PAYLOAD),
            }
        }
    }

    fn word(&self, side: Side, field: Field) -> u32 {
        // SAFETY: the word is ours and aligned, and the card does not have the command entry.
        u32::from_be(unsafe { self.locate(side, field.word()).cast().read_volatile() })
    }

    pub(super) fn set(&mut self, fields: &[(Field, u32)]) {
        for &(field, value) in fields {
            let word = field.insert(self.word(Side::Input, field), value);
            self.write(field.word(), &word.to_be_bytes());
        }
    }

    pub(super) fn set_bytes(&mut self, field: Field, bytes: &[u8]) {
        self.write(field.byte(), bytes);
    }

    /// Sets the 64-bit value `index` places after `field`.
    pub(super) fn set_wide(&mut self, field: Field, index: usize, value: u64) {
        self.write(field.byte() + 8 * index, &value.to_be_bytes());
    }

    /// Lists the adjacent pages of a ring or a region.
    pub(super) fn set_pages(&mut self, first: BusAddress, page_bytes: usize, count: usize) {
        (0..count).for_each(|page| {
            self.set_wide(header::pas, page, first.0 + (page * page_bytes) as u64)
        });
    }

    fn write(&mut self, start: usize, bytes: &[u8]) {
        for (offset, &byte) in bytes.iter().enumerate() {
            // SAFETY: the byte is ours, and the card does not have the command entry.
            unsafe { self.locate(Side::Input, start + offset).write(byte) };
        }
    }

    pub(super) fn get(&self, field: Field) -> u32 {
        field.extract(self.word(Side::Output, field))
    }

    pub(super) fn get_bytes<const LEN: usize>(&self, field: Field) -> [u8; LEN] {
        self.bytes(Side::Output, field, 0)
    }

    /// The value of `LEN` bytes that is `index` places after `field`.
    pub(super) fn bytes<const LEN: usize>(
        &self,
        side: Side,
        field: Field,
        index: usize,
    ) -> [u8; LEN] {
        let start = field.byte() + LEN * index;
        // SAFETY: as in `word`.
        core::array::from_fn(|offset| unsafe { self.locate(side, start + offset).read_volatile() })
    }

    /// Signs the entry and hands it to the card, which looks when its doorbell rings.
    pub(super) fn seal(&mut self) {
        // SAFETY: the entry is ours, and has no padding.
        unsafe {
            let bytes = self.entry.cast::<[u8; ENTRY_BYTES]>().read();
            let entry = self.entry.as_mut();
            entry.signature = !bytes.iter().fold(OWNED_BY_CARD, |sum, byte| sum ^ byte);
            entry.status_and_owner = OWNED_BY_CARD;
        }
    }

    /// How the command went, once the card has given the command entry back.
    pub(super) fn outcome(&self) -> Result<(), Error> {
        if self.status_and_owner() != 0 {
            return Err(Error::BadReply(
                "it could not read a command's entry or mailboxes",
            ));
        }
        match self.get(header::status) as u8 {
            0 => Ok(()),
            status => Err(refusal(
                self.command.name,
                status,
                self.get(header::syndrome),
                self.command.effect == Effect::CreatesQueue,
            )),
        }
    }
}
