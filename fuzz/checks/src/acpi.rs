//! A board's ACPI tables, for the loader's reader.

use acpi_tables::Aml;
use acpi_tables::aml::{
    AddressSpace, AddressSpaceCacheable, Device, EISAName, Memory32Fixed, Method, Name, Path,
    ResourceTemplate, Return, Scope,
};
use bluebell_handoff::{Console, Handoff, Sbdf, dsdt_address};

use crate::Seen;
use crate::input::Input;

const HEADER_BYTES: usize = 36;
const OFFSET: u64 = 0xe0_0000_0000;
const UART: u32 = 0x100_0000;
const OTHERS: [&[u8; 4]; 8] = [
    b"MCFG", b"SPCR", b"FACP", b"DMAR", b"IVRS", b"IORT", b"WDAT", b"GTDT",
];

/// A host bridge and a serial port, inside `depth` scopes.
fn ssdt(is_coherent: bool, depth: usize) -> Vec<u8> {
    let name = |name: &str, value: &dyn Aml| Name::new(name.into(), value);
    let caching = AddressSpaceCacheable::Cacheable;
    let window = AddressSpace::new_memory(caching, true, 0, 0x7fff_ffff, Some(OFFSET));
    let buses = AddressSpace::new_bus_number(0u16, 0x7e);
    let list = name("RBUF", &ResourceTemplate::new(vec![&buses, &window]));
    let (result, registers) = (Path::new("RBUF"), Memory32Fixed::new(true, UART, 0x1000));
    let mut code = Vec::new();
    let mut add = |device: &str, objects: Vec<&dyn Aml>| {
        Device::new(device.into(), objects).to_aml_bytes(&mut code);
    };
    add(
        "PCI0",
        vec![
            &name("_HID", &EISAName::new("PNP0A08")),
            &name("_CCA", &u8::from(is_coherent)),
            &Method::new("_CRS".into(), 0, true, vec![&list, &Return::new(&result)]),
        ],
    );
    add(
        "COM0",
        vec![
            &name("_HID", &"ARMH0011"),
            &name("_CRS", &ResourceTemplate::new(vec![&registers])),
        ],
    );
    let code = (0..depth).fold(code, |code, _| Scope::raw("\\_SB_.SOC0".into(), code));
    let mut header = b"SSDT\0\0\0\0\0\0MLNXT.".to_vec();
    header.resize(HEADER_BYTES, 0);
    [header, code].concat()
}

/// A sound table gives what was written in it, and any console can be written to as words.
pub fn check(input: &[u8]) -> Seen {
    let (mut input, mut seen) = (Input(input), Seen::new());
    let (is_coherent, depth) = (input.one_in(2), input.pick(&[0, 1, 2, 8, 200]));
    let mut table = ssdt(is_coherent, depth);
    let len = table.len();
    let is_sound = input.damage(&mut table, len, 2 * len) && depth < 200;

    let mut machine = Handoff::new(1, 0);
    machine.read_table(&table);
    machine.find_console(None);
    let card = Sbdf {
        segment: 0,
        routing_id: 0x300,
    };
    let found = (
        machine.is_coherent_at(card),
        machine.cpu_address(card, 0x1000),
        machine.console,
    );
    let is_as_written = found == (is_coherent, OFFSET + 0x1000, Console::Pl011(UART.into()));
    assert!(is_as_written || !is_sound, "{found:?}");
    assert!(!matches!(machine.console, Console::Pl011(base) if base == 0 || base % 4 != 0));
    seen.insert(match is_as_written {
        true => "the devices were found",
        false => "a device was lost",
    });

    // The rest is the body of a table of each kind.
    for signature in OTHERS.into_iter().chain([b"DSDT"]) {
        let table = [signature, &[0; HEADER_BYTES - 4][..], input.0].concat();
        machine.read_table(&table);
        dsdt_address(&table);
        machine.watchdog.count_for(20);
    }
    seen
}
