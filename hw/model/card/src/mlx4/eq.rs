//! Event queues.

use super::command::Call;
use super::doorbell::EQS_PER_UAR;
use super::layout::{cqc, eqc, eqe, init_hca};
use super::{Mlx4, Resources, tables};
use crate::common::eq::{Eq, Event};
use crate::common::refusal::Outcome;
use crate::common::ring::Ring;
use crate::machine::Machine;

pub(super) const MSIX_VECTORS: u32 = 128;
/// The ownership bit in the last byte of an event or a CQE.
pub(super) const OWNER: u8 = 0x80;
/// An entry of 64 bytes has its content in the second half.
pub(super) const ENTRY_LEN: usize = 32;

const MAX_LOG_SIZE: u32 = 22;
const ARMED: u32 = 9;
const FIRED: u32 = 10;
const UNMAP: u32 = 1 << 31;

fn entry(event: Event) -> [u8; ENTRY_LEN] {
    let mut entry = [0; _];
    eqe::TYPE.set(&mut entry, event.kind());
    eqe::SUBTYPE.set(&mut entry, event.subtype());
    match event {
        Event::CqError { cqn, syndrome } => {
            eqe::NUMBER.set(&mut entry, cqn);
            eqe::STATUS.set(&mut entry, syndrome);
        }
        Event::Qp { qpn: number, .. }
        | Event::Completion { cqn: number }
        | Event::SrqError { srqn: number }
        | Event::SrqLimit { srqn: number } => eqe::NUMBER.set(&mut entry, number),
        Event::PortChange { port, .. } => eqe::PORT.set(&mut entry, port.number()),
        Event::Reply { token, status, out } => {
            eqe::TOKEN.set(&mut entry, token);
            eqe::STATUS.set(&mut entry, status);
            eqe::OUT_PARAM.set(&mut entry, out);
        }
        Event::Command { .. } | Event::PageRequest { .. } => {
            unreachable!("only mlx5 has command slots and asks for pages")
        }
    }
    entry
}

impl Resources {
    pub(super) fn listens(&self, event: Event) -> bool {
        self.eqs.values().any(|eq| eq.listens(event))
    }

    /// A completion event goes to the CQ's own event queue, and any other to the one it is mapped to.
    pub(super) fn raise(&mut self, machine: &mut Machine, event: Event) {
        let eq = match event {
            Event::Completion { cqn } => (self.cqs.get(cqn))
                .and_then(|cq| self.eqs.get_mut(cqc::COMP_EQN.get(&cq.context)))
                .ok(),
            _ => self.eqs.values_mut().find(|eq| eq.listens(event)),
        };
        if let Some(eq) = eq {
            let pushed = eq.push(machine, &entry(event));
            machine.note(pushed);
        }
    }
}

/// The firmware marks each entry as not yet written.
pub(super) fn create(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let (resources, machine) = (&mut card.resources, &mut card.machine);
    let (eqn, context) = (call.modifier, &call.input[..]);
    resources.check_number(&tables::EQ, eqn)?;
    let known = |state| matches!(state, ARMED | FIRED);
    let state = eqc::STATE.checked(context, "9 (armed) or 10 (fired)", known)?;
    let vector = eqc::INTR.at_most(context, MSIX_VECTORS - 1)?;
    let log_size = eqc::LOG_EQ_SIZE.at_most(context, MAX_LOG_SIZE)?;
    let stride = (ENTRY_LEN as u64) << resources.tables.get(init_hca::EQE_64);
    let paging = (context, eqc::MTT_BASE_ADDR, eqc::LOG_PAGE_SIZE);
    let buffer = resources.ring(machine, paging, stride << log_size)?;
    let ring = Ring::new(buffer, log_size, stride, OWNER);
    ring.clear(machine)?;
    let mut eq = Eq::new(ring, eqn / EQS_PER_UAR, vector, 0);
    if state == ARMED {
        eq.arm(machine);
    }
    Ok(resources.eqs.insert(eqn, eq)?)
}

/// Each type of event goes to one queue at most.
pub(super) fn map(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let (eqs, eqn) = (&mut card.resources.eqs, call.modifier & !UNMAP);
    eqs.get(eqn)?;
    for eq in eqs.values_mut() {
        eq.events &= !call.param;
    }
    if call.modifier & UNMAP == 0 {
        eqs.get_mut(eqn)?.events |= call.param;
    }
    Ok(())
}

pub(super) fn destroy(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let (resources, eqn) = (&mut card.resources, call.modifier);
    let user = (resources.cqs).user(|cq| cqc::COMP_EQN.get(&cq.context) == eqn);
    Ok(resources.eqs.remove(eqn, user)?)
}
