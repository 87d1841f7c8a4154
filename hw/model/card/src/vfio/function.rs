//! The card as a PCI function of the vfio-user protocol.

use std::fs::File;
use std::io;
use std::sync::Arc;

use vfio_bindings::bindings::vfio::{
    VFIO_IRQ_INFO_EVENTFD, VFIO_PCI_BAR0_REGION_INDEX as BAR0, VFIO_PCI_BAR5_REGION_INDEX as BAR5,
    VFIO_PCI_CONFIG_REGION_INDEX as CONFIG, VFIO_PCI_MSIX_IRQ_INDEX, VFIO_PCI_NUM_IRQS,
    VFIO_PCI_NUM_REGIONS, VFIO_REGION_INFO_FLAG_READ, VFIO_REGION_INFO_FLAG_WRITE,
    vfio_region_info,
};
use vfio_user::{DmaMapFlags, DmaUnmapFlags, IrqInfo, ServerBackend, ServerRegion};

use super::config::{self, ConfigSpace};
use super::lock;
use super::memory::GuestRam;
use super::shared::Shared;
use crate::card::{Card, pci_layout};
use crate::fault::Fault;
use crate::profile::{Family, PciId, Profile};
use crate::violation::violation;

pub(super) fn regions(family: Family) -> Vec<ServerRegion> {
    let region = |index| {
        let size = match index {
            CONFIG => config::SIZE as u64,
            _ => (pci_layout(family).bars.iter())
                .find(|bar| u32::from(bar.0) == index)
                .map_or(0, |bar| bar.1),
        };
        let region_info = vfio_region_info {
            argsz: size_of::<vfio_region_info>() as u32,
            flags: u32::from(size > 0) * (VFIO_REGION_INFO_FLAG_READ | VFIO_REGION_INFO_FLAG_WRITE),
            index,
            size,
            ..Default::default()
        };
        ServerRegion {
            region_info,
            sparse_areas: Vec::new(),
            mmap_fd: None,
        }
    };
    (0..VFIO_PCI_NUM_REGIONS).map(region).collect()
}

pub(super) fn interrupts(family: Family) -> Vec<IrqInfo> {
    let interrupt = |index| IrqInfo {
        index,
        flags: VFIO_IRQ_INFO_EVENTFD,
        count: u32::from(index == VFIO_PCI_MSIX_IRQ_INDEX) * pci_layout(family).msix_vectors,
    };
    (0..VFIO_PCI_NUM_IRQS).map(interrupt).collect()
}

pub(super) struct Function {
    shared: Arc<Shared>,
    memory: GuestRam,
    family: Family,
    id: PciId,
    config: ConfigSpace,
    faults: Vec<Fault>,
}

impl Function {
    pub(super) fn new(
        shared: Arc<Shared>,
        memory: GuestRam,
        profile: &Profile,
        faults: &[Fault],
    ) -> Self {
        let (family, id) = (profile.family(), profile.pci_id());
        let mut function = Self {
            shared,
            memory,
            family,
            id,
            config: ConfigSpace::new(family, id),
            faults: faults.to_vec(),
        };
        function.restart();
        function
    }

    fn restart(&mut self) {
        self.shared.with(Card::reset);
        self.forget();
    }

    /// The emulator and the guest both reset the card before they use it, so each reset arms the
    /// faults anew.
    fn forget(&mut self) {
        self.config = ConfigSpace::new(self.family, self.id);
        self.shared.with(|card| {
            card.machine_mut().bus_master = false;
            card.clear_faults();
            for fault in &self.faults {
                card.inject(fault.clone());
            }
        });
    }

    fn access_bar(&self, offset: u64, access: impl FnOnce(&mut Card)) {
        self.shared.with(|card| match self.config.decodes_memory() {
            true => access(card),
            false => card.machine_mut().report(violation!(
                BadRegister,
                "an access at {offset:#x} with memory decoding off"
            )),
        });
    }
}

fn out_of_range() -> io::Error {
    io::ErrorKind::InvalidInput.into()
}

impl ServerBackend for Function {
    fn region_read(&mut self, region: u32, offset: u64, data: &mut [u8]) -> io::Result<()> {
        data.fill(0xff);
        match region {
            BAR0..=BAR5 => self.access_bar(offset, |card| {
                card.read_register(region as u8, offset, data)
            }),
            CONFIG if self.shared.with(|card| card.is_restarting()) => {}
            CONFIG => (self.config.read(offset as usize, data)).ok_or_else(out_of_range)?,
            _ => return Err(out_of_range()),
        }
        Ok(())
    }

    fn region_write(&mut self, region: u32, offset: u64, data: &[u8]) -> io::Result<()> {
        match region {
            BAR0..=BAR5 => {
                let mut restarting = false;
                self.access_bar(offset, |card| {
                    card.write_register(region as u8, offset, data);
                    restarting = card.is_restarting();
                });
                if restarting {
                    self.forget();
                }
            }
            CONFIG if self.shared.with(|card| card.is_restarting()) => {}
            CONFIG => {
                if (self.config.write(offset as usize, data)).ok_or_else(out_of_range)? {
                    self.restart();
                }
                let master = self.config.is_bus_master();
                self.shared
                    .with(|card| card.machine_mut().bus_master = master);
            }
            _ => return Err(out_of_range()),
        }
        Ok(())
    }

    /// Ranges without a file are ROMs and other devices' registers.
    fn dma_map(
        &mut self,
        flags: DmaMapFlags,
        offset: u64,
        address: u64,
        size: u64,
        file: Option<File>,
    ) -> io::Result<()> {
        file.map_or(Ok(()), |file| {
            self.memory.map((address, size), (file, offset), flags)
        })
    }

    fn dma_unmap(&mut self, flags: DmaUnmapFlags, address: u64, size: u64) -> io::Result<()> {
        match flags.contains(DmaUnmapFlags::UNMAP_ALL) {
            true => self.memory.unmap_all(),
            false => self.memory.unmap(address, size),
        }
        Ok(())
    }

    fn reset(&mut self) -> io::Result<()> {
        self.restart();
        Ok(())
    }

    /// A vector that comes without a file is unassigned, and a count of 0 unassigns them all.
    fn set_irqs(
        &mut self,
        index: u32,
        _: u32,
        start: u32,
        count: u32,
        files: Vec<File>,
    ) -> io::Result<()> {
        if index == VFIO_PCI_MSIX_IRQ_INDEX {
            let (mut vectors, named) = (
                lock(&self.shared.vectors),
                start..start.saturating_add(count),
            );
            vectors.retain(|vector, _| count != 0 && !named.contains(vector));
            vectors.extend(named.zip(files));
        }
        Ok(())
    }
}
