//! How hosts tell one disk from another: its LUN, its serial number and its WWN.

use core::net::IpAddr;
use core::time::Duration;

use super::scsi::Lun;
use super::wire::PortId;
use crate::Mac;

/// One life of a volatile device's contents. The device makes one when it starts empty, and keeps
/// it for as long as it keeps the data.
///
/// In it the target notes the LUN and the serial number that it drew, and the first address that
/// logged in.
#[derive(Debug, Default)]
pub struct Incarnation {
    pub(super) identity: Option<Identity>,
    pub(super) owner: Option<IpAddr>,
}

impl Incarnation {
    /// One that has not been served yet.
    pub const fn new() -> Self {
        Self {
            identity: None,
            owner: None,
        }
    }
}

/// Where a target listens, which no other target shares.
#[derive(Clone, Copy)]
pub(super) struct Site {
    pub(super) mac: Mac,
    pub(super) port: u16,
}

impl Site {
    fn word(self) -> u64 {
        super::bytes::get(&self.mac.0, 0..6) << 16 | u64::from(self.port)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Identity {
    pub(super) lun: Lun,
    pub(super) serial: [u64; 2],
}

impl Identity {
    /// For a persistent device that has a serial number.
    pub(super) const fn numbered(serial: u128) -> Self {
        Self {
            lun: Lun(0),
            serial: [(serial >> 64) as u64, serial as u64],
        }
    }

    /// For a persistent device that has none.
    pub(super) fn derived(site: Site, name: PortId) -> Self {
        Self {
            lun: Lun(0),
            serial: [site.word(), digest([name.extension, name.guid])],
        }
    }

    /// For a volatile device. A reconnect looks just like a new login, but only a host that scans
    /// again finds the new LUN, so one that had the old contents gets errors.
    ///
    /// The site and the clock set disks apart even on boards whose entropy repeats at each boot.
    pub(super) fn drawn(site: Site, entropy: u64, now: Duration) -> Self {
        let serial = [site.word(), digest([entropy, now.as_nanos() as u64])];
        Self {
            lun: Lun::long_flat(digest(serial)),
            serial,
        }
    }

    /// A locally assigned NAA name, which has 60 bits.
    pub(super) fn wwn(&self) -> u64 {
        3 << 60 | digest(self.serial) >> 4
    }
}

/// Makes every bit depend on both words, by SplitMix64's steps. Hosts store persistent devices'
/// names, so it must never change.
fn digest(words: [u64; 2]) -> u64 {
    words.into_iter().fold(0, |state, word| {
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

    fn site(card: u8, port: u16) -> Site {
        let mac = Mac([2, 0, 0, 0, 0, card]);
        Site { mac, port }
    }

    fn all_differ(disks: &[Identity], name: fn(&Identity) -> u64) -> bool {
        HashSet::<u64>::from_iter(disks.iter().map(name)).len() == disks.len()
    }

    #[test]
    fn the_card_the_entropy_or_the_clock_alone_sets_a_volatile_disk_apart() {
        let draw = |card, entropy, nanos| {
            Identity::drawn(site(card, 5555), entropy, Duration::from_nanos(nanos))
        };
        let each = |n: u8| [draw(n, 0, 0), draw(0, n.into(), 0), draw(0, 0, n.into())];
        let disks = Vec::from_iter((1..=255).flat_map(each));
        assert!(all_differ(&disks, |disk| disk.lun.0) && all_differ(&disks, Identity::wwn));
        for disk in disks {
            assert_eq!(disk.lun.0 & 0xff00_0000_0000_ffff, 0xe2 << 56);
        }
    }

    #[test]
    fn a_persistent_disks_names_follow_from_its_site_and_never_change() {
        let derive = |card, port, extension, guid| {
            Identity::derived(site(card, port), PortId { extension, guid })
        };
        let disks = [
            derive(1, 5555, 1, 2),
            derive(2, 5555, 1, 2),
            derive(1, 5556, 1, 2),
            derive(1, 5555, 2, 1),
            derive(1, 5555, 1, 3),
        ];
        assert!(all_differ(&disks, Identity::wwn));
        assert_eq!(
            disks[0].serial,
            [0x0200_0000_0001_15b3, 0xbcd9_dbb4_9673_066b]
        );
        assert_eq!(disks[0].wwn(), 0x3386_588b_b786_46c7);
    }
}
