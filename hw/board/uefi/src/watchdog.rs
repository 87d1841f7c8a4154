//! The machine's watchdog, which restarts it unless it is fed.

use core::ptr::with_exposed_provenance_mut as register;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bluebell_handoff::{Action, Step};

use crate::machine;
use crate::paging::{self, Mapping};

/// Its time, in its own counts, or zero until it is started.
static COUNT: AtomicU32 = AtomicU32::new(0);

/// Has the machine restart unless [`feed_watchdog`] is called every so many seconds, or as near to
/// that as its watchdog allows. The log says how near, or that ACPI describes none.
///
/// It cannot be stopped. The board feeds it by itself while it resets a PCI function, and while a
/// driver is in a wait that has a deadline.
pub fn start_watchdog(seconds: u16) {
    let watchdog = &machine::get().watchdog;
    let is_reachable = |step: &Step| {
        if step.is_port {
            return cfg!(target_arch = "x86_64");
        }
        let start = step.address as usize;
        // SAFETY: ACPI says that a register is there.
        unsafe { paging::map_device(start..start.saturating_add(1), Mapping::Uncached) }.is_ok()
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
    COUNT.store(count, Relaxed);
    perform(Action::Start);
    defmt::info!("the watchdog is set to {=u64} s", seconds);
}

/// Gives the watchdog its time again, if it has been started.
pub fn feed_watchdog() {
    perform(Action::Feed);
    crate::nmi::report();
}

fn perform(action: Action) {
    let count = COUNT.load(Relaxed);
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
