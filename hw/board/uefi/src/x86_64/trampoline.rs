//! The way from real mode to our page tables, in two pages below 1 MiB.
//!
//! The first page has the code and its [`Parameters`]. The second is a copy of the root page table,
//! since the real one may lie above 4 GiB, where CR3 cannot point until the core is in long mode.

use core::arch::global_asm;
use core::mem::offset_of;
use core::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use core::sync::atomic::AtomicUsize;

use bluebell::platform::PlatformError;
use bluebell_handoff::TRAMPOLINE_BYTES;

use super::cpu::{Msr, control_registers};
use super::exceptions::{CODE_SEGMENT, CODE_SELECTOR};
use super::paging::CR4_LA57;
use crate::machine;
use crate::paging::{self, Mapping};

const PAGE: usize = 4096;
/// Where the parameters are in the first page.
const PARAMETERS: usize = PAGE / 2;

/// The top of the stack for the core that is being started.
pub(super) static STACK: AtomicUsize = AtomicUsize::new(0);

/// The control registers are the first core's.
#[repr(C, packed)]
struct Parameters {
    gdt: [u64; 2],
    gdt_limit: u16,
    gdt_base: u32,
    long_mode: u32,
    long_mode_selector: u16,
    low_root: u32,
    /// Only the bits that paging needs: some others cannot be set outside long mode.
    low_cr4: u32,
    efer: u64,
    pat: u64,
    cr0: u64,
    cr3: u64,
    cr4: u64,
    stack: *const AtomicUsize,
    entry: unsafe extern "sysv64" fn() -> !,
}

// It goes from real mode straight to long mode, by turning on protection and paging together.
global_asm!(
    ".pushsection .rodata.trampoline, \"a\"",
    ".irp name, bluebell_trampoline, bluebell_trampoline_64, bluebell_trampoline_end",
    ".global \\name",
    ".hidden \\name",
    ".endr",
    ".code16",
    "bluebell_trampoline:",
    "cli",
    "cld",
    "movw %cs, %ax",
    "movw %ax, %ds",
    "lgdtl {gdt}",
    "movl {low_cr4}, %eax", "movl %eax, %cr4",
    "movl {low_root}, %eax", "movl %eax, %cr3",
    "movl ${pat_msr}, %ecx", "movl {pat}, %eax", "movl {pat} + 4, %edx", "wrmsr",
    "movl ${efer_msr}, %ecx", "movl {efer}, %eax", "movl {efer} + 4, %edx", "wrmsr",
    "movl {cr0}, %eax", "movl %eax, %cr0",
    "ljmpl *{long_mode}",
    ".code64",
    "bluebell_trampoline_64:",
    "leaq bluebell_trampoline(%rip), %rbx",
    "movq {cr3}(%rbx), %rax", "movq %rax, %cr3",
    "movq {cr4}(%rbx), %rax", "movq %rax, %cr4",
    "movq {stack}(%rbx), %rax", "movq (%rax), %rsp",
    "xorl %ebp, %ebp",
    "callq *{entry}(%rbx)",
    "bluebell_trampoline_end:",
    ".popsection",
    gdt = const PARAMETERS + offset_of!(Parameters, gdt_limit),
    long_mode = const PARAMETERS + offset_of!(Parameters, long_mode),
    low_root = const PARAMETERS + offset_of!(Parameters, low_root),
    low_cr4 = const PARAMETERS + offset_of!(Parameters, low_cr4),
    efer = const PARAMETERS + offset_of!(Parameters, efer),
    pat = const PARAMETERS + offset_of!(Parameters, pat),
    cr0 = const PARAMETERS + offset_of!(Parameters, cr0),
    cr3 = const PARAMETERS + offset_of!(Parameters, cr3),
    cr4 = const PARAMETERS + offset_of!(Parameters, cr4),
    stack = const PARAMETERS + offset_of!(Parameters, stack),
    entry = const PARAMETERS + offset_of!(Parameters, entry),
    pat_msr = const Msr::Pat as u32,
    efer_msr = const Msr::Efer as u32,
    options(att_syntax),
);

unsafe extern "C" {
    static bluebell_trampoline: u8;
    static bluebell_trampoline_64: u8;
    static bluebell_trampoline_end: u8;
}

/// Makes a trampoline that leads to `entry` on [`STACK`], and returns the number of its page.
///
/// # Safety
///
/// It is called once, before any other core runs.
pub(super) unsafe fn install(entry: unsafe extern "sysv64" fn() -> !) -> Result<u8, PlatformError> {
    const CR4_PAE: u64 = 1 << 5;
    /// The processor sets this one itself.
    const EFER_LONG_MODE_ACTIVE: u64 = 1 << 10;
    let start = machine::get().processors.trampoline as usize;
    let page = u8::try_from(start / PAGE).ok().filter(|&page| page != 0);
    let page = page.ok_or(PlatformError("UEFI had no memory below 1 MiB"))?;

    let code = &raw const bluebell_trampoline;
    let offset = |label: *const u8| label.addr() - code.addr();
    let [cr0, cr3, cr4] = control_registers();
    let parameters = Parameters {
        gdt: [0, CODE_SEGMENT],
        gdt_limit: size_of::<[u64; 2]>() as u16 - 1,
        gdt_base: (start + PARAMETERS + offset_of!(Parameters, gdt)) as u32,
        long_mode: (start + offset(&raw const bluebell_trampoline_64)) as u32,
        long_mode_selector: CODE_SELECTOR,
        low_root: (start + PAGE) as u32,
        low_cr4: (cr4 & (CR4_PAE | CR4_LA57)) as u32,
        efer: Msr::Efer.read() & !EFER_LONG_MODE_ACTIVE,
        pat: Msr::Pat.read(),
        cr0,
        cr3,
        cr4,
        stack: &STACK,
        entry,
    };
    let at = |offset| with_exposed_provenance_mut::<u8>(start + offset);
    // SAFETY: the loader set the pages aside. The root is copied once it leads to them, and no
    // other core is there to change it.
    unsafe {
        paging::map(start..start + TRAMPOLINE_BYTES, Mapping::Data)?;
        at(0).copy_from(code, offset(&raw const bluebell_trampoline_end));
        at(PARAMETERS).cast::<Parameters>().write(parameters);
        at(PAGE).copy_from(with_exposed_provenance(cr3 as usize), PAGE);
        paging::map(start..start + PAGE, Mapping::Code)?;
    }
    Ok(page)
}
