//! The memory that the card has been shown, and nothing else.

use std::collections::BTreeMap;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use bluebell::platform::BusAddress;
use bluebell_model::{HostMemory, Unmapped};
use parking_lot::RwLock;

/// Bus addresses differ from the CPU's, so that mixing the two up is caught.
const BUS_OFFSET: u64 = (1 << 56) + (2 << 20);

type Lie = dyn Fn(&mut [u8]) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Bus {
    /// The length of each mapping, by its first bus address.
    mappings: Arc<RwLock<BTreeMap<u64, u64>>>,
    /// Changes what the card says on its way to the driver.
    pub(crate) lie: Option<Arc<Lie>>,
}

impl Bus {
    pub(crate) fn map(&self, memory: NonNull<[u8]>) -> BusAddress {
        let start = memory.as_ptr().expose_provenance() as u64 + BUS_OFFSET;
        self.mappings.write().insert(start, memory.len() as u64);
        BusAddress(start)
    }

    pub(crate) fn unmap(&self, address: BusAddress) {
        // Another board's mapping is not here, and is ignored.
        self.mappings.write().remove(&address.0);
    }

    fn translate(&self, address: u64, len: usize) -> Result<*mut u8, Unmapped> {
        let mappings = self.mappings.read();
        let (start, mapped) = mappings.range(..=address).next_back().ok_or(Unmapped)?;
        if (address - start).saturating_add(len as u64) > *mapped {
            return Err(Unmapped);
        }
        Ok(ptr::with_exposed_provenance_mut(
            (address - BUS_OFFSET) as usize,
        ))
    }
}

impl HostMemory for Bus {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Unmapped> {
        let from = self.translate(address, bytes.len())?;
        // SAFETY: the library mapped this range for the card, and the card is who is reading it.
        unsafe { from.copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len()) };
        fence(Ordering::Acquire);
        Ok(())
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Unmapped> {
        let to = self.translate(address, bytes.len())?;
        let changed = self.lie.as_ref().map(|lie| {
            let mut changed = bytes.to_vec();
            lie(&mut changed);
            changed
        });
        let bytes = changed.as_deref().unwrap_or(bytes);
        // A card's writes arrive in order, and other threads are polling for them.
        fence(Ordering::Release);
        // SAFETY: as in `read`.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}
