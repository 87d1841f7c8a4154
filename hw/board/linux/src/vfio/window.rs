//! A function's BARs, mapped into this process.

use std::ffi::c_void;
use std::fs::File;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use bluebell::platform::{Mmio, Registers};
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous, munmap};

const RIGHTS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// One whole BAR, so that the host's size of page does not matter. VFIO maps it uncached.
#[derive(Debug)]
pub(super) struct MappedBar {
    start: *mut c_void,
    len: usize,
}

// SAFETY: it is only an address here, and any thread may unmap it.
unsafe impl Send for MappedBar {}
// SAFETY: as for `Send`.
unsafe impl Sync for MappedBar {}

impl MappedBar {
    pub(super) fn new(device: &File, offset: u64, len: usize) -> rustix::io::Result<Self> {
        // SAFETY: Linux chooses the address, so nothing is replaced.
        let start = unsafe {
            mmap(
                ptr::null_mut(),
                len,
                RIGHTS,
                MapFlags::SHARED,
                device,
                offset,
            )
        }?;
        Ok(Self { start, len })
    }

    /// `range` is aligned to 4 KiB.
    pub(super) fn window(self: &Arc<Self>, range: Range<usize>) -> Option<Window> {
        let base = NonNull::new(self.start.wrapping_byte_add(range.start).cast());
        let base = base.filter(|_| range.start <= range.end && range.end <= self.len)?;
        Some(Window {
            // SAFETY: the window keeps the BAR mapped, and never lets this out.
            registers: unsafe { Mmio::new(base) },
            _bar: self.clone(),
        })
    }

    /// Puts plain memory in the BAR's place. A mapping keeps its function open, and a stale queue
    /// may keep its window long after the card has been closed.
    pub(super) fn disconnect(&self) -> rustix::io::Result<()> {
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: the range is ours, and stays readable and writable.
        unsafe { mmap_anonymous(self.start, self.len, RIGHTS, flags) }.map(drop)
    }
}

impl Drop for MappedBar {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and no window of it is left. It fails only for a wrong range.
        let _ = unsafe { munmap(self.start, self.len) };
    }
}

/// Some of a card's registers.
#[derive(Debug)]
pub struct Window {
    registers: Mmio,
    _bar: Arc<MappedBar>,
}

// SAFETY: each method is `Mmio`'s own, on a BAR that stays mapped for as long as the window exists.
unsafe impl Registers for Window {
    #[inline(always)]
    unsafe fn read32(&self, offset: usize) -> u32 {
        // SAFETY: the caller's promise.
        unsafe { self.registers.read32(offset) }
    }

    #[inline(always)]
    unsafe fn write32(&self, offset: usize, value: u32) {
        // SAFETY: the caller's promise.
        unsafe { self.registers.write32(offset, value) }
    }

    #[inline(always)]
    unsafe fn write64(&self, offset: usize, value: u64) {
        // SAFETY: the caller's promise.
        unsafe { self.registers.write64(offset, value) }
    }
}
