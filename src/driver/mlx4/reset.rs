//! Claiming the chip, and resetting it through its own register.

use core::time::Duration;

use crate::dma::Occasion;
use crate::driver::common::registers::RegisterPage;
use crate::log::log;
use crate::platform::{Bar, Platform, PlatformError, Reset};
use crate::sizing::footprint::PAGE;

/// Reading zero from a semaphore takes it, and writing zero frees it.
const OWNER: usize = 0x8_069c;
/// CommandGuard while the flash is written. The reset frees it.
const FLASH_SEMAPHORE: usize = 0xf_03fc;
const RESET: usize = 0xf_0010;
/// As long as Linux waits for it.
const SEMAPHORE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn reset<P: Platform>(platform: &P, occasion: Occasion) -> Result<(), PlatformError> {
    let owner = RegisterPage::map(platform, Bar(0), OWNER / PAGE)?;
    let chip = RegisterPage::map(platform, Bar(0), RESET / PAGE)?;
    // The board has given the card to us, so a claim that is left is a boot ROM's or our own.
    if occasion == Occasion::Opening && owner.read(OWNER % PAGE) != 0 {
        log!(debug, "an earlier driver had not let go of the card");
    }
    let start = platform.now();
    loop {
        match chip.read(FLASH_SEMAPHORE % PAGE) {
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
    platform.reset(Reset::Chip(&|| chip.write(RESET % PAGE, 1)))?;
    match occasion {
        // Nothing says whether a claim outlasts the reset, so it is made again.
        Occasion::Opening => _ = owner.read(OWNER % PAGE),
        Occasion::Closing => owner.write(OWNER % PAGE, 0),
    }
    Ok(())
}
