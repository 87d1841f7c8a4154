//! Shared receive queues, which the card calls receive memory pools (RMPs).

use super::layout::{modify_rmp, rmpc};
use crate::common::pairs::Use;
use crate::machine::Machine;
use crate::mlx5::command::Outcome;
use crate::mlx5::eq::Event;
use crate::mlx5::layout::{hca_cap, object, wq};
use crate::mlx5::work_queue::{QUEUE_CONTEXT, Role, WQ, WorkQueue};
use crate::mlx5::{Mlx5, Resources};
use crate::transport::Segments;

const READY: u32 = 1;

pub(in crate::mlx5) struct Srq {
    /// The `wq`.
    context: [u8; 0xc0],
    ring: WorkQueue,
    has_failed: bool,
}

impl Srq {
    pub(in crate::mlx5) fn pd(&self) -> u32 {
        wq::PD.get(&self.context)
    }
}

impl Resources {
    /// Returns the entry's index too.
    pub(in crate::mlx5) fn take_shared_receive(
        &mut self,
        machine: &mut Machine,
        srqn: u32,
    ) -> Option<(u16, Segments)> {
        let srq = self.srqs.get_mut(srqn).ok().filter(|srq| !srq.has_failed)?;
        let (index, segments, left) = srq.ring.take_linked(machine)?;
        if u32::from(left) < wq::LWM.get(&srq.context) {
            wq::LWM.set(&mut srq.context, 0u8);
            self.raise(machine, Event::SrqLimit { srqn });
        }
        Some((index, segments))
    }
}

impl Mlx5 {
    pub(in crate::mlx5) fn strike_srq_errors(&mut self) {
        let (machine, resources) = (&mut self.machine, &mut self.resources);
        let first = resources.srqs.numbers().next();
        if let Some(srqn) = first.filter(|_| machine.faults.take_srq_error())
            && let Ok(srq) = resources.srqs.get_mut(srqn)
        {
            srq.has_failed = true;
            resources.raise(machine, Event::SrqError { srqn });
        }
    }
}

pub(super) fn create(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    rmpc::STATE.checked(&input[QUEUE_CONTEXT..], "1 (ready)", |state| state == READY)?;
    let srq = Srq {
        context: std::array::from_fn(|at| input[WQ + at]),
        ring: card.work_queue(input, Role::Shared)?,
        has_failed: false,
    };
    card.resources.pds.get(srq.pd())?;
    let limit = card.resources.caps.count(hca_cap::LOG_MAX_RMP);
    object::NUMBER.set(output, card.resources.srqs.insert(limit, |_| srq)?);
    Ok(())
}

pub(super) fn modify(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let srq = card.resources.srqs.get_mut(object::NUMBER.get(input))?;
    modify_rmp::RMP_STATE.checked(input, "1 (ready)", |state| state == READY)?;
    rmpc::STATE.checked(&input[QUEUE_CONTEXT..], "1 (ready)", |state| state == READY)?;
    if modify_rmp::LWM.flag(input) {
        wq::LWM.copy(&input[WQ..], &mut srq.context);
    }
    Ok(())
}

pub(super) fn query(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    let srq = card.resources.srqs.get(object::NUMBER.get(input))?;
    rmpc::STATE.set(&mut output[QUEUE_CONTEXT..], READY);
    output[WQ..][..srq.context.len()].copy_from_slice(&srq.context);
    Ok(())
}

pub(super) fn destroy(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let srqn = object::NUMBER.get(input);
    let user = card.qps.user(Use::Srq(srqn));
    Ok(card.resources.srqs.remove(srqn, user)?)
}
