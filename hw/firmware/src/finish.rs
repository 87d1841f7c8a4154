//! The ways in which a firmware ends. Each stops the card's DMA, gives a verdict and halts.

use core::fmt::Display;
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicBool, Ordering};

use bluebell_handoff::{FIRMWARE_FAILED, FIRMWARE_PASSED};

use crate::arch::cpu;
use crate::{logger, pci};

/// Ends a firmware that has done its job.
pub fn pass() -> ! {
    finish(FIRMWARE_PASSED, &"")
}

/// Ends a firmware that cannot do its job, and says why.
pub fn fail(cause: impl Display) -> ! {
    finish(FIRMWARE_FAILED, &cause)
}

fn finish(verdict: &str, cause: &dyn Display) -> ! {
    static FINISHING: AtomicBool = AtomicBool::new(false);
    // A fault while reporting a fault would otherwise recur for ever.
    if !FINISHING.swap(true, Ordering::Relaxed) {
        pci::stop_all_cards();
        // SAFETY: this function never returns to whatever was logging.
        unsafe { logger::abandon_frame() };
        defmt::println!("{=str}{}", verdict, defmt::Display2Format(cause));
    }
    cpu::halt()
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    match info.location() {
        Some(place) => fail(format_args!("panic at {place}: {}", info.message())),
        None => fail(format_args!("panic: {}", info.message())),
    }
}
