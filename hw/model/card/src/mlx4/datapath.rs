//! Joins a queue pair's transport to its rings, memory keys and CQs.

use std::time::Duration;

use super::cq::Cqe;
use super::descriptor::FMR;
use super::layout::{cqe, ctrl, local_inval, qpc};
use super::qp::{self, Qp, Queues};
use super::{Mlx4, Resources};
use crate::common::eq::Event;
use crate::common::segment::{RDMA_READ, SEGMENT_LEN, scatter_list};
use crate::fault::Fault;
use crate::machine::Machine;
use crate::transport::{
    Access, Arrival, Denied, Host, QpEvent, Region, Segment, Segments, SendInfo, Statistic, Status,
};
use crate::wire::{Frame, Packet, PortId, Route};

// The opcodes of CQEs. A send's has that of its descriptor.
const RECV_WRITE_IMM: u8 = 0;
pub(super) const RECV_SEND: u8 = 1;
const RECV_SEND_IMM: u8 = 2;
const RECV_SEND_INVAL: u8 = 3;
const ERROR: u8 = 0x1e;

pub(super) struct Datapath<'a> {
    pub(super) machine: &'a mut Machine,
    pub(super) resources: &'a mut Resources,
    pub(super) queues: &'a mut Queues,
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

impl Mlx4 {
    /// Hands a frame to its queue pair, or to the Ethernet side. A peer's mistake is no violation.
    pub(super) fn deliver(&mut self, port: PortId, bytes: &[u8]) {
        let addresses = &self.resources.addresses[port];
        let Some(mut frame) = Frame::parse(bytes).filter(|f| addresses.speaks(f.route.version))
        else {
            return self.receive_frame(port, bytes);
        };
        let payload = self.machine.faults.corrupt(frame.packet.payload);
        frame.packet.payload = &payload;
        if let Some(group) = frame.group() {
            for qpn in self.resources.members_of(group) {
                self.deliver_to(port, qpn, &frame);
            }
        } else if addresses.accepts(&frame.route) {
            self.deliver_to(port, frame.packet.dest_qpn, &frame);
        }
    }

    /// A queue pair hears only its own port.
    fn deliver_to(&mut self, port: PortId, qpn: u32, frame: &Frame<'_>) {
        let qp = match qpn {
            1 => (self.resources.qp1(port)).and_then(|qpn| self.qps.get_mut(qpn).ok()),
            qpn => (self.qps.get_mut(qpn).ok()).filter(|qp| !qp::is_mlx(&qp.queues.context)),
        };
        if let Some(qp) = qp.filter(|qp| qp.queues.port() == port) {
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
    fn write_cqe(&mut self, mut entry: Cqe, solicited: bool) {
        let (is_send, opcode) = (cqe::IS_SEND.flag(&entry), cqe::OPCODE.get(&entry) as u8);
        let has_count = opcode != ERROR && (!is_send || opcode == RDMA_READ);
        cqe::QPN.set(&mut entry, self.queues.qpn);
        if let Some((field, value)) = self.machine.faults.take(|fault| match *fault {
            Fault::BogusWqeCounter(value) if is_send => Some((cqe::WQE_INDEX, value.into())),
            Fault::BogusUserIndex(value) => Some((cqe::QPN, value)),
            Fault::BogusByteCount(value) if has_count => Some((cqe::BYTE_CNT, value)),
            _ => None,
        }) {
            field.set(&mut entry, value);
        }
        let cqn = if is_send {
            qpc::CQN_SEND
        } else {
            qpc::CQN_RECV
        }
        .get(&self.queues.context);
        (self.resources).complete(self.machine, cqn, &entry, solicited || opcode == ERROR);
    }

    /// Completes the oldest receive that was taken.
    pub(super) fn write_receive_cqe(&mut self, mut entry: Cqe, solicited: bool) {
        cqe::WQE_INDEX.set(&mut entry, self.queues.shared_index);
        if let Some(ring) = &mut self.queues.receive {
            cqe::WQE_INDEX.set(&mut entry, ring.freed);
            ring.freed = ring.freed.wrapping_add(1);
        }
        self.write_cqe(entry, solicited);
    }
}

fn failure(status: Status) -> Cqe {
    let mut entry: Cqe = [0; _];
    cqe::OPCODE.set(&mut entry, ERROR);
    cqe::SYNDROME.set(&mut entry, status as u8);
    entry
}

/// Without immediate data, its place holds the P_Key's index, which is 0.
fn describe(arrival: &Arrival) -> Cqe {
    let (mut entry, route): (Cqe, _) = ([0; _], &arrival.route);
    cqe::G.set(&mut entry, true);
    cqe::RQPN.set(&mut entry, arrival.source_qpn);
    entry[cqe::SMAC.span()].copy_from_slice(&route.source_mac);
    if let Some(id) = route.vlan {
        cqe::CVLAN_PRESENT.set(&mut entry, true);
        cqe::SL_VID.set(&mut entry, u16::from(route.priority) << 13 | id);
    }
    let word = arrival.immediate.or(arrival.invalidated);
    cqe::IMMEDIATE.set(&mut entry, word.unwrap_or(0));
    cqe::BYTE_CNT.set(&mut entry, arrival.len);
    let opcode = match (arrival.was_write, arrival.immediate) {
        _ if arrival.invalidated.is_some() => RECV_SEND_INVAL,
        (true, _) => RECV_WRITE_IMM,
        (false, Some(_)) => RECV_SEND_IMM,
        (false, None) => RECV_SEND,
    };
    cqe::OPCODE.set(&mut entry, opcode);
    entry
}

impl Host for Datapath<'_> {
    fn now(&self) -> Duration {
        self.machine.now
    }

    fn check(&self, access: Access, region: Region) -> Result<(), Denied> {
        (self.resources.resolve(self.queues.domain(), access, region)).map(drop)
    }

    fn read(&mut self, access: Access, key: u32, at: u64, bytes: &mut [u8]) -> Result<(), Denied> {
        let region = Region::new(key, at, bytes);
        (self
            .resources
            .resolve(self.queues.domain(), access, region)?)
        .read(self.machine, bytes)
    }

    fn write(&mut self, access: Access, key: u32, at: u64, bytes: &[u8]) -> Result<(), Denied> {
        let (mut domain, region) = (self.queues.domain(), Region::new(key, at, bytes));
        if let Some(srqn) = self.queues.srqn().filter(|_| access == Access::Receive) {
            domain.pd = self.resources.srqs.get(srqn).map_err(|_| Denied)?.pd();
        }
        (self.resources.resolve(domain, access, region)?).write(self.machine, bytes)
    }

    /// The first segment holds the descriptor's own start.
    fn run_local(&mut self, request: &Segments) -> Result<(), Status> {
        let Some(Segment::Inline(start)) = request.0.first() else {
            return Err(Status::LocalOperation);
        };
        if qp::is_mlx(&self.queues.context) {
            return self.send_frames(start, request);
        }
        let (domain, segment) = (self.queues.domain(), &start[SEGMENT_LEN..]);
        let changed = match ctrl::OPCODE.get(start) as u8 {
            FMR => self.resources.register(self.machine, domain, segment),
            _ => self.invalidate(local_inval::MEM_KEY.get(segment)),
        };
        changed.map_err(|Denied| Status::Bind)
    }

    fn invalidate(&mut self, rkey: u32) -> Result<(), Denied> {
        self.resources.invalidate(self.queues.domain(), rkey)
    }

    fn count(&mut self, statistic: Statistic) {
        self.resources.diagnostics[self.queues.port()].count(statistic);
    }

    /// INIT_HCA tells the card the host's byte order.
    fn atomic_result(&self, original: u64) -> [u8; 8] {
        original.to_le_bytes()
    }

    fn is_congested(&self) -> bool {
        self.machine.ports[self.queues.port()].is_congested()
    }

    fn transmit(&mut self, route: &Route, packet: &Packet<'_>) {
        self.machine
            .transmit(self.queues.port(), route, route.frame(packet));
    }

    fn shares_receives(&self) -> bool {
        self.queues.srqn().is_some()
    }

    fn take_receive(&mut self) -> Option<Segments> {
        if let Some(srqn) = self.queues.srqn() {
            let (index, segments) = self.resources.take_shared_receive(self.machine, srqn)?;
            self.queues.shared_index = index;
            return Some(segments);
        }
        Some(scatter_list(
            &self.queues.receive.as_mut()?.take(self.machine)?,
        ))
    }

    fn complete_send(&mut self, info: SendInfo, outcome: Result<u32, Status>, _: &[u8]) {
        let mut entry: Cqe = [0; _];
        match outcome {
            Ok(fetched) if info.signalled => {
                cqe::OPCODE.set(&mut entry, info.opcode);
                cqe::BYTE_CNT.set(&mut entry, fetched);
            }
            Err(status) if !info.silent => entry = failure(status),
            _ => return,
        }
        cqe::IS_SEND.set(&mut entry, true);
        cqe::WQE_INDEX.set(&mut entry, info.index);
        if let Some(ring) = &mut self.queues.send {
            ring.freed = info.index.wrapping_add(info.slots);
        }
        self.write_cqe(entry, false);
    }

    fn complete_receive(&mut self, outcome: Result<Arrival, Status>) {
        match outcome {
            Ok(arrival) => self.write_receive_cqe(describe(&arrival), arrival.solicited),
            Err(status) => self.write_receive_cqe(failure(status), false),
        }
    }

    fn raise(&mut self, event: QpEvent) {
        let qpn = self.queues.qpn;
        (self.resources).raise(self.machine, Event::Qp { qpn, event });
    }
}
