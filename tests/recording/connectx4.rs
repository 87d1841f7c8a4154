//! Bring-up against the replies of a real ConnectX-4 Lx, which the Snabb project recorded while
//! Linux brought it up (snabbco/snabb, `src/apps/mellanox/`).

use std::collections::HashSet;
use std::fs::File;
use std::io::read_to_string;
use std::path::Path;

use bluebell::sizing::{Limits, Mlx5Limits};
use bluebell::{MIB, Mlx5, block_on};
use bluebell_check::report::Command;
use bluebell_sim::Profile;

use crate::mlx5::*;

pub const RECORDING: &str = "../shared/hardware/connectx4-trace.txt.gz";

const ENTRY: usize = 0x40;
const MAILBOX: usize = 0x240;
const PAYLOAD: usize = 0x200;

/// Linux asks for the most that RoCE offers before INIT_HCA too, which it did not yet when the
/// recording was made.
fn is_early_roce_query(command: &Command) -> bool {
    (command.opcode, command.op_mod) == (QUERY_HCA_CAP, 8)
}

fn parse(text: &str) -> Vec<Exchange> {
    let dumps = text.split("dump command").skip(1).map(|dump| {
        let rows = dump
            .lines()
            .filter_map(|line| line.split_once("] ")?.1.split_once(": "));
        let rows = rows.filter(|(offset, _)| usize::from_str_radix(offset, 16).is_ok());
        let words = rows.flat_map(|(_, row)| row.split_whitespace());
        Vec::from_iter(words.flat_map(|word| u32::from_str_radix(word, 16).unwrap().to_be_bytes()))
    });
    let join = |dump: &[u8], inline: usize, length: usize| {
        let payloads = dump[ENTRY..]
            .chunks(MAILBOX)
            .flat_map(|mailbox| mailbox.iter().take(PAYLOAD));
        // The log leaves out the mailbox of a command of a few dozen bytes.
        let bytes = dump[inline..][..16]
            .iter()
            .chain(payloads)
            .copied()
            .chain(std::iter::repeat(0));
        Vec::from_iter(bytes.take(word(dump, length)))
    };
    let dumps = Vec::from_iter(dumps);
    let exchanges = dumps.as_chunks().0.iter();
    exchanges
        .map(|[input, output]| (join(input, 0x10, 0x04), join(output, 0x20, 0x38)))
        .collect()
}

fn read(path: &Path) -> Recording {
    let text = read_to_string(flate2::read::GzDecoder::new(File::open(path).unwrap())).unwrap();
    Recording::new(parse(&text))
}

/// The built-in profile was written from the same recording, with none of this code.
pub fn its_replies_give_the_built_in_profile(path: &Path) {
    let (written, built_in) = (
        read(path).profile(0x1015),
        Profile::load("connectx4").unwrap(),
    );
    assert_eq!(written.fw_ver(), built_in.fw_ver());
    let differing = (built_in.figures()).filter(|&it| written.get(it) != built_in.get(it));
    let differing = Vec::from_iter(differing.map(|figure| (figure.name(), written.get(figure))));
    // The built-in profile has the most that the card allows, and ours what Linux had enabled.
    assert_eq!(differing, [("log_max_qp", Some(17))]);
}

pub fn the_recorded_replies_bring_the_driver_up(path: &Path) {
    let recording = read(path);
    let card = recording.card(0x1015);
    let nic = block_on(Mlx5::open(
        card.clone(),
        bluebell_sim::memory(64 * MIB).unwrap(),
    ))
    .unwrap();
    assert_eq!(nic.limits(), Limits::Mlx5(Mlx5Limits::CONNECTX4));
    assert_eq!(nic.firmware().to_string(), "14.12.1220");

    let mut sent = recording.judge(&card).sent;
    sent.retain(|sent| !is_early_roce_query(&sent.command));
    let count = |opcode| {
        let place = sent.iter().position(|sent| sent.command.opcode == opcode);
        place.unwrap() + 1
    };
    let answered = Vec::from_iter(sent[..count(CREATE_EQ)].iter().map(|sent| {
        let never = || panic!("Linux never asked {:02x?}", &sent.command.input[..16]);
        (&sent.command, sent.record.unwrap_or_else(never))
    }));
    assert!(answered.is_sorted_by_key(|(_, at)| at), "in Linux's order");

    let mut pages = HashSet::new();
    for (ours, at) in &answered[..count(INIT_HCA)] {
        let mut theirs = recording.command(*at).input.clone();
        assert_eq!(ours.input.len(), theirs.len(), "{:#x}", ours.opcode);
        match ours.opcode {
            MANAGE_PAGES => pages.extend(
                ours.input[16..]
                    .as_chunks()
                    .0
                    .iter()
                    .map(|page| u64::from_be_bytes(*page)),
            ),
            opcode => {
                if opcode == SET_HCA_CAP {
                    // Linux raises `log_max_qp` from the card's 14 to 17, and we leave it.
                    theirs[0x23] = 14;
                }
                assert_eq!(ours.input, theirs, "{opcode:#x}");
            }
        }
    }
    assert_eq!(pages.len(), 6 + 12868);
    assert!(pages.iter().all(|page| page % 4096 == 0));
}
