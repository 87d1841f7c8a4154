//! Starting another core through PSCI, and waking one that sleeps.

use core::arch::{asm, naked_asm};
use core::mem::{MaybeUninit, offset_of};

use bluebell::platform::PlatformError;

use super::cpu::{Regime, psci, read, regime, ticks};
use crate::machine;

/// The first core's system registers, at its exception level, for each other core to copy.
#[repr(C)]
struct Registers {
    level: u64,
    /// Whether system errors are reported.
    daif: u64,
    mair: u64,
    tcr: u64,
    ttbr0: u64,
    sctlr: u64,
    /// CPACR or CPTR, which let the vector registers be used.
    traps: u64,
    /// At EL2 only, as is the next.
    hcr: u64,
    cntvoff: u64,
}

static mut REGISTERS: MaybeUninit<Registers> = MaybeUninit::uninit();

impl Registers {
    fn of_this_core() -> Self {
        match regime() {
            Regime::El1 => Self {
                level: read!("CurrentEL"),
                daif: read!("daif"),
                mair: read!("mair_el1"),
                tcr: read!("tcr_el1"),
                ttbr0: read!("ttbr0_el1"),
                sctlr: read!("sctlr_el1"),
                traps: read!("cpacr_el1"),
                hcr: 0,
                cntvoff: 0,
            },
            Regime::El2 | Regime::El2AsEl1 => Self {
                level: read!("CurrentEL"),
                daif: read!("daif"),
                mair: read!("mair_el2"),
                tcr: read!("tcr_el2"),
                ttbr0: read!("ttbr0_el2"),
                sctlr: read!("sctlr_el2"),
                traps: read!("cptr_el2"),
                hcr: read!("hcr_el2"),
                cntvoff: read!("cntvoff_el2"),
            },
        }
    }
}

/// What starts cores.
pub(crate) struct Starter(());

impl Starter {
    /// # Safety
    ///
    /// It is called once, before any other core runs.
    pub(crate) unsafe fn new() -> Result<Self, PlatformError> {
        let registers = (&raw mut REGISTERS).cast::<Registers>();
        // SAFETY: the caller's promise. Cleaning a line changes no value.
        unsafe {
            registers.write(Registers::of_this_core());
            // A new core reads them with its caches off. The loader has cleaned the code.
            for offset in (0..size_of::<Registers>()).step_by(size_of::<u64>()) {
                asm!("dc cvac, {}", in(reg) registers.byte_add(offset), options(nostack));
            }
        }
        Ok(Self(()))
    }

    /// Sends a processor on its way to [`crate::cores::arrive`], and returns the tick at which it
    /// was let go.
    ///
    /// # Safety
    ///
    /// It runs nothing of ours, and `stack` is the top of its area's.
    pub(crate) unsafe fn start(&self, id: u64, stack: usize) -> Result<u64, PlatformError> {
        const CPU_ON: u64 = 0xc400_0003;
        let call = [CPU_ON, id, enter as *const () as u64, stack as u64];
        let let_go = ticks();
        // SAFETY: the caller's promise. The barrier completes the cleaning, and every store.
        let status = unsafe {
            asm!("dsb sy", options(nostack));
            psci(machine::get().reboot, call)
        };
        Err(PlatformError(match status {
            Some(0) => return Ok(let_go),
            None => "ACPI says that the machine has no PSCI",
            Some(-1) => "PSCI cannot start processors",
            Some(-2) => "PSCI does not know it",
            Some(-3) => "PSCI denied it",
            Some(-4 | -5) => "PSCI says that it is already on",
            Some(_) => "PSCI failed to start it",
        }))
    }

    /// Only a processor itself can turn it off. If it starts after all, it has its own stack.
    ///
    /// # Safety
    ///
    /// Any call is safe.
    pub(crate) unsafe fn give_up(&self, _: u64) {}
}

/// Where PSCI starts a core, with its MMU and caches off. It writes no memory until they are on.
#[unsafe(naked)]
unsafe extern "C" fn enter(stack: usize) -> ! {
    naked_asm!(
        ".macro turn_on level, traps, flush",
        "ldr x2, [x1, {mair}]", "msr mair_\\level, x2",
        "ldr x2, [x1, {tcr}]", "msr tcr_\\level, x2",
        "ldr x2, [x1, {ttbr0}]", "msr ttbr0_\\level, x2",
        "ldr x2, [x1, {traps}]", "msr \\traps, x2",
        "isb",
        "tlbi \\flush",
        "ic iallu",
        "dsb sy",
        "isb",
        "ldr x2, [x1, {sctlr}]", "msr sctlr_\\level, x2",
        "isb",
        "ldr x2, [x1, {daif}]", "msr daif, x2",
        "b {arrive}",
        ".endm",

        "msr daifset, #0b11",
        "msr spsel, #1",
        "mov sp, x0",
        "mov x29, xzr",
        "mov x30, xzr",
        "adrp x1, {registers}",
        "add x1, x1, :lo12:{registers}",
        "mrs x2, CurrentEL",
        "ldr x3, [x1, {level}]",
        "cmp x2, x3",
        "b.ne 3f",
        "cmp x2, {el2}",
        "b.eq 2f",
        "turn_on el1, cpacr_el1, vmalle1",
        // HCR comes first, since it decides the layouts of the others.
        "2:",
        "ldr x2, [x1, {hcr}]", "msr hcr_el2, x2",
        "ldr x2, [x1, {cntvoff}]", "msr cntvoff_el2, x2",
        "isb",
        "turn_on el2, cptr_el2, alle2",
        // At another level than the first core's, it never arrives.
        "3:",
        "wfi",
        "b 3b",
        ".purgem turn_on",
        registers = sym REGISTERS,
        level = const offset_of!(Registers, level),
        daif = const offset_of!(Registers, daif),
        mair = const offset_of!(Registers, mair),
        tcr = const offset_of!(Registers, tcr),
        ttbr0 = const offset_of!(Registers, ttbr0),
        sctlr = const offset_of!(Registers, sctlr),
        traps = const offset_of!(Registers, traps),
        hcr = const offset_of!(Registers, hcr),
        cntvoff = const offset_of!(Registers, cntvoff),
        el2 = const 2 << 2,
        arrive = sym crate::cores::arrive,
    )
}

/// Ends the [`sleep`] of a core that has started, or else its next one. Here it does so for all.
pub(crate) fn wake(_: u64) {
    // SAFETY: only signals, once every store can be seen.
    unsafe { asm!("dsb ish", "sev", options(nostack)) };
}

/// For any core but the first. It may return early.
pub(crate) fn sleep() {
    // SAFETY: only waits.
    unsafe { asm!("wfe", options(nostack)) };
}
