//! Completion queues.

use super::buffer::Buffer;
use super::command::{CONTEXT, Outcome, PAGE_LIST, Refusal, Status, unknown_mode};
use super::datapath::{REQ_ERR, RESP_ERR};
use super::eq::{COUNTER_MASK, Event};
use super::layout::{cqc, cqc_state, cqe, hca_cap, header, modify_cq, object};
use super::linux::notify::Arming;
use super::{Mlx5, Resources};
use crate::machine::Machine;
use crate::violation::{require, violation};
use crate::{Fault, Violation, ViolationKind};

pub(super) type Cqe = [u8; 64];

const MODERATE: u32 = 0;
const RESIZE: u32 = 1;
/// `log_cq_size`, `page_offset` and `log_page_size`.
const RESIZE_FIELDS: u32 = 0b111;
const RESIZE_CQE: u8 = 5;
/// The most that 24-bit counters can tell apart.
const MAX_LOG_SIZE: u32 = 23;

#[derive(Clone, Copy)]
enum Failure {
    Overrun,
    Access,
}

impl Failure {
    /// The event's syndrome, and the context's status.
    fn codes(self) -> (u8, u8) {
        match self {
            Self::Overrun => (1, 0x9),
            Self::Access => (2, 0xa),
        }
    }
}

pub(super) struct Cq {
    context: [u8; 64],
    ring: Buffer,
    pub(super) produced: u32,
    pub(super) arming: Arming,
    /// The doorbell record, as last read.
    consumed: u32,
    failure: Option<Failure>,
}

fn entry_len(context: &[u8]) -> u64 {
    64 << cqc::CQE_SZ.get(context)
}

impl Cq {
    pub(super) fn eqn(&self) -> u32 {
        cqc::C_EQN.get(&self.context)
    }

    pub(super) fn uar(&self) -> u32 {
        cqc::UAR_PAGE.get(&self.context)
    }

    fn size(&self) -> u32 {
        1 << cqc::LOG_CQ_SIZE.get(&self.context)
    }

    fn unread(&mut self, machine: &mut Machine) -> Result<u32, Violation> {
        self.consumed = machine.read_record(cqc::DBR_ADDR.get64(&self.context), self.consumed)?;
        Ok(self.produced.wrapping_sub(self.consumed) & COUNTER_MASK)
    }

    fn push(&mut self, machine: &mut Machine, mut entry: Cqe) -> Result<(), Violation> {
        let size = self.size();
        require!(
            cqc::OI.flag(&self.context) || self.unread(machine)? < size,
            CqOverrun,
            "its {size} entries are full: {} written, and the doorbell record says {} read",
            self.produced & COUNTER_MASK,
            self.consumed
        );
        cqe::OWNER.set(&mut entry, self.produced & size != 0);
        // A 128-byte entry has its CQE in the second half.
        let end = u64::from(self.produced % size + 1) * entry_len(&self.context);
        self.produced = self.produced.wrapping_add(1);
        machine.cqes += 1;
        machine.publish(self.ring.address(end - entry.len() as u64), &entry)
    }
}

impl Resources {
    /// Writes a CQE. A CQ that has failed takes no more.
    pub(super) fn complete(&mut self, machine: &mut Machine, cqn: u32, entry: Cqe) {
        let Some(cq) = self.cqs.get_mut(cqn).ok().filter(|cq| cq.failure.is_none()) else {
            return;
        };
        let failed = matches!(cqe::OPCODE.get(&entry) as u8, REQ_ERR | RESP_ERR);
        if let Err(violation) = cq.push(machine, entry) {
            let failure = match violation.kind() {
                ViolationKind::CqOverrun => Failure::Overrun,
                _ => Failure::Access,
            };
            machine.report(violation.within(format!("CQ {cqn:#x}")));
            self.fail_cq(machine, cqn, failure);
        } else if cq.arming.completed(failed || cqe::SE.flag(&entry)) {
            self.notify(machine, cqn);
        }
    }

    fn fail_cq(&mut self, machine: &mut Machine, cqn: u32, failure: Failure) {
        if let Ok(cq) = self.cqs.get_mut(cqn) {
            cq.failure = Some(failure);
            let (syndrome, _) = failure.codes();
            self.raise(machine, Event::CqError { cqn, syndrome });
        }
    }
}

impl Mlx5 {
    pub(super) fn strike_cq_errors(&mut self) {
        while let Some((cqn, failure)) = self.machine.faults.take(|fault| {
            let (wanted, failure) = match *fault {
                Fault::CqOverrun { cqn } => (cqn, Failure::Overrun),
                Fault::CqAccessError { cqn } => (cqn, Failure::Access),
                _ => return None,
            };
            let mut numbers = self.resources.cqs.iter().map(|(cqn, _)| cqn);
            let cqn = numbers.find(|&cqn| wanted.is_none_or(|wanted| wanted == cqn))?;
            Some((cqn, failure))
        }) {
            self.resources.fail_cq(&mut self.machine, cqn, failure);
        }
    }

    fn cq_ring(&mut self, input: &[u8]) -> Result<Buffer, Violation> {
        let context = &input[CONTEXT..];
        cqc::CQE_SZ.checked(context, "0 or 1", |size| size <= 1)?;
        let limit = self.resources.caps.get(hca_cap::LOG_MAX_CQ_SZ);
        let len =
            entry_len(context) << cqc::LOG_CQ_SIZE.at_most(context, limit.min(MAX_LOG_SIZE))?;
        let (paging, list) = (
            (context, cqc::LOG_PAGE_SIZE, cqc::PAGE_OFFSET),
            &input[PAGE_LIST..],
        );
        Buffer::ring(&mut self.machine, &self.pages, paging, list, len)
    }

    /// Checks the address of a pair of doorbell records.
    pub(super) fn check_records(&mut self, address: u64, alignment: u64) -> Result<(), Violation> {
        require!(
            address.is_multiple_of(alignment),
            BadField,
            "dbr_addr {address:#x} is not aligned to {alignment}"
        );
        self.pages.check_not_held(address)?;
        self.machine.read(address, &mut [0; 8])
    }
}

pub(super) fn create(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let cq = Cq {
        context: std::array::from_fn(|at| input[CONTEXT + at]),
        ring: card.cq_ring(input)?,
        produced: 0,
        arming: Arming::default(),
        consumed: 0,
        failure: None,
    };
    card.check_records(cqc::DBR_ADDR.get64(&cq.context), 8)?;
    let resources = &mut card.resources;
    resources.uars.get(cq.uar())?;
    resources.eqs.get(cq.eqn())?;
    let limit = resources.caps.count(hca_cap::LOG_MAX_CQ);
    object::NUMBER.set(output, resources.cqs.insert(limit, |_| cq)?);
    Ok(())
}

pub(super) fn destroy(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let cqn = object::NUMBER.get(input);
    let raw = card.ethernet.cq_user(cqn);
    let uses = |qp: &super::qp::Qp| [qp.queues.send_cqn, qp.queues.receive_cqn].contains(&cqn);
    Ok(card
        .resources
        .cqs
        .remove(cqn, card.qps.user(uses).or(raw))?)
}

pub(super) fn query(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let cq = card.resources.cqs.get_mut(object::NUMBER.get(input))?;
    cq.unread(&mut card.machine)?;
    let context = &mut output[CONTEXT..][..cq.context.len()];
    context.copy_from_slice(&cq.context);
    cqc_state::STATUS.set(context, cq.failure.map_or(0, |failure| failure.codes().1));
    cqc_state::CONSUMER_COUNTER.set(context, cq.consumed);
    cqc_state::PRODUCER_COUNTER.set(context, cq.produced);
    Ok(())
}

pub(super) fn modify(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    match header::OP_MOD.get(input) {
        MODERATE => moderate(card, input),
        RESIZE => resize(card, input),
        _ => Err(unknown_mode(input)),
    }
}

/// These are the longest that an event may wait. The model's events never do.
fn moderate(card: &mut Mlx5, input: &[u8]) -> Outcome {
    let cq = card.resources.cqs.get_mut(object::NUMBER.get(input))?;
    let selected = modify_cq::FIELD_SELECT.at_most(input, 0b11)?;
    for (bit, field) in [(1, cqc::CQ_PERIOD), (2, cqc::CQ_MAX_COUNT)] {
        if selected & bit != 0 {
            field.copy(&input[CONTEXT..], &mut cq.context);
        }
    }
    Ok(())
}

/// The old ring's last entry is a RESIZE CQE, and the counter runs on into the new ring.
fn resize(card: &mut Mlx5, input: &[u8]) -> Outcome {
    if card.resources.caps.get(hca_cap::CQ_RESIZE) == 0 {
        return Err(violation!(Unimplemented, "this card does not offer cq_resize").into());
    }
    modify_cq::FIELD_SELECT.checked(input, "7", |fields| fields == RESIZE_FIELDS)?;
    let (ring, context) = (card.cq_ring(input)?, &input[CONTEXT..]);
    let cq = card.resources.cqs.get_mut(object::NUMBER.get(input))?;
    let same_size = |size| size == cqc::CQE_SZ.get(&cq.context);
    cqc::CQE_SZ.checked(context, "the CQ's own", same_size)?;
    if (card.machine.faults).any(|fault| *fault == Fault::RefuseResize) {
        return Err(Refusal::status(Status::NoResources));
    }
    if cq.failure.is_some() {
        return Err(Refusal::status(Status::BadResourceState));
    }
    if cq.unread(&mut card.machine)? >= cq.size().min(1 << cqc::LOG_CQ_SIZE.get(context)) {
        return Err(Refusal::status(Status::TooManyCqes));
    }
    let mut last: Cqe = [0; _];
    cqe::OPCODE.set(&mut last, RESIZE_CQE);
    cq.push(&mut card.machine, last)?;
    cq.ring = ring;
    for field in [cqc::LOG_CQ_SIZE, cqc::LOG_PAGE_SIZE, cqc::PAGE_OFFSET] {
        field.copy(context, &mut cq.context);
    }
    Ok(())
}
