//! Replacing what tells one card from another: its MAC addresses and GUIDs.
//!
//! Each field that is known to hold one gets a stand-in. What was found there is then also looked
//! for in all later bytes, in case a card repeats it somewhere that we do not know of.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bluebell::Mac;
use regex_lite::{Captures, Regex};

use crate::interface::{mlx4, mlx5};
use crate::report::{Command, Ending, Entry};

// The stand-ins are from the ranges that RFC 7042 sets aside for documentation.
const MAC_PREFIX: [u8; 5] = [0x00, 0x00, 0x5e, 0x00, 0x53];
const GUID_PREFIX: [u8; 7] = [0x00, 0x00, 0x5e, 0xef, 0x10, 0x00, 0x00];
/// The bit of a MAC address that its EUI-64 has the other way.
const LOCAL: u8 = 2;

static MAC_IN_TEXT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(?i)[0-9a-f]{2}(:[0-9a-f]{2}){5}").expect("it is valid"));
static PCI_ADDRESS_IN_TEXT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)[0-9a-f]{4}(:[0-9a-f]{2}){2}\.[0-7]").expect("it is valid"));

#[derive(Clone, Copy)]
enum Kind {
    Mac,
    Guid,
    /// Its second half is a GUID, unless it is an IPv4 address.
    Gid,
}

/// The fields of a command's input or output that identify a card, by their first byte.
fn fields(command: &Command, is_output: bool) -> Vec<(Kind, usize)> {
    use Kind::*;
    let table = |kind, first, stride| {
        let starts = (first..command.input.len()).step_by(stride);
        Vec::from_iter(starts.map(|start| (kind, start)))
    };
    let vport = |at: usize| {
        [(Guid, 0x28), (Guid, 0x30), (Guid, 0x38), (Mac, 0xf6)]
            .map(|(kind, start)| (kind, at + start))
    };
    // The families' opcodes do not overlap.
    match (command.opcode, is_output) {
        (mlx5::QUERY_NIC_VPORT_CONTEXT, true) => vport(0x10).into(),
        (mlx5::MODIFY_NIC_VPORT_CONTEXT, false) => {
            [vport(0x100).into(), table(Mac, 0x202, 8)].concat()
        }
        (mlx5::SET_ROCE_ADDRESS, false) => vec![(Gid, 0x10), (Mac, 0x22)],
        (mlx5::SET_L2_TABLE_ENTRY, false) => vec![(Mac, 0x22)],
        (mlx5::SET_FLOW_TABLE_ENTRY, false) => vec![(Mac, 0x88)],
        (mlx5::RST2INIT_QP..=mlx5::RTR2RTS_QP, false) | (mlx5::QUERY_QP, true) => {
            vec![(Gid, 0x40), (Mac, 0x56)]
        }

        (mlx4::QUERY_PORT, true) => vec![(Mac, 0x12)],
        // The modifier says which of the port's tables this is.
        (mlx4::SET_PORT, false) => match command.modifier >> 8 {
            0x2 => table(Mac, 2, 8),
            0x5 => table(Gid, 0, 16),
            0xd => table(Gid, 0, 32),
            _ => Vec::new(),
        },
        (mlx4::MGID_HASH, false) => vec![(Mac, 0x0a)],
        (mlx4::WRITE_MCG, false) => vec![(Mac, 0x1a)],
        (mlx4::RST2INIT_QP..=mlx4::RTR2RTS_QP, false) | (mlx4::QUERY_QP, true) => {
            vec![(Gid, 0x30), (Mac, 0x46)]
        }
        _ => Vec::new(),
    }
}

/// The addresses that have been seen. Each one's place in its list gives its stand-in.
#[derive(Default)]
pub(super) struct StandIns {
    macs: Vec<[u8; 6]>,
    guids: Vec<[u8; 8]>,
    /// The fields to replace in the reply that each slot awaits.
    awaited: BTreeMap<u8, Vec<(Kind, usize)>>,
}

impl StandIns {
    pub(super) fn disguise(&mut self, entry: &mut Entry) {
        match entry {
            Entry::Command(command) => {
                self.awaited.insert(command.slot, fields(command, true));
                let fields = fields(command, false);
                self.in_bytes(&mut command.input, &fields);
            }
            Entry::Reply(reply) => {
                let fields = self.awaited.remove(&reply.slot).unwrap_or_default();
                self.in_bytes(&mut reply.output, &fields);
            }
            Entry::Event(bytes) | Entry::Health(bytes) => self.in_bytes(bytes, &[]),
            Entry::Log(text)
            | Entry::Reset { error: Some(text) }
            | Entry::NotMapped(text)
            | Entry::NoRegisters { error: text, .. }
            | Entry::End(Ending::Failed(text) | Ending::Panicked(text)) => {
                *text = self.in_text(text)
            }
            _ => {}
        }
    }

    fn in_bytes(&mut self, bytes: &mut [u8], fields: &[(Kind, usize)]) {
        let real = bytes.to_vec();
        let known = fields.iter().filter_map(|&(kind, start)| {
            let field = real.get(start..)?;
            Some(match kind {
                Kind::Mac => (start, self.mac(*field.first_chunk()?).to_vec()),
                Kind::Guid => (start, self.guid(*field.first_chunk()?).to_vec()),
                Kind::Gid if bluebell::Gid(*field.first_chunk()?).ip().is_ipv4() => return None,
                Kind::Gid => (start + 8, self.guid(*field[8..].first_chunk()?).to_vec()),
            })
        });
        let known = Vec::from_iter(known);
        for (start, stand_in) in self.strays(&real).into_iter().chain(known) {
            bytes[start..][..stand_in.len()].copy_from_slice(&stand_in);
        }
    }

    /// Each place in `bytes` that has an address which was seen before, and its stand-in.
    fn strays(&mut self, bytes: &[u8]) -> Vec<(usize, Vec<u8>)> {
        // One such as 02:00:00:00:00:01 would be found all over, and names no card anyway.
        let is_telling = |address: &&[u8]| address.iter().filter(|&&byte| byte != 0).count() > 3;
        let (macs, guids) = (self.macs.clone(), self.guids.clone());
        let macs = Vec::from_iter(macs.iter().map(|mac| &mac[..]).filter(is_telling));
        let guids = Vec::from_iter(guids.iter().map(|guid| &guid[..]).filter(is_telling));
        // A GUID is made by putting two bytes in the middle of a MAC address.
        let is_made_of = |guid: &[u8], mac: &[u8]| {
            guid[0] | LOCAL == mac[0] | LOCAL && guid[1..3] == mac[1..3] && guid[5..] == mac[3..]
        };

        let mut found = Vec::new();
        for (start, &mac) in bytes.array_windows::<6>().enumerate() {
            if macs.contains(&&mac[..]) {
                found.push((start, self.mac(mac).to_vec()));
            }
        }
        for (start, &guid) in bytes.array_windows::<8>().enumerate() {
            if guids.contains(&&guid[..]) || macs.iter().any(|mac| is_made_of(&guid, mac)) {
                found.push((start, self.guid(guid).to_vec()));
            }
        }
        found
    }

    fn in_text(&mut self, text: &str) -> String {
        let text = MAC_IN_TEXT.replace_all(text, |found: &Captures<'_>| {
            let mac = hex::FromHex::from_hex(found[0].replace(':', ""));
            Mac(self.mac(mac.expect("the pattern has six bytes"))).to_string()
        });
        (PCI_ADDRESS_IN_TEXT.replace_all(&text, "0000:00:00.0")).into_owned()
    }

    fn mac(&mut self, mac: [u8; 6]) -> [u8; 6] {
        stand_in(&mut self.macs, mac, &MAC_PREFIX)
    }

    fn guid(&mut self, guid: [u8; 8]) -> [u8; 8] {
        stand_in(&mut self.guids, guid, &GUID_PREFIX)
    }
}

fn stand_in<const LEN: usize>(
    seen: &mut Vec<[u8; LEN]>,
    real: [u8; LEN],
    prefix: &[u8],
) -> [u8; LEN] {
    // No address, and the broadcast address, mean something to the driver.
    if real == [0; LEN] || real == [0xff; LEN] {
        return real;
    }
    let place = seen.iter().position(|known| *known == real);
    let place = place.unwrap_or_else(|| {
        seen.push(real);
        seen.len() - 1
    });
    let mut stand_in = [(place + 1) as u8; LEN];
    stand_in[..prefix.len()].copy_from_slice(prefix);
    stand_in
}
