//! Starting another core with INIT and two start-up messages, and waking one that sleeps.

use core::arch::asm;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use bluebell::platform::PlatformError;

use super::apic::{self, Message};
use super::cpu::ticks;
use super::trampoline;
use crate::clock;

// Intel's figures.
const TIME_IN_RESET: Duration = Duration::from_millis(10);
const TIME_AFTER_STARTUP: Duration = Duration::from_micros(200);

/// The first core's, which each other core copies.
static APIC_BASE: AtomicU64 = AtomicU64::new(0);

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
        // SAFETY: the caller's promise.
        let trampoline_page = unsafe { trampoline::install(enter) }?;
        Ok(Self { trampoline_page })
    }

    /// Sends a processor on its way to [`crate::cores::arrive`], and returns the tick at which it
    /// was let go.
    ///
    /// # Safety
    ///
    /// It runs nothing of ours, and `stack` is the top of its area's. The one before it has arrived,
    /// or was given up on.
    pub(crate) unsafe fn start(&self, id: u64, stack: usize) -> Result<u64, PlatformError> {
        if !apic::reaches(id) {
            return Err(PlatformError("it needs x2APIC, which UEFI left off"));
        }
        trampoline::STACK.store(stack, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { apic::send(id, Message::Init) };
        clock::sleep(TIME_IN_RESET);
        let let_go = ticks();
        // A processor that has started ignores the second.
        for _ in 0..2 {
            // SAFETY: as above.
            unsafe { apic::send(id, Message::Startup(self.trampoline_page)) };
            clock::sleep(TIME_AFTER_STARTUP);
        }
        Ok(let_go)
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

/// # Safety
///
/// Only the trampoline calls it.
unsafe extern "sysv64" fn enter() -> ! {
    // SAFETY: the base is the first core's, and the trampoline has done the rest.
    unsafe {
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
