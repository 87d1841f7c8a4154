//! Delivering a frame to the raw receive queues that steering picks.

use etherparse::{EtherType, Ethernet2Header, IpNumber, SingleVlanHeader};

use super::interface::Hash;
use super::layout::{eth_cqe, outer_headers, queue, rqc};
use super::queue::{ERROR, Queue, READY};
use crate::common::segment::scatter_list;
use crate::machine::Machine;
use crate::mlx5::cq::Cqe;
use crate::mlx5::datapath::{RESP_ERR, RESP_SEND};
use crate::mlx5::layout::cqe;
use crate::mlx5::{Mlx5, Resources};
use crate::transport::{Access, Segment, Segments, Statistic, Status};
use crate::wire::ROCE_PORT;
use crate::wire::headers::{Headers, TAG};
use crate::wire::offload::{checksum, header_checksum, transport_is_sound};

impl Mlx5 {
    /// `sender` is the transport domain of a frame that this card sent itself.
    pub(in crate::mlx5) fn receive_frame(&mut self, frame: &[u8], sender: Option<u32>) {
        let Some(headers) = Headers::parse(frame) else {
            return;
        };
        let key = headers.key();
        if self.resources.vport.roce_enabled
            && outer_headers::UDP_DPORT.get(&key) == u32::from(ROCE_PORT)
        {
            return;
        }
        if sender.is_none() {
            self.resources.counters.count_ethernet(frame, false);
        }
        for (tir, tag) in self.ethernet.steer(&key) {
            let Ok(tir) = self.ethernet.tirs.get(tir) else {
                continue;
            };
            let hash = tir.hash(&headers);
            if sender.is_none_or(|domain| tir.hears(domain, headers.is_multicast()))
                && let Some(rqn) = self.ethernet.pick_queue(tir, hash)
                && let Ok(rq) = self.ethernet.rqs.get_mut(rqn)
                && rq.state() == READY
            {
                let mut entry = describe(&headers, hash);
                eth_cqe::FLOW_TAG.set(&mut entry, tag);
                rq.receive(&mut self.machine, &mut self.resources, &headers, entry);
            }
        }
    }
}

impl Queue {
    fn receive(
        &mut self,
        machine: &mut Machine,
        resources: &mut Resources,
        headers: &Headers<'_>,
        mut entry: Cqe,
    ) {
        let index = self.ring.fetched;
        let Some(descriptor) = self.ring.take(machine) else {
            let set = rqc::COUNTER_SET_ID.get(&self.context);
            return resources.counters.count(set, Statistic::OutOfBuffer);
        };
        let mut frame = headers.frame.to_vec();
        if let Some(tag) = headers.tag(EtherType::VLAN_TAGGED_FRAME)
            && !rqc::VSD.flag(&self.context)
        {
            frame.drain(TAG..TAG + SingleVlanHeader::LEN);
            cqe::VLAN_PRESENT.set(&mut entry, true);
            eth_cqe::VLAN_INFO.set(&mut entry, tag);
        }
        if let Err(status) = self.scatter(machine, resources, scatter_list(&descriptor), &frame) {
            queue::STATE.set(&mut self.context, ERROR);
            self.fail_receive(machine, resources, index, status);
            return self.flush_receives(machine, resources);
        }
        cqe::OPCODE.set(&mut entry, RESP_SEND);
        cqe::BYTE_CNT.set(&mut entry, frame.len() as u32);
        cqe::TIMESTAMP.set(&mut entry, machine.now.as_nanos() as u64);
        eth_cqe::CHECK_SUM.set(&mut entry, !checksum(&[&frame[Ethernet2Header::LEN..]]));
        self.complete(machine, resources, index, entry);
    }

    fn scatter(
        &self,
        machine: &mut Machine,
        resources: &Resources,
        list: Segments,
        mut rest: &[u8],
    ) -> Result<(), Status> {
        for segment in list.0 {
            if let Segment::Memory(region) = segment
                && !rest.is_empty()
            {
                let piece;
                (piece, rest) = rest.split_at(rest.len().min(region.len as usize));
                let place = (
                    self.domain(),
                    Access::LocalWrite,
                    region.key,
                    region.address,
                );
                (resources.mkeys.write(machine, place, piece))
                    .map_err(|_| Status::LocalProtection)?;
            }
        }
        rest.is_empty().then_some(()).ok_or(Status::LocalLength)
    }

    fn fail_receive(
        &mut self,
        machine: &mut Machine,
        resources: &mut Resources,
        index: u16,
        status: Status,
    ) {
        let mut entry: Cqe = [0; _];
        cqe::OPCODE.set(&mut entry, RESP_ERR);
        cqe::SYNDROME.set(&mut entry, status as u8);
        cqe::QPN.set(&mut entry, self.number);
        self.complete(machine, resources, index, entry);
    }

    pub(super) fn flush_receives(&mut self, machine: &mut Machine, resources: &mut Resources) {
        let flushes = self.state() == ERROR && rqc::FLUSH_IN_ERROR_EN.flag(&self.context);
        while flushes && self.ring.take(machine).is_some() {
            let index = self.ring.fetched.wrapping_sub(1);
            self.fail_receive(machine, resources, index, Status::Flushed);
        }
    }
}

/// What a CQE says of the headers.
fn describe(headers: &Headers<'_>, hash: Hash) -> Cqe {
    let (mut entry, frame): (Cqe, _) = ([0; _], headers.frame);
    eth_cqe::L2_OK.set(&mut entry, true);
    eth_cqe::RSS_HASH_RESULT.set(&mut entry, hash.value);
    let Some(ip) = &headers.ip else { return entry };
    // The two fields number the versions the other way round.
    let (header_type, hash_type) = if ip.v6 { (1u8, 2) } else { (2, 1) };
    eth_cqe::L3_HDR_TYPE.set(&mut entry, header_type);
    eth_cqe::RSS_IP.set(&mut entry, u8::from(hash.of_addresses) * hash_type);
    eth_cqe::L3_OK.set(&mut entry, ip.v6 || header_checksum(frame, ip) == 0);
    if ip.transport_checksum().is_some() {
        let kind = 1 + u8::from(ip.protocol == IpNumber::UDP);
        eth_cqe::L4_HDR_TYPE.set(&mut entry, kind);
        eth_cqe::RSS_L4.set(&mut entry, u8::from(hash.of_ports) * kind);
        eth_cqe::L4_OK.set(&mut entry, transport_is_sound(frame, ip));
    }
    entry
}
