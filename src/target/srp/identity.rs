//! How hosts tell one disk from another: its LUN, its serial number and its WWN.

use super::scsi::Lun;
use crate::target::identity::digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct UnitIdentity {
    pub(super) lun: Lun,
    pub(super) serial_number: u128,
}

impl UnitIdentity {
    /// For a persistent disk.
    pub(super) const fn numbered(serial_number: u128) -> Self {
        Self {
            lun: Lun(0),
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

#[cfg(test)]
mod tests {
    use core::time::Duration;
    use std::collections::HashSet;
    use std::vec::Vec;

    use super::*;
    use crate::Mac;
    use crate::target::identity::ListenAddress;
    use crate::target::srp::wire::PortId;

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
        let derive = |card, port, extension, guid| {
            let name = PortId { extension, guid };
            UnitIdentity::numbered(address(card, port).serial_number(name.to_bits()))
        };
        let disks = [
            derive(1, 5555, 1, 2),
            derive(2, 5555, 1, 2),
            derive(1, 5556, 1, 2),
            derive(1, 5555, 2, 1),
            derive(1, 5555, 1, 3),
        ];
        assert!(all_differ(&disks, UnitIdentity::wwn));
        assert_eq!(
            disks[0].serial_number,
            0x0200_0000_0001_15b3_bcd9_dbb4_9673_066b
        );
        assert_eq!(disks[0].wwn(), 0x3386_588b_b786_46c7);
    }
}
