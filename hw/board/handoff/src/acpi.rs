//! Reads what the firmware needs from ACPI's tables. A table that is cut short gives what it has.

use core::iter;

use crate::{Console, Handoff, Iommu, PciWindow, Reboot, Watchdog};

pub(crate) fn field<const LEN: usize>(bytes: &[u8], at: usize) -> Option<[u8; LEN]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn half(bytes: &[u8], at: usize) -> Option<u16> {
    field(bytes, at).map(u16::from_le_bytes)
}

pub(crate) fn word(bytes: &[u8], at: usize) -> Option<u32> {
    field(bytes, at).map(u32::from_le_bytes)
}

pub(crate) fn address(bytes: &[u8], at: usize) -> Option<u64> {
    field(bytes, at)
        .map(u64::from_le_bytes)
        .filter(|&address| address != 0)
}

/// The records from `start` on, each of which has its own length at `length_at`.
pub(crate) fn records(table: &[u8], start: usize, length_at: usize) -> impl Iterator<Item = &[u8]> {
    let mut rest = table.get(start..).unwrap_or_default();
    iter::from_fn(move || {
        let length = half(rest, length_at).filter(|&length| length > 0)?;
        rest.split_off(..usize::from(length))
    })
}

// A generic address's spaces, and its code for accesses of 32 bits.
pub(crate) const MEMORY: u8 = 0;
pub(crate) const PORT: u8 = 1;
const WORD_ACCESS: u8 = 3;

impl Handoff {
    /// Takes in one whole table. Those of no interest change nothing.
    pub fn read_table(&mut self, table: &[u8]) {
        match table.first_chunk() {
            Some(b"MCFG") => self.read_windows(table),
            Some(b"DSDT" | b"SSDT") => self.devices.read(table),
            Some(b"APIC") => self.processors.read(table),
            Some(b"SPCR") => self.console = console(table).unwrap_or(self.console),
            Some(b"FACP") => self.reboot = reboot(table).unwrap_or(self.reboot),
            Some(b"DMAR") => records(table, 48, 2)
                .filter(|record| half(record, 0) == Some(0))
                .for_each(|unit| self.add_iommu(address(unit, 8).map(Iommu::Intel))),
            Some(b"IVRS") => records(table, 48, 2)
                .filter(|record| matches!(record[0], 0x10 | 0x11 | 0x40))
                .for_each(|unit| self.add_iommu(address(unit, 8).map(Iommu::Amd))),
            Some(b"IORT") => self.read_arm_topology(table),
            // A machine with both tables is taken to mean this one.
            Some(b"WDAT") => self.watchdog = Watchdog::of_actions(table).unwrap_or(self.watchdog),
            Some(b"GTDT") if self.watchdog == Watchdog::NONE => {
                let generic = Watchdog::of_timers(table, self.ticks_per_second);
                self.watchdog = generic.unwrap_or(Watchdog::NONE);
            }
            _ => {}
        }
    }

    fn read_windows(&mut self, table: &[u8]) {
        let entries = table.get(44..).unwrap_or_default().as_chunks::<16>().0;
        let windows = entries.iter().filter_map(|entry| {
            let (base, segment) = (address(entry, 0)?, half(entry, 8)?);
            Some(PciWindow {
                base,
                segment,
                first_bus: entry[10],
                last_bus: entry[11],
            })
        });
        iter::zip(&mut self.pci_windows, windows).for_each(|(place, window)| *place = window);
    }

    fn read_arm_topology(&mut self, table: &[u8]) {
        const ROOT_COMPLEX: u8 = 2;
        const SMMU: u8 = 3;
        const SMMU_V3: u8 = 4;
        for node in records(table, word(table, 40).unwrap_or(u32::MAX) as usize, 1) {
            match node[0] {
                ROOT_COMPLEX => self.is_coherent &= word(node, 16) != Some(0),
                SMMU => self.add_iommu(address(node, 16).map(Iommu::SmmuV2)),
                SMMU_V3 => self.add_iommu(address(node, 16).map(Iommu::SmmuV3)),
                _ => {}
            }
        }
    }

    /// AMD lists each unit once for each version of its record.
    fn add_iommu(&mut self, unit: Option<Iommu>) {
        let is_place = |place: &&mut Iommu| **place == Iommu::None || Some(**place) == unit;
        if let (Some(place), Some(unit)) = (self.iommus.iter_mut().find(is_place), unit) {
            *place = unit;
        }
    }
}

/// Where the DSDT is, if `table` is the FADT. It is the one table that the XSDT does not list.
pub fn dsdt_address(table: &[u8]) -> Option<u64> {
    table.starts_with(b"FACP").then_some(())?;
    address(table, 140).or(word(table, 40).map(u64::from))
}

fn console(table: &[u8]) -> Option<Console> {
    let ([interface, .., space, _, _, access], base) =
        (field::<8>(table, 36)?, address(table, 44)?);
    match (interface, space, access) {
        (0x00 | 0x01 | 0x12, PORT, _) => Some(Console::Port(base)),
        (0x00 | 0x01 | 0x12, MEMORY, WORD_ACCESS) => Some(Console::Words(base)),
        (0x00 | 0x01 | 0x12, MEMORY, _) => Some(Console::Bytes(base)),
        // The PL011, and the two subsets of it that Arm's server standard defines.
        (0x03 | 0x0d | 0x0e, MEMORY, _) => Some(Console::Pl011(base)),
        _ => None,
    }
}

fn reboot(table: &[u8]) -> Option<Reboot> {
    const HAS_RESET_REGISTER: u32 = 1 << 10;
    const HAS_PSCI: u16 = 1;
    const BY_HYPERVISOR: u16 = 1 << 1;
    match half(table, 129).unwrap_or(0) & (HAS_PSCI | BY_HYPERVISOR) {
        HAS_PSCI => Some(Reboot::SecureMonitor),
        0 | BY_HYPERVISOR => {
            let is_port = word(table, 112)? & HAS_RESET_REGISTER != 0 && *table.get(116)? == PORT;
            let (port, value) = (address(table, 120)?.try_into().ok()?, *table.get(128)?);
            is_port.then_some(Reboot::Port(port, value))
        }
        _ => Some(Reboot::Hypervisor),
    }
}
