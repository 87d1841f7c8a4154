//! Moving a function to vfio-pci, and back to the driver that it had.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind::ResourceBusy};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bluebell::Family;
use bluebell::platform::PciAddress;

use crate::error::Context;
use crate::machine::{Entry, VFIO_PCI, link_name};
use crate::{Error, Function, Machine};

impl Machine {
    /// Binds a card to `vfio-pci`, unless it is bound already, and returns it as it then is. This
    /// needs root, and lasts until [`Self::unbind`] or the next boot.
    ///
    /// Without `force`, it refuses a card that Linux is using: one whose interface is up and has an
    /// address or carries another, or that has virtual functions. If binding fails, the card gets its driver back.
    pub fn bind(&self, address: PciAddress, force: bool) -> Result<Function, Error> {
        let card = self.card(address)?;
        self.move_to_vfio(address, usual_driver(&card), || match force {
            true => Ok(()),
            false => self.check_unused_by_linux(&card),
        })?;
        self.card(address)
    }

    /// Takes a card from `vfio-pci`, gives it to the driver that it had before [`Self::bind`], and
    /// returns it as it then is. If something else bound it, it goes to its family's driver. This needs root.
    pub fn unbind(&self, address: PciAddress) -> Result<Function, Error> {
        self.move_from_vfio(address, usual_driver(&self.card(address)?))?;
        self.card(address)
    }

    /// Binds a function, unless it is bound already or `prepare` refuses.
    pub(crate) fn move_to_vfio(
        &self,
        address: PciAddress,
        usual_driver: &str,
        prepare: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let function = self.entry(address)?;
        function.iommu_group.ok_or(Error::NoIommu(address))?;
        if function.is_bound() {
            return Ok(());
        }
        prepare()?;
        check_root(address)?;
        self.load(address, VFIO_PCI)?;
        self.note_driver(&function)?;

        self.release(address)?;
        self.attach(address, VFIO_PCI).inspect_err(|_| {
            if let Err(also) = self.restore(address, usual_driver) {
                log::warn!("{address} is left with no driver: {also}");
            }
        })
    }

    pub(crate) fn move_from_vfio(
        &self,
        address: PciAddress,
        usual_driver: &str,
    ) -> Result<(), Error> {
        let function = self.entry(address)?;
        if function.driver.is_some() && !function.is_bound() {
            return Ok(());
        }
        check_root(address)?;
        if let Some(group) = function.iommu_group
            && File::open(self.group_file(group)).is_err_and(|it| it.kind() == ResourceBusy)
        {
            // Linux would wait for that process. If it has the card's other port, Linux would
            // refuse the driver, or in an older release crash.
            return Err(Error::InUse { address, group });
        }
        self.release(address)?;
        self.restore(address, usual_driver)
    }

    fn check_unused_by_linux(&self, card: &Function) -> Result<(), Error> {
        // These leave out IPv6's link-local addresses, which any interface that is up has.
        let interfaces = if_addrs::get_if_addrs().to("list the network's addresses")?;
        let addresses = Vec::from_iter(interfaces.iter().map(|it| (it.name.clone(), it.ip())));
        let address = card.address;
        match self.use_by_linux(card, &addresses) {
            Some(usage) => Err(Error::UsedByLinux { address, usage }),
            None => Ok(()),
        }
    }

    /// The file that names the driver that a card had, and is empty if it had none. Like a binding,
    /// it is gone after a boot.
    fn note_of(&self, address: PciAddress) -> PathBuf {
        self.path(format!("run/bluebell/{address}.driver"))
    }

    fn note_driver(&self, function: &Entry) -> Result<(), Error> {
        let note = self.note_of(function.address);
        // An earlier call was cut short, after it had taken the function from its driver.
        if function.driver.is_none() && note.exists() {
            return Ok(());
        }
        write_note(&note, function.driver.as_deref().unwrap_or_default())
    }

    /// Gives a function that has no driver the one in its note, or else the usual one.
    fn restore(&self, address: PciAddress, usual_driver: &str) -> Result<(), Error> {
        let note = self.note_of(address);
        let noted = fs::read_to_string(&note).ok();
        let driver = noted.as_deref().unwrap_or(usual_driver);
        let attached = match driver {
            "" => Ok(()),
            _ => (self.load(address, driver)).and_then(|()| self.attach(address, driver)),
        };
        attached.and(self.set_override(address, ""))?;
        match noted {
            Some(_) => fs::remove_file(&note).to(format!("remove {}", note.display())),
            None => Ok(()),
        }
    }

    fn load(&self, address: PciAddress, driver: &str) -> Result<(), Error> {
        if self.driver_folder(driver).exists() {
            return Ok(());
        }
        let modprobe = Command::new("modprobe").args(["--", driver]).output();
        let modprobe = modprobe.to(format!("run modprobe, to load {driver}"))?;
        let complaint = String::from_utf8_lossy(&modprobe.stderr);
        match modprobe.status.success() {
            true => Ok(()),
            false => Err(refused(address, driver, io::Error::other(complaint.trim()))),
        }
    }

    fn release(&self, address: PciAddress) -> Result<(), Error> {
        let Some(driver) = self.driver_of(address) else {
            return Ok(());
        };
        let unbind = self.driver_folder(&driver).join("unbind");
        fs::write(unbind, address.to_string()).to(format!("take {address} from {driver}"))
    }

    fn attach(&self, address: PciAddress, driver: &str) -> Result<(), Error> {
        self.set_override(address, driver)?;
        // A driver that has just been loaded has taken the card by itself.
        if self.driver_of(address).as_deref() == Some(driver) {
            return Ok(());
        }
        let bind = self.driver_folder(driver).join("bind");
        fs::write(bind, address.to_string()).map_err(|cause| refused(address, driver, cause))
    }

    /// Lets `driver` alone take the card, or any driver if that is empty.
    fn set_override(&self, address: PciAddress, driver: &str) -> Result<(), Error> {
        let attribute = self.folder_of(address).join("driver_override");
        fs::write(attribute, format!("{driver}\n")).to(format!("choose the driver of {address}"))
    }

    fn driver_of(&self, address: PciAddress) -> Option<String> {
        link_name(self.folder_of(address).join("driver"))
    }

    fn driver_folder(&self, driver: &str) -> PathBuf {
        self.path(format!("sys/bus/pci/drivers/{driver}"))
    }
}

fn usual_driver(card: &Function) -> &'static str {
    match card.family {
        Family::Mlx4 => "mlx4_core",
        _ => "mlx5_core",
    }
}

/// Every user can read a note, whatever root's umask is.
pub(crate) fn write_note(note: &Path, text: &str) -> Result<(), Error> {
    let folder = note.parent().expect("it is in a folder");
    fs::create_dir_all(folder)
        .and_then(|()| fs::set_permissions(folder, Permissions::from_mode(0o755)))
        .and_then(|()| fs::write(note, text))
        .and_then(|()| fs::set_permissions(note, Permissions::from_mode(0o644)))
        .to(format!("write {}", note.display()))
}

pub(crate) fn check_root(address: PciAddress) -> Result<(), Error> {
    match rustix::process::geteuid().is_root() {
        true => Ok(()),
        false => Err(Error::NotRoot(address)),
    }
}

fn refused(address: PciAddress, driver: &str, cause: io::Error) -> Error {
    Error::DriverRefused {
        address,
        driver: driver.into(),
        cause,
    }
}
