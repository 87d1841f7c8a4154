//! A target's disks, and one poll group's queues on them.

use heapless::Vec;

use super::schedule::ConnectionQueue;
use crate::block::{Disk, DiskOperations, DiskQueue, Disks, MOST_DISKS};
use crate::{Array, Error, Memory};

/// A disk's place in its target's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DiskIndex(pub(super) u8);

impl DiskIndex {
    /// For a command that names no disk of the target's.
    pub(super) const NONE: Self = Self(u8::MAX);

    #[inline]
    pub(super) fn get(self) -> usize {
        self.0.into()
    }

    /// Its bit in a set of disks. [`Self::NONE`] has none.
    #[inline]
    pub(super) fn bit(self) -> u32 {
        const { assert!(MOST_DISKS <= u32::BITS as usize) };
        1u32.checked_shl(self.0.into()).unwrap_or(0)
    }
}

/// The disks that a target was given, of which there is at least one.
pub(super) struct DiskList<'d, B>(Vec<Option<&'d B>, MOST_DISKS>);

impl<'d, B: Disk> DiskList<'d, B> {
    pub(super) fn new(disks: &'d (impl Disks<Disk = B> + ?Sized)) -> Result<Self, Error> {
        let places = disks.places().count() as u64;
        Error::check_range("the number of disks", places, 1, MOST_DISKS as u64)?;
        let list = Self(disks.places().collect());
        if list.iter().next().is_none() {
            return Err(Error::Invalid("every place in the list of disks is empty"));
        }
        list.iter().try_for_each(|(_, disk)| disk.info().check())?;
        Ok(list)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (DiskIndex, &'d B)> {
        let places = self.0.iter().zip(0..);
        places.filter_map(|(disk, index)| Some((DiskIndex(index), (*disk)?)))
    }

    pub(super) fn are_all_volatile(&self) -> bool {
        self.iter().all(|(_, disk)| disk.incarnation().is_some())
    }

    pub(super) fn open_queues(&self, memory: Memory) -> Result<OpenDisks<B::Queue<'d>>, Error> {
        let mut places = memory.array(self.0.len(), |_| None)?;
        for (index, disk) in self.iter() {
            places[index.get()] = Some(OpenDisk {
                queue: disk.open_queue()?,
                operations: disk.info().operations,
                waiting: ConnectionQueue::new(),
                has_new_operations: false,
            });
        }
        Ok(OpenDisks(places))
    }
}

/// A poll group's way to one disk.
pub(super) struct OpenDisk<Q> {
    pub(super) queue: Q,
    pub(super) operations: DiskOperations,
    /// The connections with a command that it had no room for. They take turns.
    pub(super) waiting: ConnectionQueue,
    /// Some have been submitted since it was last polled.
    pub(super) has_new_operations: bool,
}

pub(super) struct OpenDisks<Q>(Array<Option<OpenDisk<Q>>>);

impl<Q: DiskQueue> OpenDisks<Q> {
    #[inline(always)]
    pub(super) fn get(&mut self, index: DiskIndex) -> &mut OpenDisk<Q> {
        let place = self.0.get_mut(index.get()).and_then(Option::as_mut);
        place.expect("a protocol names only the disks that it was told of")
    }

    #[inline]
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (DiskIndex, &mut OpenDisk<Q>)> {
        let places = self.0.iter_mut().enumerate();
        places.filter_map(|(index, disk)| Some((DiskIndex(index as u8), disk.as_mut()?)))
    }
}
