//! What the two families have in common. Neither back end knows the other.

pub(crate) mod command;
pub(crate) mod context;
pub(crate) mod descriptor;
pub(crate) mod event;
pub(crate) mod exchange;
pub(crate) mod field;
pub(crate) mod recv;
#[cfg(test)]
pub(crate) mod vectors;

use crate::Error;

use crate::platform::{Bar, Caching, Platform, PlatformError};
use crate::sizing::footprint::PAGE;

pub(crate) fn require(present: bool, otherwise: &'static str) -> Result<(), Error> {
    if present {
        Ok(())
    } else {
        Err(Error::Unsupported(otherwise))
    }
}

/// Maps one 4 KiB page of a BAR for BlueFlame.
pub(crate) fn map_combining<P: Platform>(
    platform: &P,
    bar: Bar,
    page: usize,
) -> Result<P::Registers, PlatformError> {
    let start = page * PAGE;
    // SAFETY: a page has one caching for as long as the queue that it was allotted to exists.
    unsafe { platform.registers(bar, start..start + PAGE, Caching::WriteCombining) }
}

/// Maps one 4 KiB page of a BAR, uncached.
pub(crate) fn map_page<P: Platform>(
    platform: &P,
    bar: Bar,
    page: usize,
) -> Result<P::Registers, PlatformError> {
    let start = page * PAGE;
    // SAFETY: as in `map_combining`. The card's own registers are always uncached.
    unsafe { platform.registers(bar, start..start + PAGE, Caching::Uncached) }
}
