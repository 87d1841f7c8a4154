//! The disks of one target.

use super::Disk;

/// The most disks that one target serves.
pub const MOST_DISKS: usize = 32;

/// What a target is given to serve: one disk, a slice of disks, or a slice of `Option`s of them.
///
/// Hosts address a persistent disk by its place in the list, and use that address again when they
/// reconnect. So leave `None` in the place of a disk that is missing, and never move the others up.
pub trait Disks {
    /// The type of each. [`Mixed`](super::Mixed) makes one type of two.
    type Disk: Disk;

    /// Each place in turn.
    fn places(&self) -> impl Iterator<Item = Option<&Self::Disk>>;
}

impl<B: Disk> Disks for B {
    type Disk = B;

    fn places(&self) -> impl Iterator<Item = Option<&B>> {
        core::iter::once(Some(self))
    }
}

impl<B: Disk> Disks for [B] {
    type Disk = B;

    fn places(&self) -> impl Iterator<Item = Option<&B>> {
        self.iter().map(Some)
    }
}

impl<B: Disk> Disks for [Option<B>] {
    type Disk = B;

    fn places(&self) -> impl Iterator<Item = Option<&B>> {
        self.iter().map(Option::as_ref)
    }
}
