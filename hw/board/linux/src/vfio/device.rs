//! One PCI function that this process owns: its registers, and the memory that it can reach.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs::File;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use bluebell::platform::{Bar, BusAddress, PciAddress, PlatformError, Reset};
use parking_lot::Mutex;
use vfio_bindings::bindings::vfio::{
    VFIO_PCI_BAR5_REGION_INDEX, VFIO_PCI_CONFIG_REGION_INDEX, VFIO_REGION_INFO_FLAG_MMAP,
    vfio_region_info,
};

use super::config_space::ConfigSpace;
use super::group::{Claim, Group};
use super::ioctl::Request;
use super::window::{MappedBar, Window};
use crate::error::Context;
use crate::{Error, Machine};

const NO_SUCH_REGISTERS: PlatformError = PlatformError("the registers lie outside the BAR");

pub(crate) struct Device {
    claim: Claim,
    config_offset: u64,
    bars: Mutex<BTreeMap<u8, Arc<MappedBar>>>,
    /// By the address and the length of the memory.
    mappings: Mutex<BTreeMap<(usize, usize), Mapping>>,
}

struct Mapping {
    /// Where the function sees the memory's first byte.
    address: BusAddress,
    /// The bus addresses of the whole pages around it.
    pages: Range<u64>,
}

impl Device {
    /// Linux resets the function. It then decodes its registers, and cannot yet reach memory.
    pub(crate) fn open(machine: &Machine, address: PciAddress, group: u32) -> Result<Self, Error> {
        let claim = Group::get(machine, address, group)?.claim(address)?;
        let config = region(claim.file(), VFIO_PCI_CONFIG_REGION_INDEX);
        let device = Self {
            config_offset: config.to("find the configuration space")?.offset,
            claim,
            bars: Mutex::default(),
            mappings: Mutex::default(),
        };
        (device.config().allow_dma(false)).to(format!("enable {address}"))?;
        Ok(device)
    }

    pub(crate) fn registers(&self, bar: Bar, range: Range<usize>) -> Result<Window, PlatformError> {
        let mut bars = self.bars.lock();
        let mapped = match bars.entry(bar.0) {
            Entry::Occupied(mapped) => mapped.into_mut(),
            Entry::Vacant(place) => place.insert(Arc::new(self.map_bar(bar)?)),
        };
        mapped.window(range).ok_or(NO_SUCH_REGISTERS)
    }

    fn map_bar(&self, Bar(index): Bar) -> Result<MappedBar, PlatformError> {
        let file = self.claim.file();
        let region = region(file, index.into()).ok();
        let region = region.filter(|it| it.index <= VFIO_PCI_BAR5_REGION_INDEX && it.size > 0);
        let region = region.ok_or(NO_SUCH_REGISTERS)?;
        if region.flags & VFIO_REGION_INFO_FLAG_MMAP == 0 {
            return Err(PlatformError("Linux does not let a process map this BAR"));
        }
        MappedBar::new(file, region.offset, region.size as usize).map_err(|error| {
            log::warn!("BAR {index} cannot be mapped: {error}");
            PlatformError("the BAR cannot be mapped")
        })
    }

    pub(crate) fn reset(&self, how: Reset<'_>) -> Result<(), PlatformError> {
        self.config().reset(how)
    }

    /// # Safety
    ///
    /// The function may read and write the pages that hold `memory`, until they are unmapped.
    pub(crate) unsafe fn map(&self, memory: NonNull<[u8]>) -> Result<BusAddress, PlatformError> {
        let mut mappings = self.mappings.lock();
        let place = match mappings.entry(key(memory)) {
            Entry::Occupied(mapping) => return Ok(mapping.get().address),
            Entry::Vacant(place) => place,
        };
        let (start, page) = (memory.expose_provenance().get(), rustix::param::page_size());
        let (offset, end) = (start % page, (start + memory.len()).next_multiple_of(page));
        // SAFETY: the caller's promise.
        let pages = unsafe { self.claim.group().map((start - offset) as u64..end as u64) }?;
        let address = BusAddress(pages.start + offset as u64);
        Ok(place.insert(Mapping { address, pages }).address)
    }

    /// Ignores a mapping that it did not make.
    pub(crate) fn unmap(&self, memory: NonNull<[u8]>, address: BusAddress) {
        if let Entry::Occupied(mapping) = self.mappings.lock().entry(key(memory))
            && mapping.get().address == address
        {
            self.claim.group().unmap(mapping.remove().pages);
        }
    }

    fn config(&self) -> ConfigSpace<'_> {
        ConfigSpace::new(self.claim.file(), self.config_offset)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // First, so that the function does not fault in the IOMMU. Closing it does the same.
        let _ = self.config().allow_dma(false);
        // The group may outlive this function.
        for mapping in self.mappings.get_mut().values() {
            self.claim.group().unmap(mapping.pages.clone());
        }
        for (index, bar) in self.bars.get_mut() {
            if let Err(error) = bar.disconnect() {
                log::warn!("BAR {index} stays mapped until its last queue is dropped: {error}");
            }
        }
    }
}

fn key(memory: NonNull<[u8]>) -> (usize, usize) {
    (memory.addr().get(), memory.len())
}

fn region(device: &File, index: u32) -> rustix::io::Result<vfio_region_info> {
    let mut region = vfio_region_info {
        argsz: size_of::<vfio_region_info>() as u32,
        index,
        ..Default::default()
    };
    // SAFETY: the argument is this request's, which only fills it in.
    unsafe { Request::DeviceGetRegionInfo.with_pointer(device, &mut region) }?;
    Ok(region)
}
