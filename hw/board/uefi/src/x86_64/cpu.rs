//! Single instructions and control registers.

use core::arch::asm;
use core::arch::x86_64::{__cpuid, _rdtsc};

use bluebell_handoff::Reboot;

use super::port::Port;

/// For the log.
pub(crate) fn mode() -> &'static str {
    "x86_64"
}

/// The time-stamp counter.
pub(crate) fn ticks() -> u64 {
    // SAFETY: every x86_64 processor has the instruction, and it has no side effect.
    unsafe { _rdtsc() }
}

/// The same, but not read before the loads that precede it.
pub(crate) fn ticks_in_order() -> u64 {
    // SAFETY: only waits.
    unsafe { asm!("lfence", options(nostack)) };
    ticks()
}

/// A word from the processor's random number generator, unless it has none that works.
pub(crate) fn random() -> Option<u64> {
    const CPUID_RDRAND: u32 = 1 << 30;
    /// Intel's advice: ten failures in a row mean that the generator is broken.
    const TRIES: usize = 10;
    if __cpuid(1).ecx & CPUID_RDRAND == 0 {
        return None;
    }
    (0..TRIES).find_map(|_| {
        let (value, valid): (u64, u8);
        // SAFETY: CPUID says that the instruction exists.
        unsafe { asm!("rdrand {}", "setc {}", out(reg) value, out(reg_byte) valid) };
        // Some AMD processors answer all ones, and call it a success.
        (valid != 0 && value != u64::MAX).then_some(value)
    })
}

/// Stops the processor for good.
pub(crate) fn halt() -> ! {
    loop {
        // SAFETY: touches no memory.
        unsafe { asm!("cli", "hlt", options(nomem, nostack)) };
    }
}

/// Tries what ACPI names, then the chipset's own register, and then a triple fault.
pub(crate) fn reboot(how: Reboot) -> ! {
    const RESET_CONTROL: (u16, u8) = (0xcf9, 0x06);
    let named = match how {
        Reboot::Port(port, value) => (port, value),
        _ => RESET_CONTROL,
    };
    for (port, value) in [named, RESET_CONTROL] {
        // SAFETY: the machine is to restart.
        unsafe { Port(port).write(value) };
        crate::clock::sleep(core::time::Duration::from_millis(100));
    }
    // SAFETY: as above. With no gates, the fault cannot be delivered.
    unsafe { asm!("lidt [{}]", "int3", in(reg) &[0u16; 5], options(noreturn)) }
}

/// Lets inline assembly use the vector registers, which compiled code for this target leaves alone.
pub(super) fn enable_sse() {
    const CR0_EMULATION_AND_TASK_SWITCHED: u64 = 0b1100;
    const CR4_OSFXSR_AND_OSXMMEXCPT: u64 = 0b11 << 9;
    // SAFETY: only makes instructions legal that were not.
    unsafe {
        asm!(
            "mov {value}, cr0", "and {value}, {keep}", "mov cr0, {value}",
            "mov {value}, cr4", "or {value}, {set}", "mov cr4, {value}",
            value = out(reg) _,
            keep = in(reg) !CR0_EMULATION_AND_TASK_SWITCHED,
            set = in(reg) CR4_OSFXSR_AND_OSXMMEXCPT,
        );
    }
}

/// CR0, CR3 and CR4.
pub(super) fn control_registers() -> [u64; 3] {
    let (cr0, cr3, cr4);
    // SAFETY: only reads them.
    unsafe {
        asm!(
            "mov {}, cr0", "mov {}, cr3", "mov {}, cr4",
            out(reg) cr0, out(reg) cr3, out(reg) cr4,
            options(nomem, nostack),
        );
    }
    [cr0, cr3, cr4]
}

/// A model-specific register. Every x86_64 processor has those of which no more is said.
#[derive(Clone, Copy)]
#[repr(u32)]
pub(super) enum Msr {
    ApicBase = 0x1b,
    Pat = 0x277,
    /// The local APIC's registers, which are here only in x2APIC mode.
    EndOfInterrupt = 0x80b,
    SpuriousVector = 0x80f,
    InterruptCommand = 0x830,
    Efer = 0xc000_0080,
}

impl Msr {
    pub(super) fn read(self) -> u64 {
        let (low, high): (u32, u32);
        // SAFETY: the register exists, and reading it has no side effect.
        unsafe { asm!("rdmsr", in("ecx") self as u32, out("eax") low, out("edx") high) };
        u64::from(high) << 32 | u64::from(low)
    }

    /// # Safety
    ///
    /// The register exists. Memory in use must stay mapped, and keep its type.
    pub(super) unsafe fn write(self, value: u64) {
        let (low, high) = (value as u32, (value >> 32) as u32);
        // SAFETY: the caller's.
        unsafe { asm!("wrmsr", in("ecx") self as u32, in("eax") low, in("edx") high) };
    }
}
