//! Real boards, as the faults that they add to QEMU's machine.
//!
//! A BlueField-2's tables have the shape and the values of those in NVIDIA's UEFI 3.7.1, but QEMU's
//! addresses. QEMU cannot move its UART, or put an offset between the processor and PCI.

use acpi_tables::Aml;
use acpi_tables::aml::{
    AddressSpace, AddressSpaceCacheable, Device, EISAName, Memory32Fixed, Method, Name, ONE, Path,
    ResourceTemplate, Return, Scope, ZERO,
};
use acpi_tables::sdt::Sdt;
use bluebell_handoff::quirks;
use clap::ValueEnum;

use crate::image::File;

const UART: u32 = 0x900_0000;
const SMMU: u64 = 0x905_0000;

#[derive(Clone, Copy, ValueEnum)]
pub enum Board {
    /// At EL2, with its IORT, no random number generator, no SPCR, and PCI not yet enumerated
    #[value(name = "bluefield2")]
    BlueField2,
}

impl Board {
    pub(super) fn quirks(self, has_smmu: bool) -> [File; 2] {
        let Self::BlueField2 = self;
        let tables = [serial_port(), host_bridge(), topology(has_smmu)];
        let tables = tables.iter().flat_map(Sdt::as_slice).copied().collect();
        [(quirks::TABLES, tables), (quirks::LAZY_PCI, Vec::new())]
    }
}

fn table(signature: [u8; 4], len: u32, revision: u8, id: [u8; 8]) -> Sdt {
    Sdt::new(signature, len, revision, *b"MLNXT.", id, 0x2017_0213)
}

fn with_device(mut table: Sdt, name: &str, objects: Vec<&dyn Aml>) -> Sdt {
    let (device, mut code) = (Device::new(name.into(), objects), Vec::new());
    Scope::new("_SB_".into(), vec![&device]).to_aml_bytes(&mut code);
    table.append_slice(&code);
    table
}

fn name(name: &str, value: &dyn Aml) -> Name {
    Name::new(name.into(), value)
}

fn serial_port() -> Sdt {
    let registers = Memory32Fixed::new(true, UART, 0x1000);
    with_device(
        table(*b"DSDT", 36, 6, *b"MLX-BF01"),
        "COM0",
        vec![
            &name("_HID", &"ARMH0011"),
            &name("_CRS", &ResourceTemplate::new(vec![&registers])),
        ],
    )
}

fn host_bridge() -> Sdt {
    let window =
        |caching, first: u64, last| AddressSpace::new_memory(caching, true, first, last, None);
    let resources = name(
        "RBUF",
        &ResourceTemplate::new(vec![
            &AddressSpace::new_bus_number(0u16, 0x7e),
            &window(AddressSpaceCacheable::Cacheable, 0x1000_0000, 0x3efe_ffff),
            &window(AddressSpaceCacheable::PreFetchable, 1 << 39, (1 << 40) - 1),
        ]),
    );
    let result = Path::new("RBUF");
    with_device(
        table(*b"SSDT", 36, 1, *b"MLX-BF22"),
        "PCI0",
        vec![
            &name("_HID", &EISAName::new("PNP0A08")),
            &name("_SEG", &ZERO),
            &name("_CCA", &ONE),
            &Method::new(
                "_CRS".into(),
                0,
                true,
                vec![&resources, &Return::new(&result)],
            ),
        ],
    )
}

/// IORT. The root complex's memory properties are all zero, which says that it is not coherent.
fn topology(has_smmu: bool) -> Sdt {
    const NODES: u32 = 48;
    let node = |kind: u8, len: u8| {
        let mut node = vec![0; len.into()];
        node[..2].copy_from_slice(&[kind, len]);
        node
    };
    let (mut interrupts, root_complex, mut smmu) = (node(0, 24), node(2, 32), node(4, 60));
    // It has one ITS.
    interrupts[16] = 1;
    smmu[16..24].copy_from_slice(&SMMU.to_le_bytes());
    let nodes = &[interrupts, root_complex, smmu][..2 + usize::from(has_smmu)];

    let mut table = table(*b"IORT", NODES, 0, *b"MLX-BF27");
    table.write_u32(36, nodes.len() as u32);
    table.write_u32(40, NODES);
    table.append_slice(&nodes.concat());
    table
}

#[cfg(test)]
mod tests {
    use bluebell_handoff::{Console, Handoff, Iommu};

    use super::*;

    #[test]
    fn only_the_devices_of_a_bluefield_2_give_its_coherence_and_its_console() {
        let (mut machine, card) = (Handoff::new(1, 0), "01:00.0".parse().unwrap());
        let mut read = |table: Sdt| {
            machine.read_table(table.as_slice());
            machine.find_console(None);
            (machine.is_coherent_at(card), machine.console)
        };
        assert_eq!(read(topology(true)), (false, Console::None));
        assert_eq!(read(host_bridge()), (true, Console::None));
        assert_eq!(read(serial_port()), (true, Console::Pl011(UART.into())));
        assert_eq!(machine.iommus[0], Iommu::SmmuV3(SMMU));
    }
}
