//! The null card, with a count of the writes to its registers.

use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use bluebell::platform::{
    Bar, BusAddress, Caching, Mmio, Platform, PlatformError, Registers, Reset,
};
use bluebell::{Memory, MemoryError};

use crate::null_card::{Firmware, NullCard};

static WRITES: AtomicU64 = AtomicU64::new(0);

/// The register writes so far. While no command runs, each is a doorbell.
pub(super) fn doorbells() -> u64 {
    WRITES.load(Relaxed)
}

/// Only one thread counts, so this needs no locked instruction.
#[inline(always)]
fn count() {
    WRITES.store(doorbells().wrapping_add(1), Relaxed);
}

pub(super) struct CountedRegisters(Mmio);

// SAFETY: each access is `Mmio`'s.
unsafe impl Registers for CountedRegisters {
    #[inline(always)]
    unsafe fn read32(&self, offset: usize) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.0.read32(offset) }
    }

    #[inline(always)]
    unsafe fn write32(&self, offset: usize, value: u32) {
        count();
        // SAFETY: the caller's promise.
        unsafe { self.0.write32(offset, value) }
    }

    #[inline(always)]
    unsafe fn write64(&self, offset: usize, value: u64) {
        count();
        // SAFETY: the caller's promise.
        unsafe { self.0.write64(offset, value) }
    }
}

pub(super) struct CountingBoard<F>(pub(super) NullCard<F>);

impl<F: Firmware> CountingBoard<F> {
    pub(super) fn new(memory: Memory) -> Result<Self, MemoryError> {
        NullCard::new(memory).map(Self)
    }
}

// SAFETY: each call is the null card's.
unsafe impl<F: Firmware> Platform for CountingBoard<F> {
    type Registers = CountedRegisters;

    fn device_id(&self) -> u16 {
        self.0.device_id()
    }

    unsafe fn registers(
        &self,
        bar: Bar,
        range: Range<usize>,
        caching: Caching,
    ) -> Result<CountedRegisters, PlatformError> {
        // SAFETY: the caller's promise.
        unsafe { self.0.registers(bar, range, caching) }.map(CountedRegisters)
    }

    fn reset(&self, how: Reset<'_>) -> Result<(), PlatformError> {
        self.0.reset(how)
    }

    unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError> {
        // SAFETY: the caller's promise.
        unsafe { self.0.map(memory) }
    }

    unsafe fn unmap(&self, memory: NonNull<[u8]>, at: BusAddress) {
        // SAFETY: the caller's promise.
        unsafe { self.0.unmap(memory, at) }
    }

    fn now(&self) -> Duration {
        self.0.now()
    }

    fn entropy(&self) -> u64 {
        self.0.entropy()
    }
}
