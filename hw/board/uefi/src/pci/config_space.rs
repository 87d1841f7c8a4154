//! Configuration space, through the windows of memory that ACPI lists.

use core::ops::Range;
use core::ptr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bluebell_handoff::{Handoff, Pci, PciAddress, PciWindow};

use super::Function;
use crate::machine;
use crate::paging::{self, Mapping};

const FUNCTION_BYTES: usize = 4096;

/// One bit for each window.
static MAPPED: AtomicU32 = AtomicU32::new(0);

/// Every window that is mapped.
pub(super) struct Windows;

impl Pci for Windows {
    fn machine(&self) -> &Handoff {
        machine::get()
    }

    fn word(&self, function: PciAddress, offset: u8) -> u32 {
        // SAFETY: it is mapped, and reading configuration space has no side effect.
        register::<u32>(function, offset).map_or(u32::MAX, |at| unsafe { at.read_volatile() })
    }
}

/// None, unless a window that is mapped has room for the function.
fn register<T>(function: PciAddress, offset: u8) -> Option<*mut T> {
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
        match unsafe { paging::map_device(start..end, Mapping::ConfigSpace) } {
            Ok(()) => _ = MAPPED.fetch_or(1 << index, Relaxed),
            Err(error) => defmt::warn!("PCI segment {=u16} is left out: {}", window.segment, error),
        }
    }
}

pub(super) fn read_u16(function: Function, offset: u8) -> u16 {
    Windows.half(function.address, offset)
}

pub(super) fn read_u32(function: Function, offset: u8) -> u32 {
    Windows.word(function.address, offset)
}

/// A whole word would also write the status beside it, which clears its bits.
///
/// # Safety
///
/// The write must not put a device over memory, or start DMA that nobody asked for.
pub(super) unsafe fn write_u16(function: Function, offset: u8, value: u16) {
    if let Some(at) = register::<u16>(function.address, offset) {
        // SAFETY: the caller's.
        unsafe { at.write_volatile(value) }
    }
}

/// # Safety
///
/// As for [`write_u16`].
pub(super) unsafe fn write_u32(function: Function, offset: u8, value: u32) {
    if let Some(at) = register::<u32>(function.address, offset) {
        // SAFETY: the caller's.
        unsafe { at.write_volatile(value) }
    }
}
