//! What is particular to x86_64 machines.

mod apic;
pub(crate) mod cpu;
mod exceptions;
pub(crate) mod paging;
mod port;
pub(crate) mod startup;
mod trampoline;

use core::arch::naked_asm;

use bluebell_handoff::{Console, Handoff};
pub(crate) use exceptions::Exceptions;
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
/// Each core calls it once, with interrupts off, and with room that is its own for good.
pub(crate) unsafe fn init(room: *mut Exceptions) {
    cpu::enable_sse();
    // SAFETY: the caller's promise.
    unsafe { exceptions::init(room) };
}
