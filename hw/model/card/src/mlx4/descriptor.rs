//! Decoding send descriptors.

use super::Resources;
use super::layout::{av, av_tag, ctrl, fmr, local_inval, path, qpc};
use super::port::PathFields;
use super::qp::{self, Qp};
use super::raw;
use super::send_ring::{CHUNK, Fetched};
use crate::common::field::{Field, check_reserved, names_set};
use crate::common::segment::{
    Form, INLINE_HEADER, Opcode, SEGMENT_LEN, SEND_INVAL, data, gather_list, inline_use, opcode,
    remote, take,
};
use crate::transport::{Datagram, Operation, Request, Segment, Segments, SendInfo};
use crate::usage::Setting;
use crate::violation::{Violation, require, violation};
use crate::wire::{Route, Service};

pub(super) const LSO: u8 = 0x0e;
pub(super) const FMR: u8 = 0x19;
const OWN_OPCODES: &[Opcode] = &[
    ("LSO", LSO, Form::Send, false),
    ("FMR", FMR, Form::Local, false),
    ("LOCAL_INVAL", 0x1b, Form::Local, false),
];

const DATAGRAM_LEN: usize = 48;
const FMR_LEN: usize = 48;
const LOCAL_INVAL_LEN: usize = 32;
const CQ_UPDATE: u32 = 3;
/// The first firmware that knows the no-error-completion bit.
const NEC_SINCE: (u16, u16, u16) = (2, 2, 232);

const AV: PathFields = PathFields {
    gid_index: av::GID_INDEX,
    dmac: av::MAC,
    dgid: av::DGID,
    tclass: av::TCLASS,
    flow_label: av::FLOW_LABEL,
    hop_limit: av::HOP_LIMIT,
};

/// A request that fails when its turn comes.
pub(super) fn malformed(fetched: &Fetched) -> Request {
    let control = &fetched.bytes;
    let info = SendInfo {
        index: fetched.index,
        slots: fetched.slots,
        opcode: ctrl::OPCODE.get(control) as u8,
        signalled: ctrl::C.get(control) == CQ_UPDATE,
        silent: ctrl::NEC.flag(control),
    };
    Request::malformed(info, ctrl::FENCE.flag(control), ctrl::SE.flag(control))
}

/// Fills in a [`malformed`] request, if its descriptor is well formed. Returns the descriptor's
/// name, and the fields that it sets.
pub(super) fn decode(
    request: &mut Request,
    whole: &[u8],
    qp: &Qp,
    resources: &Resources,
) -> Result<(&'static str, Vec<Setting>), Violation> {
    let (mut rest, context) = (whole, &qp.queues.context);
    let (control, service) = (
        take(&mut rest, SEGMENT_LEN)?,
        qp.transport.attributes.service,
    );
    check_control(control, resources)?;
    let (name, opcode, form, has_immediate) = opcode(request.info.opcode, OWN_OPCODES)?;
    let mut set = Vec::from_iter(names_set(control, ctrl::FIELDS));
    let foreign = || violation!(BadDescriptor, "{} has no {name}", qp::type_name(context));
    let mut fixed = |rest: &mut &[u8], len, fields: &[Field]| {
        let segment = take(rest, len)?;
        set.extend(names_set(segment, fields));
        Ok::<_, Violation>(segment.to_vec())
    };
    let (operation, prefix) = match (form, service) {
        (Form::Nop, _) => {
            if service == Service::Ud && !qp::is_mlx(context) {
                check_vector(&fixed(&mut rest, DATAGRAM_LEN, av::FIELDS)?, context)?;
            }
            let padded = rest.is_empty() || data::INLINE.flag(rest);
            require!(
                padded,
                BadDescriptor,
                "a NOP is padded with an inline segment"
            );
            request.operation = Operation::Nop;
            return Ok((name, set));
        }
        _ if qp::is_mlx(context) => {
            let header = raw::send::header(opcode, &mut rest)?.ok_or_else(foreign)?;
            (Operation::Local, Some([control, header].concat()))
        }
        _ if opcode == LSO => return Err(foreign()),
        (Form::Local, Service::Rc | Service::Uc) => {
            let allowed = opcode != FMR || qpc::FRE.flag(context);
            require!(allowed, BadDescriptor, "FMR needs a QP with fre");
            let (len, fields) = match opcode {
                FMR => (FMR_LEN, fmr::FIELDS),
                _ => (LOCAL_INVAL_LEN, local_inval::FIELDS),
            };
            check_reserved(&fixed(&mut rest, len, fields)?, &[(0, fields)])?;
            (Operation::Local, Some(whole.to_vec()))
        }
        (_, Service::Uc | Service::Ud) if opcode == SEND_INVAL => return Err(foreign()),
        (Form::Send, Service::Ud) => {
            let vector = fixed(&mut rest, DATAGRAM_LEN, av::FIELDS)?;
            (datagram(&vector, context, resources)?, None)
        }
        (Form::Send, _) => (Operation::Send, None),
        (Form::Write, Service::Uc) | (_, Service::Rc) => (remote(form, &mut rest)?, None),
        _ => return Err(foreign()),
    };
    let mut segments = data_segments(rest, whole.len() - rest.len())?;
    form.check(name, &segments)?;
    let (count, most) = (
        segments.0.len(),
        resources.figure(crate::profile::Figure::MaxSqSg),
    );
    let fits = inline_use(&segments).is_some() || count <= most as usize;
    require!(fits, OverLimit, "it has {count} SGEs, over {most}");
    set.extend(inline_use(&segments));
    segments.0.splice(..0, prefix.map(Segment::Inline));
    (request.operation, request.segments) = (operation, segments);
    request.immediate = has_immediate.then(|| ctrl::IMM.get(control));
    request.invalidate = (opcode == SEND_INVAL).then(|| ctrl::IMM.get(control));
    Ok((name, set))
}

fn check_control(control: &[u8], resources: &Resources) -> Result<(), Violation> {
    check_reserved(control, &[(0, ctrl::FIELDS)])?;
    ctrl::C.checked(control, "0 or 3", |c| matches!(c, 0 | CQ_UPDATE))?;
    let version = resources.profile.fw_ver();
    require!(
        !ctrl::NEC.flag(control) || (version.major, version.minor, version.subminor) >= NEC_SINCE,
        ReservedBit,
        "firmware {version} has no nec bit"
    );
    Ok(())
}

/// The data that starts `offset` bytes into a descriptor. An empty inline segment stands for an SGE
/// of no bytes, and is left out.
fn data_segments(bytes: &[u8], mut offset: usize) -> Result<Segments, Violation> {
    let mut segments = gather_list(bytes)?;
    for segment in &segments.0 {
        let len = match segment {
            Segment::Inline(data) => INLINE_HEADER + data.len(),
            Segment::Memory(_) => SEGMENT_LEN,
        };
        require!(
            offset % CHUNK + len <= CHUNK,
            BadDescriptor,
            "the inline segment at byte {offset} crosses a 64-byte line"
        );
        offset += len.next_multiple_of(SEGMENT_LEN);
    }
    (segments.0).retain(|segment| !matches!(segment, Segment::Inline(data) if data.is_empty()));
    Ok(segments)
}

fn check_vector(vector: &[u8], context: &[u8]) -> Result<(), Violation> {
    let own_port = u32::from(qp::port(context).number());
    av::PORT.checked(vector, "the QP's own", |port| port == own_port)?;
    (av::PD.checked(vector, "the QP's own", |pd| pd == qpc::PD.get(context))).map(drop)
}

fn datagram(vector: &[u8], context: &[u8], resources: &Resources) -> Result<Operation, Violation> {
    check_vector(vector, context)?;
    let route =
        resources.addresses[qp::port(context)].route(&AV, vector, path::SMAC_INDEX.get(context))?;
    let (tagged, qpn) = (av::VLAN_PRESENT.flag(vector), av::DQPN.get(vector));
    Ok(Operation::SendTo(Datagram {
        route: Route {
            vlan: tagged.then(|| av_tag::VLAN_ID.get(vector) as u16),
            priority: av_tag::PRIORITY.get(vector) as u8,
            source_port: 0xc000 | (qpn ^ qpc::LOCAL_QPN.get(context)) as u16,
            ..route
        },
        qpn,
        qkey: av::QKEY.get(vector),
    }))
}
