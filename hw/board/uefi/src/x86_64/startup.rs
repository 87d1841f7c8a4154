//! Starting another core with INIT and two start-up messages, and waking one that sleeps.

use core::arch::asm;
use core::arch::x86_64::{__cpuid, __cpuid_count};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use bluebell::platform::PlatformError;

use super::apic::{self, Message};
use super::cpu::Msr;
use super::trampoline;
use crate::clock;

// Intel's figures.
const TIME_IN_RESET: Duration = Duration::from_millis(10);
const TIME_AFTER_STARTUP: Duration = Duration::from_micros(200);

// What each core copies from the first, once the trampoline is behind it.
static APIC_BASE: AtomicU64 = AtomicU64::new(0);
static TSC_ADJUST: AtomicU64 = AtomicU64::new(0);

/// What starts cores.
pub(crate) struct Starter {
    trampoline_page: u8,
}

impl Starter {
    /// # Safety
    ///
    /// It is called once, before any other core runs.
    pub(crate) unsafe fn new() -> Result<Self, PlatformError> {
        APIC_BASE.store(apic::prepare()?, Relaxed);
        if has_tsc_adjust() {
            TSC_ADJUST.store(Msr::TscAdjust.read(), Relaxed);
        }
        // SAFETY: the caller's promise.
        let trampoline_page = unsafe { trampoline::install(enter) }?;
        Ok(Self { trampoline_page })
    }

    /// Sends a processor on its way to [`crate::cores::arrive`].
    ///
    /// # Safety
    ///
    /// It runs nothing of ours, and `stack` is the top of its area's. The one before it has arrived,
    /// or was given up on.
    pub(crate) unsafe fn start(&self, id: u64, stack: usize) -> Result<(), PlatformError> {
        if !apic::reaches(id) {
            return Err(PlatformError("it needs x2APIC, which UEFI left off"));
        }
        trampoline::STACK.store(stack, Relaxed);
        // A processor that has started ignores the second.
        let startup = (Message::Startup(self.trampoline_page), TIME_AFTER_STARTUP);
        for (message, time) in [(Message::Init, TIME_IN_RESET), startup, startup] {
            // SAFETY: the caller's promise.
            unsafe { apic::send(id, message) };
            clock::sleep(time);
        }
        Ok(())
    }

    /// Resets a processor that [`Self::start`] sent off, which could otherwise take the next one's
    /// stack.
    ///
    /// # Safety
    ///
    /// It has been given no function.
    pub(crate) unsafe fn give_up(&self, id: u64) {
        // SAFETY: the caller's promise.
        unsafe { apic::send(id, Message::Init) };
        clock::sleep(TIME_IN_RESET);
    }
}

fn has_tsc_adjust() -> bool {
    const FEATURES: u32 = 7;
    __cpuid(0).eax >= FEATURES && __cpuid_count(FEATURES, 0).ebx & 1 << 1 != 0
}

/// # Safety
///
/// Only the trampoline calls it.
unsafe extern "sysv64" fn enter() -> ! {
    // SAFETY: the values are the first core's, and the trampoline has done the rest.
    unsafe {
        // Some UEFIs set one core's counter and not the others', which this undoes.
        if has_tsc_adjust() {
            Msr::TscAdjust.write(TSC_ADJUST.load(Relaxed));
        }
        apic::enable(APIC_BASE.load(Relaxed));
        crate::cores::arrive()
    }
}

/// Ends the [`sleep`] of a core that has started, or else its next one.
pub(crate) fn wake(id: u64) {
    // SAFETY: the interrupt's handler does nothing.
    unsafe { apic::send(id, Message::Wake) };
}

/// For any core but the first. It may return early.
pub(crate) fn sleep() {
    // SAFETY: the core has its gates, and its APIC is on. `sti` takes effect only after `hlt` has
    // begun, so an interrupt that is already pending ends the sleep.
    unsafe {
        asm!("sti", "hlt", "cli");
        apic::end_interrupt();
    }
}
