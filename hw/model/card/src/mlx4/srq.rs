//! Shared receive queues.

use std::sync::Arc;

use super::command::Call;
use super::layout::{dev_cap, srqc};
use super::{Mlx4, Resources, tables};
use crate::common::eq::Event;
use crate::common::pairs::Use;
use crate::common::refusal::Outcome;
use crate::common::segment::SEGMENT_LEN;
use crate::common::srq::{Srq, SrqFields};
use crate::common::work_queue::WorkQueue;
use crate::machine::Machine;
use crate::transport::Segments;

const FIELDS: SrqFields = SrqFields {
    pd: srqc::PD,
    limit: srqc::LIMIT_WATERMARK,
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

pub(super) fn create(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let (resources, machine) = (&mut card.resources, &mut card.machine);
    let (srqn, context) = (call.modifier, &call.input[..]);
    resources.check_number(&tables::SRQ, srqn)?;
    srqc::SRQN.checked(context, "the command's own", |given| given == srqn)?;
    resources.check_pd(context, srqc::PD)?;
    let log_size = srqc::LOG_SRQ_SIZE.at_most(context, resources.cap(dev_cap::LOG_MAX_SRQ_SZ))?;
    let log_stride = srqc::LOG_STRIDE.checked(context, "1 to 5", |log| matches!(log, 1..=5))?
        + SEGMENT_LEN.ilog2();
    let record = srqc::DB_REC_ADDR.get64(context);
    resources.memory.held.check_records(machine, record, 4, 4)?;
    let paging = (context, srqc::MTT_BASE_ADDR, srqc::LOG_PAGE_SIZE);
    let buffer = Arc::new(resources.ring(machine, paging, 1 << (log_size + log_stride))?);
    let name = format!("SRQ {srqn:#x}");
    let mut ring = WorkQueue::new(name, (buffer, 0), (log_size, log_stride), record);
    ring.in_order = false;
    Ok(resources
        .srqs
        .insert(srqn, Srq::new(context, FIELDS, ring))?)
}

pub(super) fn arm(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let srq = card.resources.srqs.get_mut(call.modifier)?;
    srqc::LIMIT_WATERMARK.set(&mut srq.context, call.param);
    Ok(())
}

pub(super) fn query(card: &mut Mlx4, call: &Call, output: &mut [u8]) -> Outcome {
    output.copy_from_slice(&card.resources.srqs.get(call.modifier)?.context);
    Ok(())
}

pub(super) fn destroy(card: &mut Mlx4, call: &Call, _: &mut [u8]) -> Outcome {
    let user = card.qps.user(Use::Srq(call.modifier));
    Ok(card.resources.srqs.remove(call.modifier, user)?)
}
