//! One device's use of the static memory, from its opening to its reset.

#![expect(
    unsafe_code,
    reason = "an epoch ends only after its device has been reset"
)]

use super::{Epoch, Lock, Mapping, Memory, MemoryError};
use crate::counters::Incident;
use crate::log::log;
use crate::platform::{Platform, PlatformError};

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
        if let Err(error) = reset(&platform, Occasion::Opening) {
            return Err((platform, error.into()));
        }
        let address = platform.pci_address();
        if let Some(earlier) = address.and_then(|address| memory.abandoned(address)) {
            // SAFETY: this is that epoch's device, which has now been reset after all.
            unsafe { memory.detach(earlier) };
        }
        let epoch = match memory.attach(address) {
            Ok(epoch) => epoch,
            Err(error) => return Err((platform, error.into())),
        };
        // SAFETY: static memory lasts for good, and each page is guarded by its owner.
        match unsafe { platform.map(memory.extent()) } {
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
        log!(info, "bring-up: {}", name);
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
    /// taken until it is opened again.
    pub(crate) fn take_platform(&mut self) -> P {
        if !self.epoch().is_over() {
            self.mapping.memory.abandon(self.epoch());
        }
        self.platform.take().expect("it is taken only once")
    }
}

impl<P: Platform> Drop for Attachment<P> {
    fn drop(&mut self) {
        if self.platform.is_some() {
            // If the device will not reset, keeping its pages out of use is all that can be done.
            let _ = self.stop(|| ());
            self.take_platform();
        }
    }
}
