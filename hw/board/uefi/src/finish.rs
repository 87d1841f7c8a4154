//! The ways in which a firmware ends. Each stops the DMA of every claimed PCI function, and gives
//! a verdict. The first core to end it speaks for all, and the others halt.

use core::fmt::{Display, Write};
use core::panic::PanicInfo;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use core::time::Duration;

use bluebell_handoff::{FIRMWARE_FAILED, FIRMWARE_PASSED};

use crate::arch::cpu;
use crate::{clock, console, cores, function, logger, machine, nmi};

/// Lets the cause reach the far end of the line, and paces a machine that fails at every boot.
const TIME_BEFORE_REBOOT: Duration = Duration::from_secs(2);

const NOBODY: usize = 0;
/// The [`cores::me`] of the core that is ending the firmware.
static ENDER: AtomicUsize = AtomicUsize::new(NOBODY);

/// Ends a firmware that has done its job, and halts.
pub fn pass() -> ! {
    become_the_ender();
    stop_everything();
    let (used, size) = crate::stack_use();
    defmt::info!("stack: {=usize} of {=usize} bytes used", used, size);
    defmt::println!("{=str}", FIRMWARE_PASSED);
    cpu::halt()
}

/// Ends a firmware that cannot do its job, says why, and restarts the machine.
pub fn fail(cause: impl Display) -> ! {
    match (cores::this_core(), cores::core_count()) {
        (_, 1) => report_and_reboot(&cause),
        (core, _) => report_and_reboot(&format_args!("on core {core}: {cause}")),
    }
}

pub(crate) fn report_and_reboot(cause: &dyn Display) -> ! {
    static FAILING: AtomicBool = AtomicBool::new(false);
    become_the_ender();
    // A fault while reporting a fault would otherwise recur for ever.
    if !FAILING.swap(true, Relaxed) {
        stop_everything();
        // As text, so that a plain terminal shows it. Writing to the console cannot fail.
        console::write(b"\0\r\n");
        let _ = write!(console::Text, "{FIRMWARE_FAILED}{cause}");
        console::write(b"\r\n");
    }
    clock::sleep(TIME_BEFORE_REBOOT);
    cpu::reboot(machine::get().reboot)
}

fn become_the_ender() {
    let _ = ENDER.compare_exchange(NOBODY, cores::me(), Relaxed, Relaxed);
    halt_if_ended();
}

fn stop_everything() {
    function::stop_all_dma();
    // SAFETY: neither caller returns to whatever was logging.
    unsafe { logger::take_over() };
    nmi::report_now();
}

pub(crate) fn is_ending() -> bool {
    ENDER.load(Relaxed) != NOBODY
}

pub(crate) fn has_another_ended() -> bool {
    is_ending() && ENDER.load(Relaxed) != cores::me()
}

/// Halts this core if another has ended the firmware.
pub(crate) fn halt_if_ended() {
    if has_another_ended() {
        cpu::halt();
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    match info.location() {
        Some(place) => fail(format_args!("panic at {place}: {}", info.message())),
        None => fail(format_args!("panic: {}", info.message())),
    }
}
