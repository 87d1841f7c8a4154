//! What is particular to x86_64.

use core::arch::x86_64::{__cpuid, __cpuid_count, _rdtsc};
use core::time::Duration;

use bluebell_handoff::{Handoff, Processors, Reboot};
use uefi::boot;

pub(crate) const MACHINE: u16 = elf::abi::EM_X86_64;
pub(crate) const RELATIVE_RELOCATION: u32 = elf::abi::R_X86_64_RELATIVE;
pub(crate) const HAS_USUAL_CONSOLE: bool = true;
/// A processor starts in real mode, and above this is no memory that it can reach.
pub(crate) const TRAMPOLINE_LIMIT: Option<u64> = Some(0x9_ffff);

/// The machine's processors, before ACPI lists the others.
pub(crate) fn this_processor() -> Processors {
    const TOPOLOGY: u32 = 0xb;
    let threads = (__cpuid(0).eax >= TOPOLOGY).then(|| __cpuid_count(TOPOLOGY, 0));
    match threads.filter(|threads| threads.ebx != 0) {
        Some(threads) => Processors::new(threads.edx.into(), (1 << (threads.eax & 0x1f)) - 1),
        None => Processors::new((__cpuid(1).ebx >> 24).into(), 0),
    }
}

/// The time-stamp counter.
pub(crate) fn ticks() -> u64 {
    // SAFETY: every x86_64 processor has the instruction, and it has no side effect.
    unsafe { _rdtsc() }
}

/// Measures the time-stamp counter against UEFI's timer.
///
/// That works on every machine, which CPUID's figure and the legacy timers do not.
pub(crate) fn ticks_per_second() -> u64 {
    const SAMPLES: usize = 5;
    const SAMPLES_PER_SECOND: u32 = 100;
    let mut shortest = u64::MAX;
    for _ in 0..SAMPLES {
        let start = ticks();
        boot::stall(Duration::from_secs(1) / SAMPLES_PER_SECOND);
        // An interruption can only lengthen a sample.
        shortest = shortest.min(ticks().wrapping_sub(start));
    }
    shortest * u64::from(SAMPLES_PER_SECOND)
}

/// There is no secure firmware to call.
///
/// # Safety
///
/// Any call is safe.
pub(crate) unsafe fn secure_call(_: Reboot, _: u32, _: u64) -> Option<[u64; 4]> {
    None
}

/// Instruction fetches see every store here.
pub(crate) fn publish_code(_: &[u8]) {}

/// Jumps to the firmware.
///
/// # Safety
///
/// `entry` is the entry point of a loaded firmware, and boot services have ended.
pub(crate) unsafe fn enter(entry: *const u8, handoff: &Handoff) -> ! {
    // SAFETY: this is the signature that `Handoff` documents.
    let entry: extern "sysv64" fn(&Handoff) -> ! = unsafe { core::mem::transmute(entry) };
    entry(handoff)
}
