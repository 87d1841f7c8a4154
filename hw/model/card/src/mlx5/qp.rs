//! Creating, querying and destroying queue pairs.

use std::sync::Arc;

use super::Mlx5;
use super::command::{Outcome, PAGE_LIST, QP_CONTEXT, Refusal, Status};
use super::layout::{hca_cap, object, qpc, qpc_state};
use super::work_queue::WorkQueue;
use crate::common::buffer::Domain;
use crate::common::pairs::{IndexKeys, Pair, Use};
use crate::transport::{State, Transport};
use crate::violation::{Violation, require, violation};
use crate::wire::Service;

pub(super) const FIRST_QPN: u32 = 0x1c5;
pub(super) const LOG_BLOCK_LEN: u32 = 6;
pub(super) const MIGRATED: u32 = 3;
/// The service types of the management queue pair, and of one that only changes memory keys.
pub(super) const QP1: u32 = 0x8;
pub(super) const REG_UMR: u32 = 0xc;

const LOG_SEGMENT_LEN: u32 = 4;
const REGULAR_RQ: u32 = 0;
const SHARED_RQ: u32 = 1;
const ZERO_LENGTH_RQ: u32 = 3;

pub(super) type Context = [u8; 0xe8];

/// A queue pair's rings, and where their work completes.
pub(super) struct Queues {
    pub(super) qpn: u32,
    pub(super) user_index: u32,
    pub(super) domain: Domain,
    pub(super) send: Option<WorkQueue>,
    pub(super) receive: Option<WorkQueue>,
    /// The shared receive queue, and the entry that was taken from it last.
    pub(super) srqn: Option<u32>,
    pub(super) shared_index: u16,
    pub(super) service_type: u32,
    pub(super) counter_set: u32,
    pub(super) send_cqn: u32,
    pub(super) receive_cqn: u32,
}

pub(super) struct Qp {
    /// As CREATE_QP gave it.
    pub(super) created: Context,
    /// With what the state changes have added.
    pub(super) context: Context,
    pub(super) queues: Queues,
    pub(super) transport: Transport,
    /// The descriptor fetched last, which a doorbell quotes.
    pub(super) last_descriptor: Vec<u8>,
}

impl Qp {
    pub(super) fn uar(&self) -> u32 {
        qpc::UAR_PAGE.get(&self.context)
    }

    pub(super) fn work_queues(&mut self) -> impl Iterator<Item = &mut WorkQueue> {
        self.queues.send.iter_mut().chain(&mut self.queues.receive)
    }
}

impl Pair for Qp {
    fn index_keys(&self) -> IndexKeys {
        let queues = &self.queues;
        IndexKeys {
            deadline: self.transport.deadline(),
            has_failed: self.transport.state == State::Error,
            uses: [
                Some(Use::Cq(queues.send_cqn)),
                Some(Use::Cq(queues.receive_cqn)),
                queues.srqn.map(Use::Srq),
                Some(Use::Pd(queues.domain.pd)),
                Some(Use::Uar(self.uar())),
                (queues.service_type == QP1).then_some(Use::Qp1),
            ],
        }
    }

    fn set_watched(&mut self, is_watched: bool) {
        self.work_queues()
            .for_each(|queue| queue.set_watched(is_watched));
    }
}

/// The name of a service type, `st`.
pub(super) fn type_name(service_type: u32) -> &'static str {
    match service_type {
        0 => "RC",
        1 => "UC",
        2 => "UD",
        QP1 => "QP1",
        REG_UMR => "UMR",
        _ => "other",
    }
}

pub(super) fn service(context: &[u8]) -> Result<Service, Violation> {
    match qpc::ST.get(context) {
        0 | REG_UMR => Ok(Service::Rc),
        1 => Ok(Service::Uc),
        2 | QP1 => Ok(Service::Ud),
        other => Err(violation!(Unimplemented, "service type {other:#x}")),
    }
}

/// A transport in reset. On the wire the management queue pair is number 1.
pub(super) fn transport(service: Service, context: &[u8], qpn: u32) -> Transport {
    let mut transport = Transport::new(service, if qpc::ST.get(context) == QP1 { 1 } else { qpn });
    // The values that allow 64 bytes only permit it, and the model declines.
    transport.attributes.inline_receive = qpc::CS_RES.get(context) == 0x01;
    transport.attributes.inline_response = qpc::CS_REQ.get(context) == 0x11;
    transport
}

/// The logarithms of a ring's entries and stride.
type Shape = Option<(u32, u32)>;

fn ring_len(shape: Shape) -> u64 {
    shape.map_or(0, |(entries, stride)| 1 << (entries + stride))
}

/// The shapes of the receive and send rings.
fn shapes(card: &Mlx5, context: &[u8]) -> Result<(Shape, Shape), Violation> {
    let caps = &card.resources.caps;
    let log_max = caps.get(hca_cap::LOG_MAX_QP_SZ);
    let receive = match qpc::RQ_TYPE.get(context) {
        REGULAR_RQ => {
            let log_stride = LOG_SEGMENT_LEN + qpc::LOG_RQ_STRIDE.get(context);
            let (stride, most) = (1 << log_stride, caps.get(hca_cap::MAX_WQE_SZ_RQ));
            require!(
                stride <= most,
                OverLimit,
                "receive stride {stride} is over {most}"
            );
            Some((qpc::LOG_RQ_SIZE.at_most(context, log_max)?, log_stride))
        }
        SHARED_RQ | ZERO_LENGTH_RQ => None,
        other => return Err(violation!(Unimplemented, "rq_type {other}")),
    };
    let send = match qpc::NO_SQ.flag(context) {
        true => None,
        false => Some((qpc::LOG_SQ_SIZE.at_most(context, log_max)?, LOG_BLOCK_LEN)),
    };
    let len = ring_len(receive);
    require!(
        len.is_multiple_of(1 << LOG_BLOCK_LEN),
        BadField,
        "the receive ring has {len} bytes, under 64"
    );
    Ok((receive, send))
}

fn injected_refusal(card: &Mlx5, send: Shape) -> Outcome {
    let (faults, entries) = (&card.machine.faults, ring_len(send) >> LOG_BLOCK_LEN);
    if faults.refuses_ring(entries) {
        return Err(Refusal::status(Status::LimitsExceeded));
    }
    if faults.refuses_another(card.qps.len()) {
        return Err(Refusal::status(Status::NoResources));
    }
    Ok(())
}

pub(super) fn create(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let context: Context = std::array::from_fn(|at| input[QP_CONTEXT + at]);
    let (service, service_type) = (service(&context)?, qpc::ST.get(&context));
    qpc::CS_RES.checked(&context, "0, 1 or 2", |mode| mode <= 2)?;
    qpc::CS_REQ.checked(&context, "0, 0x11 or 0x22", |mode| {
        matches!(mode, 0 | 0x11 | 0x22)
    })?;
    qpc::TS_FORMAT.checked(&context, "0 (free running) or 1 (default)", |ts| ts <= 1)?;
    qpc::PM_STATE.checked(&context, "3 (migrated)", |state| state == MIGRATED)?;
    let (receive, send) = shapes(card, &context)?;
    let (pd, records) = (qpc::PD.get(&context), qpc::DBR_ADDR.get64(&context));
    let (send_cqn, receive_cqn) = (qpc::CQN_SND.get(&context), qpc::CQN_RCV.get(&context));
    let resources = &card.resources;
    // A UMR queue pair gets its PD when it leaves reset.
    if service_type != REG_UMR || pd != 0 {
        resources.pds.get(pd)?;
    }
    let shares = qpc::RQ_TYPE.get(&context) == SHARED_RQ;
    let srqn = shares.then(|| qpc::SRQN_RMPN_XRQN.get(&context));
    if let Some(srqn) = srqn {
        resources.srqs.get(srqn)?;
        resources.cqs.get(receive_cqn)?;
    }
    if service_type == QP1
        && let Some(other) = card.qps.user(Use::Qp1)
    {
        return Err(violation!(ObjectInUse, "{other} is QP1 already").into());
    }
    resources.uars.get(qpc::UAR_PAGE.get(&context))?;
    for (ring, cqn) in [(send, send_cqn), (receive, receive_cqn)] {
        if ring.is_some() || cqn != 0 {
            resources.cqs.get(cqn)?;
        }
    }
    card.check_records(records, 4)?;
    let paging = (&context[..], qpc::LOG_PAGE_SIZE, qpc::PAGE_OFFSET);
    let (list, len) = (&input[PAGE_LIST..], ring_len(receive) + ring_len(send));
    let buffer = Arc::new(card.pages.ring(&mut card.machine, paging, list, len)?);
    injected_refusal(card, send)?;

    let limit = card.resources.caps.count(hca_cap::LOG_MAX_QP);
    let qpn = card.qpns.take(limit)?;
    let queue = |name, start, shape, record| {
        let name = format!("the {name} ring of QP {qpn:#x}");
        WorkQueue::new(name, (buffer.clone(), start), shape, record)
    };
    // The receive ring and its record come first.
    let queues = Queues {
        qpn,
        user_index: qpc::USER_INDEX.get(&context),
        domain: Domain {
            pd,
            reserved_lkey: false,
        },
        receive: receive.map(|shape| queue("receive", 0, shape, records)),
        send: send.map(|shape| queue("send", ring_len(receive), shape, records + 4)),
        srqn,
        shared_index: 0,
        service_type,
        counter_set: 0,
        send_cqn,
        receive_cqn,
    };
    let qp = Qp {
        created: context,
        context,
        queues,
        transport: transport(service, &context, qpn),
        last_descriptor: Vec::new(),
    };
    for queue in card.qps.insert(qpn, qp)?.work_queues() {
        queue.restart(&mut card.machine)?;
    }
    object::NUMBER.set(output, qpn);
    Ok(())
}

pub(super) fn destroy(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let qpn = object::NUMBER.get(input);
    card.resources.groups.check_detached(qpn)?;
    card.qps.remove(qpn)?;
    card.qpns.free(qpn);
    Ok(())
}

pub(super) fn query(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let qp = card.qps.get(object::NUMBER.get(input))?;
    let context = &mut output[QP_CONTEXT..][..qp.context.len()];
    context.copy_from_slice(&qp.context);
    qpc_state::STATE.set(context, qp.transport.state as u8);
    qpc::NEXT_SEND_PSN.set(context, qp.transport.next_send_psn().get());
    qpc::NEXT_RCV_PSN.set(context, qp.transport.next_receive_psn().get());
    if let Some(send) = &qp.queues.send {
        qpc_state::HW_SQ_WQEBB_COUNTER.set(context, send.fetched);
        qpc_state::SW_SQ_WQEBB_COUNTER.set(context, send.posted());
    }
    if let Some(receive) = &qp.queues.receive {
        qpc_state::HW_RQ_COUNTER.set(context, receive.fetched);
        qpc_state::SW_RQ_COUNTER.set(context, receive.posted());
    }
    Ok(())
}
