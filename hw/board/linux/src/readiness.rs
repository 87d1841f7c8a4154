//! Whether a process can open a card, and whether Linux would miss it.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use rustix::fs::Access;

use crate::error::Context;
use crate::machine::{VFIO_PCI, hexadecimal, link_name, names_in, read};
use crate::{Error, Function, Machine};

/// Drivers that start no DMA of their own, which Linux lets share a group with a process.
const HARMLESS_DRIVERS: [&str; 2] = ["pci-stub", "pcieport"];
const IFF_UP: u64 = 1;

impl Machine {
    /// Why this user could not open the card now, if there is a reason. It touches nothing.
    pub fn check_ready(&self, card: &Function) -> Result<(), Error> {
        let group = self.usable_group(card)?;
        self.check_not_open(card, group)
    }

    /// The card's IOMMU group, if this user may have it.
    pub(crate) fn usable_group(&self, card: &Function) -> Result<u32, Error> {
        let address = card.address;
        let group = card.iommu_group.ok_or(Error::NoIommu(address))?;
        if !card.is_bound() {
            let driver = card.driver.clone();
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
        let file = self.group_file(group);
        match rustix::fs::access(&file, Access::READ_OK | Access::WRITE_OK) {
            Err(rustix::io::Errno::ACCESS) => Err(Error::NotOwner { address, group }),
            outcome => (outcome.map(|()| group)).to(format!("open {}", file.display())),
        }
    }

    /// vfio-pci enables a function for as long as a process has it.
    pub(crate) fn check_not_open(&self, card: &Function, group: u32) -> Result<(), Error> {
        let address = card.address;
        match read::<u32>(self.folder_of(address).join("enable")) {
            Some(1..) => Err(Error::InUse { address, group }),
            _ => Ok(()),
        }
    }

    fn members_that_linux_drives(&self, group: u32) -> Result<Vec<String>, Error> {
        let folder = self.group_folder(group).join("devices");
        let members = names_in(&folder).to(format!("list IOMMU group {group}"))?;
        let driven = members.into_iter().filter_map(|member| {
            let driver = link_name(folder.join(&member).join("driver"))?;
            let is_harmless = is_vfio(&driver) || HARMLESS_DRIVERS.contains(&driver.as_str());
            (!is_harmless).then(|| format!("{member} ({driver})"))
        });
        Ok(driven.collect())
    }

    /// What Linux would lose with the card. `addresses` are those of every interface.
    pub(crate) fn use_by_linux(
        &self,
        card: &Function,
        addresses: &[(String, IpAddr)],
    ) -> Option<String> {
        let folder = self.folder_of(card.address);
        if let Some(count @ 1..) = read::<u32>(folder.join("sriov_numvfs")) {
            return Some(format!(
                "it has virtual functions ({count}), which would go"
            ));
        }
        // sysfs shows the interfaces of this namespace alone.
        if card.interfaces.is_empty() && folder.join("net").exists() {
            return Some("its interface is in another network namespace".into());
        }
        let is_up = |name: &&String| {
            let flags = read::<String>(self.interface_folder(name).join("flags"));
            (flags.as_deref().and_then(hexadecimal)).is_some_and(|flags| flags & IFF_UP != 0)
        };
        card.interfaces.iter().filter(is_up).find_map(|name| {
            let (holder, address) = self.address_on_or_above(name, addresses)?;
            Some(match holder == name {
                true => format!("{name} is up and has the address {address}"),
                false => format!("{name} is up and carries {holder}, with the address {address}"),
            })
        })
    }

    /// A VLAN, a bond or a bridge holds the address for the interfaces under it.
    fn address_on_or_above<'a>(
        &self,
        interface: &str,
        addresses: &'a [(String, IpAddr)],
    ) -> Option<&'a (String, IpAddr)> {
        // An alias is named like eth0:1.
        let own = (addresses.iter()).find(|(name, _)| name.split(':').next() == Some(interface));
        own.or_else(|| {
            let links = names_in(&self.interface_folder(interface)).ok()?;
            let mut uppers = links.iter().filter_map(|link| link.strip_prefix("upper_"));
            uppers.find_map(|upper| self.address_on_or_above(upper, addresses))
        })
    }

    fn interface_folder(&self, name: &str) -> PathBuf {
        self.path(Path::new("sys/class/net").join(name))
    }
}

impl Function {
    /// Whether its driver is `vfio-pci`, or a variant of that.
    pub fn is_bound(&self) -> bool {
        self.driver.as_deref().is_some_and(is_vfio)
    }
}

/// A variant, such as `mlx5_vfio_pci`, adds live migration and is otherwise the same.
fn is_vfio(driver: &str) -> bool {
    driver.replace('_', "-").ends_with(VFIO_PCI)
}
