//! The commands that bring the function up and down.

use super::Mlx5;
use super::command::Outcome;
use super::layout::{issi, query_issi};
use crate::violation::require;

/// The only interface step that the recorded ConnectX-4 offers.
const ISSI: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Disabled,
    Enabled,
    Initialized,
}

pub(super) fn enable(card: &mut Mlx5, _: &[u8], _: &mut [u8]) -> Outcome {
    card.stage = Stage::Enabled;
    Ok(())
}

pub(super) fn disable(card: &mut Mlx5, _: &[u8], _: &mut [u8]) -> Outcome {
    let held = card.pages.held();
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
    card.stage = Stage::Initialized;
    Ok(())
}

/// The firmware frees whatever the driver left behind.
pub(super) fn teardown(card: &mut Mlx5, _: &[u8], _: &mut [u8]) -> Outcome {
    card.drop_objects();
    card.pages.stop_running();
    card.stage = Stage::Enabled;
    Ok(())
}

pub(super) fn nop(_: &mut Mlx5, _: &[u8], _: &mut [u8]) -> Outcome {
    Ok(())
}
