//! The replaying card of `bluebell-check`, for recordings that have only mlx5 commands.

use std::collections::BTreeSet;

use bluebell::MIB;
use bluebell_check::replay::{Activity, Card};
use bluebell_check::report::{Command, Dump, Entry, Record, Register, Reply};
use bluebell_check::survey;
use bluebell_sim::Profile;

pub const QUERY_HCA_CAP: u16 = 0x100;
pub const INIT_HCA: u16 = 0x102;
pub const MANAGE_PAGES: u16 = 0x108;
pub const SET_HCA_CAP: u16 = 0x109;
pub const CREATE_EQ: u16 = 0x301;
const ACCESS_REG: u16 = 0x805;

/// Firmware 14.12.1220, with revision 5 of the command interface and a ring of 32 entries.
const REGISTERS: [(usize, u32); 3] = [(0x00, 12 << 16 | 14), (0x04, 5 << 16 | 1220), (0x14, 0x56)];

pub fn word(bytes: &[u8], at: usize) -> usize {
    u32::from_be_bytes(bytes[at..][..4].try_into().unwrap()) as usize
}

/// A command's input and output, with their mailboxes joined up.
pub type Exchange = (Vec<u8>, Vec<u8>);

/// What a card has said.
pub struct Recording(Vec<Record>);

impl Recording {
    pub fn new(exchanges: impl IntoIterator<Item = Exchange>) -> Self {
        let registers = REGISTERS.map(|(offset, value)| {
            let register = Register { bar: 0, offset };
            Entry::Read { register, value }
        });
        let commands = exchanges.into_iter().flat_map(|(input, output)| {
            let command = Command::of_mlx5(Dump(input), output.len());
            [
                Entry::Command(command),
                Entry::Reply(Reply::of_mlx5(Dump(output))),
            ]
        });
        let entries = registers.into_iter().chain(commands);
        Self(entries.map(|entry| Record { us: 0, entry }).collect())
    }

    /// Past the recording its replies are made up, just enough for `open` to return.
    pub fn card(&self, device_id: u16) -> Card {
        Card::new(device_id, self.0.clone()).making_up(|command| {
            let mut output = vec![0; command.output_len];
            if command.opcode == ACCESS_REG {
                output[20] = 0x20;
            }
            Reply::of_mlx5(Dump(output))
        })
    }

    /// The profile that `bluebell profile` would write for the card.
    pub fn profile(&self, device_id: u16) -> Profile {
        let memory = bluebell_sim::memory(96 * MIB).unwrap();
        let report = survey(self.card(device_id), memory, || false).unwrap();
        report.profile().unwrap()
    }

    pub fn command(&self, record: usize) -> &Command {
        match &self.0[record].entry {
            Entry::Command(command) => command,
            other => panic!("{other:?}"),
        }
    }

    /// What the driver did to `card`, once that has been found to suit any real one.
    pub fn judge(&self, card: &Card) -> Activity {
        let activity = card.activity();
        for sent in &activity.sent {
            if let Some(theirs) = sent.record.map(|record| self.command(record)) {
                assert_eq!(
                    sent.command.output_len, theirs.output_len,
                    "{}",
                    theirs.name
                );
            }
        }
        let offsets = |registers: &BTreeSet<Register>| {
            Vec::from_iter(registers.iter().map(|register| register.offset))
        };
        let pages = "the segment's two pages, and the recorded UAR";
        assert_eq!(offsets(&activity.mapped), [0, 4096, 0x10 * 4096], "{pages}");
        assert_eq!(offsets(&activity.written), [0x10, 0x14, 0x18]);
        activity
    }
}
