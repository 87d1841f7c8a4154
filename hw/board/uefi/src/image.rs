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

/// What the unused stack is filled with.
const PAINT: u64 = 0xb1be_b1be_b1be_b1be;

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

fn stack_words() -> impl Iterator<Item = *mut u64> {
    stack()
        .step_by(size_of::<u64>())
        .map(ptr::with_exposed_provenance_mut)
}

/// # Safety
///
/// No more than the top 16 KiB of the stack is in use.
pub(crate) unsafe fn paint_stack() {
    let unused = stack_words().take((stack().len() - (16 << 10)) / size_of::<u64>());
    // SAFETY: the caller's promise.
    unused.for_each(|word| unsafe { word.write_volatile(PAINT) });
}

/// The most bytes of stack that have been in use so far, and the bytes that there are.
pub fn stack_use() -> (usize, usize) {
    // SAFETY: the search ends at the first word that has ever been used.
    let unused = stack_words().take_while(|word| unsafe { word.read_volatile() } == PAINT);
    (
        stack().len() - unused.count() * size_of::<u64>(),
        stack().len(),
    )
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
