//! The command register (HCR), and the one mailbox that carries a command's input or output.

#![expect(
    unsafe_code,
    reason = "the mailbox is a slice only while the card has no command"
)]

use core::time::Duration;

use super::opcodes::{self, Command, Definition, Mailbox};
use crate::dma::{Attachment, Lent};
use crate::driver::common::command::CommandBuffer;
use crate::driver::common::field::Field;
use crate::driver::common::registers::RegisterPage;
use crate::driver::common::status::refusal;
use crate::platform::{Bar, Barrier, BusAddress, Platform, Registers};
use crate::sizing::footprint::PAGE;
use crate::verbs::types::Error;

const HCR: usize = 0x8_0680;
const OUT_PARAM: usize = 3;
const STATUS: usize = 6;
const GO: u32 = 1 << 23;
const TOGGLE: u32 = 1 << 21;
/// What Linux gives a command that it polls for.
const TOKEN: u32 = 0xffff << 16;

pub(super) struct Hcr<R> {
    registers: RegisterPage<R>,
    mailbox: Lent,
    bus: BusAddress,
    /// The last command's toggle. It tells our own go bit from one that has not landed yet.
    toggle: u32,
    is_with_card: bool,
    sent: Option<Duration>,
    pub(super) command: Command,
    pub(super) in_modifier: u32,
    /// The input of a command that has no input mailbox.
    pub(super) in_param: u64,
}

impl<R> CommandBuffer for Hcr<R> {
    fn sent(&mut self) -> &mut Option<Duration> {
        &mut self.sent
    }
}

impl<R: Registers> Hcr<R> {
    pub(super) fn new<P: Platform<Registers = R>>(
        attachment: &Attachment<P>,
    ) -> Result<Self, Error> {
        let mailbox = attachment.mapping.lend(PAGE)?;
        Ok(Self {
            registers: RegisterPage::map(attachment.platform(), Bar(0), HCR / PAGE)?,
            bus: attachment.mapping.bus(mailbox.start()),
            mailbox,
            toggle: 0,
            is_with_card: false,
            sent: None,
            command: opcodes::QUERY_FW,
            in_modifier: 0,
            in_param: 0,
        })
    }

    fn register(&self, word: usize) -> u32 {
        self.registers.read(HCR % PAGE + 4 * word)
    }

    /// Whether the firmware would take a command. Just after a reset it is still starting.
    pub(super) fn is_ready(&self) -> bool {
        self.register(STATUS) & GO == 0
    }

    /// Starts a command whose fields are all zero.
    pub(super) fn prepare(&mut self, command: Command, modifier: u32) {
        (self.command, self.in_modifier, self.in_param) = (command, modifier, 0);
        self.bytes_mut().fill(0);
    }

    pub(super) fn submit(&mut self) {
        let Definition {
            opcode,
            op_modifier,
            mailbox,
            ..
        } = *self.command;
        let (input, output) = match mailbox {
            Mailbox::Unused => (self.in_param, 0),
            Mailbox::Input => (self.bus.0, 0),
            Mailbox::Output => (self.in_param, self.bus.0),
        };
        (self.toggle, self.is_with_card) = (self.toggle ^ TOGGLE, true);
        let go = GO | self.toggle | u32::from(op_modifier) << 12 | u32::from(opcode);
        let [input, output] = [input, output].map(|wide| [(wide >> 32) as u32, wide as u32]);
        let words = [
            input[0],
            input[1],
            self.in_modifier,
            output[0],
            output[1],
            TOKEN,
            go,
        ];

        self.registers.barrier(Barrier::Doorbell);
        for (index, word) in words.into_iter().enumerate() {
            self.registers.write(HCR % PAGE + 4 * index, word);
        }
    }

    /// The command's outcome, if the card has given the register back.
    pub(super) fn reap(&mut self) -> Option<Result<(), Error>> {
        if !self.is_with_card {
            return Some(Ok(()));
        }
        let word = self.register(STATUS);
        if word & (GO | TOGGLE) != self.toggle {
            return None;
        }
        self.registers.barrier(Barrier::Read);
        self.is_with_card = false;
        // A pair comes to exist on the card with its first transition.
        let creates_queue = matches!(self.command, opcodes::RST2INIT_QP | opcodes::SW2HW_CQ);
        Some(match (word >> 24) as u8 {
            0 => Ok(()),
            status => Err(refusal(self.command.name, status, 0, creates_queue)),
        })
    }

    /// The output of a command that has no output mailbox.
    pub(super) fn immediate(&self) -> u64 {
        u64::from(self.register(OUT_PARAM)) << 32 | u64::from(self.register(OUT_PARAM + 1))
    }

    fn bytes(&self) -> &[u8; PAGE] {
        assert!(!self.is_with_card);
        // SAFETY: the page is ours while the card has no command.
        unsafe { self.mailbox.start().cast().as_ref() }
    }

    /// The whole mailbox, for commands whose input is a table.
    pub(super) fn bytes_mut(&mut self) -> &mut [u8; PAGE] {
        assert!(!self.is_with_card);
        // SAFETY: as in `bytes`.
        unsafe { self.mailbox.start().cast().as_mut() }
    }

    fn read<const LEN: usize>(&self, start: usize) -> [u8; LEN] {
        core::array::from_fn(|offset| self.bytes()[start + offset])
    }

    pub(super) fn get(&self, field: Field) -> u32 {
        field.extract(u32::from_be_bytes(self.read(field.word())))
    }

    pub(super) fn get_bytes<const LEN: usize>(&self, field: Field) -> [u8; LEN] {
        self.read(field.byte())
    }

    pub(super) fn set(&mut self, fields: &[(Field, u32)]) {
        for &(field, value) in fields {
            let word = field.insert(u32::from_be_bytes(self.read(field.word())), value);
            self.bytes_mut()[field.word()..][..4].copy_from_slice(&word.to_be_bytes());
        }
    }

    pub(super) fn set_bytes(&mut self, field: Field, bytes: &[u8]) {
        self.bytes_mut()[field.byte()..][..bytes.len()].copy_from_slice(bytes);
    }

    pub(super) fn set_wide(&mut self, field: Field, value: u64) {
        self.set_bytes(field, &value.to_be_bytes());
    }
}
