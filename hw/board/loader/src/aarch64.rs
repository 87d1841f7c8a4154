//! What is particular to aarch64.

use core::arch::asm;

use bluebell_handoff::{AFFINITY, Handoff, Processors, Reboot};

pub(crate) const MACHINE: u16 = elf::abi::EM_AARCH64;
pub(crate) const RELATIVE_RELOCATION: u32 = elf::abi::R_AARCH64_RELATIVE;
pub(crate) const HAS_USUAL_CONSOLE: bool = false;
/// PSCI starts a processor at any address.
pub(crate) const TRAMPOLINE_LIMIT: Option<u64> = None;

/// The machine's processors, before ACPI lists the others.
pub(crate) fn this_processor() -> Processors {
    const LOWEST_LEVEL_IS_THREADS: u64 = 1 << 24;
    let mpidr: u64;
    // SAFETY: only reads the register.
    unsafe { asm!("mrs {}, mpidr_el1", out(reg) mpidr, options(nomem, nostack)) };
    let has_threads = mpidr & LOWEST_LEVEL_IS_THREADS != 0;
    Processors::new(mpidr & AFFINITY, if has_threads { 0xff } else { 0 })
}

/// The generic timer's rate, which the machine's own firmware must have set for UEFI to run.
pub(crate) fn ticks_per_second() -> u64 {
    let rate: u64;
    // SAFETY: only reads the register.
    unsafe { asm!("mrs {}, cntfrq_el0", out(reg) rate, options(nomem, nostack)) };
    rate
}

/// The generic timer's count.
pub(crate) fn ticks() -> u64 {
    let count: u64;
    // SAFETY: only reads the register, once all before it is done.
    unsafe { asm!("dsb ld", "isb", "mrs {}, cntvct_el0", out(reg) count, options(nostack)) };
    count
}

/// Calls the secure firmware in the way that ACPI names for PSCI.
///
/// # Safety
///
/// `function` only answers a question.
pub(crate) unsafe fn secure_call(way: Reboot, function: u32, argument: u64) -> Option<[u64; 4]> {
    let mut x = [function.into(), argument, 0, 0];
    macro_rules! call {
        ($instruction:literal) => {
            // SAFETY: the caller's promise. SMCCC keeps every register that C does.
            unsafe {
                asm!(
                    $instruction,
                    inout("x0") x[0], inout("x1") x[1], inout("x2") x[2], inout("x3") x[3],
                    clobber_abi("C"),
                )
            }
        };
    }
    match way {
        Reboot::SecureMonitor => call!("smc #0"),
        Reboot::Hypervisor => call!("hvc #0"),
        Reboot::Unknown | Reboot::Port(..) => return None,
    }
    Some(x)
}

/// Makes instruction fetches see what was just stored, with the MMU on or off.
pub(crate) fn publish_code(bytes: &[u8]) {
    // SAFETY: cleaning a line changes no value, and each is mapped.
    unsafe {
        let cache_type: u64;
        asm!("mrs {}, ctr_el0", out(reg) cache_type, options(nomem, nostack));
        for line in bytes.chunks(4 << (cache_type >> 16 & 0xf)) {
            asm!("dc cvac, {}", in(reg) line.as_ptr(), options(nostack));
        }
        asm!("dsb sy", "ic iallu", "dsb sy", "isb", options(nostack));
    }
}

/// Jumps to the firmware.
///
/// # Safety
///
/// `entry` is the entry point of a loaded firmware, and boot services have ended.
pub(crate) unsafe fn enter(entry: *const u8, handoff: &Handoff) -> ! {
    // SAFETY: this is the signature that `Handoff` documents.
    let entry: extern "C" fn(&Handoff) -> ! = unsafe { core::mem::transmute(entry) };
    entry(handoff)
}
