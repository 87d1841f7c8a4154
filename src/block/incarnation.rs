//! What tells one life of a volatile disk from the next.

use core::fmt;
use core::net::IpAddr;

use crate::dma::Lock;

/// One life of a volatile disk's contents. The disk makes one when it starts empty, and keeps it for
/// as long as it keeps the data.
///
/// It records the serial number that the first target drew for the disk, and the first address that
/// logged in. Every target that serves the disk then uses the same ones.
pub struct Incarnation {
    serial_number: Lock<Option<u128>>,
    owner: Lock<Option<IpAddr>>,
}

impl Incarnation {
    /// One that has not been served yet.
    pub const fn new() -> Self {
        Self {
            serial_number: Lock::new(None),
            owner: Lock::new(None),
        }
    }

    /// The disk's serial number, which becomes `fresh` if it has none yet.
    pub(crate) fn serial_number_or(&self, fresh: u128) -> u128 {
        *self.serial_number.lock().get_or_insert(fresh)
    }

    pub(crate) fn owner(&self) -> Option<IpAddr> {
        *self.owner.lock()
    }

    /// Makes `host` the owner if there is none, and returns whether it did.
    pub(crate) fn claim(&self, host: IpAddr) -> bool {
        let mut owner = self.owner.lock();
        let is_first = owner.is_none();
        owner.get_or_insert(host);
        is_first
    }
}

impl Default for Incarnation {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Incarnation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Incarnation")
            .field("owner", &self.owner())
            .finish_non_exhaustive()
    }
}
