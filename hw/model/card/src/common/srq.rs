//! A shared receive queue: its limit, and its injected error.

use super::eq::Event;
use super::field::Field;
use super::objects::Objects;
use super::work_queue::WorkQueue;
use crate::machine::Machine;
use crate::transport::Segments;

/// Where a family's context keeps what the card acts on.
#[derive(Clone, Copy)]
pub(crate) struct SrqFields {
    pub(crate) pd: Field,
    /// The limit event is raised once, when fewer receives than this are left.
    pub(crate) limit: Field,
}

pub(crate) struct Srq {
    pub(crate) context: Vec<u8>,
    fields: SrqFields,
    ring: WorkQueue,
    has_failed: bool,
}

impl Srq {
    pub(crate) fn new(context: &[u8], fields: SrqFields, ring: WorkQueue) -> Self {
        Self {
            context: context.to_vec(),
            fields,
            ring,
            has_failed: false,
        }
    }

    pub(crate) fn pd(&self) -> u32 {
        self.fields.pd.get(&self.context)
    }

    /// Takes a receive. Returns its index, its segments, and whether the limit event is due.
    pub(crate) fn take(&mut self, machine: &mut Machine) -> Option<(u16, Segments, bool)> {
        if self.has_failed {
            return None;
        }
        let (index, segments, left) = self.ring.take_linked(machine)?;
        let is_under_limit = u32::from(left) < self.fields.limit.get(&self.context);
        if is_under_limit {
            self.fields.limit.set(&mut self.context, 0u8);
        }
        Some((index, segments, is_under_limit))
    }
}

/// Fails the lowest-numbered queue if a fault asks for that, and returns the event to raise.
pub(super) fn injected_error(machine: &mut Machine, srqs: &mut Objects<Srq>) -> Option<Event> {
    let srqn = (srqs.numbers().next()).filter(|_| machine.faults.take_srq_error())?;
    srqs.get_mut(srqn).ok()?.has_failed = true;
    Some(Event::SrqError { srqn })
}
