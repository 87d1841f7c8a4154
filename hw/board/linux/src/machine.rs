//! The machine's PCI functions, as sysfs describes them.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fs, io};

use bluebell::Family;
use bluebell::platform::PciAddress;

use crate::error::Context;
use crate::{Error, parse_address};

pub(crate) const VFIO_PCI: &str = "vfio-pci";

/// The machine that this process runs on.
#[derive(Clone, Debug)]
pub struct Machine {
    /// What `sys`, `dev` and `run` are under.
    root: PathBuf,
}

/// A PCI function that is a ConnectX, as it was when it was listed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Function {
    /// Where it is.
    pub address: PciAddress,
    /// Its PCI device id, such as 0x1017.
    pub device_id: u16,
    /// Which back end drives it.
    pub family: Family,
    /// The driver that it is bound to.
    pub driver: Option<String>,
    /// Its IOMMU group, unless it is behind no IOMMU.
    pub iommu_group: Option<u32>,
    /// The NUMA node that is nearest to it, if the machine says.
    pub numa_node: Option<u32>,
    /// Whether it is a virtual function.
    pub is_virtual: bool,
    /// The physical function of a virtual one. A virtual machine does not see that.
    pub physical_function: Option<PciAddress>,
    /// The network interfaces that Linux's driver has made for it.
    pub interfaces: Vec<String>,
}

/// What sysfs says of a function of any kind.
pub(crate) struct Entry {
    pub(crate) address: PciAddress,
    pub(crate) vendor_id: u16,
    pub(crate) device_id: u16,
    pub(crate) class: u32,
    pub(crate) driver: Option<String>,
    pub(crate) iommu_group: Option<u32>,
    pub(crate) numa_node: Option<u32>,
}

impl Default for Machine {
    fn default() -> Self {
        Self::under("/")
    }
}

impl Machine {
    pub(crate) fn under(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    /// Every card and virtual function that the library drives, in order of address.
    pub fn cards(&self) -> Result<Vec<Function>, Error> {
        self.all(Self::card)
    }

    /// The card at `address`.
    pub fn card(&self, address: PciAddress) -> Result<Function, Error> {
        let (entry, folder) = (self.entry(address)?, self.folder_of(address));
        let family = Family::of(entry.device_id).filter(|_| entry.vendor_id == Family::VENDOR_ID);
        let parent = link_name(folder.join("physfn"));
        Ok(Function {
            address,
            device_id: entry.device_id,
            family: family.ok_or(Error::NotACard(address))?,
            driver: entry.driver,
            iommu_group: entry.iommu_group,
            numa_node: entry.numa_node,
            is_virtual: Family::is_virtual_function(entry.device_id),
            physical_function: parent.and_then(|name| parse_address(&name).ok()),
            interfaces: names_in(&folder.join("net")).unwrap_or_default(),
        })
    }

    /// Every function that `describe` takes, in order of address.
    pub(crate) fn all<T>(
        &self,
        describe: fn(&Self, PciAddress) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let folder = self.path("sys/bus/pci/devices");
        // A machine with no PCI bus has no such folder.
        let names = names_in(&folder).to(format!("list {}", folder.display()))?;
        let addresses = names.iter().filter_map(|name| parse_address(name).ok());
        Ok(Vec::from_iter(
            addresses.filter_map(|address| describe(self, address).ok()),
        ))
    }

    pub(crate) fn entry(&self, address: PciAddress) -> Result<Entry, Error> {
        let folder = self.folder_of(address);
        let number = |name| hexadecimal(&read::<String>(folder.join(name))?);
        let id = |name| number(name)?.try_into().ok();
        let (vendor_id, device_id) =
            (id("vendor").zip(id("device"))).ok_or(Error::NoFunction(address))?;
        // VFIO's mode for machines with no IOMMU makes up a group, which guards nothing.
        let is_made_up =
            read::<String>(folder.join("iommu_group/name")).is_some_and(|it| it == "vfio-noiommu");
        let group = link_name(folder.join("iommu_group")).filter(|_| !is_made_up);
        Ok(Entry {
            address,
            vendor_id,
            device_id,
            class: number("class").unwrap_or_default() as u32,
            driver: link_name(folder.join("driver")),
            iommu_group: group.and_then(|name| name.parse().ok()),
            // It is -1 where the machine does not say.
            numa_node: read(folder.join("numa_node")),
        })
    }

    pub(crate) fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }

    pub(crate) fn folder_of(&self, address: PciAddress) -> PathBuf {
        self.path(format!("sys/bus/pci/devices/{address}"))
    }

    pub(crate) fn group_folder(&self, group: u32) -> PathBuf {
        self.path(format!("sys/kernel/iommu_groups/{group}"))
    }

    pub(crate) fn container_file(&self) -> PathBuf {
        self.path("dev/vfio/vfio")
    }

    /// The file that a process opens to get an IOMMU group.
    pub fn group_file(&self, group: u32) -> PathBuf {
        self.path(format!("dev/vfio/{group}"))
    }
}

/// An attribute's value, if it has one of this type.
pub(crate) fn read<T: FromStr>(attribute: impl AsRef<Path>) -> Option<T> {
    fs::read_to_string(attribute).ok()?.trim().parse().ok()
}

pub(crate) fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

/// The last part of where a link leads.
pub(crate) fn link_name(link: impl AsRef<Path>) -> Option<String> {
    let target = fs::read_link(link).ok()?;
    Some(target.file_name()?.to_string_lossy().into())
}

/// In order. A folder that does not exist has none.
pub(crate) fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into()));
    let mut names = names.collect::<io::Result<Vec<String>>>()?;
    names.sort();
    Ok(names)
}
