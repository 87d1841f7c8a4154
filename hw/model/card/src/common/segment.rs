//! The opcodes and segments that descriptors are made of.

use super::field::{check_reserved, layouts};
use crate::transport::{Operation, Region, Segment, Segments};
use crate::usage::Setting;
use crate::violation::{Violation, require, violation};
use crate::wire::AtomicEth;

pub(crate) const SEGMENT_LEN: usize = 16;
pub(crate) const INLINE_HEADER: usize = 4;
pub(crate) const SEND_INVAL: u8 = 0x01;
pub(crate) const RDMA_READ: u8 = 0x10;

const MAX_READ_SEGMENTS: usize = 30;
/// This key ends a receive's scatter list early.
const END_OF_LIST: u32 = 0x100;

layouts! {
    raddr { RADDR 0x0 64, RKEY 0x40 32, }
    atomic { SWAP_ADD 0x0 64, COMPARE 0x40 64, }
    data { INLINE 0x0 1, BYTE_COUNT 0x1 31, LKEY 0x20 32, ADDR 0x40 64, }
    /// What starts an entry of a shared receive queue.
    srq_next { NEXT_WQE_INDEX 0x10 16, }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Form {
    Nop,
    /// It changes a memory key.
    Local,
    Send,
    Write,
    Read,
    CompareSwap,
    FetchAdd,
}

impl Form {
    /// Checks the data segments of a request.
    pub(crate) fn check(self, name: &str, segments: &Segments) -> Result<(), Violation> {
        let in_memory = inline_use(segments).is_none();
        let count = segments.0.len();
        match self {
            Self::Read => {
                require!(
                    in_memory && count <= MAX_READ_SEGMENTS,
                    BadDescriptor,
                    "{name} takes at most {MAX_READ_SEGMENTS} SGEs and no inline data; it has {count}"
                );
            }
            Self::CompareSwap | Self::FetchAdd => {
                let one_word = in_memory && count == 1 && segments.len() == 8;
                require!(one_word, BadDescriptor, "{name} takes one SGE of 8 bytes");
            }
            Self::Nop | Self::Local | Self::Send | Self::Write => {}
        }
        Ok(())
    }
}

/// An opcode's name, number and form, and whether it carries immediate data.
pub(crate) type Opcode = (&'static str, u8, Form, bool);

const OPCODES: &[Opcode] = &[
    ("NOP", 0x00, Form::Nop, false),
    ("SEND_INVAL", SEND_INVAL, Form::Send, false),
    ("RDMA_WRITE", 0x08, Form::Write, false),
    ("RDMA_WRITE_IMM", 0x09, Form::Write, true),
    ("SEND", 0x0a, Form::Send, false),
    ("SEND_IMM", 0x0b, Form::Send, true),
    ("RDMA_READ", RDMA_READ, Form::Read, false),
    ("ATOMIC_CS", 0x11, Form::CompareSwap, false),
    ("ATOMIC_FA", 0x12, Form::FetchAdd, false),
];

/// Looks among the opcodes that both families have, and then among the family's `own`.
pub(crate) fn opcode(number: u8, own: &[Opcode]) -> Result<Opcode, Violation> {
    let known = OPCODES.iter().chain(own).find(|known| known.1 == number);
    (known.copied()).ok_or_else(|| violation!(Unimplemented, "opcode {number:#04x}"))
}

/// What inline data counts as in the record of usage, if there is any.
pub(crate) fn inline_use(segments: &Segments) -> Option<Setting> {
    let inline = |segment: &Segment| matches!(segment, Segment::Inline(_));
    segments
        .0
        .iter()
        .any(inline)
        .then(|| Setting::flag("data.inline"))
}

pub(crate) fn take<'a>(descriptor: &mut &'a [u8], len: usize) -> Result<&'a [u8], Violation> {
    let segment = descriptor.split_off(..len);
    segment.ok_or_else(|| violation!(BadDescriptor, "ds ends it inside a segment of {len} bytes"))
}

pub(crate) fn remote(form: Form, descriptor: &mut &[u8]) -> Result<Operation, Violation> {
    let target = take(descriptor, SEGMENT_LEN)?;
    check_reserved(target, &[(0, raddr::FIELDS)])?;
    let (address, rkey) = (raddr::RADDR.get64(target), raddr::RKEY.get(target));
    let mut operands = || {
        take(descriptor, SEGMENT_LEN).map(|operands| AtomicEth {
            address,
            rkey,
            swap_add: atomic::SWAP_ADD.get64(operands),
            compare: atomic::COMPARE.get64(operands),
        })
    };
    Ok(match form {
        Form::Read => Operation::Read { address, rkey },
        Form::CompareSwap => Operation::CompareSwap(operands()?),
        Form::FetchAdd => Operation::FetchAdd(AtomicEth {
            compare: 0,
            ..operands()?
        }),
        Form::Nop | Form::Local | Form::Send | Form::Write => Operation::Write { address, rkey },
    })
}

pub(crate) fn gather_list(mut rest: &[u8]) -> Result<Segments, Violation> {
    let mut segments = Vec::new();
    while !rest.is_empty() {
        segments.push(if data::INLINE.flag(rest) {
            let end = INLINE_HEADER + data::BYTE_COUNT.get(rest) as usize;
            let padded = take(&mut rest, end.next_multiple_of(SEGMENT_LEN))?;
            Segment::Inline(padded[INLINE_HEADER..end].to_vec())
        } else {
            pointer(take(&mut rest, SEGMENT_LEN)?)
        });
    }
    Ok(Segments(segments))
}

fn pointer(segment: &[u8]) -> Segment {
    Segment::Memory(Region {
        key: data::LKEY.get(segment),
        address: data::ADDR.get64(segment),
        len: match data::BYTE_COUNT.get64(segment) {
            0 => 1 << 31,
            len => len,
        },
    })
}

pub(crate) fn scatter_list(descriptor: &[u8]) -> Segments {
    let segments = descriptor.chunks_exact(SEGMENT_LEN);
    let used = segments.take_while(|segment| data::LKEY.get(segment) != END_OF_LIST);
    Segments(used.map(pointer).collect())
}
