//! Arming a CQ, so that a completion raises an event.

use super::layout::cq_arm;
use crate::Violation;
use crate::mlx5::Mlx5;
use crate::mlx5::eq::COUNTER_MASK;
use crate::mlx5::field::{check_reserved, names_set};
use crate::usage::Subject;
use crate::violation::require;

#[derive(Clone, Copy)]
struct Request {
    sequence: u32,
    solicited_only: bool,
}

#[derive(Default)]
pub(in crate::mlx5) struct Arming {
    armed: Option<Request>,
    /// The sequence number of the request that was answered last.
    answered: Option<u32>,
    /// CQEs written since the last solicited one, if there was one.
    since_solicited: Option<u32>,
}

impl Arming {
    /// Takes note of a CQE, and returns whether it raises the event.
    pub(in crate::mlx5) fn completed(&mut self, solicited: bool) -> bool {
        self.since_solicited = match solicited {
            true => Some(0),
            false => self.since_solicited.map(|count| count.saturating_add(1)),
        };
        self.fire(solicited)
    }

    fn fire(&mut self, solicited: bool) -> bool {
        let request = self
            .armed
            .take_if(|request| solicited || !request.solicited_only);
        self.answered = request.map(|request| request.sequence).or(self.answered);
        request.is_some()
    }

    /// Returns whether `unread` CQEs raise the event at once. A request that repeats the sequence
    /// number of the last event was made before the driver saw that event, and is ignored.
    fn arm(&mut self, mut request: Request, unread: u32) -> bool {
        if self.answered == Some(request.sequence) {
            return false;
        }
        request.solicited_only &= self.armed.is_none_or(|earlier| earlier.solicited_only);
        self.armed = Some(request);
        unread > 0 && self.fire(self.since_solicited.is_some_and(|count| count < unread))
    }
}

impl Mlx5 {
    pub(in crate::mlx5) fn arm_cq(&mut self, uar: u32, doorbell: &[u8]) -> Result<(), Violation> {
        check_reserved(doorbell, &[(0, cq_arm::FIELDS)])?;
        let cqn = cq_arm::CQN.get(doorbell);
        let cq = self.resources.cqs.get_mut(cqn)?;
        require!(
            cq.uar() == uar,
            BadDoorbell,
            "CQ {cqn:#x} is not on UAR {uar:#x}"
        );
        let set = names_set(doorbell, cq_arm::FIELDS);
        self.machine
            .usage
            .record(Subject::register("uar.cq_arm", true), set);
        let request = Request {
            sequence: cq_arm::SN.get(doorbell),
            solicited_only: cq_arm::SOLICITED.flag(doorbell),
        };
        let unread = cq.produced.wrapping_sub(cq_arm::CI.get(doorbell)) & COUNTER_MASK;
        if cq.arming.arm(request, unread) {
            self.resources.notify(&mut self.machine, cqn);
        }
        Ok(())
    }
}
