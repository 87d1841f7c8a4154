//! Shared receive queues, which the card calls receive memory pools (RMPs).

use super::command::Outcome;
use super::eq::Event;
use super::layout::{hca_cap, object, rmpc, wq};
use super::work_queue::{QUEUE_CONTEXT, Role, WQ};
use super::{Mlx5, Resources};
use crate::common::field::Part;
use crate::common::pairs::Use;
use crate::common::srq::{Srq, SrqFields};
use crate::machine::Machine;
use crate::transport::Segments;

pub(super) const READY: u32 = 1;
pub(super) const RMPC: Part = (QUEUE_CONTEXT, rmpc::FIELDS);
pub(super) const RING: Part = (WQ, wq::FIELDS);

/// The context that is kept is the `wq`.
const WQ_LEN: usize = 0xc0;
const FIELDS: SrqFields = SrqFields {
    pd: wq::PD,
    limit: wq::LWM,
};

impl Resources {
    /// Returns the entry's index too.
    pub(super) fn take_shared_receive(
        &mut self,
        machine: &mut Machine,
        srqn: u32,
    ) -> Option<(u16, Segments)> {
        let (index, segments, is_under_limit) = self.srqs.get_mut(srqn).ok()?.take(machine)?;
        if is_under_limit {
            self.raise(machine, Event::SrqLimit { srqn });
        }
        Some((index, segments))
    }
}

pub(super) fn create(card: &mut Mlx5, input: &[u8], output: &mut [u8]) -> Outcome {
    rmpc::STATE.checked(&input[QUEUE_CONTEXT..], "1 (ready)", |state| state == READY)?;
    let ring = card.work_queue(input, Role::Shared)?;
    let srq = Srq::new(&input[WQ..][..WQ_LEN], FIELDS, ring);
    card.resources.pds.get(srq.pd())?;
    let limit = card.resources.caps.count(hca_cap::LOG_MAX_RMP);
    object::NUMBER.set(output, card.resources.srqs.insert(limit, |_| srq)?);
    Ok(())
}

pub(super) fn destroy(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    let srqn = object::NUMBER.get(input);
    let user = card.qps.user(Use::Srq(srqn));
    Ok(card.resources.srqs.remove(srqn, user)?)
}
