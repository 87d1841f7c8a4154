//! A vector table that turns every exception into a report.

use core::arch::{asm, global_asm};

use super::cpu::{Regime, read, regime};
use crate::finish::fail;

const STACK_BYTES: usize = 32 << 10;

/// A core's handlers have a stack of their own, so that an overflow of the main one is reported
/// too. Its top is in TPIDR_EL1, which is ours at either level.
#[repr(C, align(16))]
pub(crate) struct Exceptions([u8; STACK_BYTES]);

// Four kinds of exception from each of four origins, 128 bytes apart.
global_asm!(
    ".section .text.vectors, \"ax\"",
    ".balign 2048",
    ".global bluebell_vectors",
    ".hidden bluebell_vectors",
    "bluebell_vectors:",
    ".rept 4",
    ".irp kind, 0, 1, 2, 3",
    ".balign 128",
    "mov x0, \\kind",
    "mrs x1, tpidr_el1",
    "mov sp, x1",
    "b {report}",
    ".endr",
    ".endr",
    report = sym report,
);

/// Replaces UEFI's table, which lies in memory that is no longer UEFI's.
///
/// # Safety
///
/// Each core calls it once, with interrupts off, and with room that is its own for good.
pub(crate) unsafe fn init(room: *mut Exceptions) {
    unsafe extern "C" {
        static bluebell_vectors: u8;
    }
    let table = &raw const bluebell_vectors;
    // SAFETY: the table is complete, and part of the image.
    unsafe {
        asm!("msr tpidr_el1, {}", in(reg) room.add(1));
        match regime() {
            Regime::El2 => asm!("msr vbar_el2, {}", "isb", in(reg) table),
            _ => asm!("msr vbar_el1, {}", "isb", in(reg) table),
        }
    }
}

extern "C" fn report(kind: u64) -> ! {
    const DATA_ABORT: u64 = 0x25;
    let (syndrome, from, address) = match regime() {
        Regime::El2 => (read!("esr_el2"), read!("elr_el2"), read!("far_el2")),
        _ => (read!("esr_el1"), read!("elr_el1"), read!("far_el1")),
    };
    let class = syndrome >> 26 & 0x3f;
    let name = match (kind, class) {
        (0, 0x00) => "undefined instruction",
        (0, 0x21) => "instruction abort",
        (0, 0x22 | 0x26) => "misaligned pointer",
        (0, DATA_ABORT) => "data abort",
        (0, 0x3c) => "breakpoint",
        (3, _) => "system error",
        _ => "unexpected",
    };
    // As the ELF file has it, for addr2line.
    let place = from.wrapping_sub(crate::image::load_address() as u64);
    let what = format_args!(
        "CPU exception {class:#x} ({name}) at firmware address {place:#x}, syndrome {syndrome:#x}"
    );
    match (kind, class) {
        (0, DATA_ABORT) => fail(format_args!("{what}, touching {address:#x}")),
        _ => fail(what),
    }
}
