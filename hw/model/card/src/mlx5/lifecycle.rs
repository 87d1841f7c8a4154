//! The commands that bring the function up and down.

use super::Mlx5;
use super::command::Outcome;
use super::cx6::layout::teardown_hca;
use super::function::Function;
use super::layout::{issi, query_issi};
use crate::violation::{Violation, require};

/// The only interface step that the recorded ConnectX-4 offers.
const ISSI: u32 = 1;
/// The profiles of TEARDOWN_HCA that a driver may use in place of the graceful one.
const FORCE_CLOSE: u32 = 1;
const PREPARE_FAST_TEARDOWN: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Disabled,
    Enabled,
    Initialized,
}

impl Stage {
    pub(super) fn check(self, allowed: &[Self]) -> Result<(), Violation> {
        require!(
            allowed.contains(&self),
            OutOfOrder,
            "not allowed while the HCA is {self:?}"
        );
        Ok(())
    }

    fn check_may_act_for_host(self) -> Result<(), Violation> {
        let whose = "without embedded_cpu_function it is for the host";
        (self.check(&[Self::Initialized])).map_err(|violation| violation.within(whose))
    }
}

pub(super) fn enable(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    if let Function::Host(id) = card.mode.named(input)? {
        card.stage.check_may_act_for_host()?;
        return card.enable_host(id);
    }
    card.stage.check(&[Stage::Disabled])?;
    card.stage = Stage::Enabled;
    Ok(())
}

pub(super) fn disable(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    if let Function::Host(id) = card.mode.named(input)? {
        card.stage.check_may_act_for_host()?;
        return card.disable_host(id);
    }
    card.stage.check(&[Stage::Enabled])?;
    let held = card.pages.held.len();
    require!(held == 0, OutOfOrder, "{held} pages were not taken back");
    card.disable();
    Ok(())
}

pub(super) fn query_issi(card: &mut Mlx5, _: &[u8], output: &mut [u8]) -> Outcome {
    issi::CURRENT_ISSI.set(output, card.issi);
    query_issi::SUPPORTED_ISSI_DW0.set(output, 1u32 << ISSI);
    Ok(())
}

pub(super) fn set_issi(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    card.issi = issi::CURRENT_ISSI.checked(input, "1", |step| step == ISSI)?;
    Ok(())
}

pub(super) fn init(card: &mut Mlx5, _: &[u8], _: &mut [u8]) -> Outcome {
    require!(card.issi == ISSI, OutOfOrder, "SET_ISSI must come first");
    card.pages.start_running()?;
    card.resources.vport.adopt(&card.resources.caps);
    card.stage = Stage::Initialized;
    Ok(())
}

/// The firmware frees whatever the driver left behind.
pub(super) fn teardown(card: &mut Mlx5, input: &[u8], _: &mut [u8]) -> Outcome {
    match teardown_hca::PROFILE.at_most(input, PREPARE_FAST_TEARDOWN)? {
        FORCE_CLOSE => card.disable(),
        PREPARE_FAST_TEARDOWN => card.firmware.may_be_disabled = true,
        _ => {
            card.host.check_disabled()?;
            card.drop_objects();
            card.pages.stop_running();
            card.stage = Stage::Enabled;
        }
    }
    Ok(())
}

pub(super) fn nop(_: &mut Mlx5, _: &[u8], _: &mut [u8]) -> Outcome {
    Ok(())
}
