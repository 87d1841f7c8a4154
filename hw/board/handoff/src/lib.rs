//! What the loader, a firmware and the host that builds and watches them agree on.

#![no_std]
#![forbid(unsafe_code)]

mod acpi;
mod aml;
mod board;
mod devices;
mod log_ring;
mod machine;
mod pci;
mod processors;
pub mod quirks;
mod resources;
mod seed;
mod watchdog;

pub use acpi::dsdt_address;
pub use board::{BOARD_SECTION, BoardBlock, BoardSettings};
pub use log_ring::LogRing;
pub use machine::{Console, Iommu, PciWindow, Reboot, Sbdf};
pub use pci::{CARDS_SECTION, CardIds, Pci, Refusal};
pub use processors::{AFFINITY, CORES_SECTION, MOST_CORES, Processors, TRAMPOLINE_BYTES};
pub use seed::{Entropy, SeedSource};
pub use watchdog::{Action, Step, Watchdog};

/// The section of the loader's PE file that holds the firmware's ELF file.
pub const FIRMWARE_SECTION: [u8; 8] = *b".payload";

/// The section in which a firmware and a loader each hold [`HANDOFF_BYTES`], so that the host can
/// tell whether they fit before anything is flashed.
pub const HANDOFF_SECTION: &str = ".handoff";

/// The size of a [`Handoff`], as a little-endian word.
pub const HANDOFF_BYTES: [u8; 8] = (size_of::<Handoff>() as u64).to_le_bytes();

/// The firmware is loaded at a multiple of this.
///
/// Large pages need it, and so does defmt: a message's number is the low 16 bits of an address.
pub const LOAD_ALIGNMENT: usize = 2 << 20;

/// Starts the plain-text line in which the loader says why it gave up.
pub const LOADER_FAILED: &str = "bluebell loader failed: ";

/// Starts each of its other lines.
pub const LOADER_NOTE: &str = "bluebell loader: ";

/// The last log line of a firmware that did its job.
pub const FIRMWARE_PASSED: &str = "firmware passed";

/// Starts the last log line of a firmware that did not. The cause follows.
pub const FIRMWARE_FAILED: &str = "firmware failed: ";

/// What the loader learned while UEFI was still there to ask.
///
/// The firmware's entry point gets a reference to it, by the C calling convention of its own target, with
/// boot services gone and memory identity-mapped. Later versions only add fields at the end.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
#[non_exhaustive]
pub struct Handoff {
    /// The size of this structure as the loader knew it.
    pub size: u64,
    /// The rate of the processor's cycle counter.
    pub ticks_per_second: u64,
    /// The bytes that were set aside and zeroed for the firmware, from its load address.
    pub image_bytes: u64,
    /// A secret, for a processor that has no random number generator.
    pub seed: [u8; 16],
    /// The serial port that ACPI names.
    pub console: Console,
    /// How to restart.
    pub reboot: Reboot,
    /// Whether IORT lets DMA from PCI be coherent. [`Self::is_coherent_at`] has the last word.
    pub is_coherent: bool,
    /// PCI configuration space.
    pub pci_windows: [PciWindow; 32],
    /// The units that may translate DMA.
    pub iommus: [Iommu; 64],
    /// What restarts it if the firmware hangs.
    pub watchdog: Watchdog,
    /// How good the seed is.
    pub seed_source: SeedSource,
    devices: devices::Devices,
    /// The processors, and the memory for starting them.
    pub processors: Processors,
}

impl Handoff {
    /// A machine whose cycle counter runs at `ticks_per_second`, before its tables are read.
    pub const fn new(ticks_per_second: u64, image_bytes: u64) -> Self {
        Self {
            size: size_of::<Self>() as u64,
            ticks_per_second,
            image_bytes,
            seed: [0; _],
            console: Console::None,
            reboot: Reboot::Unknown,
            is_coherent: true,
            pci_windows: [PciWindow {
                base: 0,
                segment: 0,
                first_bus: 0,
                last_bus: 0,
            }; _],
            iommus: [Iommu::None; _],
            watchdog: Watchdog::NONE,
            seed_source: SeedSource::Jitter,
            devices: devices::Devices::NONE,
            processors: Processors::new(0, 0),
        }
    }
}
