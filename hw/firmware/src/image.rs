//! Where the loader put each part of the firmware. The linker script defines the symbols.

use core::ops::Range;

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
