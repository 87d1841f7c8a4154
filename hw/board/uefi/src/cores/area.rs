//! The memory of each core but the first. The loader sets it aside, apart from the image.

use core::mem::offset_of;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};

use bluebell::platform::PlatformError;

use super::{Core, PARKED};
use crate::paging::{self, Mapping};
use crate::{arch, machine, stack};

#[repr(C, align(4096))]
struct Layout {
    /// It stays unmapped: an overflow is a page fault, not corruption.
    gap: [u8; 64 << 10],
    stack: [u8; 256 << 10],
    exceptions: arch::Exceptions,
    core: Core,
}

/// The loader reads this. The linker keeps it only in a firmware that starts cores.
#[unsafe(link_section = ".cores")]
pub(super) static BYTES_EACH: [u8; 8] = (size_of::<Layout>() as u64).to_le_bytes();

/// How many areas have been prepared.
static PREPARED: AtomicUsize = AtomicUsize::new(0);

/// The memory of the processor at this index of `Processors::others`, once it is prepared. It is
/// never given to another, since a processor that was given up on may yet start.
#[derive(Clone, Copy)]
pub(crate) struct Area(usize);

impl Area {
    /// Maps and fills the next one.
    ///
    /// # Safety
    ///
    /// No other core calls this.
    pub(super) unsafe fn prepare_next() -> Result<Self, PlatformError> {
        let area = Self(PREPARED.load(Acquire));
        if (area.0 + 1) * size_of::<Layout>() > machine::get().processors.memory_bytes as usize {
            return Err(PlatformError("UEFI had no memory for more stacks"));
        }
        // SAFETY: the loader set this memory aside, and nothing uses it yet.
        unsafe {
            let mapped = area.stack().start..area.at(size_of::<Layout>());
            paging::map(mapped, Mapping::Data)?;
            stack::paint(area.stack());
            area.field::<Core>(offset_of!(Layout, core))
                .write(Core::new(PARKED));
        }
        PREPARED.store(area.0 + 1, Release);
        Ok(area)
    }

    pub(super) fn prepared() -> impl Iterator<Item = Self> {
        (0..PREPARED.load(Acquire)).map(Self)
    }

    pub(super) fn around(address: usize) -> Option<Self> {
        let index = address.wrapping_sub(Self(0).at(0)) / size_of::<Layout>();
        (index < PREPARED.load(Acquire)).then_some(Self(index))
    }

    /// The caller's own, unless it is the first core. Both of a core's stacks lie in its area.
    pub(crate) fn current() -> Option<Self> {
        let on_the_stack = 0u8;
        Self::around(&raw const on_the_stack as usize)
    }

    pub(super) fn processor(self) -> u64 {
        machine::get().processors.others()[self.0]
    }

    pub(crate) fn stack(self) -> Range<usize> {
        self.at(offset_of!(Layout, stack))..self.at(offset_of!(Layout, exceptions))
    }

    pub(super) fn exceptions(self) -> *mut arch::Exceptions {
        self.field(offset_of!(Layout, exceptions))
    }

    pub(super) fn core(self) -> &'static Core {
        // SAFETY: the area is prepared, and stays so.
        unsafe { &*self.field(offset_of!(Layout, core)) }
    }

    fn field<T>(self, offset: usize) -> *mut T {
        ptr::with_exposed_provenance_mut(self.at(offset))
    }

    fn at(self, offset: usize) -> usize {
        machine::get().processors.memory as usize + self.0 * size_of::<Layout>() + offset
    }
}
