//! What is particular to x86_64 machines.

pub(crate) mod cpu;
mod exceptions;
pub(crate) mod paging;
mod port;

use core::arch::naked_asm;

use bluebell_handoff::{Console, Handoff};
pub(crate) use port::Port;

/// The first serial port.
pub(crate) const USUAL_CONSOLE: Console = Console::Port(0x3f8);

#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "sysv64" fn _start(handoff: &Handoff) -> ! {
    naked_asm!(
        "cli",
        "cld",
        "lea rsp, [rip + __stack_end]",
        "xor ebp, ebp",
        "call {start}",
        start = sym crate::start,
    )
}

/// # Safety
///
/// Call it once, with interrupts off.
pub(crate) unsafe fn init() {
    cpu::enable_sse();
    // SAFETY: the caller's promise.
    unsafe { exceptions::init() };
}
