//! Whether a process can open a card or an SSD.

use std::path::{Path, PathBuf};

use bluebell::platform::PciAddress;
use rustix::fs::Access;

use crate::error::Context;
use crate::machine::{Entry, VFIO_PCI, link_name, names_in, read};
use crate::{Error, Function, Machine, SsdFunction};

/// Drivers that start no DMA of their own, which Linux lets share a group with a process.
const HARMLESS_DRIVERS: [&str; 2] = ["pci-stub", "pcieport"];

/// A function of an IOMMU group that has a driver.
struct Member {
    name: String,
    folder: PathBuf,
    driver: String,
}

impl Machine {
    /// Why this user could not open the card now, if there is a reason. It touches nothing.
    pub fn check_ready(&self, card: &Function) -> Result<(), Error> {
        self.check_can_open(card.address)
    }

    /// The same for an SSD, whose serial number must also be known.
    pub fn check_ssd_ready(&self, ssd: &SsdFunction) -> Result<(), Error> {
        self.check_can_open(ssd.address)?;
        (ssd.serial.as_ref().map(drop)).ok_or(Error::UnknownSerial(ssd.address))
    }

    fn check_can_open(&self, address: PciAddress) -> Result<(), Error> {
        let group = self.usable_group(&self.entry(address)?)?;
        self.check_not_open(address, group)
    }

    /// The function's IOMMU group, if this user may have it.
    pub(crate) fn usable_group(&self, function: &Entry) -> Result<u32, Error> {
        let address = function.address;
        let group = function.iommu_group.ok_or(Error::NoIommu(address))?;
        if !function.is_bound() {
            let driver = function.driver.clone();
            return Err(Error::NotBound { address, driver });
        }
        let others = self.members_that_linux_drives(group)?;
        if !others.is_empty() {
            return Err(Error::SharedGroup {
                address,
                group,
                others,
            });
        }
        if !may_open(&self.group_file(group))? {
            return Err(Error::NotOwner { address, group });
        }
        match may_open(&self.container_file())? {
            true => Ok(group),
            false => Err(Error::NoContainer),
        }
    }

    /// vfio-pci enables a function for as long as a process has it, and that process has the group.
    fn check_not_open(&self, address: PciAddress, group: u32) -> Result<(), Error> {
        let is_open = |member: &Member| {
            is_vfio(&member.driver) && read::<u32>(member.folder.join("enable")) > Some(0)
        };
        match self.members(group)?.iter().any(is_open) {
            true => Err(Error::InUse { address, group }),
            false => Ok(()),
        }
    }

    fn members_that_linux_drives(&self, group: u32) -> Result<Vec<String>, Error> {
        let mut members = self.members(group)?;
        members.retain(|it| !is_vfio(&it.driver) && !HARMLESS_DRIVERS.contains(&&*it.driver));
        let describe = |Member { name, driver, .. }| format!("{name} ({driver})");
        Ok(Vec::from_iter(members.into_iter().map(describe)))
    }

    fn members(&self, group: u32) -> Result<Vec<Member>, Error> {
        let devices = self.group_folder(group).join("devices");
        let names = names_in(&devices).to(format!("list IOMMU group {group}"))?;
        Ok(Vec::from_iter(names.into_iter().filter_map(|name| {
            let folder = devices.join(&name);
            let driver = link_name(folder.join("driver"))?;
            Some(Member {
                name,
                folder,
                driver,
            })
        })))
    }
}

impl Function {
    /// Whether its driver is `vfio-pci`, or a variant of that.
    pub fn is_bound(&self) -> bool {
        self.driver.as_deref().is_some_and(is_vfio)
    }
}

impl SsdFunction {
    /// Whether its driver is `vfio-pci`, or a variant of that.
    pub fn is_bound(&self) -> bool {
        self.driver.as_deref().is_some_and(is_vfio)
    }
}

impl Entry {
    pub(crate) fn is_bound(&self) -> bool {
        self.driver.as_deref().is_some_and(is_vfio)
    }
}

/// A variant, such as `mlx5_vfio_pci`, adds live migration and is otherwise the same.
fn is_vfio(driver: &str) -> bool {
    driver.replace('_', "-").ends_with(VFIO_PCI)
}

fn may_open(file: &Path) -> Result<bool, Error> {
    match rustix::fs::access(file, Access::READ_OK | Access::WRITE_OK) {
        Err(rustix::io::Errno::ACCESS) => Ok(false),
        outcome => (outcome.map(|()| true)).to(format!("open {}", file.display())),
    }
}
