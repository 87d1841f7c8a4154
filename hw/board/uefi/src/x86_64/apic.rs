//! A core's local APIC, through which it starts and wakes the others. Each stays in the mode that
//! UEFI left the first one in: xAPIC, with registers in memory, or x2APIC.

use core::arch::asm;
use core::ptr::with_exposed_provenance_mut;

use bluebell::platform::PlatformError;

use super::cpu::Msr;
use crate::paging::{self, Mapping};

const WAKE_VECTOR: u8 = 0x20;
/// Old processors fix its low four bits at one.
pub(super) const SPURIOUS_VECTOR: u8 = 0x2f;

// The bits of the base register.
const IS_FIRST_CORE: u64 = 1 << 8;
const X2APIC: u64 = 1 << 10;
const ENABLED: u64 = 1 << 11;
const ADDRESS: u64 = 0x000f_ffff_ffff_f000;

/// The upper half of xAPIC's command register.
const DESTINATION: usize = 0x310;

/// What one core can send to another.
#[derive(Clone, Copy)]
pub(super) enum Message {
    Wake,
    Nmi,
    /// Resets it, after which it waits for [`Self::Startup`].
    Init,
    /// Starts it in real mode, at this page.
    Startup(u8),
}

/// Maps the registers, and returns the base register for [`enable`].
pub(super) fn prepare() -> Result<u64, PlatformError> {
    let base = Msr::ApicBase.read();
    if base & ENABLED == 0 {
        return Err(PlatformError("UEFI left the local APIC off"));
    }
    if let Some(start) = in_memory() {
        // SAFETY: the processor says that the registers are there.
        unsafe { paging::map(start..start + 4096, Mapping::Uncached) }?;
    }
    Ok(base & !IS_FIRST_CORE)
}

/// Lets a new core take messages. Its reset has masked every other source of interrupts.
///
/// # Safety
///
/// `base` is from [`prepare`].
pub(super) unsafe fn enable(base: u64) {
    const SOFTWARE_ENABLE: u64 = 1 << 8;
    // SAFETY: the caller's promise. The only way into x2APIC mode is from xAPIC mode, and there is
    // no direct way back.
    unsafe {
        if in_memory().is_some() {
            Msr::ApicBase.write(base & !X2APIC);
            Msr::ApicBase.write(base);
        }
        write(
            Msr::SpuriousVector,
            SOFTWARE_ENABLE | u64::from(SPURIOUS_VECTOR),
        );
    }
}

/// Whether a message can be addressed to that processor alone.
pub(super) fn reaches(id: u64) -> bool {
    in_memory().is_none() || id < u8::MAX.into()
}

/// # Safety
///
/// [`prepare`] has succeeded, the APIC [`reaches`] the processor, and that is ready for `message`.
pub(super) unsafe fn send(id: u64, message: Message) {
    const ASSERT: u64 = 1 << 14;
    const IS_PENDING: u32 = 1 << 12;
    /// The bus takes microseconds. A message that is stuck is found out by its effect.
    const MOST_POLLS: u32 = 100_000;
    let command = match message {
        Message::Wake => u64::from(WAKE_VECTOR),
        Message::Nmi => 4 << 8,
        Message::Init => 5 << 8,
        Message::Startup(page) => 6 << 8 | u64::from(page),
    };
    // SAFETY: the caller's promise.
    unsafe {
        // A write to x2APIC's registers may otherwise pass the stores that it announces.
        asm!("mfence", "lfence", options(nostack));
        if let Some(base) = in_memory() {
            let status = register(base, offset(Msr::InterruptCommand));
            (0..MOST_POLLS).any(|_| status.read_volatile() & IS_PENDING == 0);
            register(base, DESTINATION).write_volatile((id as u32) << 24);
        }
        write(Msr::InterruptCommand, id << 32 | ASSERT | command);
    }
}

/// Lets the next [`Message::Wake`] in.
///
/// # Safety
///
/// This core has called [`enable`].
pub(super) unsafe fn end_interrupt() {
    // SAFETY: the caller's promise. With no interrupt in service, it does nothing.
    unsafe { write(Msr::EndOfInterrupt, 0) };
}

/// Where the registers are, unless this core is in x2APIC mode.
fn in_memory() -> Option<usize> {
    let base = Msr::ApicBase.read();
    (base & X2APIC == 0).then_some((base & ADDRESS) as usize)
}

fn offset(name: Msr) -> usize {
    (name as usize & 0xff) << 4
}

fn register(base: usize, offset: usize) -> *mut u32 {
    with_exposed_provenance_mut(base + offset)
}

/// In xAPIC mode, only the lower half of `value` is written.
///
/// # Safety
///
/// [`prepare`] has succeeded, and the caller answers for the effect.
unsafe fn write(name: Msr, value: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        match in_memory() {
            Some(base) => register(base, offset(name)).write_volatile(value as u32),
            None => name.write(value),
        }
    }
}
