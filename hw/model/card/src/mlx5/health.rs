//! What the initialisation segment shows of the firmware's state.

use super::Mlx5;
use crate::fault::Fault;
use crate::machine::Health;
use crate::violation::{Violation, require, violation};

/// The values of `nic_interface`.
pub(super) const FULL_DRIVER: u32 = 0;
const DISABLED: u32 = 1;
const SW_RESET: u32 = 7;

#[derive(Default)]
pub(super) struct FirmwareState {
    pub(super) interface: u32,
    /// A syndrome that the firmware has logged, and has survived.
    warning: u8,
    /// TEARDOWN_HCA has prepared a fast teardown.
    pub(super) may_be_disabled: bool,
}

impl Mlx5 {
    pub(super) fn strike_health_faults(&mut self) {
        let (machine, firmware) = (&mut self.machine, &mut self.firmware);
        self.health = self.health.struck(machine);
        let warning = machine.faults.take(|fault| match *fault {
            Fault::HealthWarning(syndrome) => Some(syndrome),
            _ => None,
        });
        firmware.warning = warning.unwrap_or(firmware.warning);
        let is_reset = |fault: &Fault| (*fault == Fault::FirmwareReset).then_some(());
        if machine.faults.take(is_reset).is_some() {
            let at = machine.now;
            (self.health, firmware.interface) = (Health::Stopped { syndrome: 0, at }, SW_RESET);
        }
    }

    /// The syndrome, and whether the firmware asks to be reset for it.
    pub(super) fn syndrome(&self) -> (u8, bool) {
        match self.health {
            Health::Stopped { syndrome, .. } if syndrome != 0 => (syndrome, true),
            _ => (self.firmware.warning, false),
        }
    }

    /// A write of `nic_interface` that is not [`FULL_DRIVER`].
    pub(super) fn leave_interface(&mut self, state: u32) -> Result<(), Violation> {
        if state != DISABLED {
            return Err(violation!(Unimplemented, "nic_interface {state}"));
        }
        require!(
            self.firmware.may_be_disabled,
            OutOfOrder,
            "TEARDOWN_HCA has not prepared a fast teardown"
        );
        self.disable();
        (self.firmware.interface, self.firmware.may_be_disabled) = (DISABLED, false);
        Ok(())
    }
}
