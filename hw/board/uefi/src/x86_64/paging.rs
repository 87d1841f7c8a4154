//! The bits of page table entries, and the registers that select the tables.

use core::arch::asm;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::time::Duration;

use super::apic::{self, Message};
use super::cpu::{Msr, control_registers};
use crate::paging::Mapping;
use crate::{clock, cores};

const PRESENT: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const WRITE_THROUGH: u64 = 1 << 3;
const CACHE_DISABLE: u64 = 1 << 4;
const ACCESSED: u64 = 1 << 5;
const DIRTY: u64 = 1 << 6;
const LARGE: u64 = 1 << 7;
const NO_EXECUTE: u64 = 1 << 63;

pub(super) const CR4_LA57: u64 = 1 << 12;

/// The power-on memory types, but for entry 1, which becomes write-combining.
const PAT: u64 = 0x0007_0406_0007_0106;

/// The bits of an entry that leads to another table.
pub(crate) const LINK: u64 = PRESENT | WRITABLE;

/// It has the bits that the processor would set, so a page that is mapped again as it was keeps its
/// entry, which another core may be using.
pub(crate) fn leaf(mapping: Mapping, is_large: bool) -> u64 {
    const DATA: u64 = NO_EXECUTE | WRITABLE | DIRTY;
    let rights = match mapping {
        Mapping::Code => 0,
        Mapping::ReadOnly => NO_EXECUTE,
        Mapping::Data => DATA,
        Mapping::Uncached | Mapping::ConfigSpace => DATA | WRITE_THROUGH | CACHE_DISABLE,
        Mapping::WriteCombining => DATA | WRITE_THROUGH,
    };
    PRESENT | ACCESSED | rights | if is_large { LARGE } else { 0 }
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

/// Makes this core forget every cached translation.
pub(crate) fn flush() {
    // SAFETY: the tables stay the same.
    unsafe { asm!("mov {0}, cr3", "mov cr3, {0}", out(reg) _) };
}

/// Makes every core forget them. The others run with interrupts off, so it takes an NMI.
pub(crate) fn flush_everywhere() {
    const TIME_TO_ANSWER: Duration = Duration::from_secs(5);
    flush();
    for core in cores::running().filter(|&core| !ptr::eq(core, cores::current())) {
        core.must_flush.store(true, Release);
        // SAFETY: the core runs, so it has a handler.
        unsafe { apic::send(core.id(), Message::Nmi) };
        let has_flushed = clock::wait_until(TIME_TO_ANSWER, || !core.must_flush.load(Acquire));
        assert!(has_flushed, "core {} ignores NMIs", core.number());
    }
}

/// The other half of [`flush_everywhere`]. Returns whether it was asked.
pub(super) fn flush_if_asked() -> bool {
    let must_flush = &cores::current().must_flush;
    let is_asked = must_flush.load(Acquire);
    if is_asked {
        flush();
        must_flush.store(false, Release);
    }
    is_asked
}

/// UEFI chose between four and five, and that cannot change in long mode.
pub(crate) fn levels() -> u32 {
    let [.., cr4] = control_registers();
    if cr4 & CR4_LA57 == 0 { 4 } else { 5 }
}
