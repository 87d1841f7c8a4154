//! The ways in which a firmware ends. Each stops the DMA of every claimed PCI function, and gives
//! a verdict.

use core::fmt::{Display, Write};
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicBool, Ordering};
use core::time::Duration;

use bluebell_handoff::{FIRMWARE_FAILED, FIRMWARE_PASSED};

use crate::arch::cpu;
use crate::{clock, console, function, logger, machine, nmi};

/// Lets the cause reach the far end of the line, and paces a machine that fails at every boot.
const TIME_BEFORE_REBOOT: Duration = Duration::from_secs(2);

/// Ends a firmware that has done its job, and halts.
pub fn pass() -> ! {
    function::stop_all_dma();
    nmi::report_now();
    let (used, size) = crate::stack_use();
    defmt::info!("stack: {=usize} of {=usize} bytes used", used, size);
    defmt::println!("{=str}", FIRMWARE_PASSED);
    cpu::halt()
}

/// Ends a firmware that cannot do its job, says why, and restarts the machine.
pub fn fail(cause: impl Display) -> ! {
    report_and_reboot(&cause)
}

fn report_and_reboot(cause: &dyn Display) -> ! {
    static FAILING: AtomicBool = AtomicBool::new(false);
    // A fault while reporting a fault would otherwise recur for ever.
    if !FAILING.swap(true, Ordering::Relaxed) {
        function::stop_all_dma();
        // SAFETY: this function never returns to whatever was logging.
        unsafe { logger::abandon_frame() };
        nmi::report_now();
        // As text, so that a plain terminal shows it. Writing to the console cannot fail.
        console::write(b"\0\r\n");
        let _ = write!(console::Text, "{FIRMWARE_FAILED}{cause}");
        console::write(b"\r\n");
    }
    clock::sleep(TIME_BEFORE_REBOOT);
    cpu::reboot(machine::get().reboot)
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    match info.location() {
        Some(place) => fail(format_args!("panic at {place}: {}", info.message())),
        None => fail(format_args!("panic: {}", info.message())),
    }
}
