//! An IOMMU group, with the container that holds its mappings.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::path::Path;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bluebell::platform::{PciAddress, PlatformError};
use parking_lot::Mutex;
use rustix::io::Errno;
use vfio_bindings::bindings::vfio::{
    VFIO_DMA_MAP_FLAG_READ, VFIO_DMA_MAP_FLAG_WRITE, VFIO_TYPE1v2_IOMMU, vfio_iommu_type1_dma_map,
    vfio_iommu_type1_dma_unmap,
};

use super::address_space::AddressSpace;
use super::ioctl::Request;
use super::wait::wait_for;
use crate::error::Context;
use crate::{Error, Machine};

/// A process that was killed keeps its group until Linux has reset the card and unpinned its memory.
const TIME_TO_LET_GO: Duration = Duration::from_secs(5);

/// A group can be open only once, so the two ports of a card that share one share this too.
static OPEN: Mutex<BTreeMap<u32, Weak<Group>>> = Mutex::new(BTreeMap::new());

pub(super) struct Group {
    number: u32,
    file: File,
    container: File,
    addresses: Mutex<AddressSpace>,
    claimed: Mutex<BTreeSet<PciAddress>>,
}

impl Group {
    /// The group of the function at `address`.
    pub(super) fn get(
        machine: &Machine,
        address: PciAddress,
        number: u32,
    ) -> Result<Arc<Self>, Error> {
        let mut open = OPEN.lock();
        if let Some(group) = open.get(&number).and_then(Weak::upgrade) {
            return Ok(group);
        }
        let group = Arc::new(Self::open(machine, address, number)?);
        open.insert(number, Arc::downgrade(&group));
        Ok(group)
    }

    fn open(machine: &Machine, address: PciAddress, number: u32) -> Result<Self, Error> {
        let path = machine.group_file(number);
        let opened = wait_for(TIME_TO_LET_GO, || match open_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => None,
            outcome => Some(outcome),
        });
        let group = number;
        let file = opened.ok_or(Error::InUse { address, group })?;
        let file = file.to(format!("open {}", path.display()))?;
        let container = open_file(&machine.container_file()).to("open /dev/vfio/vfio")?;
        let reserved = fs::read_to_string(machine.group_folder(number).join("reserved_regions"))
            .to(format!("read the reserved regions of IOMMU group {number}"))?;
        // SAFETY: the first request reads the container's descriptor, and the second takes a type.
        let joined = unsafe {
            (Request::GroupSetContainer.with_pointer(&file, &mut container.as_raw_fd()))
                .and_then(|_| Request::SetIommu.with_number(&container, VFIO_TYPE1v2_IOMMU))
        };
        joined.map_err(|errno| why_refused(errno, address, &reserved))?;
        Ok(Self {
            number,
            file,
            container,
            addresses: Mutex::new(AddressSpace::new(&reserved)),
            claimed: Mutex::default(),
        })
    }

    /// Opens one of its functions, unless this process has it already.
    pub(super) fn claim(self: &Arc<Self>, address: PciAddress) -> Result<Claim, Error> {
        let mut claimed = self.claimed.lock();
        if claimed.contains(&address) {
            let group = self.number;
            return Err(Error::InUse { address, group });
        }
        let name = CString::new(address.to_string()).expect("an address has no NUL");
        // SAFETY: the request reads the name, and returns a new descriptor.
        let file = unsafe {
            let request = Request::GroupGetDeviceFd;
            let descriptor = request.with_pointer(&self.file, name.as_ptr().cast_mut());
            File::from_raw_fd(descriptor.to(format!("open {address}"))?)
        };
        claimed.insert(address);
        Ok(Claim {
            file: Some(file),
            group: self.clone(),
            address,
        })
    }

    /// Pins whole pages of this process, lets the group reach them, and returns their bus addresses.
    ///
    /// # Safety
    ///
    /// The group's functions may read and write the pages until they are unmapped.
    pub(super) unsafe fn map(&self, pages: Range<u64>) -> Result<Range<u64>, PlatformError> {
        const NO_ROOM: PlatformError = PlatformError("the IOMMU has no room for the memory");
        let bus = self.addresses.lock().take(pages.clone()).ok_or(NO_ROOM)?;
        let mut request = vfio_iommu_type1_dma_map {
            argsz: size_of::<vfio_iommu_type1_dma_map>() as u32,
            flags: VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE,
            vaddr: pages.start,
            iova: bus.start,
            size: bus.end - bus.start,
        };
        // SAFETY: the argument is this request's, and the caller answers for the effect.
        let mapped = unsafe { Request::IommuMapDma.with_pointer(&self.container, &mut request) };
        let Err(error) = mapped else {
            return Ok(bus);
        };
        self.addresses.lock().give_back(bus);
        log::warn!("the IOMMU cannot map {} bytes: {error}", request.size);
        Err(match error {
            Errno::NOMEM => PlatformError(
                "the memory cannot be locked: raise the limit that `ulimit -l` shows, or free some",
            ),
            Errno::NOSPC | Errno::INVAL => NO_ROOM,
            _ => PlatformError("the IOMMU cannot map the memory"),
        })
    }

    /// Undoes [`Self::map`].
    pub(super) fn unmap(&self, bus: Range<u64>) {
        let mut request = vfio_iommu_type1_dma_unmap {
            argsz: size_of::<vfio_iommu_type1_dma_unmap>() as u32,
            iova: bus.start,
            size: bus.end - bus.start,
            ..Default::default()
        };
        // SAFETY: the argument is this request's, which only takes rights away.
        match unsafe { Request::IommuUnmapDma.with_pointer(&self.container, &mut request) } {
            Ok(_) => self.addresses.lock().give_back(bus),
            Err(error) => log::warn!("the IOMMU cannot unmap {bus:#x?}: {error}"),
        }
    }
}

/// The one open file of a function.
pub(super) struct Claim {
    /// Present until the claim is dropped.
    file: Option<File>,
    group: Arc<Group>,
    address: PciAddress,
}

impl Claim {
    pub(super) fn file(&self) -> &File {
        self.file.as_ref().expect("it is taken only at the end")
    }

    pub(super) fn group(&self) -> &Group {
        &self.group
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Linux resets the function as it is closed, which must be over before it is claimed again.
        self.file = None;
        self.group.claimed.lock().remove(&self.address);
    }
}

/// Linux gives EPERM for either of two causes, and a newer one EINVAL for the first.
fn why_refused(errno: Errno, address: PciAddress, reserved_regions: &str) -> Error {
    let is_kept_by_firmware = (reserved_regions.lines()).any(|line| line.ends_with(" direct"));
    match errno {
        Errno::PERM | Errno::INVAL if is_kept_by_firmware => Error::KeptByFirmware(address),
        Errno::PERM => Error::NoInterruptRemapping,
        _ => Error::System {
            action: "use the IOMMU, which needs the module vfio_iommu_type1".into(),
            cause: errno.into(),
        },
    }
}

fn open_file(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

#[test]
fn a_region_that_the_firmware_keeps_is_not_taken_for_missing_interrupt_remapping() {
    let address = crate::parse_address("03:00.0").unwrap();
    let why = |errno, kind| why_refused(errno, address, &format!("0x1000 0x1fff {kind}\n"));
    for errno in [Errno::PERM, Errno::INVAL] {
        assert!(matches!(why(errno, "direct"), Error::KeptByFirmware(_)));
    }
    let relaxable = |errno| why(errno, "direct-relaxable");
    assert!(matches!(
        relaxable(Errno::PERM),
        Error::NoInterruptRemapping
    ));
    assert!(matches!(relaxable(Errno::INVAL), Error::System { .. }));
}
