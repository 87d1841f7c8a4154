//! How hosts tell one disk from another: its LUN, its serial number and its WWN.

use core::time::Duration;

use super::scsi::Lun;
use super::wire::PortId;
use crate::Mac;

/// Where a target listens, which no other target shares.
#[derive(Clone, Copy)]
pub(super) struct ListenAddress {
    pub(super) mac: Mac,
    pub(super) port: u16,
}

impl ListenAddress {
    /// A new serial number for a volatile disk. The address and the clock set disks apart even on
    /// boards whose entropy repeats at each boot.
    pub(super) fn draw_serial_number(self, entropy: u64, now: Duration) -> u128 {
        self.serial_number(u128::from(entropy) << 64 | u128::from(now.as_nanos() as u64))
    }

    fn serial_number(self, seed: u128) -> u128 {
        let address = super::bytes::get(&self.mac.0, 0..6) << 16 | u64::from(self.port);
        u128::from(address) << 64 | u128::from(digest(seed))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct UnitIdentity {
    pub(super) lun: Lun,
    pub(super) serial_number: u128,
}

impl UnitIdentity {
    /// For a persistent disk that has a serial number.
    pub(super) const fn numbered(serial_number: u128) -> Self {
        Self {
            lun: Lun(0),
            serial_number,
        }
    }

    /// For a persistent disk that has none.
    pub(super) fn derived(address: ListenAddress, name: PortId) -> Self {
        Self::numbered(address.serial_number(name.to_bits()))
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

/// Makes every bit depend on both halves, by SplitMix64's steps. Hosts store persistent disks'
/// names, so it must never change.
fn digest(bits: u128) -> u64 {
    [(bits >> 64) as u64, bits as u64]
        .into_iter()
        .fold(0, |state, word| {
            let mixed = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
            let mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            mixed ^ mixed >> 31
        })
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::vec::Vec;

    use super::*;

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
            UnitIdentity::derived(address(card, port), PortId { extension, guid })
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
