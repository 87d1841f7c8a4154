//! PCI configuration space, through the windows of memory that ACPI lists (ECAM).

use core::ops::Range;
use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::time::Duration;

use bluebell_handoff::{Handoff, Pci, PciWindow, Sbdf};
use bluebell_pci::Bus;

use crate::paging::{self, Mapping};
use crate::{clock, machine};

const FUNCTION_BYTES: usize = 4096;

/// One bit for each window.
static MAPPED: AtomicU32 = AtomicU32::new(0);

/// Every window that is mapped.
pub(crate) struct Ecam;

impl Pci for Ecam {
    fn machine(&self) -> &Handoff {
        machine::get()
    }

    fn word(&self, function: Sbdf, offset: u8) -> u32 {
        // SAFETY: it is mapped, and reading configuration space has no side effect.
        register::<u32>(function, offset).map_or(u32::MAX, |at| unsafe { at.read_volatile() })
    }
}

impl Bus for Ecam {
    unsafe fn write_half(&self, function: Sbdf, offset: u8, value: u16) {
        if let Some(at) = register::<u16>(function, offset) {
            // SAFETY: it is mapped, and the caller answers for the effect.
            unsafe { at.write_volatile(value) }
        }
    }

    unsafe fn write_word(&self, function: Sbdf, offset: u8, value: u32) {
        if let Some(at) = register::<u32>(function, offset) {
            // SAFETY: as for `write_half`.
            unsafe { at.write_volatile(value) }
        }
    }

    fn wait_until(&self, limit: Duration, done: impl FnMut() -> bool) -> bool {
        clock::wait_until(limit, done)
    }
}

/// None, unless a window that is mapped has room for the function.
fn register<T>(function: Sbdf, offset: u8) -> Option<*mut T> {
    assert!(usize::from(offset).is_multiple_of(size_of::<T>()));
    let id = usize::from(function.routing_id);
    let (_, window) = (machine::get().pci_windows.iter().enumerate()).find(|(index, window)| {
        MAPPED.load(Relaxed) & 1 << index != 0
            && window.segment == function.segment
            && routing_ids(window).contains(&id)
    })?;
    let start = window.base as usize + id * FUNCTION_BYTES;
    Some(ptr::with_exposed_provenance_mut(
        start + usize::from(offset),
    ))
}

fn routing_ids(window: &PciWindow) -> Range<usize> {
    usize::from(window.first_bus) << 8..(usize::from(window.last_bus) + 1) << 8
}

pub(crate) fn init() {
    let windows = machine::get().pci_windows.iter().enumerate();
    for (index, window) in windows.filter(|(_, window)| window.base != 0) {
        let [start, end] = [routing_ids(window).start, routing_ids(window).end]
            .map(|id| window.base as usize + id * FUNCTION_BYTES);
        // SAFETY: ACPI says that configuration space is there.
        match unsafe { paging::map(start..end, Mapping::ConfigSpace) } {
            Ok(()) => _ = MAPPED.fetch_or(1 << index, Relaxed),
            Err(error) => defmt::warn!("PCI segment {=u16} is left out: {}", window.segment, error),
        }
    }
}
