//! Decoding send and receive descriptors.

use super::layout::{av, ctrl, qpc};
use super::linux::umr;
use super::qp::{self, REG_UMR};
use super::vport::{PathFields, Vport};
use crate::common::field::{check_reserved, names_set};
use crate::common::segment::{
    Form, Opcode, SEGMENT_LEN, SEND_INVAL, gather_list, inline_use, opcode, remote, take,
};
use crate::transport::{Datagram, Operation, Request, Segment, Segments, SendInfo};
use crate::usage::Setting;
use crate::violation::{Violation, require, violation};
use crate::wire::Service;

const AV_LEN: usize = 48;
/// `ce` from here up asks for a CQE on success too.
pub(super) const CQ_UPDATE: u32 = 2;
/// `fm` from here up waits for earlier READs and atomics.
const FENCE: u32 = 2;

const AV: PathFields = PathFields {
    src_addr_index: av::SRC_ADDR_INDEX,
    rmac: av::RMAC,
    rgid: av::RGID,
    eth_prio: av::ETH_PRIO,
    tclass: av::TCLASS,
    flow_label: av::FLOW_LABEL,
    hop_limit: av::HOP_LIMIT,
    udp_sport: av::UDP_SPORT,
};

const UMR: Opcode = ("UMR", 0x25, Form::Local, false);

/// A request that fails when its turn comes.
pub(super) fn malformed(descriptor: &[u8], index: u16, slots: u16) -> Request {
    let info = SendInfo {
        index,
        slots,
        opcode: ctrl::OPCODE.get(descriptor) as u8,
        signalled: ctrl::CE.get(descriptor) >= CQ_UPDATE,
        silent: false,
    };
    let fence = ctrl::FM.get(descriptor) >= FENCE;
    Request::malformed(info, fence, ctrl::SE.flag(descriptor))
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
    let (name, opcode, form, has_immediate) = opcode(request.info.opcode, &[UMR])?;
    let operation = match (form, service) {
        (Form::Nop, _) => {
            request.operation = Operation::Nop;
            return Ok(());
        }
        (Form::Local, _) => {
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
    form.check(name, &segments)?;
    (request.operation, request.segments) = (operation, segments);
    request.immediate = has_immediate.then(|| ctrl::IMM.get(control));
    request.invalidate = (opcode == SEND_INVAL).then(|| ctrl::IMM.get(control));
    Ok(())
}

/// A decoded descriptor's name, and the fields that it sets.
pub(super) fn usage(request: &Request, descriptor: &[u8]) -> (&'static str, Vec<Setting>) {
    let known = opcode(request.info.opcode, &[UMR]);
    let mut set: Vec<_> = names_set(descriptor, ctrl::FIELDS).collect();
    if let Operation::SendTo(_) = request.operation {
        set.extend(names_set(&descriptor[SEGMENT_LEN..], av::FIELDS));
    }
    set.extend(inline_use(&request.segments));
    (known.map_or("unknown", |known| known.0), set)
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
