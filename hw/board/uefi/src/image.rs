//! Where the loader put each part of the firmware. The linker script defines the symbols.

use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::{ptr, slice};

use bluebell::{Memory, MemoryError};
use bluebell_handoff::LOAD_ALIGNMENT;

unsafe extern "C" {
    static __text_start: u8;
    static __rodata_start: u8;
    static __data_start: u8;
    static __data_end: u8;
    static __stack_start: u8;
    static __stack_end: u8;
}

/// What the loader added to each address of the ELF file.
pub(crate) fn load_address() -> usize {
    text().start & !(LOAD_ALIGNMENT - 1)
}

pub(crate) fn text() -> Range<usize> {
    &raw const __text_start as usize..&raw const __rodata_start as usize
}

pub(crate) fn rodata() -> Range<usize> {
    &raw const __rodata_start as usize..&raw const __data_start as usize
}

pub(crate) fn data() -> Range<usize> {
    &raw const __data_start as usize..&raw const __data_end as usize
}

pub(crate) fn stack() -> Range<usize> {
    &raw const __stack_start as usize..&raw const __stack_end as usize
}

/// What lies past the stack, if the last segment was lengthened after linking.
pub(crate) fn spare() -> Range<usize> {
    stack().end..load_address() + crate::machine::get().image_bytes as usize
}

/// Claims the static memory that was added to the image after it was linked, as an appliance's
/// budget is. Only the first call succeeds.
pub fn take_memory() -> Result<Memory, MemoryError> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    if TAKEN.swap(true, Relaxed) {
        return Err(MemoryError::Claimed);
    }
    let start = ptr::with_exposed_provenance_mut(spare().start);
    // SAFETY: the loader zeroed these bytes, they are mapped for good, and no symbol names them.
    Memory::new(unsafe { slice::from_raw_parts_mut(start, spare().len()) })
}
