//! The tables of what rdma-core writes for a list of requests, for both families' tests.

#![expect(unsafe_code, reason = "the rings are the test's own")]

use std::collections::HashMap;
use std::ptr::NonNull;
use std::string::String;
use std::sync::{Arc, Mutex};
use std::vec::Vec;
use std::{format, vec};

use super::descriptor::AddressVector;
use super::recv::RecvRing;
use crate::platform::Registers;
use crate::sizing::{self};
use crate::sizing::{Limits, Request};
use crate::verbs::backend::{
    BlueFlame, DoorbellPage, Mask, Position, RecvRing as _, RingCounter, blueflame_buffer_bytes,
};
use crate::verbs::types::{
    Flags, LocalKey, Operation, PairNumber, Payload, RemoteKey, Segment, WorkHeader,
};

/// The key of each row's first segment, which here comes from the queue.
pub(crate) const STATIC_KEY: LocalKey = LocalKey(0xab_cd00);
const UNTOUCHED: u8 = 0xa5;

#[derive(Clone, Default)]
pub(crate) struct Doorbells(Arc<Mutex<Vec<(usize, String)>>>);

impl Doorbells {
    /// Each write's offset, and its bytes in hex.
    pub(crate) fn rung(self) -> Vec<(usize, String)> {
        self.0.lock().unwrap().clone()
    }
}

// SAFETY: there is no card.
unsafe impl Registers for Doorbells {
    unsafe fn read32(&self, _: usize) -> u32 {
        panic!("a post reads no register");
    }

    unsafe fn write32(&self, offset: usize, value: u32) {
        self.0
            .lock()
            .unwrap()
            .push((offset, hex(&value.to_ne_bytes())));
    }

    unsafe fn write64(&self, offset: usize, value: u64) {
        self.0
            .lock()
            .unwrap()
            .push((offset, hex(&value.to_ne_bytes())));
    }
}

fn number(hex: &str) -> u64 {
    u64::from_str_radix(hex, 16).unwrap()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[derive(Debug)]
pub(crate) struct Row(pub(crate) HashMap<&'static str, &'static str>);

pub(crate) fn rows(table: &'static str, receives: bool) -> Vec<Row> {
    let mut lines = table.lines().filter(|line| !line.starts_with('#'));
    let header = lines.next().unwrap();
    lines
        .map(|line| Row(header.split('\t').zip(line.split('\t')).collect()))
        .filter(|row| (row.0["opcode"] == "RECV") == receives)
        .collect()
}

/// The sends, with each that has immediate data on an RC pair made a SEND with invalidate.
///
/// The tables record none. rdma-core's source gives it opcode 1, and the key in that data's place.
pub(crate) fn invalidating_rows(table: &'static str) -> Vec<Row> {
    let (mut rows, mut changed) = (rows(table, false), 0);
    for Row(row) in &mut rows {
        if (row["qp"], row["opcode"]) == ("RC", "SEND_WITH_IMM") {
            let start = &row["wqe"][..8];
            let with_opcode = format!("{}01", &start[..6]);
            for column in ["wqe", "doorbell"] {
                row.insert(column, row[column].replacen(start, &with_opcode, 1).leak());
            }
            row.insert("opcode", "SEND_WITH_INV");
            changed += 1;
        }
    }
    assert!(changed > 0);
    rows
}

impl Row {
    fn argument(&self, name: &str) -> Option<u64> {
        let mut pairs = self.0["args"]
            .split(',')
            .filter_map(|pair| pair.split_once('='));
        pairs
            .find(|(key, _)| *key == name)
            .map(|(_, value)| number(value))
    }

    pub(crate) fn entries(&self) -> u32 {
        self.0["ring"].split_once('x').unwrap().0.parse().unwrap()
    }

    pub(crate) fn counter(&self) -> RingCounter {
        RingCounter::ZERO.plus(self.0["index"].parse().unwrap())
    }

    fn segments(&self) -> Vec<Segment> {
        let parse = |text: &str| match text.split(':').map(number).collect::<Vec<_>>()[..] {
            [address, len, key] => {
                let key = Some(LocalKey(key as u32)).filter(|&key| key != STATIC_KEY);
                Segment {
                    address,
                    len: len as u32,
                    key,
                }
            }
            _ => panic!("malformed segment {text}"),
        };
        self.0["data"]
            .split(',')
            .filter(|text| text.contains(':'))
            .map(parse)
            .collect()
    }

    pub(crate) fn work(&self) -> WorkHeader<'static> {
        let get = |name| self.argument(name).unwrap_or(0);
        let has_flag = |name| self.0["flags"].contains(name);
        let named = [
            (has_flag("signalled"), Flags::SIGNALLED),
            (has_flag("fence"), Flags::FENCED),
            (has_flag("solicited"), Flags::SOLICITED),
            (self.0["opcode"].ends_with("_IMM"), Flags::IMMEDIATE),
            (self.0["opcode"].ends_with("_INV"), Flags::INVALIDATE),
        ];
        WorkHeader {
            operation: match self.0["opcode"] {
                "SEND" | "SEND_WITH_IMM" | "SEND_WITH_INV" => Operation::Send,
                "WRITE" | "WRITE_WITH_IMM" => Operation::Write,
                "READ" => Operation::Read,
                "CMP_SWAP" => Operation::CompareSwap,
                "FETCH_ADD" => Operation::FetchAdd,
                other => panic!("unknown opcode {other}"),
            },
            flags: (named.into_iter().filter(|&(is_set, _)| is_set))
                .fold(Flags::NONE, |all, (_, flag)| all.with(flag)),
            immediate: get("imm") as u32,
            remote_address: get("raddr"),
            remote_key: RemoteKey(get("rkey") as u32),
            swap_or_add: get("swap") | get("add"),
            compare: get("compare"),
            destination: None,
        }
    }

    /// rdma-core wrote it for InfiniBand, so it is taken as given.
    pub(crate) fn address_vector(&self) -> Option<AddressVector> {
        let word = |index: usize| {
            number(&self.0["wqe"][32 + 16 * index..][..16].replace('.', "0")).to_be()
        };
        (self.0["qp"] == "UD").then(|| [0, 2, 4].map(|index| [word(index), word(index + 1)]))
    }

    pub(crate) fn pair(&self) -> PairNumber {
        PairNumber::new(number(self.0["qpn"]) as u32)
    }

    pub(crate) fn lap(&self) -> RingCounter {
        self.counter().lap(Mask::new(self.entries()))
    }

    pub(crate) fn position(&self) -> Position {
        self.counter().position(Mask::new(self.entries()))
    }

    pub(crate) fn with_payload<T>(&self, post: impl FnOnce(Payload<'_>) -> T) -> T {
        match self.0["data"].strip_prefix("inline=") {
            Some(len) => post(Payload::Inline(&Vec::from_iter(1..=len.parse().unwrap()))),
            None => post(Payload::Segments(&self.segments())),
        }
    }

    /// Compares a descriptor, but for the bytes that rdma-core leaves undefined and `ignored`.
    pub(crate) fn expect_descriptor(&self, descriptor: &[u8], ignored: &[usize]) {
        let expected = self.0["wqe"];
        let pairs = hex(descriptor)
            .into_bytes()
            .into_iter()
            .zip(expected.bytes());
        let masked = pairs.enumerate().map(|(at, (ours, theirs))| {
            let is_ignored = theirs == b'.' || ignored.contains(&(at / 2));
            char::from(if is_ignored { theirs } else { ours })
        });
        assert_eq!(String::from_iter(masked), expected, "{self:?}");
    }

    /// `memory` is a ring of 64-byte entries, and then a guard of the same size.
    pub(crate) fn expect(&self, memory: &[u64], record: u32) {
        let bytes = bytes_of(memory);
        let (mut ring, guard) = (bytes[..bytes.len() / 2].to_vec(), &bytes[bytes.len() / 2..]);
        ring.rotate_left((u32::from(self.counter().low_bits()) % self.entries()) as usize * 64);
        let (descriptor, rest) = ring.split_at(self.0["wqe"].len() / 2);
        self.expect_descriptor(descriptor, &[]);
        assert!(
            rest.iter().chain(guard).all(|&byte| byte == UNTOUCHED),
            "{self:?}"
        );
        assert_eq!(hex(&record.to_ne_bytes()), self.0["record"], "{self:?}");
    }

    pub(crate) fn memory(&self) -> Vec<u64> {
        vec![u64::from_ne_bytes([UNTOUCHED; 8]); 2 * 8 * self.entries() as usize]
    }
}

pub(crate) fn bytes_of(memory: &[u64]) -> Vec<u8> {
    memory.iter().flat_map(|word| word.to_ne_bytes()).collect()
}

pub(crate) fn expect_receives(table: &'static str, card: Limits) {
    let rows = rows(table, true);
    assert_eq!(rows.len(), 5);
    for row in rows {
        let (mut memory, mut record, doorbells) = (row.memory(), 0u32, Doorbells::default());
        let shape = sizing::recv_ring(card, Request::new().recv_depth(row.entries()).recv_sge(4));
        let start = NonNull::from(&mut memory[..]).cast();
        let ring = RecvRing::new(
            start,
            NonNull::from(&mut record),
            &shape.unwrap(),
            STATIC_KEY,
        );
        // SAFETY: the ring is ours, and empty.
        unsafe {
            ring.write(row.position(), &row.segments());
            ring.update_record(&doorbells, row.counter().plus(1));
        }
        row.expect(&memory, record);
        assert!(doorbells.rung().is_empty());
    }
}

#[test]
fn the_two_blueflame_buffers_take_turns() {
    let (bytes, written) = (blueflame_buffer_bytes(1, 9).unwrap(), Doorbells::default());
    let mut register = BlueFlame::new(DoorbellPage(1), written.clone(), 0x800, bytes);
    for words in [2, 1, 1] {
        // SAFETY: nothing is behind these registers.
        unsafe { register.write(0..words) };
    }
    assert_eq!(
        [48, 256, 257].map(|bytes| register.words_for(bytes)),
        [Some(8), Some(32), None]
    );
    let offsets = written.rung().into_iter().map(|(offset, _)| offset);
    assert!(offsets.eq([0x800, 0x808, 0x900, 0x800]));
}
