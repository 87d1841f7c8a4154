//! Queue pairs. One exists from RST2INIT until it is reset.

use std::sync::Arc;

use super::command::{Call, QP_CONTEXT};
use super::layout::{dev_cap, path, qpc, qpc_state, rss};
use super::ordering::BarrierCheck;
use super::send_ring::{CHUNK, SendRing};
use super::{Mlx4, Resources, qp_state, tables};
use crate::common::buffer::Domain;
use crate::common::field::Part;
use crate::common::pairs::{IndexKeys, Pair, Use};
use crate::common::refusal::{Outcome, Refusal, Status};
use crate::common::segment::SEGMENT_LEN;
use crate::common::work_queue::WorkQueue;
use crate::machine::Machine;
use crate::transport::{State, Transport};
use crate::violation::{Violation, require, violation};
use crate::wire::{PortId, Service};

pub(super) const CONTEXT_LEN: usize = 0xf8;
pub(super) const ETHERNET_LINK: u32 = 1;
/// The service type whose descriptors hold whole frames: raw Ethernet, and QP1.
const MLX: u32 = 7;
/// QP0 and QP1 of two ports, and four more.
const SPECIAL_QPS: u32 = 8;
/// Port 1's QP1. That of port 2 follows it.
const QP1_OFFSET: u32 = 2;

pub(super) type Context = [u8; CONTEXT_LEN];

/// A queue pair's context and rings.
pub(super) struct Queues {
    pub(super) qpn: u32,
    pub(super) context: Context,
    pub(super) send: Option<SendRing>,
    pub(super) receive: Option<WorkQueue>,
    /// The entry that was taken last from the shared receive queue.
    pub(super) shared_index: u16,
}

impl Queues {
    pub(super) fn domain(&self) -> Domain {
        Domain {
            pd: qpc::PD.get(&self.context),
            reserved_lkey: qpc::RLKEY.flag(&self.context),
        }
    }

    pub(super) fn port(&self) -> PortId {
        port(&self.context)
    }

    pub(super) fn srqn(&self) -> Option<u32> {
        (qpc::SRQ.flag(&self.context)).then(|| qpc::SRQN.get(&self.context))
    }
}

pub(super) struct Qp {
    pub(super) queues: Queues,
    pub(super) transport: Transport,
    /// Watches the barriers, from when the queue pair is ready to send.
    pub(super) barrier_check: Option<BarrierCheck>,
    /// Whether a congested wire left descriptors in the ring.
    pub(super) held_up: bool,
    /// Its place in the table of contexts.
    index: u32,
}

impl Pair for Qp {
    fn index_keys(&self) -> IndexKeys {
        let queues = &self.queues;
        let second_look = queues.send.as_ref().and_then(|ring| ring.second_look);
        IndexKeys {
            deadline: self
                .transport
                .deadline()
                .into_iter()
                .chain(second_look)
                .min(),
            has_failed: self.transport.state == State::Error,
            uses: [
                Some(Use::Cq(qpc::CQN_SEND.get(&queues.context))),
                Some(Use::Cq(qpc::CQN_RECV.get(&queues.context))),
                queues.srqn().map(Use::Srq),
                Some(Use::Context(self.index)),
                None,
                None,
            ],
        }
    }

    fn set_watched(&mut self, is_watched: bool) {
        if let Some(ring) = &mut self.queues.receive {
            ring.set_watched(is_watched);
        }
        if let Some(barrier_check) = &mut self.barrier_check {
            barrier_check.has_missed_barriers |= !is_watched;
        }
    }
}

/// The port that INIT2RTR gave it, in a bit of `sched_queue`.
pub(super) fn port(context: &[u8]) -> PortId {
    match path::PORT.flag(context) {
        false => PortId::First,
        true => PortId::Second,
    }
}

pub(super) fn is_mlx(context: &[u8]) -> bool {
    qpc::ST.get(context) == MLX
}

/// Whether it takes Ethernet frames. QP1 is of the same service type, but not of this link type.
pub(super) fn is_raw(context: &[u8]) -> bool {
    is_mlx(context) && path::LINK_TYPE.get(context) == ETHERNET_LINK
}

pub(super) fn type_name(context: &[u8]) -> &'static str {
    match service(context) {
        _ if qpc::RSS.flag(context) => "RSS",
        _ if is_raw(context) => "raw",
        _ if is_mlx(context) => "QP1",
        Ok(Service::Rc) => "RC",
        Ok(Service::Uc) => "UC",
        Ok(Service::Ud) => "UD",
        Err(_) => "other",
    }
}

fn service(context: &[u8]) -> Result<Service, Violation> {
    match qpc::ST.get(context) {
        0 => Ok(Service::Rc),
        1 => Ok(Service::Uc),
        3 | MLX => Ok(Service::Ud),
        other => Err(violation!(Unimplemented, "service type {other:#x}")),
    }
}

/// The fields that a transition's mailbox may set.
pub(super) fn parts(context: &[u8]) -> impl Iterator<Item = Part> + use<> {
    let spreading = qpc::RSS.flag(context).then_some(rss::FIELDS);
    let all = [qpc::FIELDS, path::FIELDS].into_iter().chain(spreading);
    all.map(|fields| (QP_CONTEXT, fields))
}

impl Resources {
    pub(super) fn qp1(&self, port: PortId) -> Option<u32> {
        self.special_qpn
            .map(|first| first + QP1_OFFSET + port as u32)
    }

    /// The port whose QP1 has this number.
    pub(super) fn port_of_qp1(&self, qpn: u32) -> Option<PortId> {
        self.ports().find(|&port| self.qp1(port) == Some(qpn))
    }

    /// The bits of a number above the table's size only tell its successive users apart.
    fn check_qpn(&self, qpn: u32) -> Result<u32, Violation> {
        require!(
            qpn < 1 << 24,
            BadField,
            "{qpn:#x} is no queue pair's number"
        );
        let index = qpn % self.tables.count(&tables::QP);
        (self.check_number(&tables::QP, index)).map_err(|v| v.within(format!("QP {qpn:#x}")))?;
        Ok(index)
    }

    /// The ring of the wider stride comes first, and the send ring if they are equal.
    fn rings(&self, machine: &mut Machine, queues: &mut Queues) -> Result<(), Violation> {
        let (qpn, context) = (queues.qpn, &queues.context[..]);
        let (log_max, log_segment) = (self.cap(dev_cap::LOG_MAX_QP_SZ), SEGMENT_LEN.ilog2());
        let whole_chunks = |log| SEGMENT_LEN << log >= CHUNK;
        let send = (
            qpc::LOG_SQ_SIZE.at_most(context, log_max)?,
            qpc::LOG_SQ_STRIDE.checked(context, "2 or more", whole_chunks)? + log_segment,
        );
        // Linux gives a raw queue pair that only sends no memory for its one receive.
        let least = !qpc::LOG_RQ_SIZE.flag(context) && !qpc::LOG_RQ_STRIDE.flag(context);
        let mut receive = None;
        if !(qpc::SRQ.flag(context) || least && is_raw(context)) {
            let widest = self.cap(dev_cap::MAX_DESC_SZ_RQ).ilog2() - log_segment;
            receive = Some((
                qpc::LOG_RQ_SIZE.at_most(context, log_max)?,
                qpc::LOG_RQ_STRIDE.at_most(context, widest)? + log_segment,
            ));
        }
        let len = |(entries, stride): (u32, u32)| 1u64 << (entries + stride);
        let (send_len, receive_len) = (len(send), receive.map_or(0, len));
        let (send_start, receive_start) = match receive {
            Some((_, stride)) if stride > send.1 => (receive_len, 0),
            _ => (0, send_len),
        };
        let paging = (context, qpc::MTT_BASE_ADDR, qpc::LOG_PAGE_SIZE);
        let buffer = Arc::new(self.ring(machine, paging, send_len + receive_len)?);
        if let Some(shape) = receive {
            let record = qpc::DB_REC_ADDR.get64(context);
            self.memory.held.check_records(machine, record, 4, 4)?;
            let name = format!("the receive ring of QP {qpn:#x}");
            let mut ring = WorkQueue::new(name, (buffer.clone(), receive_start), shape, record);
            ring.restart(machine)?;
            queues.receive = Some(ring);
        }
        queues.send = Some(SendRing::new(qpn, context, (buffer, send_start), send));
        Ok(())
    }
}

pub(super) fn create(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let (resources, qpn, given) = (&card.resources, call.modifier, &call.input[QP_CONTEXT..]);
    let index = resources.check_qpn(qpn)?;
    if let Some(other) = card.qps.user(Use::Context(index)) {
        let violation = violation!(OutOfOrder, "{other} has its context, and is not in reset");
        return Err(Refusal::blaming(Status::BadQpState, violation));
    }
    let service = service(given)?;
    resources.check_pd(given, qpc::PD)?;
    resources.check_uar(given, qpc::USR_PAGE)?;
    resources.cqs.get(qpc::CQN_SEND.get(given))?;
    resources.cqs.get(qpc::CQN_RECV.get(given))?;
    if resources.port_of_qp1(qpn).is_some() {
        qpc::ST.checked(given, "7 (MLX) for QP1", |st| st == MLX)?;
    }
    let mut queues = Queues {
        qpn,
        context: qp_state::first_context(given),
        send: None,
        receive: None,
        shared_index: 0,
    };
    if let Some(srqn) = queues.srqn() {
        resources.srqs.get(srqn)?;
    }
    match qpc::RSS.flag(given) {
        true => super::raw::receive::check_spreading(resources, given)?,
        false => resources.rings(&mut card.machine, &mut queues)?,
    }
    let mut qp = Qp {
        queues,
        transport: Transport::new(service, qpn),
        barrier_check: None,
        held_up: false,
        index,
    };
    qp_state::RST2INIT.apply(resources, &mut qp, call)?;
    let (faults, entries) = (&card.machine.faults, 1 << qpc::LOG_SQ_SIZE.get(given));
    if faults.refuses_ring(entries) || faults.refuses_another(card.qps.len()) {
        return Err(Refusal::status(Status::LimitsExceeded));
    }
    card.qps.insert(qpn, qp)?;
    Ok(())
}

/// Outstanding work vanishes without completions. One that is in reset already stays so.
pub(super) fn destroy(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    card.resources.check_qpn(call.modifier)?;
    _ = card.qps.remove(call.modifier);
    Ok(())
}

pub(super) fn query(card: &mut Mlx4, call: &Call, output: &mut [u8]) -> Outcome {
    card.resources.check_qpn(call.modifier)?;
    let Ok(qp) = card.qps.get(call.modifier) else {
        return Ok(());
    };
    let context = &mut output[QP_CONTEXT..];
    context.copy_from_slice(&qp.queues.context);
    qpc::STATE.set(context, qp.transport.state as u8);
    qpc::NEXT_SEND_PSN.set(context, qp.transport.next_send_psn().get());
    qpc::NEXT_RECV_PSN.set(context, qp.transport.next_receive_psn().get());
    if let Some(send) = &qp.queues.send {
        qpc_state::SQ_WQE_COUNTER.set(context, send.fetched);
    }
    if let Some(receive) = &qp.queues.receive {
        qpc_state::RQ_WQE_COUNTER.set(context, receive.fetched);
    }
    Ok(())
}

/// A base of 0 takes the special queue pairs away.
pub(super) fn configure_special(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let first = (call.modifier != 0).then_some(call.modifier);
    if let Some(first) = first {
        let aligned = first.is_multiple_of(SPECIAL_QPS);
        require!(aligned, BadField, "{first:#x} is not a multiple of 8");
        card.resources.check_range(&tables::QP, first)?;
    }
    card.resources.special_qpn = first;
    Ok(())
}
