//! Bus addresses here are physical ones, so each IOMMU that UEFI left on is made to let DMA pass.

use core::ptr;
use core::time::Duration;

use bluebell_handoff::Iommu;
use bluebell_pci::BoardError;

use crate::clock::wait_until;
use crate::machine;
use crate::paging::{self, Mapping};

const TIMEOUT: Duration = Duration::from_secs(1);

/// A bit that keeps DMA from passing untranslated while it reads as `blocking`.
struct Gate {
    bit: u32,
    blocking: bool,
    status: usize,
    control: usize,
    /// The status bits to write back, and those to add.
    kept: u32,
    added: u32,
}

const fn gate(status: usize, control: usize, bit: u32) -> Gate {
    Gate {
        bit,
        blocking: true,
        status,
        control,
        kept: !bit,
        added: 0,
    }
}

const INTEL: &[Gate] = &[
    // Translation. The other bits that are cleared would repeat one-off commands.
    Gate {
        kept: 0x16ff_ffff,
        ..gate(0x1c, 0x18, 1 << 31)
    },
    // The protected memory regions.
    Gate {
        kept: 0,
        ..gate(0x64, 0x64, 1)
    },
];
const AMD: &[Gate] = &[gate(0x18, 0x18, 1)];
/// CLIENTPD turns it off.
const SMMU_V2: &[Gate] = &[Gate {
    blocking: false,
    added: 1,
    ..gate(0, 0, 1)
}];
const SMMU_V3: &[Gate] = &[
    // Whether it aborts DMA while it is off. The top bit asks for the update.
    Gate {
        added: 1 << 31,
        ..gate(0x44, 0x44, 1 << 20)
    },
    Gate {
        kept: 0,
        ..gate(0x24, 0x20, 1)
    },
];

pub(crate) fn bypass_all() -> Result<(), BoardError> {
    for unit in machine::get().iommus {
        let (base, gates) = match unit {
            Iommu::None => continue,
            Iommu::Intel(base) => (base, INTEL),
            Iommu::Amd(base) => (base, AMD),
            Iommu::SmmuV2(base) => (base, SMMU_V2),
            Iommu::SmmuV3(base) => (base, SMMU_V3),
        };
        let start = base as usize;
        // SAFETY: ACPI says that its registers are there.
        unsafe { paging::map(start..start + 0x100, Mapping::Uncached) }
            .map_err(|_| BoardError::Iommu(base))?;
        let register = |offset| ptr::with_exposed_provenance_mut::<u32>(start + offset);
        for gate in gates {
            // SAFETY: the register is mapped, and reading it changes nothing.
            let status = || unsafe { register(gate.status).read_volatile() };
            let is_open = || (status() & gate.bit != 0) != gate.blocking;
            if is_open() {
                continue;
            }
            defmt::warn!(
                "the IOMMU at {=u64:#x} was left on, and is being switched off",
                base
            );
            // SAFETY: UEFI stopped its devices' DMA as boot services ended, and ours is off:
            // the first claim comes here, before any function has been reset.
            unsafe { register(gate.control).write_volatile(status() & gate.kept | gate.added) };
            if !wait_until(TIMEOUT, is_open) {
                return Err(BoardError::Iommu(base));
            }
        }
    }
    Ok(())
}
