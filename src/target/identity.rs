//! The serial number from which each protocol makes its names for a disk.

use core::time::Duration;

use crate::block::Disk;
use crate::platform::Platform;
use crate::{Driver, Mac, cm};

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

    pub(super) fn serial_number(self, seed: u128) -> u128 {
        let [a, b, c, d, e, f] = self.mac.0;
        let address = u64::from_be_bytes([a, b, c, d, e, f, 0, 0]) | u64::from(self.port);
        u128::from(address) << 64 | u128::from(digest(seed))
    }
}

/// A disk's serial number, by how long it lasts.
#[derive(Clone, Copy)]
pub(super) enum SerialNumber {
    /// It is new whenever the disk starts empty.
    Volatile(u128),
    Persistent(u128),
}

impl SerialNumber {
    /// That of a disk which is served on `port`. A persistent one that has none of its own gets
    /// one from that address and `seed`.
    pub(super) fn of<D: Driver>(
        disk: &impl Disk,
        manager: &cm::Manager<'_, D>,
        port: u16,
        seed: u128,
    ) -> Self {
        let (mac, board) = (manager.interface.source().mac(), manager.nic().platform());
        let address = ListenAddress { mac, port };
        match (disk.incarnation(), disk.info().serial_number) {
            (Some(incarnation), _) => {
                // Two disks of one list may see the same entropy and the same time.
                let fresh = address.draw_serial_number(board.entropy() ^ digest(seed), board.now());
                Self::Volatile(incarnation.serial_number_or(fresh))
            }
            (None, own) => Self::Persistent(own.unwrap_or_else(|| address.serial_number(seed))),
        }
    }
}

/// Makes every bit depend on both halves, by SplitMix64's steps. Hosts store persistent disks'
/// names, so it must never change.
pub(super) fn digest(bits: u128) -> u64 {
    [(bits >> 64) as u64, bits as u64]
        .into_iter()
        .fold(0, |state, word| {
            let mixed = (state ^ word).wrapping_add(0x9e37_79b9_7f4a_7c15);
            let mixed = (mixed ^ mixed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            mixed ^ mixed >> 31
        })
}
