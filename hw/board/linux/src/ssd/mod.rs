//! The machine's NVMe SSDs: listing them, and moving them to vfio-pci and back.
//!
//! Only Linux's own driver shows a drive's serial number, and to open a drive through VFIO resets
//! it. So binding notes the number, and a drive can then be picked out without touching the others.

mod usage;

use std::path::PathBuf;
use std::{fs, io};

use bluebell::block::ssd::PCI_CLASS;
use bluebell::platform::PciAddress;

use crate::binding::{check_root, write_note};
use crate::error::Context;
use crate::machine::{names_in, read};
use crate::{Error, Machine};

const NVME: &str = "nvme";

/// A PCI function that is an NVMe SSD, as it was when it was listed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SsdFunction {
    /// Where it is.
    pub address: PciAddress,
    /// Its maker's PCI id.
    pub vendor_id: u16,
    /// Its PCI device id.
    pub device_id: u16,
    /// Its serial number, from Linux's driver, or as it was noted when the drive was bound.
    pub serial: Option<String>,
    /// Its model, known in the same way.
    pub model: Option<String>,
    /// The driver that it is bound to.
    pub driver: Option<String>,
    /// Its IOMMU group, unless it is behind no IOMMU.
    pub iommu_group: Option<u32>,
    /// The NUMA node that is nearest to it, if the machine says.
    pub numa_node: Option<u32>,
    /// The block devices that Linux's driver has made of its namespaces, such as `nvme0n1`.
    pub block_devices: Vec<String>,
}

impl Machine {
    /// Every NVMe SSD on PCI, in order of address.
    pub fn ssds(&self) -> Result<Vec<SsdFunction>, Error> {
        self.all(Self::ssd)
    }

    /// The SSD at `address`.
    pub fn ssd(&self, address: PciAddress) -> Result<SsdFunction, Error> {
        let entry = self.entry(address)?;
        if entry.class != PCI_CLASS {
            return Err(Error::NotAnSsd(address));
        }
        let controller = self.controller_of(address);
        let known = |name| {
            let file = match &controller {
                Some(folder) => folder.join(name),
                None => self.ssd_note(address, name),
            };
            read::<String>(file).filter(|text| !text.is_empty())
        };
        let names = (controller.iter()).flat_map(|folder| names_in(folder).unwrap_or_default());
        Ok(SsdFunction {
            address,
            vendor_id: entry.vendor_id,
            device_id: entry.device_id,
            serial: known("serial"),
            model: known("model"),
            driver: entry.driver,
            iommu_group: entry.iommu_group,
            numa_node: entry.numa_node,
            block_devices: names.filter_map(|name| block_device(&name)).collect(),
        })
    }

    /// As [`Self::bind`], for an SSD. It notes the serial number, if Linux's driver has the drive.
    ///
    /// Without `force`, it refuses a drive that Linux is using: one with a namespace or a partition
    /// that is mounted, is swap, is under md or the device mapper, or is open exclusively.
    pub fn bind_ssd(&self, address: PciAddress, force: bool) -> Result<SsdFunction, Error> {
        let ssd = self.ssd(address)?;
        self.move_to_vfio(address, NVME, || {
            if !force && let Some(usage) = self.use_of_ssd(&ssd) {
                return Err(Error::UsedByLinux { address, usage });
            }
            check_root(address)?;
            let [serial, model] = [&ssd.serial, &ssd.model].map(|it| it.as_deref().unwrap_or(""));
            self.note_ssd(address, serial, model)
        })?;
        self.ssd(address)
    }

    /// As [`Self::unbind`], for an SSD.
    pub fn unbind_ssd(&self, address: PciAddress) -> Result<SsdFunction, Error> {
        let before = self.ssd(address)?;
        self.move_from_vfio(address, NVME)?;
        for note in ["serial", "model"].map(|name| self.ssd_note(address, name)) {
            match fs::remove_file(&note) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                outcome => outcome.to(format!("remove {}", note.display()))?,
            }
        }
        // Linux's driver may not have identified it yet.
        Ok(SsdFunction {
            serial: before.serial,
            model: before.model,
            ..self.ssd(address)?
        })
    }

    /// Notes which drive is at `address`, until it is unbound or the machine restarts. This needs root.
    pub fn note_ssd(&self, address: PciAddress, serial: &str, model: &str) -> Result<(), Error> {
        write_note(&self.ssd_note(address, "model"), model)?;
        write_note(&self.ssd_note(address, "serial"), serial)
    }

    fn ssd_note(&self, address: PciAddress, name: &str) -> PathBuf {
        self.path(format!("run/bluebell/{address}.{name}"))
    }

    /// The folder in which Linux's driver describes the drive.
    fn controller_of(&self, address: PciAddress) -> Option<PathBuf> {
        let folder = self.folder_of(address).join(NVME);
        Some(folder.join(names_in(&folder).ok()?.first()?))
    }
}

/// The block device that an entry of a controller's folder stands for. With multipath, `nvme0c1n2`
/// is a hidden path to `nvme0n2`.
fn block_device(entry: &str) -> Option<String> {
    let (owner, namespace) = entry.strip_prefix(NVME)?.split_once('n')?;
    let subsystem = owner.split('c').next()?;
    let [subsystem, namespace] = [subsystem, namespace].map(|it| it.parse::<u32>().ok());
    Some(format!("nvme{}n{}", subsystem?, namespace?))
}
