//! Claiming the chip, and resetting it through its own register.

use core::time::Duration;

use crate::dma::Occasion;
use crate::driver::common::map_page;
use crate::log::log;
use crate::platform::{Bar, Platform, PlatformError, Registers, Reset};
use crate::sizing::footprint::PAGE;

/// Reading zero from a semaphore takes it, and writing zero frees it.
const OWNER: usize = 0x8_069c;
/// Held while the flash is written. The reset frees it.
const FLASH_SEMAPHORE: usize = 0xf_03fc;
const RESET: usize = 0xf_0010;
/// As long as Linux waits for it.
const SEMAPHORE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn reset<P: Platform>(platform: &P, occasion: Occasion) -> Result<(), PlatformError> {
    let owner = map_page(platform, Bar(0), OWNER / PAGE)?;
    let chip = map_page(platform, Bar(0), RESET / PAGE)?;
    // SAFETY: each register is in its page, and none of these accesses starts DMA.
    unsafe {
        // The board has given the card to us, so a claim that is left is a boot ROM's or our own.
        if occasion == Occasion::Opening && owner.read32(OWNER % PAGE) != 0 {
            log!(debug, "an earlier driver had not let go of the card");
        }
        let start = platform.now();
        loop {
            match chip.read32(FLASH_SEMAPHORE % PAGE) {
                0 => break,
                // Its registers are gone, so only the bus can still reach it.
                u32::MAX => return platform.reset(Reset::FunctionLevel),
                _ if platform.now().saturating_sub(start) >= SEMAPHORE_TIMEOUT => {
                    return Err(PlatformError(
                        "the card's flash is locked, so it cannot be reset",
                    ));
                }
                _ => core::hint::spin_loop(),
            }
        }
        platform.reset(Reset::Chip(&|| chip.write32(RESET % PAGE, 1u32.to_be())))?;
        match occasion {
            // Nothing says whether a claim outlasts the reset, so it is made again.
            Occasion::Opening => _ = owner.read32(OWNER % PAGE),
            Occasion::Closing => owner.write32(OWNER % PAGE, 0),
        }
    }
    Ok(())
}
