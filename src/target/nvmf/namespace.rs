//! Disks as NVMe hosts see them.

use core::ops::Range;

use heapless::Vec;

use super::nqn::uuid;
use super::wire::Status;
use crate::block::{DiskInfo, DiskOperations, MOST_DISKS};
use crate::target::disks::DiskIndex;
use crate::target::identity::{SerialNumber, digest};

/// The id that names every namespace at once.
pub(super) const ALL_NAMESPACES: u32 = u32::MAX;

/// What a volatile disk's id is drawn from. They are above any that a persistent disk could have.
/// Linux counts up to the highest id at every scan, so many more would stall a host.
const VOLATILE_IDS: Range<u32> = 257..1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Namespace {
    pub(super) id: u32,
    pub(super) disk: DiskIndex,
    pub(super) block_shift: u8,
    pub(super) blocks: u64,
    pub(super) most_blocks: u32,
    pub(super) most_deallocated_blocks: u32,
    pub(super) most_zeroed_blocks: u32,
    pub(super) operations: DiskOperations,
    pub(super) uuid: [u8; 16],
    /// These two are zeros if it has none.
    pub(super) nguid: [u8; 16],
    pub(super) eui64: [u8; 8],
}

impl Namespace {
    pub(super) fn new(disk: DiskIndex, info: &DiskInfo, serial_number: SerialNumber) -> Self {
        let (id, number) = match serial_number {
            SerialNumber::Persistent(number) => (u32::from(disk.0) + 1, number),
            // Linux sends its waiting I/O after a reconnect before it looks at the namespaces again,
            // so only a new id keeps that from the new disk.
            SerialNumber::Volatile(number) => {
                let drawn = digest(number) % VOLATILE_IDS.len() as u64;
                (VOLATILE_IDS.start + drawn as u32, number)
            }
        };
        Self {
            id,
            disk,
            block_shift: info.block_size.ilog2() as u8,
            blocks: info.block_count,
            most_blocks: info.most_blocks,
            most_deallocated_blocks: info.most_deallocated_blocks,
            most_zeroed_blocks: info.most_zeroed_blocks,
            operations: info.operations,
            uuid: uuid(number).to_be_bytes(),
            nguid: info.nguid.unwrap_or(0).to_be_bytes(),
            eui64: info.eui64.unwrap_or(0).to_be_bytes(),
        }
    }

    #[inline]
    pub(super) fn check_range(&self, first: u64, count: u32) -> Result<(), Status> {
        match self.blocks.checked_sub(first) {
            Some(rest) if rest >= count.into() => Ok(()),
            _ => Err(Status::LBA_OUT_OF_RANGE),
        }
    }
}

/// Every command reads it, so it shares no cache line with what the control core writes.
#[repr(align(128))]
pub(super) struct Namespaces(Vec<Namespace, MOST_DISKS>);

impl FromIterator<Namespace> for Namespaces {
    fn from_iter<I: IntoIterator<Item = Namespace>>(namespaces: I) -> Self {
        let mut all = Self(namespaces.into_iter().collect());
        for at in 0..all.0.len() {
            // Two volatile disks may have drawn the same.
            while all.0[..at].iter().any(|earlier| earlier.id == all.0[at].id) {
                all.0[at].id += 1;
            }
        }
        all.drop_shared_identifiers();
        all
    }
}

impl Namespaces {
    #[inline]
    pub(super) fn get(&self, id: u32) -> Result<&Namespace, Status> {
        (self.iter().find(|namespace| namespace.id == id)).ok_or(Status::INVALID_NAMESPACE)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Namespace> {
        self.0.iter()
    }

    /// The one with the least id above `id`.
    pub(super) fn after(&self, id: u32) -> Option<&Namespace> {
        (self.iter().filter(|it| it.id > id)).min_by_key(|it| it.id)
    }

    pub(super) fn highest_id(&self) -> u32 {
        self.iter().map(|it| it.id).max().unwrap_or(0)
    }

    /// Some makers give every drive the same identifiers, and Linux would use only the first of them.
    fn drop_shared_identifiers(&mut self) {
        let is_shared = |own: &Namespace| {
            let count = |same: &dyn Fn(&&Namespace) -> bool| self.iter().filter(same).count();
            (
                count(&|it| it.nguid == own.nguid) > 1,
                count(&|it| it.eui64 == own.eui64) > 1,
            )
        };
        let shared: Vec<_, MOST_DISKS> = self.iter().map(is_shared).collect();
        for (namespace, (nguid, eui64)) in self.0.iter_mut().zip(shared) {
            if nguid {
                namespace.nguid = [0; _];
            }
            if eui64 {
                namespace.eui64 = [0; _];
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::vec::Vec;

    use super::*;

    fn namespace(place: u8, serial_number: SerialNumber, eui64: u64) -> Namespace {
        let mut info = DiskInfo::new(512, 8);
        (info.eui64, info.nguid) = (Some(eui64), Some(u128::from(place) + 1));
        Namespace::new(DiskIndex(place), &info, serial_number)
    }

    #[test]
    fn a_persistent_disks_id_is_its_place_and_its_uuid_never_changes() {
        let found = namespace(2, SerialNumber::Persistent(7), 0);
        assert_eq!(
            (found.id, u128::from_be_bytes(found.uuid)),
            (3, 0x64bf_61b5_12ff_8be7_8ccd_1cb8_5555_b58f)
        );
    }

    #[test]
    fn a_volatile_disk_is_found_by_its_own_id_alone() {
        for number in 0..2000 {
            let place = (number % 32) as u8;
            let [old, new] = [number, number + 2000]
                .map(|number| namespace(place, SerialNumber::Volatile(number), 0));
            assert!((257..1 << 20).contains(&new.id));
            let namespaces = Namespaces::from_iter([new]);
            assert_eq!(
                namespaces.get(new.id).map(|it| it.disk),
                Ok(DiskIndex(place))
            );
            for other in [old.id, 0, u32::from(place) + 1, ALL_NAMESPACES] {
                assert!(namespaces.get(other).is_err());
            }
        }
    }

    #[test]
    fn volatile_disks_that_draw_one_id_get_two() {
        let twins = [0, 1].map(|place| namespace(place, SerialNumber::Volatile(9), 0));
        let namespaces = Namespaces::from_iter(twins);
        let found = [0, 1].map(|step| namespaces.get(twins[0].id + step).map(|it| it.disk));
        assert_eq!(found, [Ok(DiskIndex(0)), Ok(DiskIndex(1))]);
    }

    #[test]
    fn an_identifier_that_two_drives_share_is_left_out() {
        let drives = [(0, 5), (3, 6), (4, 5)];
        let namespaces =
            Namespaces::from_iter(drives.map(|(place, eui64)| {
                namespace(place, SerialNumber::Persistent(place.into()), eui64)
            }));
        let found = namespaces.iter().map(|it| (it.eui64[7], it.nguid[15]));
        assert_eq!(Vec::from_iter(found), [(0, 1), (6, 4), (0, 5)]);
    }
}
