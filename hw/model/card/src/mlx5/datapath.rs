//! Joins a queue pair's transport to its rings, memory keys and CQs.

use std::time::Duration;

use super::cq::Cqe;
use super::eq::Event;
use super::layout::{cqe, hca_cap};
use super::qp::{QP1, Qp, Queues, REG_UMR};
use super::{Mlx5, PORT, Resources};
use crate::common::pairs::Use;
use crate::common::segment::{RDMA_READ, scatter_list};
use crate::fault::Fault;
use crate::machine::Machine;
use crate::transport::{
    Access, Arrival, Denied, Host, QpEvent, Region, Segment, Segments, SendInfo, Statistic, Status,
};
use crate::wire::{Frame, Notification, Packet, Route, Version};

// CQE opcodes.
pub(super) const REQ: u8 = 0;
const RESP_WR_IMM: u8 = 1;
pub(super) const RESP_SEND: u8 = 2;
const RESP_SEND_IMM: u8 = 3;
const RESP_SEND_INV: u8 = 4;
pub(super) const REQ_ERR: u8 = 13;
pub(super) const RESP_ERR: u8 = 14;

pub(super) const DEFAULT_PKEY: u16 = 0xffff;
const L3_GRH: u8 = 0;
const L3_IPV6: u8 = 1;
const L3_IPV4: u8 = 2;

struct Datapath<'a> {
    machine: &'a mut Machine,
    resources: &'a mut Resources,
    queues: &'a mut Queues,
}

impl Qp {
    pub(super) fn run(&mut self, machine: &mut Machine, resources: &mut Resources) {
        self.transport.run(&mut Datapath {
            machine,
            resources,
            queues: &mut self.queues,
        });
    }
}

impl Mlx5 {
    /// Hands a frame to its queue pair, or to the Ethernet side. A peer's mistake is no violation.
    pub(super) fn deliver(&mut self, bytes: &[u8]) {
        let vport = &self.resources.vport;
        let Some(mut frame) = Frame::parse(bytes).filter(|frame| vport.speaks(frame.route.version))
        else {
            return match Notification::parse(bytes).filter(|it| vport.accepts(&it.route)) {
                Some(notification) => self.take_notification(&notification),
                None => self.receive_frame(bytes, None),
            };
        };
        let payload = self.machine.faults.corrupt(frame.packet.payload);
        frame.packet.payload = &payload;
        if let Some(group) = frame.group() {
            for qpn in self.resources.groups.members(group) {
                self.deliver_to(qpn, &frame, bytes.len());
            }
        } else if self.resources.vport.accepts(&frame.route) {
            if frame.is_marked() {
                self.notice_congestion(&frame);
            }
            self.deliver_to(frame.packet.dest_qpn, &frame, bytes.len());
        }
    }

    fn deliver_to(&mut self, qpn: u32, frame: &Frame<'_>, len: usize) {
        let qp = match qpn {
            1 => (self.qps.find(Use::Qp1)).and_then(|qpn| self.qps.get_mut(qpn).ok()),
            qpn => (self.qps.get_mut(qpn).ok())
                .filter(|qp| !matches!(qp.queues.service_type, QP1 | REG_UMR)),
        };
        if let Some(qp) = qp {
            self.resources.counters.count_roce(len, false);
            let mut datapath = Datapath {
                machine: &mut self.machine,
                resources: &mut self.resources,
                queues: &mut qp.queues,
            };
            qp.transport.receive(&mut datapath, frame);
        }
    }
}

impl Datapath<'_> {
    fn write_cqe(&mut self, cqn: u32, opcode: u8, mut entry: Cqe) {
        let is_send = matches!(opcode, REQ | REQ_ERR);
        cqe::OPCODE.set(&mut entry, opcode);
        cqe::QPN.set(&mut entry, self.queues.qpn);
        if self.resources.caps.get(hca_cap::CQE_VERSION) != 0 {
            cqe::USER_INDEX.set(&mut entry, self.queues.user_index);
        } else if let Some(srqn) = self.queues.srqn.filter(|_| !is_send) {
            cqe::USER_INDEX.set(&mut entry, srqn);
        }
        // An error CQE keeps its syndromes where the timestamp would be.
        if !matches!(opcode, REQ_ERR | RESP_ERR) {
            cqe::TIMESTAMP.set(&mut entry, self.machine.now.as_nanos() as u64);
        }
        let has_count = matches!(opcode, RESP_WR_IMM | RESP_SEND | RESP_SEND_IMM)
            || (opcode == REQ && cqe::WQE_OPCODE.get(&entry) == u32::from(RDMA_READ));
        if let Some((field, value)) = self.machine.faults.take(|fault| match *fault {
            Fault::BogusWqeCounter(value) if is_send => Some((cqe::WQE_COUNTER, value.into())),
            Fault::BogusUserIndex(value) => Some((cqe::USER_INDEX, value)),
            Fault::BogusByteCount(value) if has_count => Some((cqe::BYTE_CNT, value)),
            _ => None,
        }) {
            field.set(&mut entry, value);
        }
        self.resources.complete(self.machine, cqn, entry);
    }
}

/// A short message takes the place of the CQE's first half, and the driver copies it out.
fn scatter_inline(entry: &mut Cqe, message: &[u8]) {
    entry[..message.len()].copy_from_slice(message);
    cqe::INLINE_SCATTER_32.set(entry, !message.is_empty());
}

/// Fills in a receive's CQE, and returns its opcode.
fn describe(arrival: &Arrival, entry: &mut Cqe) -> u8 {
    let route = &arrival.route;
    let l3_type = match route.version {
        Version::V1 => L3_GRH,
        Version::V2 => route.dest_gid.to_ipv4_mapped().map_or(L3_IPV6, |_| L3_IPV4),
    };
    cqe::GRH.set(entry, true);
    cqe::ROCE_PACKET_TYPE.set(entry, l3_type);
    cqe::RQPN.set(entry, arrival.source_qpn);
    if let Some(id) = route.vlan {
        cqe::VLAN_PRESENT.set(entry, true);
        cqe::PRIORITY.set(entry, route.priority);
        cqe::VLAN_ID.set(entry, id);
    }
    cqe::IMMEDIATE.set(
        entry,
        arrival.immediate.or(arrival.invalidated).unwrap_or(0),
    );
    cqe::BYTE_CNT.set(entry, arrival.len);
    cqe::SE.set(entry, arrival.solicited);
    scatter_inline(entry, &arrival.inline);
    match (arrival.was_write, arrival.immediate) {
        _ if arrival.invalidated.is_some() => RESP_SEND_INV,
        (true, _) => RESP_WR_IMM,
        (false, Some(_)) => RESP_SEND_IMM,
        (false, None) => RESP_SEND,
    }
}

impl Host for Datapath<'_> {
    fn now(&self) -> Duration {
        self.machine.now
    }

    fn check(&self, access: Access, region: Region) -> Result<(), Denied> {
        let keys = &self.resources.mkeys;
        keys.resolve(self.queues.domain, access, region).map(drop)
    }

    fn read(&mut self, access: Access, key: u32, at: u64, bytes: &mut [u8]) -> Result<(), Denied> {
        (self.resources.mkeys).read(self.machine, (self.queues.domain, access, key, at), bytes)
    }

    fn write(&mut self, access: Access, key: u32, at: u64, bytes: &[u8]) -> Result<(), Denied> {
        let mut domain = self.queues.domain;
        if let Some(srqn) = self.queues.srqn.filter(|_| access == Access::Receive) {
            domain.pd = self.resources.srqs.get(srqn).map_err(|_| Denied)?.pd();
        }
        (self.resources.mkeys).write(self.machine, (domain, access, key, at), bytes)
    }

    fn run_local(&mut self, request: &Segments) -> Result<(), Status> {
        let [Segment::Inline(descriptor)] = &request.0[..] else {
            return Err(Status::LocalOperation);
        };
        let asker = (self.queues.domain, self.queues.service_type == REG_UMR);
        self.resources.change_key(self.machine, asker, descriptor)
    }

    fn invalidate(&mut self, rkey: u32) -> Result<(), Denied> {
        self.resources.invalidate(self.queues.domain, rkey)
    }

    fn count(&mut self, statistic: Statistic) {
        self.resources
            .counters
            .count(self.queues.counter_set, statistic);
    }

    fn atomic_result(&self, original: u64) -> [u8; 8] {
        match self.resources.caps.host_endian_atomics() {
            true => original.to_le_bytes(),
            false => original.to_be_bytes(),
        }
    }

    fn is_congested(&self) -> bool {
        self.machine.ports[PORT].is_congested()
    }

    fn transmit(&mut self, route: &Route, packet: &Packet<'_>) {
        let frame = route.frame(packet);
        self.resources.counters.count_roce(frame.len(), true);
        self.machine.transmit(PORT, route, frame);
    }

    fn shares_receives(&self) -> bool {
        self.queues.srqn.is_some()
    }

    fn take_receive(&mut self) -> Option<Segments> {
        if let Some(srqn) = self.queues.srqn {
            let (index, segments) = self.resources.take_shared_receive(self.machine, srqn)?;
            self.queues.shared_index = index;
            return Some(segments);
        }
        Some(scatter_list(
            &self.queues.receive.as_mut()?.take(self.machine)?,
        ))
    }

    fn complete_send(&mut self, info: SendInfo, outcome: Result<u32, Status>, inline: &[u8]) {
        let mut entry: Cqe = [0; _];
        let (opcode, field, value) = match outcome {
            Ok(_) if !info.signalled => return,
            Ok(fetched) => (REQ, cqe::BYTE_CNT, fetched),
            Err(status) => (REQ_ERR, cqe::SYNDROME, status as u32),
        };
        field.set(&mut entry, value);
        scatter_inline(&mut entry, inline);
        cqe::WQE_OPCODE.set(&mut entry, info.opcode);
        cqe::WQE_COUNTER.set(&mut entry, info.index);
        if let Some(ring) = &mut self.queues.send {
            ring.freed = info.index.wrapping_add(info.slots);
        }
        self.write_cqe(self.queues.send_cqn, opcode, entry);
    }

    fn complete_receive(&mut self, outcome: Result<Arrival, Status>) {
        let mut entry: Cqe = [0; _];
        let opcode = match outcome {
            Ok(arrival) => describe(&arrival, &mut entry),
            Err(status) => {
                cqe::SYNDROME.set(&mut entry, status as u8);
                RESP_ERR
            }
        };
        if self.queues.service_type == QP1 && opcode == RESP_SEND {
            cqe::IMMEDIATE.set(&mut entry, DEFAULT_PKEY);
        }
        cqe::WQE_COUNTER.set(&mut entry, self.queues.shared_index);
        if let Some(ring) = &mut self.queues.receive {
            cqe::WQE_COUNTER.set(&mut entry, ring.freed);
            ring.freed = ring.freed.wrapping_add(1);
        }
        self.write_cqe(self.queues.receive_cqn, opcode, entry);
    }

    fn raise(&mut self, event: QpEvent) {
        let qpn = self.queues.qpn;
        (self.resources).raise(self.machine, Event::Qp { qpn, event });
    }
}
