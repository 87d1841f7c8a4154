//! Creating raw send and receive queues, and changing their state.

use super::LOG_MAX_OBJECTS;
use super::layout::{modify_queue, modify_rq, queue, rqc, sqc};
use crate::common::buffer::Domain;
use crate::machine::Machine;
use crate::mlx5::command::Outcome;
use crate::mlx5::cq::Cqe;
use crate::mlx5::layout::{cqe, hca_cap, object, wq};
use crate::mlx5::work_queue::{QUEUE_CONTEXT, Role, WQ, WorkQueue};
use crate::mlx5::{Mlx5, Resources, cx6};
use crate::violation::{Violation, require};

const RESET: u32 = 0;
pub(super) const READY: u32 = 1;
pub(super) const ERROR: u32 = 3;
/// What each value of the capability allows: 0 is free-running, 1 the default, and 2 real-time.
const TS_FORMATS: [&[u32]; 3] = [&[0], &[1, 2], &[0, 1, 2]];

pub(super) struct Queue {
    pub(super) number: u32,
    /// The `sqc` or `rqc`, with its `wq`.
    pub(super) context: [u8; 0xf0],
    pub(super) ring: WorkQueue,
    /// The index of the descriptor that the last doorbell named.
    pub(super) rung: Option<u16>,
}

impl Queue {
    fn new(card: &mut Mlx5, input: &[u8], role: Role) -> Result<Self, Violation> {
        let context = std::array::from_fn(|at| input[QUEUE_CONTEXT + at]);
        queue::STATE.checked(&context, "0 (reset)", |state| state == RESET)?;
        let offered = card.resources.caps.get(match role {
            Role::Send => hca_cap::SQ_TS_FORMAT,
            _ => hca_cap::RQ_TS_FORMAT,
        });
        let formats = TS_FORMATS[offered.min(2) as usize];
        let is_offered = |format| formats.contains(&format);
        queue::TS_FORMAT.checked(&context, &format!("in {formats:?}"), is_offered)?;
        let (ring, number, rung) = (card.work_queue(input, role)?, 0, None);
        let queue = Self {
            number,
            context,
            ring,
            rung,
        };
        card.resources.cqs.get(queue.cqn())?;
        // Linux names no PD for a queue that never touches a buffer.
        if queue.domain().pd != 0 {
            card.resources.pds.get(queue.domain().pd)?;
        }
        Ok(queue)
    }

    pub(super) fn state(&self) -> u32 {
        queue::STATE.get(&self.context)
    }

    pub(super) fn cqn(&self) -> u32 {
        queue::CQN.get(&self.context)
    }

    pub(super) fn uar(&self) -> u32 {
        wq::UAR_PAGE.get(&self.context[WQ - QUEUE_CONTEXT..])
    }

    pub(super) fn domain(&self) -> Domain {
        Domain {
            pd: wq::PD.get(&self.context[WQ - QUEUE_CONTEXT..]),
            reserved_lkey: sqc::RLKY.flag(&self.context),
        }
    }

    /// Send queues only.
    pub(super) fn tis(&self) -> Option<u32> {
        (sqc::TIS_LST_SZ.flag(&self.context)).then(|| sqc::TIS_NUM_0.get(&self.context))
    }

    /// Writes the CQE of the descriptor at `index`, and frees the ring up to what was fetched.
    pub(super) fn complete(
        &mut self,
        machine: &mut Machine,
        resources: &mut Resources,
        index: u16,
        mut entry: Cqe,
    ) {
        if resources.caps.get(hca_cap::CQE_VERSION) != 0 {
            cqe::USER_INDEX.set(&mut entry, queue::USER_INDEX.get(&self.context));
        }
        cqe::WQE_COUNTER.set(&mut entry, index);
        self.ring.freed = self.ring.fetched;
        resources.complete(machine, self.cqn(), entry);
    }

    fn change_state(
        &mut self,
        machine: &mut Machine,
        input: &[u8],
        role: Role,
    ) -> Result<(), Violation> {
        let (from, to) = (self.state(), queue::STATE.get(&input[QUEUE_CONTEXT..]));
        let said = modify_queue::STATE.get(input);
        require!(said == from, OutOfOrder, "its state is {from}, not {said}");
        let legal = match (from, to) {
            (RESET, READY) | (READY, READY | ERROR | RESET) | (ERROR, RESET) => true,
            // Linux asks for this whenever a raw pair leaves reset.
            (RESET, RESET) => role == Role::Send,
            _ => false,
        };
        require!(legal, OutOfOrder, "state {from} does not lead to {to}");
        queue::STATE.set(&mut self.context, to);
        if to == RESET {
            self.rung = None;
            self.ring.restart(machine)?;
        }
        Ok(())
    }
}

pub(super) fn create_sq(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let sq = Queue::new(card, input, Role::Send)?;
    card.resources.uars.get(sq.uar())?;
    sqc::TIS_LST_SZ.at_most(&sq.context, 1)?;
    if let Some(tis) = sq.tis() {
        card.ethernet.tises.get(tis)?;
    }
    let sqn = (card.ethernet.sqs).insert(1 << LOG_MAX_OBJECTS, |number| Queue { number, ..sq })?;
    object::NUMBER.set(output, sqn);
    Ok(())
}

pub(super) fn create_rq(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let rq = Queue::new(card, input, Role::Receive)?;
    card.resources
        .counters
        .check_set(rqc::COUNTER_SET_ID.get(&rq.context))?;
    let rqn = (card.ethernet.rqs).insert(1 << LOG_MAX_OBJECTS, |number| Queue { number, ..rq })?;
    object::NUMBER.set(output, rqn);
    Ok(())
}

pub(super) fn modify_sq(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let sq = card.ethernet.sqs.get_mut(object::NUMBER.get(input))?;
    sq.change_state(&mut card.machine, input, Role::Send)?;
    card.run_send_queues();
    Ok(())
}

pub(super) fn modify_rq(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let rq = card.ethernet.rqs.get_mut(object::NUMBER.get(input))?;
    rq.change_state(&mut card.machine, input, Role::Receive)?;
    if modify_rq::VSD.flag(input) {
        rqc::VSD.copy(&input[QUEUE_CONTEXT..], &mut rq.context);
    }
    if cx6::layout::modify_rq::RQ_COUNTER_SET_ID.flag(input) {
        let set = rqc::COUNTER_SET_ID.get(&input[QUEUE_CONTEXT..]);
        card.resources.counters.check_set(set)?;
        rqc::COUNTER_SET_ID.set(&mut rq.context, set);
    }
    rq.flush_receives(&mut card.machine, &mut card.resources);
    Ok(())
}

pub(super) fn query_sq(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let sq = card.ethernet.sqs.get(object::NUMBER.get(input))?;
    output[QUEUE_CONTEXT..][..sq.context.len()].copy_from_slice(&sq.context);
    Ok(())
}

pub(super) fn query_rq(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let rq = card.ethernet.rqs.get(object::NUMBER.get(input))?;
    output[QUEUE_CONTEXT..][..rq.context.len()].copy_from_slice(&rq.context);
    Ok(())
}

pub(super) fn destroy_sq(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    Ok(card.ethernet.sqs.remove(object::NUMBER.get(input), None)?)
}

pub(super) fn destroy_rq(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let (ethernet, rqn) = (&mut card.ethernet, object::NUMBER.get(input));
    let user = (ethernet.rqts.user(|rqt| rqt.rqns.contains(&rqn)))
        .or_else(|| ethernet.tirs.user(|tir| tir.direct_rqn() == Some(rqn)));
    Ok(ethernet.rqs.remove(rqn, user)?)
}
