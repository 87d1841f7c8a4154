//! Which of the card's PCI functions the driver has, and which one a command names.

use super::layout::{function, hca_cap};
use crate::common::field::Field;
use crate::profile::{Figure, Profile};
use crate::violation::{Violation, require};

/// What a card is to the driver in front of it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// A ConnectX's physical function, or a BlueField as its host sees it.
    Adapter,
    /// A virtual function, whose switch is managed by the driver of its physical function.
    Virtual,
    /// A BlueField's embedded-CPU function, beside a host that has its own way to the port.
    Separated,
    /// The embedded-CPU function, as the manager of the switch.
    Embedded,
}

impl Mode {
    pub(super) fn of(profile: &Profile) -> Self {
        let figures = [
            Figure::VirtualFunction,
            Figure::EmbeddedCpu,
            Figure::EcpfEswitchManager,
        ];
        match figures.map(|figure| profile.get(figure) == Some(1)) {
            [true, ..] => Self::Virtual,
            [_, false, _] => Self::Adapter,
            [_, true, false] => Self::Separated,
            [_, true, true] => Self::Embedded,
        }
    }

    pub(super) fn is_ecpf(self) -> bool {
        matches!(self, Self::Separated | Self::Embedded)
    }

    pub(super) fn manages_switch(self) -> bool {
        matches!(self, Self::Adapter | Self::Embedded)
    }

    /// The general capabilities that announce it.
    pub(super) fn caps(self, profile: &Profile) -> [(Field, u32); 4] {
        let l2_table = profile.get(Figure::LogMaxL2Table).unwrap_or(0);
        let is_manager = u32::from(self.manages_switch());
        [
            (hca_cap::VPORT_GROUP_MANAGER, (self != Self::Virtual).into()),
            (hca_cap::ESWITCH_MANAGER, is_manager),
            (hca_cap::LOG_MAX_L2_TABLE, is_manager * l2_table),
            (hca_cap::UPLINK_FOLLOW, (self == Self::Embedded).into()),
        ]
    }

    /// The function that a command names by `embedded_cpu_function` and `function_id`.
    pub(super) fn named(self, input: &[u8]) -> Result<Function, Violation> {
        let embedded = function::EMBEDDED_CPU_FUNCTION.flag(input);
        let id = function::FUNCTION_ID.get(input) as u16;
        require!(
            self.is_ecpf() || !embedded,
            BadField,
            "embedded_cpu_function is set, and this is no embedded CPU"
        );
        if embedded != self.is_ecpf() {
            return Ok(Function::Host(id));
        }
        require!(id == 0, NoSuchObject, "there is no function {id}");
        Ok(Function::Own)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Function {
    Own,
    /// A BlueField's host. Its physical function is 0, and its virtual ones follow.
    Host(u16),
}
