//! Whether Linux would miss an SSD.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::OpenOptionsExt;

use super::NVME;
use crate::machine::{VFIO_PCI, names_in, read};
use crate::{Machine, SsdFunction};

impl Machine {
    /// What Linux would lose with the drive.
    pub(crate) fn use_of_ssd(&self, ssd: &SsdFunction) -> Option<String> {
        if let Some(usage) = self.use_by_virtual_functions(ssd.address) {
            return Some(usage);
        }
        // A driver such as SPDK's `uio_pci_generic` shows no block device, however busy the drive is.
        let is_known = |driver: &&str| [NVME, VFIO_PCI, "pci-stub"].contains(driver);
        if let Some(driver) = ssd.driver.as_deref().filter(|it| !is_known(it)) {
            return Some(format!("a program may be driving it through {driver}"));
        }
        let devices = (ssd.block_devices.iter()).flat_map(|disk| self.partitions_and_whole(disk));
        let devices = Vec::from_iter(devices);
        // Each use that has a name also holds the device exclusively, so those come first.
        (devices.iter().find_map(|name| self.named_use(name)))
            .or_else(|| devices.iter().find_map(|name| self.exclusive_use(name)))
    }

    fn partitions_and_whole(&self, disk: &str) -> Vec<String> {
        let folder = self.path(format!("sys/class/block/{disk}"));
        let mut names = names_in(&folder).unwrap_or_default();
        names.retain(|name| name.starts_with(disk));
        names.push(disk.into());
        names
    }

    fn named_use(&self, name: &str) -> Option<String> {
        let folder = self.path(format!("sys/class/block/{name}"));
        let text_of = |file| fs::read_to_string(self.path(file)).unwrap_or_default();
        if let Some(holder) = names_in(&folder.join("holders"))
            .unwrap_or_default()
            .first()
        {
            return Some(format!("{name} is part of {holder}"));
        }
        let number = read::<String>(folder.join("dev"));
        for mount in text_of("proc/self/mountinfo").lines() {
            if let [_, _, device, _, place, ..] = Vec::from_iter(mount.split(' '))[..]
                && number.as_deref() == Some(device)
            {
                return Some(format!("{name} is mounted on {place}"));
            }
        }
        let path = format!("/dev/{name}");
        let is_it = |line: &str| line.split_whitespace().next() == Some(&path);
        (text_of("proc/swaps").lines().any(is_it)).then(|| format!("{name} is swap"))
    }

    /// This finds the rest, such as btrfs, ZFS and a mount in another namespace.
    fn exclusive_use(&self, name: &str) -> Option<String> {
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_EXCL);
        let error = options.open(self.path(format!("dev/{name}"))).err()?;
        match error.kind() {
            ErrorKind::ResourceBusy => Some(format!(
                "a filesystem or a program has {name} open exclusively"
            )),
            // That user is told next that binding needs root.
            ErrorKind::PermissionDenied if !rustix::process::geteuid().is_root() => None,
            _ => Some(format!("/dev/{name} cannot be opened to check it: {error}")),
        }
    }
}
