//! A completion queue: its overrun check, its failures and its resizing.

use super::arming::{Arming, Request};
use super::eq::Event;
use super::objects::Objects;
use super::refusal::{Outcome, Refusal, Status};
use super::ring::{COUNTER_MASK, Ring};
use crate::fault::Fault;
use crate::machine::Machine;
use crate::violation::{Violation, ViolationKind, require};

/// The most that 24-bit counters can tell apart.
pub(crate) const MAX_LOG_SIZE: u32 = 23;

#[derive(Clone, Copy)]
enum Failure {
    Overrun,
    Access,
}

pub(crate) struct Cq {
    pub(crate) context: [u8; 64],
    pub(crate) ring: Ring,
    /// The address of the consumer counter.
    record: u64,
    ignores_overrun: bool,
    arming: Arming,
    failure: Option<Failure>,
}

impl Cq {
    pub(crate) fn new(context: &[u8], ring: Ring, record: u64, ignores_overrun: bool) -> Self {
        Self {
            context: std::array::from_fn(|at| context[at]),
            ring,
            record,
            ignores_overrun,
            arming: Arming::default(),
            failure: None,
        }
    }

    /// The `status` of its context.
    pub(crate) fn status(&self) -> u8 {
        match self.failure {
            None => 0,
            Some(Failure::Overrun) => 0x9,
            Some(Failure::Access) => 0xa,
        }
    }

    pub(crate) fn unread(&mut self, machine: &mut Machine) -> Result<u32, Violation> {
        self.ring.consumed = machine.read_record(self.record, self.ring.consumed)?;
        Ok(self.ring.unread())
    }

    fn push(&mut self, machine: &mut Machine, entry: &[u8]) -> Result<(), Violation> {
        let size = self.ring.size();
        require!(
            self.ignores_overrun || self.unread(machine)? < size,
            CqOverrun,
            "its {size} entries are full: {} written, and the doorbell record says {} read",
            self.ring.produced & COUNTER_MASK,
            self.ring.consumed
        );
        machine.cqes += 1;
        self.ring.push(machine, entry)
    }

    /// Writes a CQE, and returns the event that this calls for. A CQ that has failed takes no more.
    pub(crate) fn complete(
        &mut self,
        machine: &mut Machine,
        cqn: u32,
        entry: &[u8],
        solicited: bool,
    ) -> Option<Event> {
        if self.failure.is_some() {
            return None;
        }
        let Err(violation) = self.push(machine, entry) else {
            return (self.arming.completed(solicited)).then_some(Event::Completion { cqn });
        };
        let failure = match violation.kind() {
            ViolationKind::CqOverrun => Failure::Overrun,
            _ => Failure::Access,
        };
        machine.report(violation.within(format!("CQ {cqn:#x}")));
        Some(self.fail(cqn, failure))
    }

    fn fail(&mut self, cqn: u32, failure: Failure) -> Event {
        self.failure = Some(failure);
        let syndrome = match failure {
            Failure::Overrun => 1,
            Failure::Access => 2,
        };
        Event::CqError { cqn, syndrome }
    }

    /// Returns whether CQEs past the doorbell's consumer counter raise the event at once.
    pub(crate) fn arm(&mut self, request: Request, consumed: u32) -> bool {
        let unread = self.ring.produced.wrapping_sub(consumed) & COUNTER_MASK;
        self.arming.arm(request, unread)
    }

    /// The old ring ends with the entry `last`, and the counter runs on into the new ring.
    pub(crate) fn resize(&mut self, machine: &mut Machine, mut ring: Ring, last: &[u8]) -> Outcome {
        if self.failure.is_some() {
            return Err(Refusal::status(Status::BadResourceState));
        }
        if self.unread(machine)? >= self.ring.size().min(ring.size()) {
            return Err(Refusal::status(Status::TooManyCqes));
        }
        self.push(machine, last)?;
        (ring.produced, ring.consumed) = (self.ring.produced, self.ring.consumed);
        self.ring = ring;
        Ok(())
    }
}

/// Fails a CQ if a fault names it, or names none, and returns the event to raise.
pub(super) fn injected_error(machine: &mut Machine, cqs: &mut Objects<Cq>) -> Option<Event> {
    let (cqn, failure) = machine.faults.take(|fault| {
        let (wanted, failure) = match *fault {
            Fault::CqOverrun { cqn } => (cqn, Failure::Overrun),
            Fault::CqAccessError { cqn } => (cqn, Failure::Access),
            _ => return None,
        };
        let cqn = (cqs.numbers()).find(|&cqn| wanted.is_none_or(|wanted| wanted == cqn))?;
        Some((cqn, failure))
    })?;
    Some(cqs.get_mut(cqn).ok()?.fail(cqn, failure))
}
