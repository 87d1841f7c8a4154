//! Descriptor tables that turn every exception into a report, and
//! count each non-maskable interrupt.
//!
//! The firmware polls, so interrupts are on only while a core sleeps, and all that they do is wake it.

use core::arch::{asm, naked_asm};
use core::sync::atomic::Ordering::Relaxed;

use crate::finish::fail;
use crate::nmi;

/// The processor's own.
const VECTORS: usize = 32;
/// With those of the local APIC.
const GATES: usize = super::apic::SPURIOUS_VECTOR as usize + 1;
const STUB_BYTES: usize = 16;
/// The vectors for which the processor pushes an error code, as a bit mask.
const HAS_ERROR_CODE: u32 = 1 << 8 | 0b11111 << 10 | 1 << 17 | 1 << 21 | 1 << 29 | 1 << 30;
const NMI: usize = 2;
const PAGE_FAULT: u64 = 14;

pub(super) const CODE_SELECTOR: u16 = 8;
const DATA_SELECTOR: u16 = 16;
const TSS_SELECTOR: u16 = 24;
pub(super) const CODE_SEGMENT: u64 = 0x00af_9b00_0000_ffff;
const DATA_SEGMENT: u64 = 0x00cf_9300_0000_ffff;
const AVAILABLE_TSS: u64 = 0x89 << 40;
const INTERRUPT_GATE: u64 = 0x8e << 40;
const ON_IST1: u64 = 1 << 32;
const TSS_WORDS: usize = 26;
const TSS_IST1_WORD: usize = 9;

/// What one core needs to handle its exceptions.
#[repr(C, align(16))]
pub(crate) struct Exceptions {
    /// Handlers have a stack of their own, so that an overflow of the main one is reported too.
    stack: [u8; 32 << 10],
    idt: [[u64; 2]; GATES],
    gdt: [u64; 5],
    tss: [u32; TSS_WORDS],
}

#[repr(C, packed)]
struct TablePointer {
    limit: u16,
    base: u64,
}

impl TablePointer {
    fn new<T>(table: &mut T) -> Self {
        Self {
            limit: size_of::<T>() as u16 - 1,
            base: (table as *mut T) as u64,
        }
    }
}

/// Replaces UEFI's tables, which lie in memory that is no longer UEFI's.
///
/// # Safety
///
/// As for [`super::init`].
pub(super) unsafe fn init(room: *mut Exceptions) {
    // SAFETY: the caller's promise, and zeros are valid for each field.
    let tables = unsafe {
        room.write_bytes(0, 1);
        &mut *room
    };

    let stack = tables.stack.as_mut_ptr_range().end as u64;
    tables.tss[TSS_IST1_WORD] = stack as u32;
    tables.tss[TSS_IST1_WORD + 1] = (stack >> 32) as u32;

    let TablePointer { limit, base } = TablePointer::new(&mut tables.tss);
    let tss = AVAILABLE_TSS | u64::from(limit) | (base & 0xff_ffff) << 16 | (base >> 24) << 56;
    tables.gdt = [0, CODE_SEGMENT, DATA_SEGMENT, tss, base >> 32];

    let first_stub = (stubs as *const () as usize).next_multiple_of(STUB_BYTES);
    for (vector, gate) in tables.idt.iter_mut().enumerate() {
        let (stub, stack) = match vector {
            // It may interrupt a handler, whose stack it must not start afresh.
            NMI => (enter_nmi as *const () as u64, 0),
            VECTORS.. => (resume as *const () as u64, 0),
            _ => ((first_stub + vector * STUB_BYTES) as u64, ON_IST1),
        };
        let target = stub & 0xffff | u64::from(CODE_SELECTOR) << 16 | (stub >> 16) << 48;
        *gate = [INTERRUPT_GATE | stack | target, stub >> 32];
    }

    // SAFETY: the tables are static and complete, and the segments are flat, as UEFI's were.
    unsafe {
        asm!(
            "lgdt [{gdt}]",
            "push {code}", "lea {scratch}, [rip + 2f]", "push {scratch}", "retfq",
            "2:",
            "mov ds, {data:x}", "mov es, {data:x}", "mov ss, {data:x}",
            "ltr {tss:x}",
            "lidt [{idt}]",
            gdt = in(reg) &TablePointer::new(&mut tables.gdt),
            idt = in(reg) &TablePointer::new(&mut tables.idt),
            code = const CODE_SELECTOR,
            data = in(reg) DATA_SELECTOR,
            tss = in(reg) TSS_SELECTOR,
            scratch = out(reg) _,
        );
    }
}

/// One entry point for each vector, [`STUB_BYTES`] apart, that completes a [`Frame`].
#[unsafe(naked)]
unsafe extern "sysv64" fn stubs() {
    naked_asm!(
        ".set vector, 0",
        ".rept {vectors}",
        ".balign {stub_bytes}",
        ".if (({has_error_code} >> vector) & 1) == 0", "pushq $0", ".endif",
        "pushq $vector",
        "jmp 2f",
        ".set vector, vector + 1",
        ".endr",
        "2:",
        "cld",
        "movq %rsp, %rdi",
        "movq %cr2, %rsi",
        "andq $-16, %rsp",
        "call {report}",
        vectors = const VECTORS,
        stub_bytes = const STUB_BYTES,
        has_error_code = const HAS_ERROR_CODE,
        report = sym report,
        options(att_syntax),
    )
}

#[unsafe(naked)]
unsafe extern "sysv64" fn resume() {
    naked_asm!("iretq")
}

/// Changes no register: the return restores the flags, and compiled code for this target uses
/// neither the vector registers nor a red zone. With the processor's own five words, the pushes
/// leave the stack aligned.
#[unsafe(naked)]
unsafe extern "sysv64" fn enter_nmi() {
    naked_asm!(
        ".irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
        "push \\register",
        ".endr",
        "cld",
        "call {handle}",
        ".irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax",
        "pop \\register",
        ".endr",
        "iretq",
        handle = sym handle_nmi,
    )
}

extern "sysv64" fn handle_nmi() {
    if !super::paging::flush_if_asked() {
        nmi::RAISED.fetch_add(1, Relaxed);
    }
}

#[repr(C)]
struct Frame {
    vector: u64,
    error_code: u64,
    rip: u64,
}

extern "sysv64" fn report(frame: &Frame, fault_address: u64) -> ! {
    let Frame {
        vector, error_code, ..
    } = *frame;
    // As the ELF file has it, for addr2line.
    let place = frame.rip.wrapping_sub(crate::image::load_address() as u64);
    let what = format_args!(
        "CPU exception {vector} ({}) at firmware address {place:#x}, error code {error_code:#x}",
        name(vector)
    );
    match vector {
        PAGE_FAULT => fail(format_args!("{what}, touching {fault_address:#x}")),
        _ => fail(what),
    }
}

fn name(vector: u64) -> &'static str {
    match vector {
        0 => "divide error",
        1 => "debug",
        3 => "breakpoint",
        6 => "invalid opcode",
        7 => "device not available",
        8 => "double fault",
        10 => "invalid TSS",
        11 => "segment not present",
        12 => "stack fault",
        13 => "general protection",
        PAGE_FAULT => "page fault",
        16 | 19 => "floating point",
        17 => "alignment check",
        18 => "machine check",
        21 => "control protection",
        _ => "unexpected",
    }
}
