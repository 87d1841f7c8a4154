//! Decoding send and receive descriptors.

use super::field::{check_reserved, names_set};
use super::layout::{atomic, av, ctrl, data, qpc, raddr};
use super::linux::umr;
use super::qp::{self, REG_UMR};
use super::vport::{PathFields, Vport};
use crate::Violation;
use crate::transport::{Datagram, Operation, Region, Request, Segment, Segments, Ticket};
use crate::violation::{require, violation};
use crate::wire::{AtomicEth, Service};

pub(super) const SEGMENT_LEN: usize = 16;
pub(super) const RDMA_READ: u8 = 0x10;

const SEND_INVAL: u8 = 0x01;
const AV_LEN: usize = 48;
const MAX_READ_SEGMENTS: usize = 30;
/// This key ends a receive's scatter list early.
const END_OF_LIST: u32 = 0x100;
/// `ce` from here up asks for a CQE on success too.
pub(super) const CQ_UPDATE: u32 = 2;
/// `fm` from here up waits for earlier READs and atomics.
const FENCE: u32 = 2;

const AV: PathFields = PathFields {
    src_addr_index: av::SRC_ADDR_INDEX,
    rmac: av::RMAC,
    rgid: av::RGID,
    eth_prio: av::ETH_PRIO,
    flow_label: av::FLOW_LABEL,
    hop_limit: av::HOP_LIMIT,
    udp_sport: av::UDP_SPORT,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Nop,
    Umr,
    Send,
    Write,
    Read,
    CompareSwap,
    FetchAdd,
}

/// Each opcode's name, number and form, and whether it carries immediate data.
const OPCODES: &[(&str, u8, Form, bool)] = &[
    ("NOP", 0x00, Form::Nop, false),
    ("SEND_INVAL", SEND_INVAL, Form::Send, false),
    ("RDMA_WRITE", 0x08, Form::Write, false),
    ("RDMA_WRITE_IMM", 0x09, Form::Write, true),
    ("SEND", 0x0a, Form::Send, false),
    ("SEND_IMM", 0x0b, Form::Send, true),
    ("RDMA_READ", RDMA_READ, Form::Read, false),
    ("ATOMIC_CS", 0x11, Form::CompareSwap, false),
    ("ATOMIC_FA", 0x12, Form::FetchAdd, false),
    ("UMR", 0x25, Form::Umr, false),
];

/// A request that fails when its turn comes.
pub(super) fn malformed(descriptor: &[u8], index: u16, slots: u16) -> Request {
    let ticket = Ticket {
        index,
        slots,
        opcode: ctrl::OPCODE.get(descriptor) as u8,
        signalled: ctrl::CE.get(descriptor) >= CQ_UPDATE,
    };
    Request {
        ticket,
        operation: Operation::Malformed,
        segments: Segments::default(),
        immediate: None,
        invalidate: None,
        fence: ctrl::FM.get(descriptor) >= FENCE,
        solicited: ctrl::SE.flag(descriptor),
    }
}

/// Fills in a [`malformed`] request from its whole descriptor, if that is well formed.
pub(super) fn decode(
    request: &mut Request,
    whole: &[u8],
    context: &[u8],
    vport: &Vport,
) -> Result<(), Violation> {
    let (mut descriptor, service) = (whole, qp::service(context)?);
    let control = take(&mut descriptor, SEGMENT_LEN)?;
    check_reserved(control, &[(0, ctrl::FIELDS)])?;
    let opcode = request.ticket.opcode;
    let &(name, _, form, has_immediate) = (OPCODES.iter().find(|known| known.1 == opcode))
        .ok_or_else(|| violation!(Unimplemented, "opcode {opcode:#04x}"))?;
    let operation = match (form, service) {
        (Form::Nop, _) => {
            request.operation = Operation::Nop;
            return Ok(());
        }
        (Form::Umr, _) => {
            require!(
                qpc::FRE.flag(context),
                BadDescriptor,
                "UMR needs a QP with fre"
            );
            umr::check(whole)?;
            request.operation = Operation::Local;
            request.segments = Segments(vec![Segment::Inline(whole.to_vec())]);
            return Ok(());
        }
        _ if qpc::ST.get(context) == REG_UMR => {
            return Err(violation!(BadDescriptor, "a UMR QP has no {name}"));
        }
        (_, Service::Uc | Service::Ud) if opcode == SEND_INVAL => {
            return Err(violation!(BadDescriptor, "{service:?} has no {name}"));
        }
        (Form::Send, Service::Ud) => datagram(take(&mut descriptor, AV_LEN)?, vport)?,
        (Form::Send, _) => Operation::Send,
        (Form::Write, Service::Uc) | (_, Service::Rc) => remote(form, &mut descriptor)?,
        _ => return Err(violation!(BadDescriptor, "{service:?} has no {name}")),
    };
    let segments = gather_list(descriptor)?;
    let in_memory = (segments.0.iter()).all(|segment| matches!(segment, Segment::Memory(_)));
    let count = segments.0.len();
    match form {
        Form::Read => {
            require!(
                in_memory && count <= MAX_READ_SEGMENTS,
                BadDescriptor,
                "{name} takes at most {MAX_READ_SEGMENTS} SGEs and no inline data; it has {count}"
            );
        }
        Form::CompareSwap | Form::FetchAdd => {
            let one_word = in_memory && count == 1 && segments.len() == 8;
            require!(one_word, BadDescriptor, "{name} takes one SGE of 8 bytes");
        }
        Form::Nop | Form::Umr | Form::Send | Form::Write => {}
    }
    (request.operation, request.segments) = (operation, segments);
    request.immediate = has_immediate.then(|| ctrl::IMM.get(control));
    request.invalidate = (opcode == SEND_INVAL).then(|| ctrl::IMM.get(control));
    Ok(())
}

/// A decoded descriptor's name, and the fields that it sets.
pub(super) fn usage(request: &Request, descriptor: &[u8]) -> (&'static str, Vec<&'static str>) {
    let known = OPCODES
        .iter()
        .find(|known| known.1 == request.ticket.opcode);
    let mut set: Vec<_> = names_set(descriptor, ctrl::FIELDS).collect();
    if let Operation::SendTo(_) = request.operation {
        set.extend(names_set(&descriptor[SEGMENT_LEN..], av::FIELDS));
    }
    // Linux's headers give the field six bits, so a size that needs a seventh counts apart.
    set.extend((ctrl::DS.get(descriptor) == 0x40).then_some("ctrl.ds=0x40"));
    let inline = |segment: &Segment| matches!(segment, Segment::Inline(_));
    set.extend(
        request
            .segments
            .0
            .iter()
            .any(inline)
            .then_some("data.inline"),
    );
    (known.map_or("unknown", |known| known.0), set)
}

fn take<'a>(descriptor: &mut &'a [u8], len: usize) -> Result<&'a [u8], Violation> {
    let segment = descriptor.split_off(..len);
    segment.ok_or_else(|| violation!(BadDescriptor, "ds ends it inside a segment of {len} bytes"))
}

fn datagram(vector: &[u8], vport: &Vport) -> Result<Operation, Violation> {
    let extended = av::EXT.flag(vector);
    require!(
        extended,
        BadDescriptor,
        "RoCE needs the extended address vector"
    );
    Ok(Operation::SendTo(Datagram {
        route: vport.route(&AV, vector, av::TCLASS.get(vector))?,
        qpn: av::DQP.get(vector),
        qkey: av::QKEY.get(vector),
    }))
}

fn remote(form: Form, descriptor: &mut &[u8]) -> Result<Operation, Violation> {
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
        Form::Nop | Form::Umr | Form::Send | Form::Write => Operation::Write { address, rkey },
    })
}

pub(super) fn gather_list(mut rest: &[u8]) -> Result<Segments, Violation> {
    const INLINE_HEADER: usize = 4;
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

pub(super) fn scatter_list(descriptor: &[u8]) -> Segments {
    let segments = descriptor.chunks_exact(SEGMENT_LEN);
    let used = segments.take_while(|segment| data::LKEY.get(segment) != END_OF_LIST);
    Segments(used.map(pointer).collect())
}
