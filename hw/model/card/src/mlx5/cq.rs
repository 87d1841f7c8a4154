//! Completion queues.

use super::command::{CONTEXT, Outcome, PAGE_LIST, Refusal, Status, unknown_mode};
use super::datapath::{REQ_ERR, RESP_ERR};
use super::eq::OWNER;
use super::layout::{cqc, cqc_state, cqe, hca_cap, header, modify_cq, object};
use super::{Mlx5, Resources};
pub(super) use crate::common::cq::Cq;
use crate::common::cq::MAX_LOG_SIZE;
use crate::common::pairs::Use;
use crate::common::ring::Ring;
use crate::fault::Fault;
use crate::machine::Machine;
use crate::violation::{Violation, violation};

pub(super) type Cqe = [u8; 64];

const MODERATE: u32 = 0;
const RESIZE: u32 = 1;
/// `log_cq_size`, `page_offset` and `log_page_size`.
const RESIZE_FIELDS: u32 = 0b111;
const RESIZE_CQE: u8 = 5;

impl Resources {
    pub(super) fn complete(&mut self, machine: &mut Machine, cqn: u32, entry: Cqe) {
        let failed = matches!(cqe::OPCODE.get(&entry) as u8, REQ_ERR | RESP_ERR);
        if let Ok(cq) = self.cqs.get_mut(cqn)
            && let Some(event) = cq.complete(machine, cqn, &entry, failed || cqe::SE.flag(&entry))
        {
            self.raise(machine, event);
        }
    }
}

impl Mlx5 {
    fn cq_ring(&mut self, input: &[u8]) -> Result<Ring, Violation> {
        let context = &input[CONTEXT..];
        let stride = 64 << cqc::CQE_SZ.checked(context, "0 or 1", |size| size <= 1)?;
        let limit = self.resources.caps.get(hca_cap::LOG_MAX_CQ_SZ);
        let log_size = cqc::LOG_CQ_SIZE.at_most(context, limit.min(MAX_LOG_SIZE))?;
        let paging = (context, cqc::LOG_PAGE_SIZE, cqc::PAGE_OFFSET);
        let (list, len) = (&input[PAGE_LIST..], stride << log_size);
        let buffer = self.pages.ring(&mut self.machine, paging, list, len)?;
        Ok(Ring::new(buffer, log_size, stride, OWNER))
    }

    /// Checks the address of a pair of doorbell records.
    pub(super) fn check_records(&mut self, address: u64, alignment: u64) -> Result<(), Violation> {
        (self.pages.held).check_records(&mut self.machine, address, alignment, 8)
    }
}

pub(super) fn create(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let context = &input[CONTEXT..];
    let record = cqc::DBR_ADDR.get64(context);
    let cq = Cq::new(context, card.cq_ring(input)?, record, cqc::OI.flag(context));
    card.check_records(record, 8)?;
    let resources = &mut card.resources;
    let uar = resources.uars.get_mut(cqc::UAR_PAGE.get(context))?;
    resources.eqs.get(cqc::C_EQN.get(context))?;
    let limit = resources.caps.count(hca_cap::LOG_MAX_CQ);
    let cqn = resources.cqs.insert(limit, |_| cq)?;
    uar.cqns.insert(cqn);
    object::NUMBER.set(output, cqn);
    Ok(())
}

pub(super) fn destroy(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let cqn = object::NUMBER.get(input);
    let raw = card.ethernet.cq_user(cqn);
    let (resources, user) = (&mut card.resources, card.qps.user(Use::Cq(cqn)).or(raw));
    let uar = cqc::UAR_PAGE.get(&resources.cqs.get(cqn)?.context);
    resources.cqs.remove(cqn, user)?;
    resources.uars.get_mut(uar)?.cqns.remove(&cqn);
    Ok(())
}

pub(super) fn query(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let cq = card.resources.cqs.get_mut(object::NUMBER.get(input))?;
    cq.unread(&mut card.machine)?;
    let context = &mut output[CONTEXT..][..cq.context.len()];
    context.copy_from_slice(&cq.context);
    cqc_state::STATUS.set(context, cq.status());
    cqc_state::CONSUMER_COUNTER.set(context, cq.ring.consumed);
    cqc_state::PRODUCER_COUNTER.set(context, cq.ring.produced);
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
    let mut last: Cqe = [0; _];
    cqe::OPCODE.set(&mut last, RESIZE_CQE);
    cq.resize(&mut card.machine, ring, &last)?;
    for field in [cqc::LOG_CQ_SIZE, cqc::LOG_PAGE_SIZE, cqc::PAGE_OFFSET] {
        field.copy(context, &mut cq.context);
    }
    Ok(())
}
