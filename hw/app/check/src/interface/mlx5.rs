//! mlx5: a ring of command entries with their chains of mailboxes, and the event queue.

use std::iter::successors;

use super::{Bus, Interface, ReadRegister, opcodes};
use crate::report::{Command, Dump, Entry, Register, Reply};

opcodes! {
    QUERY_HCA_CAP 0x100, INIT_HCA 0x102, TEARDOWN_HCA 0x103, ENABLE_HCA 0x104, DISABLE_HCA 0x105,
    QUERY_PAGES 0x107, MANAGE_PAGES 0x108, SET_HCA_CAP 0x109, QUERY_ISSI 0x10a, SET_ISSI 0x10b,
    CREATE_MKEY 0x200, DESTROY_MKEY 0x202, CREATE_EQ 0x301, DESTROY_EQ 0x302, CREATE_CQ 0x400,
    DESTROY_CQ 0x401, MODIFY_CQ 0x403, CREATE_QP 0x500, DESTROY_QP 0x501, RST2INIT_QP 0x502,
    INIT2RTR_QP 0x503, RTR2RTS_QP 0x504, QP_2ERR 0x507, QP_2RST 0x50a, QUERY_QP 0x50b,
    QUERY_ESW_FUNCTIONS 0x740, QUERY_VPORT_STATE 0x750, MODIFY_VPORT_STATE 0x751,
    QUERY_NIC_VPORT_CONTEXT 0x754, MODIFY_NIC_VPORT_CONTEXT 0x755, SET_ROCE_ADDRESS 0x761,
    ALLOC_Q_COUNTER 0x771, DEALLOC_Q_COUNTER 0x772,
    ALLOC_PD 0x800, DEALLOC_PD 0x801, ALLOC_UAR 0x802, DEALLOC_UAR 0x803, ACCESS_REG 0x805,
    SET_L2_TABLE_ENTRY 0x829, DELETE_L2_TABLE_ENTRY 0x82b, SET_FLOW_TABLE_ENTRY 0x936,
}

const PAGE: usize = 4096;

// Registers of BAR 0.
const RING_HIGH: usize = 0x10;
/// It reads as the ring's size and stride too.
const RING_LOW: usize = 0x14;
const DOORBELL: usize = 0x18;
const HEALTH_BUFFER: usize = 0x200;
const HEALTH_WORDS: usize = 16;
/// In a doorbell page.
const EVENTS_TAKEN: usize = 0x48;

const ENTRY_BYTES: usize = 0x40;
const STATUS_AND_OWNER: u64 = 0x3f;
const BAD_SIGNATURE: u8 = 1;
/// An input or output starts in the entry, and goes on in mailboxes.
const INLINE_BYTES: usize = 16;
const MAILBOX_PAYLOAD: usize = 0x200;
const NEXT_MAILBOX: u64 = 0x230;

const EVENT_BYTES: usize = 64;
/// In CREATE_EQ.
const EVENT_PAGES: usize = 0x110;

/// Where an entry has the length, the first bytes and the first mailbox of its input or output.
struct Side {
    len: u64,
    inline: u64,
    mailbox: u64,
}

#[rustfmt::skip]
const INPUT: Side = Side { len: 0x04, inline: 0x10, mailbox: 0x08 };
#[rustfmt::skip]
const OUTPUT: Side = Side { len: 0x38, inline: 0x20, mailbox: 0x30 };

fn number(bus: &Bus, address: u64, bytes: usize) -> Option<u64> {
    Some(Dump(bus.read(address, bytes)?).field(0, 8 * bytes))
}

impl Side {
    fn len(&self, bus: &Bus, entry: u64) -> Option<usize> {
        Some(number(bus, entry + self.len, 4)? as usize)
    }

    /// The address and the length of each piece. The unused rest of a mailbox is in none.
    fn pieces(&self, bus: &Bus, entry: u64) -> Option<Vec<(u64, usize)>> {
        let len = self.len(bus, entry)?;
        let first = number(bus, entry + self.mailbox, 8);
        let mailboxes = successors(first, |mailbox| number(bus, mailbox + NEXT_MAILBOX, 8));
        let starts = (INLINE_BYTES..len).step_by(MAILBOX_PAYLOAD);
        let rest =
            (starts.zip(mailboxes)).map(|(start, at)| (at, MAILBOX_PAYLOAD.min(len - start)));
        let inline = (entry + self.inline, INLINE_BYTES.min(len));
        Some([inline].into_iter().chain(rest).collect())
    }

    fn read(&self, bus: &Bus, entry: u64) -> Option<Dump> {
        let pieces = self.pieces(bus, entry)?.into_iter();
        let pieces: Option<Vec<_>> = pieces.map(|(at, len)| bus.read(at, len)).collect();
        Some(Dump(pieces?.concat()))
    }

    fn write(&self, bus: &Bus, entry: u64, mut bytes: &[u8]) -> Option<()> {
        for (at, len) in self.pieces(bus, entry)? {
            bus.write(at, bytes.split_off(..len.min(bytes.len()))?)?;
        }
        Some(())
    }
}

impl Command {
    /// The mlx5 command with this input, in slot 0.
    pub fn of_mlx5(input: Dump, output_len: usize) -> Self {
        let opcode = input.field(0, 16) as u16;
        Self {
            name: name_of(opcode),
            opcode,
            op_mod: input.field(0x30, 16) as u16,
            input,
            output_len,
            ..Self::default()
        }
    }
}

impl Reply {
    /// The mlx5 reply with this output, in slot 0.
    pub fn of_mlx5(output: Dump) -> Self {
        Self {
            status: output.field(0, 8) as u8,
            output,
            ..Self::default()
        }
    }
}

#[derive(Default)]
pub(super) struct CommandRing {
    address: u64,
    log_stride: u32,
    /// Whether the driver has read a register since the reset, so that we may too.
    is_in_use: bool,
    event_pages: Vec<u64>,
    events_taken: usize,
    events_written: usize,
}

impl CommandRing {
    fn entry(&self, slot: u8) -> u64 {
        self.address + (u64::from(slot) << self.log_stride)
    }

    fn read_command(&mut self, bus: &Bus, slot: u8) -> Option<Command> {
        let entry = self.entry(slot);
        let command = Command::of_mlx5(INPUT.read(bus, entry)?, OUTPUT.len(bus, entry)?);
        if command.opcode == CREATE_EQ {
            let pages = command.input.get(EVENT_PAGES..)?.as_chunks().0;
            self.event_pages = pages.iter().copied().map(u64::from_be_bytes).collect();
        }
        Some(Command { slot, ..command })
    }

    /// The address of the event that has `count` before it.
    fn event(&self, count: usize) -> Option<u64> {
        let offset = (count * EVENT_BYTES).checked_rem(self.event_pages.len() * PAGE)?;
        Some(self.event_pages[offset / PAGE] + (offset % PAGE) as u64)
    }
}

impl Interface for CommandRing {
    fn page(&self) -> Register {
        Register { bar: 0, offset: 0 }
    }

    fn note_read(&mut self, register: Register, value: u32) {
        self.is_in_use = true;
        // Later it may read as all ones.
        if register.offset == RING_LOW && self.log_stride == 0 {
            self.log_stride = value & 0xf;
        }
    }

    fn note_write(&mut self, bus: &Bus, register: Register, value: u32) -> Option<Entry> {
        match register.offset {
            RING_HIGH => self.address = u64::from(value) << 32,
            RING_LOW => self.address |= u64::from(value),
            // The driver rings for one slot at a time.
            DOORBELL => {
                return (self.read_command(bus, value.trailing_zeros() as u8)).map(Entry::Command);
            }
            // It tells the card of each event as it takes it.
            offset if offset % PAGE == EVENTS_TAKEN => {
                let event = bus.read(self.event(self.events_taken)?, EVENT_BYTES)?;
                self.events_taken += 1;
                return Some(Entry::Event(Dump(event)));
            }
            _ => {}
        }
        None
    }

    fn is_answered(&self, bus: &Bus, slot: u8, _: ReadRegister<'_>) -> bool {
        number(bus, self.entry(slot) + STATUS_AND_OWNER, 1).is_some_and(|byte| byte & 1 == 0)
    }

    fn read_reply(&mut self, bus: &Bus, slot: u8, _: ReadRegister<'_>) -> Option<Reply> {
        let entry = self.entry(slot);
        Some(Reply {
            slot,
            delivery: number(bus, entry + STATUS_AND_OWNER, 1)? as u8 >> 1,
            ..Reply::of_mlx5(OUTPUT.read(bus, entry)?)
        })
    }

    fn health_buffer(&self) -> Option<(Register, usize)> {
        let offset = HEALTH_BUFFER;
        self.is_in_use
            .then_some((Register { bar: 0, offset }, HEALTH_WORDS))
    }

    fn write_reply(&mut self, bus: &Bus, slot: u8, reply: &Reply) -> Option<()> {
        let entry = self.entry(slot);
        let sum = (bus.read(entry, ENTRY_BYTES)?.iter()).fold(0, |sum, byte| sum ^ byte);
        let delivery = match sum {
            0xff => reply.delivery,
            _ => BAD_SIGNATURE,
        };
        OUTPUT.write(bus, entry, &reply.output)?;
        bus.write(entry + OUTPUT.inline, &[reply.status])?;
        bus.write(entry + STATUS_AND_OWNER, &[delivery << 1])
    }

    fn write_event(&mut self, bus: &Bus, entry: &Dump) -> Option<()> {
        bus.write(self.event(self.events_written)?, entry.get(..EVENT_BYTES)?)?;
        self.events_written += 1;
        Some(())
    }
}
