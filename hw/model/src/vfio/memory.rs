//! The guest's memory, as its emulator maps it in.

use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};

use vm_memory::{Bytes, FileOffset, GuestAddress, GuestMemoryMmap, GuestRegionMmap};

use super::lock;
use crate::{HostMemory, Unmapped};

#[derive(Clone, Default)]
pub(super) struct GuestRam(Arc<Mutex<GuestMemoryMmap>>);

impl GuestRam {
    pub(super) fn map(&self, address: u64, size: u64, file: File, offset: u64) -> io::Result<()> {
        let backing = Some(FileOffset::new(file, offset));
        let region = GuestRegionMmap::from_range(GuestAddress(address), size as usize, backing);
        let region = Arc::new(region.map_err(io::Error::other)?);
        let mut memory = lock(&self.0);
        *memory = memory.insert_region(region).map_err(io::Error::other)?;
        Ok(())
    }

    /// A range that was never mapped, such as a ROM, is no error.
    pub(super) fn unmap(&self, address: u64, size: u64) {
        let mut memory = lock(&self.0);
        if let Ok((rest, _)) = memory.remove_region(GuestAddress(address), size) {
            *memory = rest;
        }
    }

    pub(super) fn unmap_all(&self) {
        *lock(&self.0) = GuestMemoryMmap::default();
    }
}

impl HostMemory for GuestRam {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Unmapped> {
        let read = lock(&self.0).read_slice(bytes, GuestAddress(address));
        read.map_err(|_| Unmapped)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Unmapped> {
        let written = lock(&self.0).write_slice(bytes, GuestAddress(address));
        written.map_err(|_| Unmapped)
    }
}
