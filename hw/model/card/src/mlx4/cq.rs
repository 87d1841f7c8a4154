//! Completion queues.

use super::command::Call;
use super::eq::{ENTRY_LEN, OWNER};
use super::layout::{cqc, cqc_state, cqe, dev_cap, init_hca, ts_cqe};
use super::{Mlx4, Resources, tables};
use crate::common::cq::{Cq, MAX_LOG_SIZE};
use crate::common::pairs::Use;
use crate::common::refusal::{Outcome, Refusal, Status};
use crate::common::ring::Ring;
use crate::fault::Fault;
use crate::machine::Machine;
use crate::profile::Figure;
use crate::violation::Violation;

pub(super) type Cqe = [u8; ENTRY_LEN];

const RESIZE: u8 = 0x16;

/// When the lower part is zero, its carry has not reached the upper part yet, and drivers add it.
fn stamp(entry: &mut Cqe, time: u64) {
    ts_cqe::TIMESTAMP_HI.set(entry, time.wrapping_sub(1) >> 16);
    ts_cqe::TIMESTAMP_LO.set(entry, time);
}

impl Resources {
    pub(super) fn complete(&mut self, machine: &mut Machine, cqn: u32, entry: &Cqe, urgent: bool) {
        let (Ok(cq), mut entry) = (self.cqs.get_mut(cqn), *entry) else {
            return;
        };
        if cqc::TS.flag(&cq.context) {
            stamp(&mut entry, machine.now.as_nanos() as u64);
        }
        if let Some(event) = cq.complete(machine, cqn, &entry, urgent) {
            self.raise(machine, event);
        }
    }

    fn cq_ring(&self, machine: &mut Machine, context: &[u8]) -> Result<Ring, Violation> {
        let limit = self.cap(dev_cap::LOG_MAX_CQ_SZ).min(MAX_LOG_SIZE);
        let log_size = cqc::LOG_CQ_SIZE.at_most(context, limit)?;
        let stride = (ENTRY_LEN as u64) << self.tables.get(init_hca::CQE_64);
        let paging = (context, cqc::MTT_BASE_ADDR, cqc::LOG_PAGE_SIZE);
        let buffer = self.ring(machine, paging, stride << log_size)?;
        Ok(Ring::new(buffer, log_size, stride, OWNER))
    }
}

/// The firmware marks each entry as not yet written.
pub(super) fn create(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let (resources, machine, context) = (&mut card.resources, &mut card.machine, &call.input);
    resources.check_number(&tables::CQ, call.modifier)?;
    resources.check_uar(context, cqc::USR_PAGE)?;
    resources.eqs.get(cqc::COMP_EQN.get(context))?;
    let record = cqc::DB_REC_ADDR.get64(context);
    resources.memory.held.check_records(machine, record, 8, 8)?;
    let ring = resources.cq_ring(machine, context)?;
    let cq = Cq::new(context, ring, record, cqc::OI.flag(context));
    resources.cqs.insert(call.modifier, cq)?;
    Ok(resources.cqs.get(call.modifier)?.ring.clear(machine)?)
}

pub(super) fn destroy(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let user = card.qps.user(Use::Cq(call.modifier));
    Ok(card.resources.cqs.remove(call.modifier, user)?)
}

pub(super) fn query(card: &mut Mlx4, call: &Call, output: &mut [u8]) -> Outcome {
    let cq = card.resources.cqs.get_mut(call.modifier)?;
    cq.unread(&mut card.machine)?;
    output.copy_from_slice(&cq.context);
    cqc_state::STATUS.set(output, cq.status());
    cqc_state::CONSUMER_INDEX.set(output, cq.ring.consumed);
    cqc_state::PRODUCER_INDEX.set(output, cq.ring.produced);
    Ok(())
}

/// These are the longest that an event may wait. The model's events never do.
pub(super) fn moderate(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let cq = card.resources.cqs.get_mut(call.modifier)?;
    for field in [cqc::CQ_PERIOD, cqc::CQ_MAX_COUNT] {
        field.copy(&call.input, &mut cq.context);
    }
    Ok(())
}

/// No capability tells of resizing, so a card without it refuses and blames nobody.
pub(super) fn resize(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let (resources, machine) = (&mut card.resources, &mut card.machine);
    if resources.figure(Figure::CqResize) == 0 {
        return Err(Refusal::status(Status::BadOpcode));
    }
    let ring = resources.cq_ring(machine, &call.input)?;
    let cq = resources.cqs.get_mut(call.modifier)?;
    if machine.faults.any(|fault| *fault == Fault::RefuseResize) {
        return Err(Refusal::status(Status::LimitsExceeded));
    }
    let mut last: Cqe = [0; _];
    cqe::OPCODE.set(&mut last, RESIZE);
    cq.resize(machine, ring, &last)?;
    for field in [cqc::LOG_CQ_SIZE, cqc::LOG_PAGE_SIZE, cqc::MTT_BASE_ADDR] {
        field.copy(&call.input, &mut cq.context);
    }
    Ok(cq.ring.clear(machine)?)
}
