//! mlx4: the command register (HCR), and the driver's one mailbox.

use super::{Bus, Interface, ReadRegister, opcodes};
use crate::report::{Command, Dump, Entry, Register, Reply};

opcodes! {
    QUERY_DEV_CAP 0x3, QUERY_FW 0x4, INIT_HCA 0x7, CLOSE_HCA 0x8, INIT_PORT 0x9, CLOSE_PORT 0xa,
    SET_PORT 0xc, SW2HW_MPT 0xd, HW2SW_MPT 0xf, MAP_EQ 0x12, SW2HW_EQ 0x13, HW2SW_EQ 0x14,
    SW2HW_CQ 0x16, HW2SW_CQ 0x17, RST2INIT_QP 0x19, INIT2RTR_QP 0x1a, RTR2RTS_QP 0x1b, QP_2ERR 0x1e,
    QP_2RST 0x21, QUERY_QP 0x22, CONF_SPECIAL_QP 0x23, WRITE_MCG 0x26, MGID_HASH 0x27,
    MODIFY_CQ 0x2c, MOD_STAT_CFG 0x34, CONFIG_DEV 0x3a, QUERY_PORT 0x43, SET_VLAN_FLTR 0x47,
    SET_MCAST_FLTR 0x48,
    QUERY_FUNC 0x56, RUN_FW 0xff6, UNMAP_ICM 0xff9, MAP_ICM 0xffa, UNMAP_ICM_AUX 0xffb,
    MAP_ICM_AUX 0xffc, SET_ICM_SIZE 0xffd, UNMAP_FA 0xffe, MAP_FA 0xfff,
}

const PAGE: usize = 4096;
const HCR: usize = 0x8_0680;

// The register's words.
const IN_PARAM: usize = 0;
const IN_MODIFIER: usize = 2;
const OUT_PARAM: usize = 3;
const STATUS: usize = 6;

const GO: u32 = 1 << 23;
const TOGGLE: u32 = 1 << 21;

#[derive(Default)]
pub(super) struct CommandRegister {
    words: [u32; STATUS + 1],
    /// The first command, which is QUERY_FW, shows where it is.
    mailbox: Option<u64>,
    error_buffer: Option<(Register, usize)>,
}

fn word_at(register: Register) -> Option<usize> {
    let word = register.offset.checked_sub(HCR)? / 4;
    (register.bar == 0 && word <= STATUS).then_some(word)
}

fn wide(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

impl CommandRegister {
    fn param(&self, word: usize) -> u64 {
        wide(self.words[word], self.words[word + 1])
    }

    fn opcode(&self) -> u16 {
        self.words[STATUS] as u16 & 0xfff
    }

    fn has_output_mailbox(&self) -> bool {
        self.mailbox == Some(self.param(OUT_PARAM))
    }

    fn read_command(&mut self, bus: &Bus) -> Option<Command> {
        let mailbox = *self.mailbox.get_or_insert(self.param(OUT_PARAM));
        let (opcode, param) = (self.opcode(), self.param(IN_PARAM));
        // These take a number, which could equal the mailbox's address by chance.
        let (immediate, input) = match (opcode, param == mailbox) {
            (SET_ICM_SIZE | UNMAP_ICM | MAP_EQ, _) | (_, false) => (param, Vec::new()),
            (_, true) => (0, bus.read(mailbox, PAGE)?),
        };
        Some(Command {
            name: name_of(opcode),
            opcode,
            op_mod: (self.words[STATUS] >> 12 & 0xf) as u16,
            slot: 0,
            modifier: self.words[IN_MODIFIER],
            immediate,
            input: Dump(input),
            output_len: usize::from(self.has_output_mailbox()) * PAGE,
        })
    }
}

/// What QUERY_FW says of the error buffer, if that is sound. It is cut off at the end of its page.
fn error_buffer(firmware: &Dump) -> Option<(Register, usize)> {
    let offset = u32::try_from(firmware.field(8 * 0x30, 64)).ok()? as usize;
    let words = (firmware.field(8 * 0x38, 32) as usize).min((PAGE - offset % PAGE) / 4);
    // Each BAR has 64 bits, and so two indices.
    let bar = 2 * firmware.field(8 * 0x3c, 2) as u8;
    (offset.is_multiple_of(4)).then_some((Register { bar, offset }, words))
}

impl Interface for CommandRegister {
    fn page(&self) -> Register {
        let offset = HCR - HCR % PAGE;
        Register { bar: 0, offset }
    }

    fn note_write(&mut self, bus: &Bus, register: Register, value: u32) -> Option<Entry> {
        let word = word_at(register)?;
        self.words[word] = value;
        (word == STATUS)
            .then(|| self.read_command(bus))?
            .map(Entry::Command)
    }

    fn command_register(&self, register: Register) -> Option<u32> {
        // Until the first command it shows whether the firmware has started.
        self.mailbox?;
        Some(self.words[word_at(register)?])
    }

    fn is_answered(&self, _: &Bus, _: u8, read: ReadRegister<'_>) -> bool {
        read(HCR % PAGE + 4 * STATUS) & (GO | TOGGLE) == self.words[STATUS] & TOGGLE
    }

    fn read_reply(&mut self, bus: &Bus, _: u8, read: ReadRegister<'_>) -> Option<Reply> {
        let word = |index| read(HCR % PAGE + 4 * index);
        let mut reply = Reply {
            status: (word(STATUS) >> 24) as u8,
            ..Reply::default()
        };
        match self.has_output_mailbox() {
            true => reply.output = Dump(bus.read(self.mailbox?, PAGE)?),
            false => reply.immediate = wide(word(OUT_PARAM), word(OUT_PARAM + 1)),
        }
        if (self.opcode(), reply.status) == (QUERY_FW, 0) {
            self.error_buffer = error_buffer(&reply.output);
        }
        Some(reply)
    }

    fn health_buffer(&self) -> Option<(Register, usize)> {
        self.error_buffer
    }

    fn write_reply(&mut self, bus: &Bus, _: u8, reply: &Reply) -> Option<()> {
        if self.has_output_mailbox() {
            bus.write(self.mailbox?, &reply.output[..reply.output.len().min(PAGE)])?;
        } else {
            self.words[OUT_PARAM] = (reply.immediate >> 32) as u32;
            self.words[OUT_PARAM + 1] = reply.immediate as u32;
        }
        self.words[STATUS] = self.words[STATUS] & !GO | u32::from(reply.status) << 24;
        Some(())
    }
}
