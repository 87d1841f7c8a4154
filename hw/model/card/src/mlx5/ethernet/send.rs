//! Running the descriptors of a raw send queue.

use super::layout::{eth, queue, sqc};
use super::multi_packet::{self, ENHANCED_MPSW};
use super::queue::{ERROR, Queue, READY};
use crate::common::field::{check_reserved, names_set};
use crate::common::segment::{SEGMENT_LEN, gather_list};
use crate::machine::Machine;
use crate::mlx5::cq::Cqe;
use crate::mlx5::datapath::{REQ, REQ_ERR};
use crate::mlx5::descriptor::CQ_UPDATE;
use crate::mlx5::layout::{cqe, ctrl};
use crate::mlx5::linux::umr;
use crate::mlx5::{Mlx5, PORT, Resources, cx6};
use crate::transport::{Access, Segment, Segments, Status};
use crate::usage::Subject;
use crate::violation::{Violation, require, violation};
use crate::wire::offload;

pub(super) const LOG_MAX_LSO: u32 = 18;

const NOP: u32 = 0x00;
const SEND: u32 = 0x0a;
const LSO: u32 = 0x0e;
const UMR: u32 = 0x25;
/// The Ethernet header, with room for a VLAN tag, must lie in the descriptor.
const MIN_INLINE: usize = 18;
const INLINE_HEADER: usize = 2 * SEGMENT_LEN - 2;

/// A mistake in a descriptor's form is a violation. A bad key is only an error.
enum Failure {
    Malformed(Violation),
    Status(Status),
}

impl From<Violation> for Failure {
    fn from(violation: Violation) -> Self {
        Self::Malformed(violation)
    }
}

impl Mlx5 {
    pub(in crate::mlx5) fn ring_send_queue(
        &mut self,
        uar: u32,
        doorbell: &[u8],
    ) -> Result<(), Violation> {
        let (sqn, index) = (
            ctrl::QPN.get(doorbell),
            ctrl::WQE_INDEX.get(doorbell) as u16,
        );
        let sq = self.ethernet.sqs.get_mut(sqn)?;
        require!(
            sq.uar() == uar,
            BadDoorbell,
            "SQ {sqn:#x} is not on UAR {uar:#x}"
        );
        let started = matches!(sq.state(), READY | ERROR);
        require!(
            started,
            OutOfOrder,
            "a doorbell for SQ {sqn:#x}, which is in reset"
        );
        let waiting = sq.ring.waiting(&mut self.machine)?;
        sq.ring.check_fenced(&mut self.machine);
        require!(
            index.wrapping_sub(sq.ring.fetched) < waiting || sq.rung == Some(index),
            BadDoorbell,
            "descriptor {index} is not in SQ {sqn:#x}'s record"
        );
        sq.rung = Some(index);
        self.run_send_queue(sqn)
    }

    /// The card acts on a BlueFlame copy, so one that asks for a CQE gets it even though the ring's
    /// descriptor did not. This is how Linux finds out whether write combining works.
    pub(in crate::mlx5) fn finish_flame(&mut self, copy: &[u8]) -> Result<(), Violation> {
        let sq = self.ethernet.sqs.get_mut(ctrl::QPN.get(copy))?;
        let index = ctrl::WQE_INDEX.get(copy) as u16;
        let ran_unsignalled =
            sq.ring.fetched == index.wrapping_add(1) && sq.ring.freed != sq.ring.fetched;
        if ran_unsignalled && ctrl::CE.get(copy) >= CQ_UPDATE {
            sq.complete_send(&mut self.machine, &mut self.resources, copy, Ok(()));
        }
        Ok(())
    }

    /// Goes on with what a congested wire held up.
    pub(in crate::mlx5) fn run_send_queues(&mut self) {
        for sqn in Vec::from_iter(self.ethernet.sqs.iter().map(|(sqn, _)| sqn)) {
            let ran = self.run_send_queue(sqn);
            self.machine.note(ran);
        }
    }

    fn run_send_queue(&mut self, sqn: u32) -> Result<(), Violation> {
        loop {
            let (machine, resources) = (&mut self.machine, &mut self.resources);
            let sq = self.ethernet.sqs.get_mut(sqn)?;
            let Some(rung) = sq.rung.filter(|_| !machine.ports[PORT].is_congested()) else {
                return Ok(());
            };
            let (index, waiting) = (sq.ring.fetched, sq.ring.waiting(machine)?);
            if rung.wrapping_sub(index) >= waiting {
                return Ok(());
            }
            let mut descriptor = Vec::new();
            let (_, fetched) =
                sq.ring
                    .fetch(machine, &resources.caps, (sqn, waiting), &mut descriptor);
            let frames = match sq.state() {
                READY => (fetched.map_err(Failure::from))
                    .and_then(|()| sq.frames(machine, resources, &descriptor)),
                _ if sqc::FLUSH_IN_ERROR_EN.flag(&sq.context) => {
                    Err(Failure::Status(Status::Flushed))
                }
                _ => continue,
            };
            let frames = frames.map_err(|failure| match failure {
                Failure::Status(status) => status,
                Failure::Malformed(violation) => {
                    machine.report(violation.within(format!("descriptor {index} of SQ {sqn:#x}")));
                    Status::LocalOperation
                }
            });
            ctrl::WQE_INDEX.set(&mut descriptor, index);
            sq.complete_send(
                machine,
                resources,
                &descriptor,
                frames.as_ref().map(drop).map_err(|status| *status),
            );
            if let Some(tis) = sq.tis() {
                let domain = *self.ethernet.tises.get(tis)?;
                for frame in frames.unwrap_or_default() {
                    self.send_frame(domain, &frame);
                }
            }
        }
    }

    fn send_frame(&mut self, domain: u32, frame: &[u8]) {
        self.resources.counters.count_ethernet(frame, true);
        let port = &mut self.machine.ports[PORT];
        let comes_back = frame[0] & 1 == 1 || frame.starts_with(&port.mac);
        if port.transmit_raw(self.machine.now, frame) && comes_back {
            self.receive_frame(frame, Some(domain));
        }
    }
}

impl Queue {
    fn complete_send(
        &mut self,
        machine: &mut Machine,
        resources: &mut Resources,
        control: &[u8],
        outcome: Result<(), Status>,
    ) {
        let mut entry: Cqe = [0; _];
        match outcome {
            Ok(()) if ctrl::CE.get(control) < CQ_UPDATE => return,
            Ok(()) => {
                cqe::OPCODE.set(&mut entry, REQ);
                cqe::TIMESTAMP.set(&mut entry, machine.now.as_nanos() as u64);
            }
            Err(status) => {
                cqe::OPCODE.set(&mut entry, REQ_ERR);
                cqe::SYNDROME.set(&mut entry, status as u8);
                queue::STATE.set(&mut self.context, ERROR);
            }
        }
        cqe::WQE_OPCODE.set(&mut entry, ctrl::OPCODE.get(control));
        cqe::QPN.set(&mut entry, self.number);
        self.complete(
            machine,
            resources,
            ctrl::WQE_INDEX.get(control) as u16,
            entry,
        );
    }

    fn frames(
        &self,
        machine: &mut Machine,
        resources: &mut Resources,
        descriptor: &[u8],
    ) -> Result<Vec<Vec<u8>>, Failure> {
        check_reserved(&descriptor[..SEGMENT_LEN], &[(0, ctrl::FIELDS)])?;
        let (opcode, control) = (
            ctrl::OPCODE.get(descriptor),
            names_set(descriptor, ctrl::FIELDS),
        );
        let name = match opcode {
            NOP => {
                machine
                    .usage
                    .record(Subject::descriptor("NOP", "SQ"), control);
                return Ok(Vec::new());
            }
            UMR if cx6::layout::sqc::REG_UMR.flag(&self.context) => {
                umr::check(descriptor)?;
                let changed = resources.change_key(machine, (self.domain(), false), descriptor);
                return changed.map(|()| Vec::new()).map_err(Failure::Status);
            }
            ENHANCED_MPSW if resources.caps.has_cx6_features => "ENHANCED_MPSW",
            SEND => "SEND",
            LSO => "LSO",
            _ => return Err(violation!(Unimplemented, "opcode {opcode:#04x}").into()),
        };
        require!(
            self.tis().is_some(),
            BadDescriptor,
            "{name} needs a queue with a TIS"
        );
        let (segment, mut frames) = match opcode {
            ENHANCED_MPSW => {
                let (segment, pieces) = multi_packet::split(descriptor)?;
                let frame = |piece| self.gather(machine, resources, &[], [piece]);
                (
                    segment,
                    pieces.into_iter().map(frame).collect::<Result<_, _>>()?,
                )
            }
            _ => self.message(machine, resources, descriptor)?,
        };
        for frame in &mut frames {
            offload::fill_checksums(
                frame,
                eth::L3_CSUM.flag(segment),
                eth::L4_CSUM.flag(segment),
            );
            frame.resize(frame.len().max(crate::wire::MIN_FRAME), 0);
        }
        let set = control.chain(names_set(segment, eth::FIELDS));
        machine.usage.record(Subject::descriptor(name, "SQ"), set);
        Ok(frames)
    }

    /// The Ethernet segment of a SEND or an LSO, and the frames that it makes.
    fn message<'a>(
        &self,
        machine: &mut Machine,
        resources: &Resources,
        descriptor: &'a [u8],
    ) -> Result<(&'a [u8], Vec<Vec<u8>>), Failure> {
        let cut_short = || violation!(BadDescriptor, "ds ends it inside the Ethernet segment");
        let segment = descriptor
            .get(SEGMENT_LEN..INLINE_HEADER)
            .ok_or_else(cut_short)?;
        check_reserved(segment, &[(0, eth::FIELDS)])?;
        let inline = eth::INLINE_HDR_SZ.get(segment) as usize;
        let list = descriptor.get((INLINE_HEADER + inline).next_multiple_of(SEGMENT_LEN)..);
        let list = gather_list(list.ok_or_else(cut_short)?)?;
        let is_exempt =
            resources.caps.has_cx6_features && !sqc::MIN_WQE_INLINE_MODE.flag(&self.context);
        let least = match list.len() {
            0 => etherparse::Ethernet2Header::LEN,
            _ if is_exempt => 0,
            _ => MIN_INLINE,
        };
        require!(
            inline >= least,
            BadDescriptor,
            "{inline} bytes of header are inline, under {least}"
        );
        let header = &descriptor[INLINE_HEADER..][..inline];
        let bytes = self.gather(machine, resources, header, list.0)?;
        if ctrl::OPCODE.get(descriptor) != LSO {
            return Ok((segment, vec![bytes]));
        }
        let frames = offload::segment(header, &bytes[inline..], eth::MSS.get(segment) as usize);
        let needs = "LSO needs an mss, and TCP's or UDP's header inline";
        Ok((
            segment,
            frames.ok_or_else(|| violation!(BadDescriptor, "{needs}"))?,
        ))
    }

    fn gather(
        &self,
        machine: &mut Machine,
        resources: &Resources,
        header: &[u8],
        pieces: impl IntoIterator<Item = Segment>,
    ) -> Result<Vec<u8>, Failure> {
        let list = Segments(pieces.into_iter().collect());
        if list.len() > 1 << LOG_MAX_LSO {
            return Err(Failure::Status(Status::LocalLength));
        }
        let mut bytes = header.to_vec();
        for piece in list.0 {
            match piece {
                Segment::Inline(data) => bytes.extend(data),
                Segment::Memory(region) => {
                    let start = bytes.len();
                    bytes.resize(start + region.len as usize, 0);
                    let place = (self.domain(), Access::LocalRead, region.key, region.address);
                    let read = resources.mkeys.read(machine, place, &mut bytes[start..]);
                    read.map_err(|_| Failure::Status(Status::LocalProtection))?;
                }
            }
        }
        Ok(bytes)
    }
}
