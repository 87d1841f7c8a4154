//! One device's use of the static memory, from its opening to its reset.

#![expect(
    unsafe_code,
    reason = "an epoch ends only after its device has been reset"
)]

use core::ptr::NonNull;

use super::{Epoch, Lent, Lock, Memory, MemoryError, Pages, Reserve};
use crate::counters::Incident;
use crate::log::log;
use crate::platform::{BusAddress, Platform, PlatformError};
use crate::sizing::footprint::PAGE;

/// Where one device sees the static memory, and the way to hand it pages.
#[derive(Clone, Copy)]
pub(crate) struct Mapping {
    pub(crate) memory: Memory,
    pub(crate) epoch: Epoch,
    start: BusAddress,
}

impl Mapping {
    /// The bus address of a byte of static memory.
    pub(crate) fn bus(self, byte: NonNull<u8>) -> BusAddress {
        let offset = byte.addr().get() - self.memory.extent().addr().get();
        BusAddress(self.start.0 + offset as u64)
    }

    /// The static memory's page, counting from 0, that holds this bus address.
    pub(crate) fn page_of(self, address: BusAddress) -> Option<usize> {
        let offset = address.0.wrapping_sub(self.start.0) as usize;
        (offset < self.memory.extent().len()).then_some(offset / PAGE)
    }

    /// Zeroed pages that the device is about to be told of.
    pub(crate) fn lend(self, bytes: usize) -> Result<Lent, MemoryError> {
        Ok(Pages::new(self.memory, bytes)?.lend(self.epoch))
    }

    /// Sets aside all of `count` pages for the device's firmware, or none.
    pub(crate) fn give(
        self,
        count: usize,
        reserve: Reserve,
        mut each: impl FnMut(BusAddress),
    ) -> bool {
        let each = |page| each(BusAddress(self.start.0 + (page * PAGE) as u64));
        self.memory
            .map()
            .give(self.epoch.device(), count, reserve, each)
    }

    /// Keeps so many free pages for the firmware from now on, and from everything else.
    pub(crate) fn reserve(self, pages: u32) {
        self.memory.map().reserve(self.epoch.device(), pages);
    }

    /// Frees a page that the firmware hands back, provided that it really had it.
    pub(crate) fn take_back(self, page: BusAddress) -> bool {
        let offset = page.0.wrapping_sub(self.start.0) as usize;
        offset.is_multiple_of(PAGE)
            && self
                .memory
                .map()
                .take_back(self.epoch.device(), offset / PAGE)
    }
}

#[cfg(test)]
impl Mapping {
    /// That of a device that does not exist, on `bytes` of new memory.
    pub(crate) fn of_nothing(bytes: usize) -> Self {
        let memory = Memory::new(std::vec![0; bytes].leak()).unwrap();
        let (epoch, start) = (memory.attach(None).unwrap(), BusAddress(0));
        Self {
            memory,
            epoch,
            start,
        }
    }
}

/// Why the device is being reset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    Opening,
    Closing,
}

/// A driver's way to reset its device. It succeeds only if [`Platform::reset`] has.
pub(crate) type Resetter<P> = fn(&P, Occasion) -> Result<(), PlatformError>;

/// The first step of bring-up.
pub(crate) const RESET: &str = "reset the card";

/// A PCI function that can reach the static memory.
///
/// Its epoch ends only after a reset has succeeded, so no page that the device knows of is used
/// again while the device can still write to it. Dropping the attachment resets the device.
pub(crate) struct Attachment<P: Platform> {
    /// Present until [`Self::take_platform`].
    platform: Option<P>,
    reset: Resetter<P>,
    step: Lock<&'static str>,
    pub(crate) mapping: Mapping,
}

impl<P: Platform> Attachment<P> {
    /// Resets the device, from whatever state it was left in, and maps the memory for it.
    pub(crate) fn new<E>(platform: P, memory: Memory, reset: Resetter<P>) -> Result<Self, (P, E)>
    where
        E: From<MemoryError> + From<PlatformError>,
    {
        let epoch = match memory.attach(platform.pci_address()) {
            Ok(epoch) => epoch,
            Err(error) => return Err((platform, error.into())),
        };
        // SAFETY: static memory lasts for good, and each page is guarded by its owner.
        let map = |()| unsafe { platform.map(memory.extent()) };
        match reset(&platform, Occasion::Opening).and_then(map) {
            Ok(start) => Ok(Self {
                platform: Some(platform),
                reset,
                step: Lock::new(RESET),
                mapping: Mapping {
                    memory,
                    epoch,
                    start,
                },
            }),
            Err(error) => {
                // SAFETY: the device has been given no address.
                unsafe { memory.detach(epoch) };
                Err((platform, error.into()))
            }
        }
    }

    /// Starts a step of bring-up, which a failure will name.
    pub(crate) fn step(&self, name: &'static str) {
        log!(info, "bring-up: {=str}", name);
        *self.step.lock() = name;
    }

    pub(crate) fn last_step(&self) -> &'static str {
        *self.step.lock()
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.mapping.epoch
    }

    pub(crate) fn platform(&self) -> &P {
        self.platform.as_ref().expect("it is taken only at the end")
    }

    /// Resets the device and ends the epoch: handles go stale, and what the device held is freed.
    /// `after_reset` runs between the two.
    pub(crate) fn stop(&mut self, after_reset: impl FnOnce()) -> Result<(), PlatformError> {
        let Mapping {
            memory,
            epoch,
            start,
        } = self.mapping;
        if !epoch.is_over() {
            (self.reset)(self.platform(), Occasion::Closing)?;
            after_reset();
            epoch.tally().count(Incident::CardReset);
            // SAFETY: the reset succeeded, and `&mut self` makes this the epoch's only end.
            unsafe {
                self.platform().unmap(memory.extent(), start);
                memory.detach(epoch);
            }
        }
        Ok(())
    }

    /// A random number that a reset of the device does not change.
    pub(crate) fn lasting_entropy(&self) -> u64 {
        self.epoch().lasting_entropy(self.platform().entropy())
    }

    /// The attachment's last use. Unless [`Self::stop`] has succeeded, what the device holds stays
    /// taken for good.
    pub(crate) fn take_platform(&mut self) -> P {
        self.platform.take().expect("it is taken only once")
    }
}

impl<P: Platform> Drop for Attachment<P> {
    fn drop(&mut self) {
        if self.platform.is_some() {
            // If the device will not reset, keeping its pages out of use is all that can be done.
            let _ = self.stop(|| ());
        }
    }
}
