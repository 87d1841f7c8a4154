//! The bits of page table entries, and the registers that select the tables.

use core::arch::asm;

use super::cpu::Msr;
use crate::paging::Mapping;

const PRESENT: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const WRITE_THROUGH: u64 = 1 << 3;
const CACHE_DISABLE: u64 = 1 << 4;
const LARGE: u64 = 1 << 7;
const NO_EXECUTE: u64 = 1 << 63;

/// The power-on memory types, but for entry 1, which becomes write-combining.
const PAT: u64 = 0x0007_0406_0007_0106;

/// The bits of an entry that leads to another table.
pub(crate) const LINK: u64 = PRESENT | WRITABLE;

pub(crate) fn leaf(mapping: Mapping, is_large: bool) -> u64 {
    const DATA: u64 = NO_EXECUTE | WRITABLE;
    let rights = match mapping {
        Mapping::Code => 0,
        Mapping::ReadOnly => NO_EXECUTE,
        Mapping::Data => DATA,
        Mapping::Uncached | Mapping::ConfigSpace => DATA | WRITE_THROUGH | CACHE_DISABLE,
        Mapping::WriteCombining => DATA | WRITE_THROUGH,
    };
    PRESENT | rights | if is_large { LARGE } else { 0 }
}

/// Addresses above the lower canonical half cannot be identity-mapped.
pub(crate) fn address_bits() -> u32 {
    11 + 9 * levels()
}

/// # Safety
///
/// The tables at `root` map all that is in use where it is, write-back as before.
pub(crate) unsafe fn switch_to(root: usize) {
    const EFER_NO_EXECUTE: u64 = 1 << 11;
    const CR0_WRITE_PROTECT: u64 = 1 << 16;
    const CR4_GLOBAL_PAGES: u64 = 1 << 7;
    // SAFETY: the caller's. Without global pages, none of UEFI's translations outlives the switch.
    unsafe {
        Msr::Efer.write(Msr::Efer.read() | EFER_NO_EXECUTE);
        Msr::Pat.write(PAT);
        asm!(
            "mov {value}, cr0", "or {value}, {set}", "mov cr0, {value}",
            "mov {value}, cr4", "and {value}, {keep}", "mov cr4, {value}",
            "mov cr3, {root}",
            value = out(reg) _,
            set = in(reg) CR0_WRITE_PROTECT,
            keep = in(reg) !CR4_GLOBAL_PAGES,
            root = in(reg) root,
        );
    }
}

/// Forgets every cached translation.
pub(crate) fn flush() {
    // SAFETY: the tables stay the same.
    unsafe { asm!("mov {0}, cr3", "mov cr3, {0}", out(reg) _) };
}

/// UEFI chose between four and five, and that cannot change in long mode.
pub(crate) fn levels() -> u32 {
    const CR4_LA57: u64 = 1 << 12;
    let cr4: u64;
    // SAFETY: only reads the register.
    unsafe { asm!("mov {}, cr4", out(reg) cr4, options(nomem, nostack)) };
    if cr4 & CR4_LA57 == 0 { 4 } else { 5 }
}
