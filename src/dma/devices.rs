//! What the static memory remembers of each device that uses it.

use core::ptr;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};

use super::{Lock, MemoryError};
use crate::counters::Tally;
use crate::platform::PciAddress;

/// The devices that one static memory serves at once.
pub(super) const MOST_DEVICES: usize = 32;

/// A device's place among those of its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct DeviceIndex(pub(super) u8);

/// What outlasts a reset of the device.
#[derive(Debug)]
struct DeviceRecord {
    index: DeviceIndex,
    /// How often a device with this record has been reset.
    resets: AtomicU64,
    tally: Tally,
    entropy: AtomicU64,
}

impl DeviceRecord {
    fn epoch(&'static self) -> Epoch {
        Epoch {
            record: self,
            number: self.resets.load(Acquire),
        }
    }
}

/// Whose a record is.
#[derive(Clone, Copy, PartialEq)]
enum RecordState {
    Unused,
    Attached(Option<PciAddress>),
    /// Its driver is gone, and could not reset it. So its epoch is not over.
    Abandoned(Option<PciAddress>),
    /// It gets the record again if it comes back.
    Detached(Option<PciAddress>),
}

pub(super) struct Devices {
    records: [DeviceRecord; MOST_DEVICES],
    states: Lock<[RecordState; MOST_DEVICES]>,
}

impl Devices {
    pub(super) fn new() -> Self {
        Self {
            records: core::array::from_fn(|index| DeviceRecord {
                index: DeviceIndex(index as u8),
                resets: AtomicU64::new(0),
                tally: Tally::default(),
                entropy: AtomicU64::new(0),
            }),
            states: Lock::new([RecordState::Unused; _]),
        }
    }

    /// Starts an epoch for the device at `address`, with the record that it had before if it can.
    pub(super) fn attach(&'static self, address: Option<PciAddress>) -> Result<Epoch, MemoryError> {
        let mut states = self.states.lock();
        let find = |suits: &dyn Fn(RecordState) -> bool| states.iter().position(|&one| suits(one));
        let own = find(&|state| state == RecordState::Detached(address));
        let index = own
            .or_else(|| find(&|state| state == RecordState::Unused))
            .or_else(|| find(&|state| matches!(state, RecordState::Detached(_))))
            .ok_or(MemoryError::TooManyDevices { most: MOST_DEVICES })?;
        states[index] = RecordState::Attached(address);

        let record = &self.records[index];
        if own.is_none() {
            record.tally.clear();
            record.entropy.store(0, Release);
        }
        Ok(record.epoch())
    }

    /// Ends an epoch that is not over yet.
    pub(super) fn detach(&self, epoch: Epoch) {
        epoch.record.resets.fetch_add(1, Release);
        let state = &mut self.states.lock()[usize::from(epoch.device().0)];
        if let RecordState::Attached(address) | RecordState::Abandoned(address) = *state {
            *state = RecordState::Detached(address);
        }
    }

    /// Notes that nothing will try again to end an epoch that is not over yet.
    pub(super) fn abandon(&self, epoch: Epoch) {
        let state = &mut self.states.lock()[usize::from(epoch.device().0)];
        if let RecordState::Attached(address) = *state {
            *state = RecordState::Abandoned(address);
        }
    }

    /// The epoch in which the device at `address` was abandoned, if it was.
    pub(super) fn abandoned(&'static self, address: PciAddress) -> Option<Epoch> {
        let is_its = |&state: &RecordState| state == RecordState::Abandoned(Some(address));
        Some(self.records[self.states.lock().iter().position(is_its)?].epoch())
    }

    pub(super) fn has_had(&self, epoch: Epoch) -> bool {
        (self.records.as_ptr_range()).contains(&ptr::from_ref(epoch.record))
    }
}

/// One life of one device, from its opening to its reset. Every handle carries the epoch that it
/// was made in, and is stale once that is over.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Epoch {
    record: &'static DeviceRecord,
    number: u64,
}

impl Epoch {
    /// Whether the device has been reset since, and so touches no memory of that life any more.
    #[inline(always)]
    pub(crate) fn is_over(self) -> bool {
        self.record.resets.load(Acquire) != self.number
    }

    /// The device's counters, which go on from one epoch to the next.
    pub(crate) fn tally(self) -> &'static Tally {
        &self.record.tally
    }

    pub(super) fn device(self) -> DeviceIndex {
        self.record.index
    }

    /// A random number that stays the same in every epoch of the device. It is `fresh` at first.
    pub(super) fn lasting_entropy(self, fresh: u64) -> u64 {
        let drawn = (self.record.entropy).compare_exchange(0, fresh, Release, Acquire);
        drawn.err().unwrap_or(fresh)
    }
}

impl PartialEq for Epoch {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.record, other.record) && self.number == other.number
    }
}

#[cfg(test)]
mod tests {
    use std::boxed::Box;
    use std::vec::Vec;

    use super::*;
    use crate::counters::Incident;

    fn on_bus(bus: u8) -> Option<PciAddress> {
        Some(PciAddress {
            segment: 0,
            bus,
            device: 0,
            function: 0,
        })
    }

    #[test]
    fn a_device_finds_its_own_record_in_whatever_order_it_comes_back() {
        let devices: &Devices = Box::leak(Devices::new().into());
        let [first, second] = [1, 2].map(|bus| devices.attach(on_bus(bus)).unwrap());
        first.tally().count(Incident::LinkLoss);
        assert_eq!(
            [first.lasting_entropy(11), second.lasting_entropy(22)],
            [11, 22]
        );
        devices.detach(first);
        assert_eq!([first.is_over(), second.is_over()], [true, false]);
        devices.detach(second);

        let again = [2, 1].map(|bus| devices.attach(on_bus(bus)).unwrap());
        assert_eq!(again.map(|epoch| epoch.tally().read().link_losses), [0, 1]);
        assert_eq!(again.map(|epoch| epoch.lasting_entropy(33)), [22, 11]);
        assert!(first.is_over() && !again.contains(&first));
    }

    #[test]
    fn a_full_table_refuses_a_device_until_one_leaves() {
        let devices: &Devices = Box::leak(Devices::new().into());
        let all = Vec::from_iter((0..32).map(|bus| devices.attach(on_bus(bus)).unwrap()));
        let refusal = MemoryError::TooManyDevices { most: 32 };
        assert_eq!(devices.attach(on_bus(99)), Err(refusal));

        all[7].tally().count(Incident::LinkLoss);
        devices.detach(all[7]);
        let newcomer = devices.attach(on_bus(99)).unwrap();
        assert_eq!(newcomer.tally().read().link_losses, 0);
        assert!(all[7].is_over() && !newcomer.is_over());
    }
}
