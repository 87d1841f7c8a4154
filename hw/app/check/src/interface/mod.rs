//! Each family's command interface, as it looks from the bus. The recorder watches it, and the
//! replaying card answers through it.

mod bus;
pub(crate) mod mlx4;
pub(crate) mod mlx5;

use bluebell::Family;

pub(crate) use bus::Bus;

use crate::report::{Command, Dump, Entry, Register, Reply};

/// Reads a register of the real card, by its offset in the page that commands go through.
pub(crate) type ReadRegister<'a> = &'a dyn Fn(usize) -> u32;

/// Registers' values are in the host's byte order here.
pub(crate) trait Interface: Send {
    /// The page of registers that commands go through.
    fn page(&self) -> Register;

    /// The driver has read a register.
    fn note_read(&mut self, _: Register, _value: u32) {}

    /// The driver writes a register. Returns the command that this sends, or the event that it takes.
    fn note_write(&mut self, bus: &Bus, register: Register, value: u32) -> Option<Entry>;

    /// The value of a register that commands and replies account for. `None` for any other.
    fn command_register(&self, _: Register) -> Option<u32> {
        None
    }

    /// Whether the card has given a slot back.
    fn is_answered(&self, bus: &Bus, slot: u8, read: ReadRegister<'_>) -> bool;

    /// The reply in a slot that the card has given back.
    fn read_reply(&mut self, bus: &Bus, slot: u8, read: ReadRegister<'_>) -> Option<Reply>;

    /// Where the firmware says why it has failed, and the number of words there.
    fn health_buffer(&self) -> Option<(Register, usize)>;

    /// Answers the command in a slot, as the card would.
    fn write_reply(&mut self, bus: &Bus, slot: u8, reply: &Reply) -> Option<()>;

    /// Adds an entry to the event queue, as the card would. `None` if there is no such queue.
    fn write_event(&mut self, _: &Bus, _entry: &Dump) -> Option<()> {
        None
    }
}

/// The driver touches no card of an unknown family, so either serves for one.
pub(crate) fn family_of(device_id: u16) -> Family {
    Family::of(device_id).unwrap_or(Family::Mlx5)
}

/// The interface of a card that has just been reset.
pub(crate) fn of(family: Family) -> Box<dyn Interface> {
    match family {
        Family::Mlx4 => Box::<mlx4::CommandRegister>::default(),
        _ => Box::<mlx5::CommandRing>::default(),
    }
}

/// Whether the driver sends this over and over while it waits for the link.
pub(crate) fn is_link_query(command: &Command) -> bool {
    // The families' opcodes do not overlap.
    matches!(command.opcode, mlx4::QUERY_PORT | mlx5::QUERY_VPORT_STATE)
}

/// Declares the opcodes that a check can send, and `name_of` to name them.
macro_rules! opcodes {
    ($($name:ident $opcode:literal),* $(,)?) => {
        $(pub(crate) const $name: u16 = $opcode;)*

        fn name_of(opcode: u16) -> String {
            match opcode {
                $($name => stringify!($name).to_owned(),)*
                other => format!("command {other:#x}"),
            }
        }
    };
}
use opcodes;
