//! Arming a CQ, so that a completion raises an event.

use super::layout::cq_arm;
use crate::common::arming::Request;
use crate::common::eq::Event;
use crate::common::field::{check_reserved, names_set};
use crate::mlx5::Mlx5;
use crate::mlx5::layout::cqc;
use crate::usage::Subject;
use crate::violation::{Violation, require};

impl Mlx5 {
    pub(in crate::mlx5) fn arm_cq(&mut self, uar: u32, doorbell: &[u8]) -> Result<(), Violation> {
        check_reserved(doorbell, &[(0, cq_arm::FIELDS)])?;
        let cqn = cq_arm::CQN.get(doorbell);
        let cq = self.resources.cqs.get_mut(cqn)?;
        require!(
            cqc::UAR_PAGE.get(&cq.context) == uar,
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
        if cq.arm(request, cq_arm::CI.get(doorbell)) {
            (self.resources).raise(&mut self.machine, Event::Completion { cqn });
        }
        Ok(())
    }
}
