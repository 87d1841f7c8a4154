//! Event queues.

use super::command::{CONTEXT, Outcome, PAGE_LIST};
use super::layout::{cqc, create_eq, eqc, eqe, hca_cap, object};
use super::{Mlx5, Resources};
pub(super) use crate::common::eq::{Eq, Event};
use crate::common::ring::Ring;
use crate::machine::Machine;

pub(super) const MSIX_VECTORS: u32 = 64;
pub(super) const FIRST_EQN: u32 = 0x10;

/// The ownership bit in the last byte of an event or a CQE.
pub(super) const OWNER: u8 = 1;

const ENTRY_LEN: u64 = 64;

fn entry(event: Event) -> [u8; 64] {
    let mut entry = [0; _];
    eqe::TYPE.set(&mut entry, event.kind());
    eqe::SUB_TYPE.set(&mut entry, event.subtype());
    match event {
        Event::CqError { cqn, syndrome } => {
            eqe::CQN.set(&mut entry, cqn);
            eqe::SYNDROME.set(&mut entry, syndrome);
        }
        Event::Qp { qpn: number, .. }
        | Event::Completion { cqn: number }
        | Event::SrqError { srqn: number }
        | Event::SrqLimit { srqn: number } => eqe::QPN.set(&mut entry, number),
        Event::PortChange { port, .. } => eqe::PORT.set(&mut entry, port.number()),
        Event::Command { slot } => eqe::VECTOR.set(&mut entry, 1u32 << slot),
        Event::PageRequest {
            function,
            embedded,
            count,
        } => {
            eqe::EC_FUNCTION.set(&mut entry, embedded);
            eqe::FUNC_ID.set(&mut entry, function);
            eqe::NUM_PAGES.set(&mut entry, count.cast_unsigned());
        }
        Event::Reply { .. } => unreachable!("only mlx4 replies in an event"),
    }
    entry
}

impl Resources {
    pub(super) fn listens(&self, event: Event) -> bool {
        self.eqs.iter().any(|(_, eq)| eq.listens(event))
    }

    /// A completion event goes to the CQ's own event queue, whatever that listens to.
    pub(super) fn raise(&mut self, machine: &mut Machine, event: Event) {
        if let Event::Completion { cqn } = event {
            let cq = self.cqs.get(cqn);
            let eq = cq.and_then(|cq| self.eqs.get_mut(cqc::C_EQN.get(&cq.context)));
            let pushed = eq.and_then(|eq| eq.push(machine, &entry(event)));
            machine.note(pushed);
            return;
        }
        for eq in self.eqs.values_mut().filter(|eq| eq.listens(event)) {
            let pushed = eq.push(machine, &entry(event));
            machine.note(pushed);
        }
    }
}

pub(super) fn create(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let (resources, context) = (&mut card.resources, &input[CONTEXT..]);
    let uar = eqc::UAR_PAGE.get(context);
    resources.uars.get(uar)?;
    let log_size = eqc::LOG_EQ_SIZE.at_most(context, resources.caps.get(hca_cap::LOG_MAX_EQ_SZ))?;
    let paging = (context, eqc::LOG_PAGE_SIZE, eqc::PAGE_OFFSET);
    let (list, len) = (&input[PAGE_LIST..], ENTRY_LEN << log_size);
    let buffer = card.pages.ring(&mut card.machine, paging, list, len)?;
    let eq = Eq::new(
        Ring::new(buffer, log_size, ENTRY_LEN, OWNER),
        uar,
        eqc::INTR.at_most(context, MSIX_VECTORS - 1)?,
        create_eq::EVENT_BITMASK.get64(input),
    );
    let limit = resources.caps.count(hca_cap::LOG_MAX_EQ) - FIRST_EQN;
    object::NUMBER.set(output, resources.eqs.insert(limit, |_| eq)?);
    Ok(())
}

pub(super) fn destroy(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let eqn = object::NUMBER.get(input);
    let user = card
        .resources
        .cqs
        .user(|cq| cqc::C_EQN.get(&cq.context) == eqn);
    Ok(card.resources.eqs.remove(eqn, user)?)
}
