//! BAR 2: the doorbell pages (UARs), then a BlueFlame page for each of them.

use super::layout::{cq_arm, cqc, ctrl, dev_cap, qpc};
use super::qp::{self, Qp};
use super::send_ring::CHUNK;
use super::{Mlx4, Resources, descriptor};
use crate::common::arming::Request;
use crate::common::buffer::{PAGE_SHIFT, PAGE_SIZE};
use crate::common::eq::Event;
use crate::common::field::{check_reserved, names_set};
use crate::common::segment::SEGMENT_LEN;
use crate::machine::Machine;
use crate::transport::State;
use crate::usage::{Setting, Subject};
use crate::violation::{Violation, require, violation};

pub(super) const LOG_UARS: u32 = 10;
pub(super) const UAR_AREA: u64 = PAGE_SIZE << LOG_UARS;
/// The pages below this one hold the doorbells of event queues.
pub(super) const FIRST_UAR: u32 = 128;
pub(super) const EQS_PER_UAR: u32 = 4;

const SEND: u64 = 0x14;
const CQ_ARM: u64 = 0x20;
const CQ_ARM_LOW: u64 = 0x24;
const EQ: u64 = 0x800;
const EQ_END: u64 = EQ + 8 * EQS_PER_UAR as u64;
const EQ_ARM: u32 = 1 << 31;
const SOLICITED_ONLY: u32 = 1;
const ANY_COMPLETION: u32 = 2;

impl Mlx4 {
    pub(super) fn write_doorbell(&mut self, at: u64, bytes: &[u8]) -> Result<(), Violation> {
        if self.machine.faults.ignores_doorbells() {
            return Ok(());
        }
        let len = bytes.len();
        require!(
            matches!(len, 4 | 8) && at.is_multiple_of(len as u64) && at < 2 * UAR_AREA,
            BadRegister,
            "an access of {len} bytes at {at:#x}; BAR 2 takes 4 or 8, aligned"
        );
        let (uar, offset) = (((at % UAR_AREA) >> PAGE_SHIFT) as u32, at % PAGE_SIZE);
        match (offset, bytes) {
            _ if at >= UAR_AREA => self.write_flame(uar, at, bytes),
            (SEND, &[a, b, c, d]) => {
                require!(
                    d == 0,
                    BadDoorbell,
                    "the last byte of a send doorbell is {d:#x}"
                );
                self.count_write("uar.send_doorbell", []);
                self.ring(uar, u32::from_be_bytes([0, a, b, c]))
            }
            (CQ_ARM | CQ_ARM_LOW, _) => match self.join(at & !7, at, bytes, |_| 8)? {
                Some(doorbell) => self.arm_cq(uar, &doorbell),
                None => Ok(()),
            },
            (EQ..EQ_END, &[a, b, c, d]) if offset.is_multiple_of(8) => {
                let eqn = uar * EQS_PER_UAR + (offset - EQ) as u32 / 8;
                let (eq, word) = (
                    self.resources.eqs.get_mut(eqn)?,
                    u32::from_be_bytes([a, b, c, d]),
                );
                eq.consume(word)?;
                if word & EQ_ARM != 0 {
                    eq.arm(&mut self.machine);
                }
                self.count_write(
                    "uar.eq_doorbell",
                    (word & EQ_ARM != 0).then(|| Setting::flag("eq.arm")),
                );
                Ok(())
            }
            _ => Err(violation!(
                BadRegister,
                "{len} bytes at {offset:#x} of UAR {uar:#x} are no doorbell"
            )),
        }
    }

    fn count_write(&mut self, register: &'static str, set: impl IntoIterator<Item = Setting>) {
        (self.machine.usage).record(Subject::register(register, true), set);
    }

    /// Returns what has been written to a register in order, once it is as long as `whole` says.
    fn join(
        &mut self,
        register: u64,
        at: u64,
        bytes: &[u8],
        whole: impl Fn(&[u8]) -> usize,
    ) -> Result<Option<Vec<u8>>, Violation> {
        let mut written = self.partial_writes.remove(&register).unwrap_or_default();
        require!(
            at - register == written.len() as u64,
            BadDoorbell,
            "a write at {at:#x} of BAR 2, after {} bytes at {register:#x}",
            written.len()
        );
        written.extend(bytes);
        if written.len() >= 8 && written.len() >= whole(&written) {
            return Ok(Some(written));
        }
        self.partial_writes.insert(register, written);
        Ok(None)
    }

    fn arm_cq(&mut self, uar: u32, doorbell: &[u8]) -> Result<(), Violation> {
        check_reserved(doorbell, &[(0, cq_arm::FIELDS)])?;
        let known = |command| matches!(command, SOLICITED_ONLY | ANY_COMPLETION);
        let request = Request {
            sequence: cq_arm::SN.get(doorbell),
            solicited_only: cq_arm::CMD.checked(doorbell, "1 or 2", known)? == SOLICITED_ONLY,
        };
        let cqn = cq_arm::CQN.get(doorbell);
        let cq = self.resources.cqs.get_mut(cqn)?;
        let own = cqc::USR_PAGE.get(&cq.context) == uar;
        require!(own, BadDoorbell, "CQ {cqn:#x} is not on UAR {uar:#x}");
        if cq.arm(request, cq_arm::CI.get(doorbell)) {
            (self.resources).raise(&mut self.machine, Event::Completion { cqn });
        }
        self.count_write("uar.cq_arm", names_set(doorbell, cq_arm::FIELDS));
        Ok(())
    }

    /// A BlueFlame register is two buffers. A whole descriptor written to one is its own doorbell.
    fn write_flame(&mut self, uar: u32, at: u64, bytes: &[u8]) -> Result<(), Violation> {
        let offered = self.resources.cap(dev_cap::BF) == 1;
        require!(offered, BadDoorbell, "this card has no BlueFlame");
        let log_size = self.resources.cap(dev_cap::LOG_BF_REG_SIZE);
        let size = 1 << log_size.saturating_sub(1).clamp(CHUNK.ilog2(), PAGE_SHIFT);
        let len = |copy: &[u8]| ctrl::DS.get(copy).max(1) as usize * SEGMENT_LEN;
        let whole = |copy: &[u8]| len(copy).next_multiple_of(CHUNK).min(size as usize);
        let Some(copy) = self.join(at - at % size, at, bytes, whole)? else {
            return Ok(());
        };
        let (qpn, index) = (ctrl::QPN.get(&copy), ctrl::WQE_INDEX.get(&copy) as u16);
        let copy = copy.get(..len(&copy));
        let copy =
            copy.ok_or_else(|| violation!(BadDoorbell, "a BlueFlame buffer has {size} bytes"))?;
        self.count_write("uar.blueflame", []);
        // Without barriers, register writes are posted too, and the ring may have run ahead.
        if self.machine.sees_barriers
            && let Some(ring) = &self.qps.get(qpn)?.queues.send
        {
            let waiting = usize::from(index.wrapping_sub(ring.fetched)) < ring.entries();
            let owned = ring.peek(&mut self.machine, index)?.filter(|_| waiting);
            // The copy alone need carry the index and the number of the queue pair.
            let same = |own: &[u8]| (own[0], own[3], &own[7..]) == (copy[0], copy[3], &copy[7..]);
            require!(
                owned.is_some_and(|owned| same(&owned.bytes)),
                BadDoorbell,
                "the BlueFlame copy is not descriptor {index} of QP {qpn:#x}"
            );
        }
        self.ring(uar, qpn)
    }

    fn ring(&mut self, uar: u32, qpn: u32) -> Result<(), Violation> {
        self.machine.doorbells += 1;
        let (machine, qp) = (&mut self.machine, self.qps.get_mut(qpn)?);
        let (own, state) = (
            qpc::USR_PAGE.get(&qp.queues.context) == uar,
            qp.transport.state,
        );
        require!(own, BadDoorbell, "QP {qpn:#x} is not on UAR {uar:#x}");
        require!(
            matches!(state, State::ReadyToSend | State::SendError | State::Error),
            OutOfOrder,
            "a doorbell for QP {qpn:#x}, whose state is {state:?}"
        );
        let ring = (qp.queues.send.as_ref())
            .ok_or_else(|| violation!(BadDoorbell, "QP {qpn:#x} has no send ring"))?;
        if let Some(barrier_check) = &mut qp.barrier_check {
            let checked = barrier_check.doorbell(machine, ring);
            machine.note(checked);
        }
        qp.fetch_sends(machine, &mut self.resources);
        Ok(())
    }
}

impl Qp {
    /// Runs every descriptor that the card owns, as far as the wire takes whole frames.
    pub(super) fn fetch_sends(&mut self, machine: &mut Machine, resources: &mut Resources) {
        let (qpn, whole_frames) = (self.queues.qpn, qp::is_mlx(&self.queues.context));
        let port = self.queues.port();
        while let Some(ring) = &mut self.queues.send {
            self.held_up = whole_frames && machine.ports[port].is_congested();
            if self.held_up {
                break;
            }
            let fetched = ring.fetch(machine);
            let next = match machine.note(fetched.map_err(|v| v.within(format!("QP {qpn:#x}")))) {
                Some(Some(next)) => next,
                Some(None) => {
                    ring.prefetch(machine);
                    break;
                }
                None => break,
            };
            let place =
                |v: Violation| v.within(format!("descriptor {} of QP {qpn:#x}", next.index));
            machine.note(ring.check_headroom().map_err(place));
            let limit = resources.cap(dev_cap::MAX_DESC_SZ_SQ) as usize;
            let (shape, mut request) =
                (ring.check_shape(&next, limit), descriptor::malformed(&next));
            let sized = ctrl::DS.flag(&next.bytes);
            let decoded = shape.and_then(|()| {
                let (name, set) = descriptor::decode(&mut request, &next.bytes, self, resources)?;
                let queue = qp::type_name(&self.queues.context);
                machine.usage.record(Subject::descriptor(name, queue), set);
                Ok(())
            });
            machine.note(decoded.map_err(place));
            self.transport.post(request);
            if whole_frames {
                self.run(machine, resources);
            }
            if !sized {
                break;
            }
        }
        self.run(machine, resources);
    }
}
