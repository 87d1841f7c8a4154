//! What is particular to aarch64 machines. The firmware stays at the level where UEFI ran.

pub(crate) mod cpu;
mod exceptions;
pub(crate) mod paging;
pub(crate) mod startup;

use core::arch::naked_asm;

use bluebell_handoff::{Console, Handoff};
pub(crate) use exceptions::{Exceptions, init};

/// No address is the same on every machine.
pub(crate) const USUAL_CONSOLE: Console = Console::None;

/// UEFI has already let the vector registers be used.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn _start(handoff: &Handoff) -> ! {
    naked_asm!(
        "msr daifset, #0b11",
        // UEFI may have used the other stack pointer.
        "msr spsel, #1",
        "adrp x1, __stack_end",
        "add sp, x1, :lo12:__stack_end",
        "mov x29, xzr",
        "bl {start}",
        start = sym crate::start,
    )
}
