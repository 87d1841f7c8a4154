//! Sets memory aside for the other cores, if the firmware starts any.

use bluebell_handoff::{Processors, TRAMPOLINE_BYTES};
use uefi::boot::{self, AllocateType, MemoryType, PAGE_SIZE};

use crate::arch;

/// Ending boot services takes memory too, for UEFI's map of it.
const PAGES_LEFT_FREE: usize = 256;

/// A machine that is short of memory gets fewer cores, which the firmware then logs.
pub(crate) fn reserve(processors: &mut Processors, bytes_each: usize) {
    let mut cores = processors.others().len();
    if let (1.., Some(limit)) = (cores, arch::TRAMPOLINE_LIMIT) {
        // Only the firmware's own page tables map it as code, so a strict UEFI has no say.
        let low = allocate(AllocateType::MaxAddress(limit), TRAMPOLINE_BYTES);
        processors.trampoline = low.unwrap_or(0);
    }
    let kind = MemoryType::LOADER_DATA;
    let Ok(held) = boot::allocate_pages(AllocateType::AnyPages, kind, PAGES_LEFT_FREE) else {
        return;
    };
    while cores > 0 {
        let bytes = cores.saturating_mul(bytes_each);
        if let Some(memory) = allocate(AllocateType::AnyPages, bytes) {
            (processors.memory, processors.memory_bytes) = (memory, bytes as u64);
            break;
        }
        cores -= 1;
    }
    // SAFETY: nothing has used the pages.
    let _ = unsafe { boot::free_pages(held, PAGES_LEFT_FREE) };
}

fn allocate(place: AllocateType, bytes: usize) -> Option<u64> {
    let pages = boot::allocate_pages(place, MemoryType::LOADER_DATA, bytes.div_ceil(PAGE_SIZE));
    Some(pages.ok()?.addr().get() as u64)
}
