//! Single instructions and system registers.

use core::arch::asm;

use bluebell_handoff::Reboot;

/// Reads a system register that has no side effect.
macro_rules! read {
    ($register:literal) => {{
        let value: u64;
        // SAFETY: each register that this is given exists at the level where it is read.
        unsafe { core::arch::asm!(concat!("mrs {}, ", $register), out(reg) value, options(nomem, nostack)) };
        value
    }};
}
pub(super) use read;

/// Which registers govern us.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Regime {
    El1,
    El2,
    /// With the host extensions on, EL2's registers answer to EL1's names and have their layouts.
    El2AsEl1,
}

pub(super) fn regime() -> Regime {
    const E2H: u64 = 1 << 34;
    match read!("CurrentEL") >> 2 {
        2 if read!("hcr_el2") & E2H == 0 => Regime::El2,
        2 => Regime::El2AsEl1,
        _ => Regime::El1,
    }
}

/// For the log.
pub(crate) fn mode() -> &'static str {
    if regime() == Regime::El1 {
        "aarch64 at EL1"
    } else {
        "aarch64 at EL2"
    }
}

/// The generic timer's count.
pub(crate) fn ticks() -> u64 {
    // SAFETY: this only keeps the counter from being read early.
    unsafe { asm!("isb", options(nomem, nostack)) };
    read!("cntvct_el0")
}

/// The same, but not read before the loads that precede it.
pub(crate) fn ticks_in_order() -> u64 {
    // SAFETY: only waits.
    unsafe { asm!("dsb ld", options(nostack)) };
    ticks()
}

/// A word from the processor's random number generator, unless it has none that works.
pub(crate) fn random() -> Option<u64> {
    const TRIES: usize = 10;
    if read!("id_aa64isar0_el1") >> 60 == 0 {
        return None;
    }
    (0..TRIES).find_map(|_| {
        let (value, valid): (u64, u64);
        // SAFETY: the processor has said that it has RNDR, which this names by number.
        unsafe { asm!("mrs {}, s3_3_c2_c4_0", "cset {}, ne", out(reg) value, out(reg) valid) };
        (valid != 0).then_some(value)
    })
}

/// Stops the processor for good.
pub(crate) fn halt() -> ! {
    loop {
        // SAFETY: touches no memory.
        unsafe { asm!("wfi", options(nomem, nostack)) };
    }
}

/// Halts if ACPI names no way.
pub(crate) fn reboot(how: Reboot) -> ! {
    const SYSTEM_RESET: u64 = 0x8400_0009;
    // SAFETY: the machine is to restart.
    unsafe { psci(how, [SYSTEM_RESET, 0, 0, 0]) };
    halt()
}

/// Calls a function of PSCI, in the way that ACPI names, if it names one.
///
/// # Safety
///
/// The caller answers for what the function does.
pub(super) unsafe fn psci(how: Reboot, [function, x1, x2, x3]: [u64; 4]) -> Option<i32> {
    let status: u64;
    macro_rules! call {
        ($instruction:literal) => {
            // SAFETY: the caller's promise. SMCCC keeps every register that C does.
            unsafe {
                asm!(
                    $instruction,
                    inout("x0") function => status, in("x1") x1, in("x2") x2, in("x3") x3,
                    clobber_abi("C"),
                )
            }
        };
    }
    match how {
        Reboot::SecureMonitor => call!("smc #0"),
        Reboot::Hypervisor => call!("hvc #0"),
        Reboot::Unknown | Reboot::Port(..) => return None,
    }
    Some(status as i32)
}
