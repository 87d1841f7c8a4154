//! Where one device sees the static memory, and the way to hand it pages.

use core::ptr::NonNull;

use super::{Epoch, Lent, Memory, MemoryError, Pages, Reserve};
use crate::platform::BusAddress;
use crate::sizing::footprint::PAGE;

#[derive(Clone, Copy)]
pub(crate) struct Mapping {
    pub(crate) memory: Memory,
    pub(crate) epoch: Epoch,
    pub(super) start: BusAddress,
}

impl Mapping {
    /// The bus address of a byte of static memory.
    pub(crate) fn bus(self, byte: NonNull<u8>) -> BusAddress {
        let offset = byte.addr().get() - self.memory.extent().addr().get();
        BusAddress(self.start.0 + offset as u64)
    }

    /// The bus address of any byte, if it is in the static memory.
    #[inline]
    pub(crate) fn find(self, byte: NonNull<u8>) -> Option<BusAddress> {
        let extent = self.memory.extent();
        let offset = byte.addr().get().wrapping_sub(extent.addr().get());
        (offset < extent.len()).then(|| BusAddress(self.start.0 + offset as u64))
    }

    /// The static memory's page, counting from 0, that holds this bus address.
    pub(crate) fn page_of(self, address: BusAddress) -> Option<usize> {
        let offset = address.0.wrapping_sub(self.start.0) as usize;
        (offset < self.memory.extent().len()).then_some(offset / PAGE)
    }

    /// Zeroed pages that the device is about to be told of.
    pub(crate) fn lend(self, bytes: usize) -> Result<Lent, MemoryError> {
        Ok(Pages::new(self.memory, bytes)?.lend(self.epoch))
    }

    /// Sets aside all of `count` pages for the device's firmware, or none.
    pub(crate) fn give(
        self,
        count: usize,
        reserve: Reserve,
        mut each: impl FnMut(BusAddress),
    ) -> bool {
        let each = |page| each(BusAddress(self.start.0 + (page * PAGE) as u64));
        self.memory
            .map()
            .give(self.epoch.device(), count, reserve, each)
    }

    /// Keeps so many free pages for the firmware from now on, and from everything else.
    pub(crate) fn reserve(self, pages: u32) {
        self.memory.map().reserve(self.epoch.device(), pages);
    }

    /// Like [`Self::reserve`], unless fewer than `pages` are free.
    pub(crate) fn reserve_if_free(self, pages: u32) -> bool {
        let mut map = self.memory.map();
        let is_funded = pages as usize <= map.free_pages();
        if is_funded {
            map.reserve(self.epoch.device(), pages);
        }
        is_funded
    }

    /// Frees a page that the firmware hands back, provided that it really had it.
    pub(crate) fn take_back(self, page: BusAddress) -> bool {
        let offset = page.0.wrapping_sub(self.start.0) as usize;
        offset.is_multiple_of(PAGE)
            && self
                .memory
                .map()
                .take_back(self.epoch.device(), offset / PAGE)
    }
}

#[cfg(test)]
impl Mapping {
    /// That of a device that does not exist, on `bytes` of new memory.
    pub(crate) fn of_nothing(bytes: usize) -> Self {
        let memory = Memory::new(std::vec![0; bytes].leak()).unwrap();
        let (epoch, start) = (memory.attach(None).unwrap(), BusAddress(0));
        Self {
            memory,
            epoch,
            start,
        }
    }
}
