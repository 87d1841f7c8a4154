//! The machine's watchdog, which restarts it unless it is fed, and the cores' watch on each other.
//!
//! Any core feeds the machine's watchdog for all of them, once it has seen that none is late.

use core::ptr::with_exposed_provenance_mut as register;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use bluebell_handoff::{Action, Step};

use crate::paging::{self, Mapping};
use crate::{clock, cores, finish, machine};

const NANOS_PER_SECOND: u64 = 1_000_000_000;
/// However often the cores feed, they share a cache line or touch a register only this often.
const NANOS_BETWEEN_LOOKS: u64 = NANOS_PER_SECOND / 100;

/// Its time, in its own counts, or zero until it is started.
static COUNT: AtomicU32 = AtomicU32::new(0);
/// How long a core may go without feeding, or zero until the watchdog is started.
static SECONDS: AtomicU64 = AtomicU64::new(0);
static NEXT_LOOK: AtomicU64 = AtomicU64::new(0);

/// Has the machine restart unless [`feed_watchdog`] is called every so many seconds, or as near to
/// that as its watchdog allows. The log says how near, or that ACPI describes none.
///
/// Each core that runs a function must feed it. If one does not, the next core that does fails the
/// firmware and names it, even on a machine with no watchdog.
///
/// It cannot be stopped. The board feeds it by itself while it resets a PCI function, and while a
/// driver is in a wait that has a deadline.
pub fn start_watchdog(seconds: u16) {
    for core in cores::running() {
        core.fed_at.fetch_max(clock::nanos(), Relaxed);
    }
    SECONDS.store(seconds.max(1).into(), Release);

    let watchdog = &machine::get().watchdog;
    let is_reachable = |step: &Step| {
        if step.is_port {
            return cfg!(target_arch = "x86_64");
        }
        let start = step.address as usize;
        // SAFETY: ACPI says that a register is there.
        unsafe { paging::map(start..start.saturating_add(1), Mapping::Uncached) }.is_ok()
    };
    let (Some((count, seconds)), true) = (
        watchdog.count_for(seconds),
        watchdog.all_steps().all(is_reachable),
    ) else {
        return defmt::info!("the machine has no watchdog that we can use");
    };
    for step in watchdog.steps(Action::Ask) {
        // SAFETY: it has just been mapped.
        let status = unsafe { read(step) };
        if step.applied_to(status, 0) == status {
            defmt::warn!("the watchdog caused the last restart");
        }
    }
    perform(Action::Start, count);
    COUNT.store(count, Release);
    defmt::info!("the watchdog is set to {=u64} s", seconds);
}

/// Gives this core its time again, if the watchdog has been started.
pub fn feed_watchdog() {
    feed();
    crate::nmi::report();
}

/// The same, but it logs nothing, so a core can wait for the log.
pub(crate) fn feed() {
    finish::halt_if_ended();
    let (now, due) = (clock::nanos(), NEXT_LOOK.load(Relaxed));
    cores::current().fed_at.store(now, Relaxed);
    let next = now + NANOS_BETWEEN_LOOKS;
    if now >= due && (NEXT_LOOK.compare_exchange(due, next, Relaxed, Relaxed)).is_ok() {
        fail_if_a_core_is_late(now);
        perform(Action::Feed, COUNT.load(Acquire));
    }
}

fn fail_if_a_core_is_late(now: u64) {
    let seconds = SECONDS.load(Acquire);
    // Once the firmware is ending, the other cores halt.
    if seconds == 0 || finish::is_ending() {
        return;
    }
    let limit = now.saturating_sub(seconds * NANOS_PER_SECOND);
    if let Some(late) = cores::running().find(|core| core.fed_at.load(Relaxed) < limit) {
        finish::report_and_reboot(&format_args!(
            "core {} has hung: it has not fed the watchdog for {seconds} s",
            late.number()
        ));
    }
}

fn perform(action: Action, count: u32) {
    for step in machine::get()
        .watchdog
        .steps(action)
        .take_while(|_| count > 0)
    {
        // SAFETY: there is a count only once every register is mapped.
        unsafe {
            let old = if step.preserves { read(step) } else { 0 };
            write(step, step.applied_to(old, count));
        }
    }
}

/// # Safety
///
/// The step's register is mapped.
unsafe fn read(step: &Step) -> u32 {
    let at = step.address as usize;
    // SAFETY: the caller's promise. It is aligned, and is the watchdog's.
    unsafe {
        match step.bytes {
            #[cfg(target_arch = "x86_64")]
            bytes if step.is_port => crate::arch::Port(at as u16).read_wide(bytes),
            1 => register::<u8>(at).read_volatile().into(),
            2 => register::<u16>(at).read_volatile().into(),
            _ => register::<u32>(at).read_volatile(),
        }
    }
}

/// # Safety
///
/// As for [`read`].
unsafe fn write(step: &Step, value: u32) {
    let at = step.address as usize;
    // SAFETY: as in `read`.
    unsafe {
        match step.bytes {
            #[cfg(target_arch = "x86_64")]
            bytes if step.is_port => crate::arch::Port(at as u16).write_wide(bytes, value),
            1 => register::<u8>(at).write_volatile(value as u8),
            2 => register::<u16>(at).write_volatile(value as u16),
            _ => register::<u32>(at).write_volatile(value),
        }
    }
}
