//! Choosing the bus addresses at which a group sees memory.

use std::ops::Range;

use rangemap::RangeSet;

use crate::machine::hexadecimal;

/// The first 4 GiB hold the windows of interrupt controllers and of other functions.
const USABLE: Range<u64> = 1 << 32..1 << 63;
/// The largest page of an IOMMU.
const LARGEST_PAGE: u64 = 1 << 30;

/// The bus addresses that are mapped, or that the machine keeps for itself.
pub(super) struct AddressSpace(RangeSet<u64>);

impl AddressSpace {
    /// From the group's `reserved_regions`, where each line starts with a first and a last address.
    pub(super) fn new(reserved_regions: &str) -> Self {
        let reserved = reserved_regions.lines().filter_map(|line| {
            let mut words = line.split_whitespace().map(hexadecimal);
            let range = words.next()??..words.next()??.saturating_add(1);
            (!range.is_empty()).then_some(range)
        });
        Self(reserved.collect())
    }

    /// Takes the lowest free addresses for `memory` that keep its offset in the largest page that it
    /// could fill, so that the IOMMU maps a huge page with one entry.
    pub(super) fn take(&mut self, memory: Range<u64>) -> Option<Range<u64>> {
        let len = memory.end - memory.start;
        let page = len.next_power_of_two().min(LARGEST_PAGE);
        let range = self.0.gaps(&USABLE).find_map(|gap| {
            let start = gap.start + memory.start.wrapping_sub(gap.start) % page;
            (start + len <= gap.end).then_some(start..start + len)
        })?;
        self.0.insert(range.clone());
        Some(range)
    }

    pub(super) fn give_back(&mut self, range: Range<u64>) {
        self.0.remove(range);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    #[test]
    fn addresses_avoid_what_is_reserved_and_keep_their_place_in_a_huge_page() {
        let reserved = "0x00000000fee00000 0x00000000feefffff msi
            0x0000000100000000 0x000000017fffffff reserved";
        let mut space = AddressSpace::new(reserved);
        let memory = 0x7f12_3420_1000..0x7f12_3420_1000 + 3 * GIB;
        let first = space.take(memory.clone()).unwrap();
        assert_eq!(first, 0x1_b420_1000..0x1_b420_1000 + 3 * GIB);
        assert_eq!(space.take(memory.clone()).unwrap().start, first.end);
        assert_eq!(space.take(0x5000..0x6000).unwrap().start, 6 * GIB);

        space.give_back(first.clone());
        assert_eq!(space.take(memory), Some(first));
    }
}
