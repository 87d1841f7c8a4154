//! Tables in the shapes that real boards have.

use acpi_tables::Aml;
use acpi_tables::aml::{
    AddressSpace, AddressSpaceCacheable, Device, EISAName, Method, Name, Path, ResourceTemplate,
    Return, Scope,
};
use acpi_tables::sdt::Sdt;
use bluebell_handoff::{Handoff, Sbdf};

pub const MELLANOX: [u8; 6] = *b"MLNXT.";
pub const OTHER: [u8; 6] = *b"OTHER ";
/// BlueField's, for the bus addresses below 2 GiB.
pub const OFFSET: u64 = 0xe0_0000_0000;

pub fn at(text: &str) -> Sbdf {
    text.parse().unwrap()
}

pub fn name(name: &str, value: &dyn Aml) -> Name {
    Name::new(name.into(), value)
}

pub fn ssdt(maker: [u8; 6], terms: Vec<&dyn Aml>) -> Vec<u8> {
    let (mut table, mut code) = (Sdt::new(*b"SSDT", 36, 2, maker, [0; 8], 0), Vec::new());
    Scope::new("\\_SB_".into(), terms).to_aml_bytes(&mut code);
    table.append_slice(&code);
    table.as_slice().into()
}

/// An IORT with one root complex.
pub fn iort(is_coherent: bool) -> Vec<u8> {
    let mut table = Sdt::new(*b"IORT", 80, 0, MELLANOX, [0; 8], 0);
    table.write_u32(40, 48);
    table.write_bytes(48, &[2, 32]);
    table.write_u32(64, is_coherent.into());
    table.as_slice().into()
}

pub fn window(first: u64, last: u64, offset: u64) -> AddressSpace<u64> {
    AddressSpace::new_memory(
        AddressSpaceCacheable::Cacheable,
        true,
        first,
        last,
        Some(offset),
    )
}

/// A host bridge that has these objects beside its id.
pub fn bridge(objects: &[&dyn Aml]) -> Vec<u8> {
    let id = name("_HID", &EISAName::new("PNP0A08"));
    let device = Device::new("PCI0".into(), [objects, &[&id]].concat());
    ssdt(OTHER, vec![&device])
}

/// As in NVIDIA's UEFI for BlueField-1 and -2.
pub fn bluefield_bridge() -> Vec<u8> {
    let list = name(
        "RBUF",
        &ResourceTemplate::new(vec![
            &AddressSpace::new_bus_number(0u16, 0x7e),
            &window(0, 0x7fff_ffff, OFFSET),
            &window(0xe2_0000_0000, 0xff_ffff_ffff, 0),
        ]),
    );
    let result = Path::new("RBUF");
    bridge(&[
        &name("_CCA", &1u8),
        &Method::new("_CRS".into(), 0, true, vec![&list, &Return::new(&result)]),
    ])
}

pub fn machine(tables: &[Vec<u8>]) -> Handoff {
    let mut machine = Handoff::new(1, 0);
    tables.iter().for_each(|table| machine.read_table(table));
    machine
}
