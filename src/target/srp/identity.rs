//! How hosts tell one disk from another: its LUN, its serial number and its WWN.

use super::scsi::Lun;
use super::wire::PortId;
use crate::target::disks::DiskIndex;
use crate::target::identity::digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct UnitIdentity {
    pub(super) lun: Lun,
    pub(super) serial_number: u128,
}

impl UnitIdentity {
    /// For a persistent disk.
    pub(super) const fn numbered(disk: DiskIndex, serial_number: u128) -> Self {
        Self {
            lun: Lun::of_place(disk),
            serial_number,
        }
    }

    /// For a volatile disk. A reconnect looks just like a new login, but only a host that scans
    /// again finds the new LUN, so one that had the old contents gets errors.
    pub(super) fn volatile(serial_number: u128) -> Self {
        Self {
            lun: Lun::long_flat(digest(serial_number)),
            serial_number,
        }
    }

    /// A locally assigned NAA name, which has 60 bits.
    pub(super) fn wwn(&self) -> u64 {
        3 << 60 | digest(self.serial_number) >> 4
    }
}

/// What sets a disk with no serial number apart from the others at its address. Hosts store the
/// names that follow from it, so it must never change. At place 0 it is the target's name alone.
pub(super) fn seed(name: PortId, disk: DiskIndex) -> u128 {
    // Far apart, so that the next place of one name is not the first of the next name.
    const STRIDE: u128 = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
    (name.to_bits()).wrapping_add(STRIDE.wrapping_mul(disk.0.into()))
}

#[cfg(test)]
mod tests {
    use core::time::Duration;
    use std::collections::HashSet;
    use std::vec::Vec;

    use super::*;
    use crate::Mac;
    use crate::target::identity::ListenAddress;

    fn address(card: u8, port: u16) -> ListenAddress {
        let mac = Mac([2, 0, 0, 0, 0, card]);
        ListenAddress { mac, port }
    }

    fn all_differ(disks: &[UnitIdentity], name: fn(&UnitIdentity) -> u64) -> bool {
        HashSet::<u64>::from_iter(disks.iter().map(name)).len() == disks.len()
    }

    #[test]
    fn the_card_the_entropy_or_the_clock_alone_sets_a_volatile_disk_apart() {
        let draw = |card, entropy, nanos| {
            let now = Duration::from_nanos(nanos);
            UnitIdentity::volatile(address(card, 5555).draw_serial_number(entropy, now))
        };
        let each = |n: u8| [draw(n, 0, 0), draw(0, n.into(), 0), draw(0, 0, n.into())];
        let disks = Vec::from_iter((1..=255).flat_map(each));
        assert!(all_differ(&disks, |disk| disk.lun.0) && all_differ(&disks, UnitIdentity::wwn));
        for disk in disks {
            assert_eq!(disk.lun.0 & 0xff00_0000_0000_ffff, 0xe2 << 56);
        }
    }

    #[test]
    fn a_persistent_disks_names_follow_from_its_address_and_never_change() {
        let derive = |card, port, (extension, guid), place| {
            let seed = seed(PortId { extension, guid }, DiskIndex(place));
            UnitIdentity::numbered(DiskIndex(place), address(card, port).serial_number(seed))
        };
        let mut disks = std::vec![
            derive(1, 5555, (1, 2), 0),
            derive(2, 5555, (1, 2), 0),
            derive(1, 5556, (1, 2), 0),
            derive(1, 5555, (2, 1), 0),
            derive(1, 5555, (1, 3), 0),
        ];
        disks.extend((1..32).map(|place| derive(1, 5555, (1, 2), place)));
        assert!(all_differ(&disks, UnitIdentity::wwn));
        assert_eq!(
            disks[0].serial_number,
            0x0200_0000_0001_15b3_bcd9_dbb4_9673_066b
        );
        assert_eq!(disks[0].wwn(), 0x3386_588b_b786_46c7);
        assert_eq!(disks[5].wwn(), 0x3b42_0de6_b8b6_9a8a);
    }
}
