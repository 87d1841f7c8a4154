//! The bits of page table entries, and the registers that select the tables.

use core::arch::asm;

use super::cpu::{Regime, read, regime};
use crate::paging::Mapping;

const BLOCK: u64 = 0b01;
const PAGE: u64 = 0b11;
/// Reserved as one at EL2. At EL1 it would let EL0 in.
const ONE_AT_EL2: u64 = 1 << 6;
const READ_ONLY: u64 = 1 << 7;
const INNER_SHAREABLE: u64 = 0b11 << 8;
const ACCESSED: u64 = 1 << 10;
const PRIVILEGED_NO_EXECUTE: u64 = 1 << 53;
const NO_EXECUTE: u64 = 1 << 54;

/// In order: write-back, device with no early answer to a write, device, and not cacheable.
const MEMORY_TYPES: u64 = 0x44_04_00_ff;

/// The bits of an entry that leads to another table.
pub(crate) const LINK: u64 = 0b11;

pub(crate) fn leaf(mapping: Mapping, is_large: bool) -> u64 {
    let (always, not_code) = match regime() {
        Regime::El2 => (ONE_AT_EL2, NO_EXECUTE),
        _ => (0, NO_EXECUTE | PRIVILEGED_NO_EXECUTE),
    };
    let (memory_type, rights) = match mapping {
        Mapping::Code => (0, READ_ONLY),
        Mapping::ReadOnly => (0, READ_ONLY | not_code),
        Mapping::Data => (0, not_code),
        Mapping::ConfigSpace => (1, not_code),
        Mapping::Uncached => (2, not_code),
        Mapping::WriteCombining => (3, not_code),
    };
    let kind = if is_large { BLOCK } else { PAGE };
    kind | memory_type << 2 | rights | always | INNER_SHAREABLE | ACCESSED
}

pub(crate) fn levels() -> u32 {
    4
}

pub(crate) fn address_bits() -> u32 {
    48
}

/// Changes several registers that must agree, so the MMU is off meanwhile and no memory is touched.
macro_rules! switch {
    ($level:literal, $flush:literal, $control:expr, $root:expr) => {
        asm!(
            "dsb sy",
            concat!("mrs {on}, sctlr_", $level),
            "bic {off}, {on}, #1",
            concat!("msr sctlr_", $level, ", {off}"),
            "isb",
            concat!("msr mair_", $level, ", {types}"),
            concat!("msr tcr_", $level, ", {control}"),
            concat!("msr ttbr0_", $level, ", {root}"),
            "isb",
            $flush,
            "dsb sy",
            "isb",
            concat!("msr sctlr_", $level, ", {on}"),
            "isb",
            on = out(reg) _,
            off = out(reg) _,
            types = in(reg) MEMORY_TYPES,
            control = in(reg) $control,
            root = in(reg) $root,
            options(nostack),
        )
    };
}

/// # Safety
///
/// The tables at `root` map all that is in use where it is, write-back as before.
pub(crate) unsafe fn switch_to(root: usize) {
    /// 4 KiB pages and 48 bits, with walks through the caches.
    const WALKS: u64 = 16 | 0b11_01_01 << 8;
    const RESERVED_ONES: u64 = 1 << 31 | 1 << 23;
    /// No walks for the upper half, whose page size must still be a valid one.
    const NO_UPPER_HALF: u64 = 1 << 23 | 0b10 << 30 | 16 << 16;
    const MOST_PHYSICAL_RANGE: u64 = 5;
    let physical = (read!("id_aa64mmfr0_el1") & 0xf).min(MOST_PHYSICAL_RANGE);
    // SAFETY: the caller's. The loader has cleaned this code to where it is fetched with the MMU off.
    unsafe {
        match regime() {
            Regime::El1 => switch!(
                "el1",
                "tlbi vmalle1",
                WALKS | NO_UPPER_HALF | physical << 32,
                root
            ),
            Regime::El2AsEl1 => switch!(
                "el2",
                "tlbi alle2",
                WALKS | NO_UPPER_HALF | physical << 32,
                root
            ),
            Regime::El2 => switch!(
                "el2",
                "tlbi alle2",
                WALKS | RESERVED_ONES | physical << 16,
                root
            ),
        }
    }
}

/// Makes every core forget its cached translations, once the tables' own stores have landed.
pub(crate) fn flush() {
    // SAFETY: the tables stay the same.
    unsafe {
        match regime() {
            Regime::El1 => asm!("dsb ish", "tlbi vmalle1is", options(nostack)),
            _ => asm!("dsb ish", "tlbi alle2is", options(nostack)),
        }
        asm!("dsb ish", "isb", options(nostack));
    }
}

pub(crate) use flush as flush_everywhere;
