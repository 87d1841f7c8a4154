//! Why a card cannot be used, and what to do about it.

use std::io;

use bluebell::platform::PciAddress;
use bluebell::{MIB, MemoryError};

/// sudo's own path lacks the folder that `cargo install` puts the command in.
const AS_ROOT: &str = r#"sudo "$(command -v bluebell)""#;

/// Why a card cannot be listed, bound or opened. Each message says what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The text is not a PCI address.
    #[error("{0}")]
    BadAddress(&'static str),
    /// Nothing is at the address.
    #[error("there is no PCI function at {0}: `bluebell list` shows the cards and SSDs")]
    NoFunction(PciAddress),
    /// The function is not a ConnectX that the library drives.
    #[error("{0} is not a card that Bluebell drives: `bluebell list` shows those")]
    NotACard(PciAddress),
    /// The function is not an NVMe SSD.
    #[error("{0} is not an NVMe SSD: `bluebell list` shows those")]
    NotAnSsd(PciAddress),
    /// Another tool bound the SSD, so nothing noted which drive it is.
    #[error("the serial number of {0} is not known: run `{AS_ROOT} bind {0} --user $USER`")]
    UnknownSerial(PciAddress),
    /// The card is behind no IOMMU.
    #[error(
        "{0} is behind no IOMMU: turn on VT-d, AMD-Vi or the SMMU in the machine's setup, and on \
         Intel boot Linux with intel_iommu=on. A virtual machine needs a virtual IOMMU"
    )]
    NoIommu(PciAddress),
    /// The card is bound to another driver, or to none.
    #[error(
        "{address} is bound to {}: run `{AS_ROOT} bind {address} --user $USER`",
        driver.as_deref().unwrap_or("no driver")
    )]
    NotBound {
        /// The card.
        address: PciAddress,
        /// Its driver.
        driver: Option<String>,
    },
    /// Linux drives other functions of the card's IOMMU group.
    #[error(
        "{address} shares IOMMU group {group} with {}, and a process gets a whole group or none \
         of it: bind each of those to vfio-pci too, or move the card to a slot that has ACS",
        others.join(", ")
    )]
    SharedGroup {
        /// The card.
        address: PciAddress,
        /// Its group.
        group: u32,
        /// Each function that is in the way, with its driver.
        others: Vec<String>,
    },
    /// This user may not open the card's group.
    #[error(
        "this user may not open /dev/vfio/{group}: run `{AS_ROOT} bind {address} --user $USER`"
    )]
    NotOwner {
        /// The card.
        address: PciAddress,
        /// Its group.
        group: u32,
    },
    /// This user may not open VFIO's container, which by itself gives access to nothing.
    #[error("this user may not open /dev/vfio/vfio: run `sudo chmod 666 /dev/vfio/vfio`")]
    NoContainer,
    /// The machine's firmware has the card reach memory of its own, so Linux gives it to no process.
    #[error(
        "the machine's firmware keeps a memory region (RMRR) for {0}, so Linux gives it to no \
         process: exclude its slot from that in the machine's setup, or use a virtual function. \
         `dmesg` says more"
    )]
    KeptByFirmware(PciAddress),
    /// A process has the card, or another function of its group.
    #[error(
        "{address} is in use: end the process that has /dev/vfio/{group} open, which \
         `fuser /dev/vfio/{group}` shows"
    )]
    InUse {
        /// The card.
        address: PciAddress,
        /// Its group.
        group: u32,
    },
    /// The IOMMU does not remap interrupts, and Linux refuses such a one by default.
    #[error(
        "the IOMMU does not remap interrupts: turn that on in the machine's setup, or, if every \
         user of /dev/vfio is trusted, set vfio_iommu_type1.allow_unsafe_interrupts=1. \
         `dmesg` says more"
    )]
    NoInterruptRemapping,
    /// The process may not lock as much memory as the card is to reach.
    #[error(
        "the card needs {} MiB of locked memory, and this process may lock {} MiB: raise the \
         limit with `sudo prlimit --pid $$ --memlock=unlimited` for this shell, with memlock in \
         /etc/security/limits.conf, or with LimitMEMLOCK=infinity for a service",
        needed.div_ceil(MIB as u64),
        limit / MIB as u64
    )]
    LockedMemory {
        /// The bytes that must be locked.
        needed: u64,
        /// The hard limit, in bytes.
        limit: u64,
    },
    /// The machine has too little memory.
    #[error(
        "the card needs {} MiB of memory, and this machine has {} MiB available: ask for less, or \
         free some",
        needed.div_ceil(MIB as u64),
        available / MIB as u64
    )]
    TooLittleMemory {
        /// The bytes that were asked for.
        needed: u64,
        /// The bytes that Linux could give without swapping.
        available: u64,
    },
    /// Linux is using the card, and would lose that.
    #[error("{address} is in use by Linux: {usage}. Use --force to take it all the same")]
    UsedByLinux {
        /// The card.
        address: PciAddress,
        /// What it is used for.
        usage: String,
    },
    /// Only root may change a card's driver.
    #[error("only root can change the driver of {0}: start the command with `{AS_ROOT}`")]
    NotRoot(PciAddress),
    /// The driver is not loaded, or would not take the card.
    #[error("{driver} did not take {address}: {cause}. `dmesg` may say more")]
    DriverRefused {
        /// The card.
        address: PciAddress,
        /// The driver.
        driver: String,
        /// What Linux said.
        cause: io::Error,
    },
    /// The memory is too small to be used at all.
    #[error(transparent)]
    Memory(#[from] MemoryError),
    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    System {
        /// What it was for.
        action: String,
        /// What Linux said.
        cause: io::Error,
    },
}

pub(crate) trait Context<T> {
    /// Names what a system call was for, as words that follow "cannot".
    fn to(self, action: impl Into<String>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn to(self, action: impl Into<String>) -> Result<T, Error> {
        self.map_err(|cause| Error::System {
            action: action.into(),
            cause: cause.into(),
        })
    }
}
