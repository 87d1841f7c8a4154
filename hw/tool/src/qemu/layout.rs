//! What the emulated machine is made of, as QEMU's options.

use anyhow::Result;
use bluebell_handoff::quirks;
use serde_json::json;

use super::board::Board;
use crate::arch::Arch;
use crate::image::{File, Image};
use crate::sources::Sources;
use crate::ssd::Ssd;

/// The most that `--cores` takes.
pub const MOST_CORES: i64 = 64;
/// How long an instruction lasts where they are counted: one tick of aarch64's timer.
pub const INSTRUCTION_NS: u64 = 16;
const UEFI_MIB: u64 = 200;
/// A PC with much more than this has only this much below the gap at 4 GiB.
const LOW_RAM_MIB: u64 = 2048;

/// The parts of a machine.
#[derive(Clone)]
pub struct Layout {
    /// Each is behind a root port of its own, as a real card is, so the first is on bus 1.
    pub card_sockets: Vec<String>,
    /// Its NVMe drives.
    pub ssds: Vec<Ssd>,
    /// Its memory.
    pub ram_mib: u64,
    /// How many cores it has.
    pub cores: u16,
    /// The real board whose faults it has.
    pub board: Option<Board>,
    /// Whether UEFI gives out only memory that cannot be run.
    pub nx: bool,
    /// On x86_64, whether the first lines of the log each raise a non-maskable interrupt.
    pub nmi: bool,
    /// On aarch64, whether UEFI runs at EL2.
    pub el2: bool,
    /// Whether there is an IOMMU that blocks all DMA from power-on.
    pub iommu: bool,
    /// Whether there is a watchdog, which ACPI describes.
    pub watchdog: bool,
    /// Whether the machine's clock goes by instructions, and not by time.
    pub counts_instructions: bool,
    /// Where the program that adds the quirks is built from.
    pub sources: Sources,
}

impl Layout {
    /// With room for the firmware, in one piece.
    pub fn around(image: &Image, card_sockets: Vec<String>) -> Result<Self> {
        let ram_mib = match UEFI_MIB + image.memory()?.div_ceil(1 << 20) {
            low @ ..=LOW_RAM_MIB => low.next_multiple_of(512),
            high => LOW_RAM_MIB + high,
        };
        Ok(Self {
            card_sockets,
            ssds: Vec::new(),
            ram_mib,
            cores: 1,
            board: None,
            nx: false,
            nmi: false,
            el2: false,
            iommu: false,
            watchdog: false,
            counts_instructions: false,
            sources: image.sources,
        })
    }

    /// Writes to registers as the machine starts, in QEMU's qtest protocol.
    pub(super) fn script(&self, arch: Arch) -> Option<&'static str> {
        self.iommu.then_some(match arch {
            // Translation is on, with no tables.
            Arch::X86_64 => "writel 0xfed90018 0x80000000\n",
            // The SMMU aborts whatever it does not translate.
            Arch::Aarch64 => "writel 0x9050044 0x80100000\n",
        })
    }

    /// What QEMU has no option for, as the files that `hw/board/quirks` reads.
    pub(super) fn quirks(&self) -> Vec<File> {
        let board = self.board.iter().flat_map(|board| board.quirks(self.iommu));
        (board.chain(self.nx.then(|| (quirks::NO_EXECUTE, Vec::new())))).collect()
    }

    pub(super) fn options(&self, arch: Arch) -> Vec<(&'static str, String)> {
        let (el2, ram) = (if self.el2 { "on" } else { "off" }, self.ram_mib);
        let (machine, cpu) = match arch {
            Arch::X86_64 if self.watchdog => ("q35,wdat=on".into(), "max"),
            Arch::X86_64 => ("q35".into(), "max"),
            // A BlueField-2's core, which has no random number generator.
            Arch::Aarch64 => {
                // QEMU cannot put our card behind its SMMU, so only the registers are there.
                let iommu = if self.iommu { "smmuv3" } else { "none" };
                (
                    format!(
                        "virt,gic-version=3,virtualization={el2},iommu={iommu},default-bus-bypass-iommu=on"
                    ),
                    "cortex-a72",
                )
            }
        };
        let mut options = vec![
            (
                "-machine",
                format!("{machine},accel=tcg,memory-backend=ram,pflash0=uefi"),
            ),
            ("-cpu", cpu.into()),
            ("-smp", self.cores.to_string()),
            ("-m", format!("{ram}M")),
            // The model reaches the machine's memory by mapping it.
            (
                "-object",
                format!("memory-backend-memfd,id=ram,size={ram}M,share=on"),
            ),
        ];
        if self.counts_instructions {
            let shift = INSTRUCTION_NS.ilog2();
            options.push(("-icount", format!("shift={shift},sleep=off")));
        }
        if self.watchdog && arch == Arch::Aarch64 {
            options.push(("-device", "sbsa-gwdt".into()));
        }
        if self.nx {
            // Debian's UEFI hides the protocol that sets a page's rights, unless it is told not to.
            let keep = "name=opt/org.tianocore/UninstallMemAttrProtocol,string=n";
            options.push(("-fw_cfg", keep.into()));
        }
        let devices: &[&str] = match (arch, self.iommu) {
            (Arch::X86_64, false) => &[],
            (Arch::X86_64, true) => &["intel-iommu,caching-mode=on"],
            (Arch::Aarch64, _) if self.board.is_some() => &[],
            (Arch::Aarch64, _) => &["virtio-rng-pci"],
        };
        options.extend(devices.iter().map(|&device| ("-device", device.into())));
        for (chassis, socket) in (1..).zip(&self.card_sockets) {
            let (bus, socket) = (
                format!("port{chassis}"),
                json!({"type": "unix", "path": socket}),
            );
            options.push((
                "-device",
                format!("pcie-root-port,id={bus},chassis={chassis}"),
            ));
            options.push((
                "-device",
                json!({"driver": "vfio-user-pci", "bus": bus, "socket": socket}).to_string(),
            ));
        }
        options.extend(Ssd::options(&self.ssds));
        options
    }
}
