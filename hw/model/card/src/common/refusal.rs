//! Commands that fail.

use crate::fault::Fault;
use crate::machine::Machine;
use crate::transport::State;
use crate::violation::{Violation, ViolationKind, violation};

/// mlx4 lacks `NoResources` and the two lengths.
#[derive(Clone, Copy)]
pub(crate) enum Status {
    BadOpcode = 0x02,
    BadParameter = 0x03,
    BadSystemState = 0x04,
    BadResource = 0x05,
    LimitsExceeded = 0x08,
    BadResourceState = 0x09,
    NoResources = 0x0f,
    BadQpState = 0x10,
    TooManyCqes = 0x40,
    BadInputLength = 0x50,
    BadOutputLength = 0x51,
}

/// A command that failed. It is a violation too if the driver could have known better.
pub(crate) struct Refusal {
    status: u8,
    syndrome: u32,
    violation: Option<Violation>,
}

impl Refusal {
    pub(crate) fn status(status: Status) -> Self {
        Self {
            status: status as u8,
            syndrome: 0,
            violation: None,
        }
    }

    pub(crate) fn blaming(status: Status, violation: Violation) -> Self {
        Self {
            violation: Some(violation),
            ..Self::status(status)
        }
    }

    /// Disarms a fault that fails this command.
    pub(crate) fn injected(machine: &mut Machine, command: u16) -> Option<Self> {
        machine.faults.take(|fault| match *fault {
            Fault::FailCommand {
                opcode,
                status,
                syndrome,
            } if opcode.is_none_or(|opcode| opcode == command) => Some(Self {
                status,
                syndrome,
                violation: None,
            }),
            _ => None,
        })
    }

    /// Checks that a queue pair is in the state that a transition starts `from`.
    pub(crate) fn check_state(state: State, from: State) -> Outcome {
        match (state, from) {
            _ if state == from => Ok(()),
            // An error can overtake a command that was right when it was issued.
            (State::Error | State::SendError, State::ReadyToReceive | State::ReadyToSend)
            | (State::Error, State::SendError) => Err(Self::status(Status::BadQpState)),
            _ => {
                let violation = violation!(OutOfOrder, "the QP's state is {state:?}");
                Err(Self::blaming(Status::BadQpState, violation))
            }
        }
    }

    pub(crate) fn within(self, command: &str) -> Self {
        Self {
            violation: self.violation.map(|v| v.within(command)),
            ..self
        }
    }

    /// Records any violation, and returns the status and the syndrome.
    pub(crate) fn report(self, machine: &mut Machine) -> (u8, u32) {
        if let Some(violation) = self.violation {
            machine.report(violation);
        }
        (self.status, self.syndrome)
    }
}

impl From<Violation> for Refusal {
    fn from(violation: Violation) -> Self {
        let status = match violation.kind() {
            ViolationKind::Unimplemented => Status::BadOpcode,
            ViolationKind::OutOfOrder => Status::BadSystemState,
            ViolationKind::NoSuchObject => Status::BadResource,
            ViolationKind::ObjectInUse => Status::BadResourceState,
            ViolationKind::BadCommand => Status::BadInputLength,
            _ => Status::BadParameter,
        };
        Self::blaming(status, violation)
    }
}

pub(crate) type Outcome = Result<(), Refusal>;
