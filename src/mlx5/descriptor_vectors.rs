//! The encoders against the bytes that rdma-core writes for the same requests.

use std::collections::HashMap;
use std::ptr::NonNull;
use std::string::String;
use std::sync::Mutex;
use std::vec::Vec;
use std::{format, vec};

use super::recv::RecvRing;
use super::send::{AddressVector, SendRing};
use crate::platform::Registers;
use crate::sizing::{self, Limits, Mlx5Limits, Request, Transport};
use crate::verbs::backend::{LocalKey, Payload, RecvRing as _, Segment, SendRing as _};
use crate::verbs::counter::{Counter, Mask};
use crate::verbs::work::{Control, Opcode, flag};
use crate::{PairNumber, Remote, RemoteKey};

const CARD: Limits = Limits::Mlx5(Mlx5Limits::CONNECTX4);
/// The key of each row's first segment, which here comes from the queue.
const STATIC_KEY: LocalKey = LocalKey(0xab_cd00);
const UNTOUCHED: u8 = 0xa5;

#[derive(Default)]
struct Doorbells(Mutex<Vec<(usize, [u8; 8])>>);

// SAFETY: there is no card.
unsafe impl Registers for Doorbells {
    unsafe fn read32(&self, _: usize) -> u32 {
        panic!("a post reads no register");
    }

    unsafe fn write32(&self, _: usize, _: u32) {
        panic!("a doorbell is one write of 8 bytes");
    }

    unsafe fn write64(&self, offset: usize, value: u64) {
        self.0.lock().unwrap().push((offset, value.to_ne_bytes()));
    }
}

fn number(hex: &str) -> u64 {
    u64::from_str_radix(hex, 16).unwrap()
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[derive(Debug)]
struct Row(HashMap<&'static str, &'static str>);

fn rows(receives: bool) -> Vec<Row> {
    let table = include_str!("../../tests/vectors/wqe-mlx5.tsv");
    let mut lines = table.lines().filter(|line| !line.starts_with('#'));
    let header = lines.next().unwrap();
    lines
        .map(|line| Row(header.split('\t').zip(line.split('\t')).collect()))
        .filter(|row| (row.0["opcode"] == "RECV") == receives)
        .collect()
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

    fn entries(&self) -> u32 {
        self.0["ring"].strip_suffix("x64").unwrap().parse().unwrap()
    }

    fn counter(&self) -> Counter {
        Counter::ZERO.plus(self.0["index"].parse().unwrap())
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

    fn control(&self) -> Control<'static> {
        let get = |name| self.argument(name).unwrap_or(0);
        let named = [
            ("signalled", flag::SIGNALLED),
            ("fence", flag::FENCED),
            ("solicited", flag::SOLICITED),
        ];
        let flags = named
            .iter()
            .filter(|(name, _)| self.0["flags"].contains(name))
            .map(|(_, bit)| bit);
        Control {
            opcode: match self.0["opcode"] {
                "SEND" | "SEND_WITH_IMM" => Opcode::Send,
                "WRITE" | "WRITE_WITH_IMM" => Opcode::Write,
                "READ" => Opcode::Read,
                "CMP_SWAP" => Opcode::CompareSwap,
                "FETCH_ADD" => Opcode::FetchAdd,
                other => panic!("unknown opcode {other}"),
            },
            flags: flags.sum::<u8>() | self.argument("imm").map_or(0, |_| flag::IMMEDIATE),
            immediate: get("imm") as u32,
            remote: Remote {
                address: get("raddr"),
                key: RemoteKey(get("rkey") as u32),
            },
            swap_or_add: get("swap") | get("add"),
            compare: get("compare"),
            destination: None,
        }
    }

    /// rdma-core wrote it for InfiniBand, so it is taken as given.
    fn address_vector(&self) -> AddressVector {
        let word = |index: usize| number(&self.0["wqe"][32 + 16 * index..][..16]).to_be();
        [0, 2, 4].map(|index| [word(index), word(index + 1)])
    }

    /// `memory` is the ring, and then a guard of the same size.
    fn expect(&self, memory: &[u64], record: u32) {
        let bytes: Vec<u8> = memory.iter().flat_map(|word| word.to_ne_bytes()).collect();
        let (mut ring, guard) = (bytes[..bytes.len() / 2].to_vec(), &bytes[bytes.len() / 2..]);
        ring.rotate_left((u32::from(self.counter().low_bits()) % self.entries()) as usize * 64);
        let expected = self.0["wqe"];
        let (descriptor, rest) = ring.split_at(expected.len() / 2);

        let masked = |(ours, theirs)| if theirs == '.' { '.' } else { ours };
        let ours: String = hex(descriptor)
            .chars()
            .zip(expected.chars())
            .map(masked)
            .collect();
        assert_eq!(ours, expected, "{self:?}");
        assert!(
            rest.iter().chain(guard).all(|&byte| byte == UNTOUCHED),
            "{self:?}"
        );
        assert_eq!(hex(&record.to_ne_bytes()), self.0["record"], "{self:?}");
    }

    fn memory(&self) -> Vec<u64> {
        vec![u64::from_ne_bytes([UNTOUCHED; 8]); 2 * 8 * self.entries() as usize]
    }
}

#[test]
fn sends_match_rdma_core() {
    let rows = rows(false);
    assert_eq!(rows.len(), 81);
    for row in rows {
        let (mut memory, mut record, doorbells) = (row.memory(), 0u32, Doorbells::default());
        let shape = sizing::send_ring(CARD, Transport::Rc, Request::new().depth(row.entries()));
        let pair = PairNumber::new(number(row.0["qpn"]) as u32);
        let start = NonNull::from(&mut memory[..]).cast();
        let ring = SendRing::new(
            start,
            NonNull::from(&mut record),
            &shape.unwrap(),
            pair,
            STATIC_KEY,
            false,
        );

        let inline = row.0["data"]
            .strip_prefix("inline=")
            .map(|len| len.parse().unwrap());
        let (inline, segments) = (
            inline.map(|len: u8| Vec::from_iter(1..=len)),
            row.segments(),
        );
        let payload = inline
            .as_deref()
            .map_or(Payload::Segments(&segments), Payload::Inline);
        let (control, at) = (
            row.control(),
            row.counter().position(Mask::new(row.entries())),
        );
        // SAFETY: the ring is ours, and empty.
        unsafe {
            let (last, entries) = if row.0["qp"] == "UD" {
                let address = Some(row.address_vector());
                (
                    ring.encode(at, &control, address, payload),
                    row.0["wqe"].len().div_ceil(128) as u32,
                )
            } else {
                (
                    ring.write(at, &control, payload),
                    ring.measure(&control, payload).1,
                )
            };
            ring.announce(&doorbells, at.counter.plus(entries), last);
        }

        row.expect(&memory, record);
        // rdma-core alternates between two BlueFlame buffers, and copies short descriptors whole.
        let rung = doorbells.0.into_inner().unwrap();
        let rung = Vec::from_iter(rung.iter().map(|(offset, bytes)| (*offset, hex(bytes))));
        assert_eq!(rung, [(0x800, row.0["doorbell"][4..20].into())], "{row:?}");
    }
}

#[test]
fn receives_match_rdma_core() {
    let rows = rows(true);
    assert_eq!(rows.len(), 5);
    for row in rows {
        let (mut memory, mut record, doorbells) = (row.memory(), 0u32, Doorbells::default());
        let shape = sizing::recv_ring(CARD, Request::new().recv_depth(row.entries()).recv_sge(4));
        let start = NonNull::from(&mut memory[..]).cast();
        let ring = RecvRing::new(
            start,
            NonNull::from(&mut record),
            &shape.unwrap(),
            STATIC_KEY,
        );
        // SAFETY: the ring is ours, and empty.
        unsafe {
            ring.write(
                row.counter().position(Mask::new(row.entries())),
                &row.segments(),
            );
            ring.announce(&doorbells, row.counter().plus(1));
        }
        row.expect(&memory, record);
        assert!(doorbells.0.into_inner().unwrap().is_empty());
    }
}
