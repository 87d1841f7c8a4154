//! The table of pages (MTT) through which the card finds rings and regions. We write it in place.
//!
//! After the firmware's own entries, each key has a few for its large pages. Then each page of the
//! static memory has one, written once. So a ring needs no entries allotted, freed or counted.

use core::sync::atomic::Ordering::Relaxed;

use super::capabilities::Capabilities;
use crate::dma::{Lent, Mapping};
use crate::driver::common::context::PageList;
use crate::platform::BusAddress;
use crate::sizing::footprint::PAGE;
use crate::verbs::backend::KeySpec;
use crate::verbs::types::Error;

const PRESENT: u64 = 1;
/// One cache line. With pages of 1 GiB it maps a region of at least 7.
const FOR_EACH_KEY: u32 = 8;
const ON_A_PAGE: u32 = (PAGE / size_of::<u64>()) as u32;

/// A byte offset in the table, which is how a context names its first page.
#[derive(Clone, Copy)]
pub(super) struct Offset(pub(super) u32);

pub(super) struct Translations {
    table: Lent,
    mapping: Mapping,
    first_for_keys: u32,
    first_static: u32,
}

impl Translations {
    /// Enough for nearly 32 GiB of static memory.
    pub(super) const MOST_ENTRIES: u32 = 1 << 23;

    /// The firmware writes its own entries, so they get cache lines to themselves. The static
    /// memory's start a page, so that sizing can count them apart.
    fn sections(card: &Capabilities) -> (u32, u32) {
        let first_for_keys = card.reserved_mtts.next_multiple_of(FOR_EACH_KEY);
        let end = first_for_keys + FOR_EACH_KEY * card.keys.end;
        (first_for_keys, end.next_multiple_of(ON_A_PAGE))
    }

    pub(super) fn entries(card: &Capabilities, mapping: Mapping) -> Result<u32, Error> {
        let (first_static, bytes) = (Self::sections(card).1, mapping.memory.extent().len());
        let most = u64::from(Self::MOST_ENTRIES - first_static) * PAGE as u64;
        Error::check_range("the static memory's size", bytes as u64, 0, most)?;
        Ok(first_static + (bytes / PAGE) as u32)
    }

    /// `table` starts with [`Self::entries`] entries.
    pub(super) fn new(table: Lent, card: &Capabilities, mapping: Mapping) -> Self {
        let (first_for_keys, first_static) = Self::sections(card);
        Self {
            table,
            mapping,
            first_for_keys,
            first_static,
        }
    }

    /// Writes the static memory's entries. INIT_HCA may clear the table, so this comes after it.
    pub(super) fn map_static_memory(&self) {
        let extent = self.mapping.memory.extent();
        let list = PageList {
            first: self.mapping.bus(extent.cast()),
            log_page: PAGE.ilog2(),
            pages: extent.len() / PAGE,
        };
        self.write(self.first_static, &list);
    }

    fn write(&self, first: u32, list: &PageList) {
        let entries = &self.table.words()[first as usize..][..list.pages];
        for (page, entry) in (0u64..).zip(entries) {
            let address = list.first.0 + (page << list.log_page);
            entry.store((address | PRESENT).to_be(), Relaxed);
        }
    }

    const fn offset(entry: u32) -> Offset {
        Offset(entry * size_of::<u64>() as u32)
    }

    fn find(&self, address: BusAddress) -> Option<Offset> {
        Some(Self::offset(
            self.first_static + self.mapping.page_of(address)? as u32,
        ))
    }

    /// The 4 KiB pages of a ring.
    pub(super) fn of_ring(&self, ring: BusAddress) -> Offset {
        self.find(ring).expect("every ring is in static memory")
    }

    /// The pages of a key, and the log of their size. The caller has taken the key's number, and with
    /// it the key's entries.
    pub(super) fn of_key(&self, number: u32, spec: &KeySpec) -> Result<(Offset, u32), Error> {
        let list = PageList::of(spec)?;
        let what = "the number of large pages in a region of the board's memory";
        if let Err(error) = Error::check_range(what, list.pages as u64, 1, FOR_EACH_KEY.into()) {
            return Ok((self.find(spec.bus).ok_or(error)?, PAGE.ilog2()));
        }
        let first = self.first_for_keys + FOR_EACH_KEY * number;
        self.write(first, &list);
        Ok((Self::offset(first), list.log_page))
    }
}
