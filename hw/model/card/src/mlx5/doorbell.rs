//! Doorbell pages (UARs), and fetching the descriptors that a send doorbell announces.

use std::collections::BTreeSet;

use super::command::{Outcome, Refusal, Status};
use super::descriptor;
use super::ethernet::FIRST_SQN;
use super::layout::{ctrl, hca_cap, object, qpc};
use super::qp::{self, Qp};
use super::registers::BAR_SIZE;
use super::{Mlx5, Resources};
use crate::common::buffer::{PAGE_SHIFT, PAGE_SIZE};
use crate::common::pairs::Use;
use crate::machine::Machine;
use crate::transport::State;
use crate::usage::Subject;
use crate::violation::{Violation, require, violation};

pub(super) const FIRST_UAR: u32 = 0x10;

const CQ_ARM: u64 = 0x20;
const CQ_ARM_LOW: u64 = 0x24;
const EQ_ARM: u64 = 0x40;
const EQ_UPDATE: u64 = 0x48;
const SEND: u64 = 0x800;
const DOORBELL_LEN: usize = 8;
/// A BlueFlame copy is written in blocks of this size.
const BLOCK_LEN: usize = 64;

#[derive(Default)]
pub(super) struct Uar {
    /// The CQs that ring on it.
    pub(super) cqns: BTreeSet<u32>,
    /// A doorbell's first half, from a host that writes 32 bits at a time.
    half: Option<(u64, [u8; 4])>,
    /// The register rung last, and the descriptor that a BlueFlame copy to it must equal.
    flame: (u64, Vec<u8>),
    /// The register that an Ethernet queue was rung on last, and what has been copied to it.
    copy: (u64, Vec<u8>),
}

impl Resources {
    fn uar_shift(&self) -> u32 {
        PAGE_SHIFT + self.caps.get(hca_cap::LOG_UAR_PAGE_SZ)
    }
}

pub(super) fn alloc_uar(card: &mut Mlx5, _: &[u8], output: &mut [u8]) -> Outcome {
    let resources = &mut card.resources;
    let limit = (BAR_SIZE >> resources.uar_shift()) as u32 - FIRST_UAR;
    object::NUMBER.set(output, resources.uars.insert(limit, |_| Uar::default())?);
    Ok(())
}

/// A page in use is refused. Where a queue of a program uses it, nobody is blamed: Linux frees a
/// program's pages when it closes the device, whatever it has left there, and ignores the answer.
pub(super) fn dealloc_uar(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let (resources, uar) = (&mut card.resources, object::NUMBER.get(input));
    let has_queues = !resources.uars.get(uar)?.cqns.is_empty()
        || card.qps.user(Use::Uar(uar)).is_some()
        || card.ethernet.uar_user(uar).is_some();
    match resources.eqs.user(|eq| eq.uar == uar) {
        None if has_queues => Err(Refusal::status(Status::BadResourceState)),
        eq => Ok(resources.uars.remove(uar, eq)?),
    }
}

impl Mlx5 {
    pub(super) fn write_doorbell_page(&mut self, at: u64, bytes: &[u8]) -> Result<(), Violation> {
        if self.machine.faults.ignores_doorbells() {
            return Ok(());
        }
        let shift = self.resources.uar_shift();
        let (uar, offset) = ((at >> shift) as u32, at % (1 << shift));
        self.resources.uars.get(uar)?;
        match (offset, bytes) {
            (EQ_ARM | EQ_UPDATE, &[eqn, a, b, c]) => {
                self.count_write(if offset == EQ_ARM {
                    "uar.eq_arm"
                } else {
                    "uar.eq_update"
                });
                let eq = self.resources.eqs.get_mut(eqn.into())?;
                require!(
                    eq.uar == uar,
                    BadDoorbell,
                    "EQ {eqn:#x} is not on UAR {uar:#x}"
                );
                eq.consume(u32::from_be_bytes([eqn, a, b, c]))?;
                if offset == EQ_ARM {
                    eq.arm(&mut self.machine);
                }
                Ok(())
            }
            (CQ_ARM | CQ_ARM_LOW, _) => match self.join_halves(uar, CQ_ARM, offset, bytes)? {
                Some(doorbell) => self.arm_cq(uar, &doorbell),
                None => Ok(()),
            },
            (SEND..PAGE_SIZE, _) => self.write_send_register(uar, offset, bytes),
            _ => Err(violation!(
                BadRegister,
                "{} bytes at {offset:#x} of UAR {uar:#x} are no doorbell",
                bytes.len()
            )),
        }
    }

    fn count_write(&mut self, register: &'static str) {
        self.machine
            .usage
            .record(Subject::register(register, true), []);
    }

    fn write_send_register(
        &mut self,
        uar: u32,
        offset: u64,
        bytes: &[u8],
    ) -> Result<(), Violation> {
        // A BlueFlame register is two buffers, which drivers use in turn.
        let log_size = self.resources.caps.get(hca_cap::LOG_BF_REG_SIZE);
        let within = offset % (1 << log_size.saturating_sub(1).clamp(3, 11));
        let buffer = offset - within;
        if within >= DOORBELL_LEN as u64 && self.resources.uars.get(uar)?.half.is_none() {
            return self.check_flame(uar, buffer, within as usize, bytes);
        }
        match self.join_halves(uar, buffer, offset, bytes)? {
            Some(doorbell) => self.ring(uar, buffer, doorbell),
            None => Ok(()),
        }
    }

    /// Returns the doorbell at `register`, once all of it has been written.
    fn join_halves(
        &mut self,
        uar: u32,
        register: u64,
        offset: u64,
        bytes: &[u8],
    ) -> Result<Option<[u8; DOORBELL_LEN]>, Violation> {
        let page = self.resources.uars.get_mut(uar)?;
        match (offset - register, bytes, page.half.take()) {
            (0, &[a, b, c, d], None) => {
                page.half = Some((register, [a, b, c, d]));
                Ok(None)
            }
            (0, _, None) => Ok(bytes.try_into().ok()),
            (4, _, Some((started, half))) if started == register => {
                Ok([&half, bytes].concat().try_into().ok())
            }
            _ => Err(violation!(BadDoorbell, "half a doorbell on UAR {uar:#x}")),
        }
    }

    fn check_flame(
        &mut self,
        uar: u32,
        buffer: u64,
        at: usize,
        bytes: &[u8],
    ) -> Result<(), Violation> {
        let offered = self.resources.caps.get(hca_cap::BF) == 1;
        require!(offered, BadDoorbell, "this card has no BlueFlame");
        if at == DOORBELL_LEN {
            self.count_write("uar.blueflame");
        }
        let (rung, copy) = &mut self.resources.uars.get_mut(uar)?.copy;
        if *rung == buffer && !copy.is_empty() {
            copy.extend(bytes);
            if copy.len() == BLOCK_LEN {
                let block = copy.clone();
                return self.finish_flame(&block);
            }
        } else if self.machine.sees_barriers {
            let (rung, descriptor) = &self.resources.uars.get(uar)?.flame;
            let expected = descriptor.get(at..at + bytes.len());
            require!(
                *rung == buffer && expected.is_none_or(|expected| expected == bytes),
                BadDoorbell,
                "byte {at} of the BlueFlame copy at {buffer:#x} is not the ring's"
            );
        }
        Ok(())
    }

    fn ring(&mut self, uar: u32, buffer: u64, doorbell: [u8; 8]) -> Result<(), Violation> {
        self.count_write("uar.send_doorbell");
        self.machine.doorbells += 1;
        let (qpn, copy) = (
            ctrl::QPN.get(&doorbell),
            &mut self.resources.uars.get_mut(uar)?.copy,
        );
        if qpn >= FIRST_SQN {
            *copy = (buffer, doorbell.to_vec());
            return self.ring_send_queue(uar, &doorbell);
        }
        if copy.0 == buffer {
            copy.1.clear();
        }
        let (machine, resources) = (&mut self.machine, &mut self.resources);
        let qp = self.qps.get_mut(qpn)?;
        require!(
            qp.uar() == uar,
            BadDoorbell,
            "QP {qpn:#x} is not on UAR {uar:#x}"
        );
        let state = qp.transport.state;
        require!(
            matches!(state, State::ReadyToSend | State::SendError | State::Error),
            OutOfOrder,
            "a doorbell for QP {qpn:#x}, whose state is {state:?}"
        );
        qp.fetch_sends(machine, resources)?;
        qp.run(machine, resources);
        // Without barriers, register writes are posted too, and the ring may have run ahead.
        if machine.sees_barriers {
            require!(
                qp.last_descriptor.starts_with(&doorbell),
                BadDoorbell,
                "{doorbell:02x?} does not start the last descriptor in QP {qpn:#x}'s record"
            );
            let flame = &mut resources.uars.get_mut(uar)?.flame;
            flame.0 = buffer;
            flame.1.clone_from(&qp.last_descriptor);
        }
        Ok(())
    }
}

impl Qp {
    /// Queues every descriptor up to the doorbell record.
    fn fetch_sends(
        &mut self,
        machine: &mut Machine,
        resources: &Resources,
    ) -> Result<(), Violation> {
        let (qpn, bytes) = (self.queues.qpn, &mut self.last_descriptor);
        let ring = (self.queues.send.as_mut())
            .ok_or_else(|| violation!(BadDoorbell, "QP {qpn:#x} has no send ring"))?;
        let mut waiting = ring.waiting(machine)?;
        ring.check_fenced(machine);
        while waiting > 0 {
            let index = ring.fetched;
            let (slots, fetched) = ring.fetch(machine, &resources.caps, (qpn, waiting), bytes);
            let mut request = descriptor::malformed(bytes, index, slots);
            let decoded = fetched.and_then(|()| {
                descriptor::decode(&mut request, bytes, &self.created, &resources.vport)?;
                let (name, set) = descriptor::usage(&request, bytes);
                let queue = qp::type_name(qpc::ST.get(&self.created));
                machine.usage.record(Subject::descriptor(name, queue), set);
                Ok(())
            });
            machine
                .note(decoded.map_err(|v| v.within(format!("descriptor {index} of QP {qpn:#x}"))));
            waiting -= slots;
            self.transport.post(request);
        }
        Ok(())
    }
}
