//! Coherence, offsets and consoles, from the devices that ACPI declares.

use acpi_tables::Aml;
use acpi_tables::aml::{
    AddressSpace, Arg, Device, EISAName, Field, FieldAccessType, FieldEntry, FieldLockRule,
    FieldUpdateRule, If, Memory32Fixed, Method, Mutex, OpRegion, OpRegionSpace, Package, Path,
    ResourceTemplate, Return,
};
use bluebell_handoff::{Console, dsdt_address};

use crate::tables::*;

#[test]
fn the_bridges_cca_overrules_iort_either_way() {
    let card = at("03:00.0");
    let is_coherent = |tables: &[Vec<u8>]| machine(tables).is_coherent_at(card);
    assert!(is_coherent(&[iort(false), bluefield_bridge()]));
    assert!(is_coherent(&[bluefield_bridge(), iort(false)]));
    assert!(!is_coherent(&[iort(true), bridge(&[&name("_CCA", &0u8)])]));
    let zero = Return::new(&0u8);
    let method = Method::new("_CCA".into(), 0, false, vec![&zero]);
    assert!(!is_coherent(&[iort(true), bridge(&[&method])]));
}

#[test]
fn iort_decides_where_cca_cannot_be_read() {
    let (one, zero, setting) = (Return::new(&1u8), Return::new(&0u8), Path::new("CCAE"));
    let if_set = If::new(&setting, vec![&one]);
    let computed = Method::new("_CCA".into(), 0, false, vec![&if_set, &zero]);
    for verdict in [false, true] {
        for table in [bridge(&[]), bridge(&[&computed])] {
            let machine = machine(&[iort(verdict), table]);
            assert_eq!(machine.is_coherent_at(at("03:00.0")), verdict);
        }
    }
}

#[test]
fn only_the_bridge_and_its_ancestors_count() {
    let [no, yes] = [0u8, 1].map(|value| name("_CCA", &value));
    let compatible = name(
        "_CID",
        &Package::new(vec![&"ACME0001", &EISAName::new("PNP0A03")]),
    );
    let child = Device::new("RP00".into(), vec![&no]);
    let pci = Device::new("PCI0".into(), vec![&child, &compatible, &yes]);
    let disk = Device::new("MMC0".into(), vec![&no]);
    let is_coherent = |verdict, terms: Vec<&dyn Aml>| {
        machine(&[iort(verdict), ssdt(OTHER, terms)]).is_coherent_at(at("03:00.0"))
    };
    assert!(is_coherent(false, vec![&disk, &pci]));
    let parent = Device::new("SOC0".into(), vec![&pci, &no]);
    assert!(!is_coherent(true, vec![&parent]));
}

#[test]
fn bluefields_low_window_is_offset_and_its_high_one_is_not() {
    let machine = machine(&[bluefield_bridge()]);
    let address = |card, bus_address| machine.cpu_address(at(card), bus_address);
    assert_eq!(address("03:00.0", 0x7e00_0000), 0xe0_7e00_0000);
    assert_eq!(address("03:00.0", 0xe2_0000_0000), 0xe2_0000_0000);
    assert_eq!(address("7f:00.0", 0x7e00_0000), 0x7e00_0000);
    assert_eq!(address("1:03:00.0", 0x7e00_0000), 0x7e00_0000);
}

#[test]
fn bridges_with_the_same_bus_addresses_each_keep_their_own_offset() {
    let numbered = |segment: u8, first_bus: u16, offset, status: u8| {
        let (buses, window) = (
            AddressSpace::new_bus_number(first_bus, first_bus + 0x7f),
            window(0x2000_0000, 0x2fff_ffff, offset),
        );
        // The method names a list that is outside it.
        let (list, result) = (
            ResourceTemplate::new(vec![&buses, &window]),
            Path::new("RES0"),
        );
        bridge(&[
            &name("_STA", &status),
            &name("_SEG", &segment),
            &Method::new("_CRS".into(), 0, false, vec![&Return::new(&result)]),
            &name("RES0", &list),
        ])
    };
    let machine = machine(&[
        numbered(0, 0, 1 << 32, 0xf),
        numbered(0, 0x80, 2 << 32, 0xf),
        numbered(12, 0, 0x1000_0000u64.wrapping_neg(), 0xf),
        numbered(12, 0, 4 << 32, 0),
    ]);
    assert_eq!(
        ["01:00.0", "81:00.0", "c:01:00.0"].map(|card| machine.cpu_address(at(card), 0x2000_0000)),
        [0x1_2000_0000, 0x2_2000_0000, 0x1000_0000]
    );
}

#[test]
fn operands_that_look_like_opcodes_hide_nothing() {
    let region = OpRegion::new(
        "REG0".into(),
        OpRegionSpace::GeneralPurposeIO,
        &0x825bu16,
        &0x10u8,
    );
    let field = Field::new(
        "REG0".into(),
        FieldAccessType::DWord,
        FieldLockRule::NoLock,
        FieldUpdateRule::Preserve,
        vec![FieldEntry::Named(*b"_CCA", 8), FieldEntry::Reserved(0x14)],
    );
    let (mutex, coherent) = (Mutex::new("MUT0".into(), 0x08), name("_CCA", &1u8));
    let branch = If::new(&Arg(0), vec![&mutex]);
    let table = bridge(&[&region, &field, &branch, &coherent]);
    assert!(machine(&[iort(false), table]).is_coherent_at(at("03:00.0")));
}

#[test]
fn a_bluefield_without_spcr_has_a_console_and_its_host_does_not() {
    let console = |tables: &[Vec<u8>], device_id| {
        let mut machine = machine(tables);
        machine.find_console(Some(device_id));
        machine.console
    };
    let ports = |maker| {
        let id = name("_HID", &"ARMH0011");
        let [first, second] = [0x200_0000, 0x180_0000].map(|base| {
            let registers = Memory32Fixed::new(true, base, 0x1000);
            name("_CRS", &ResourceTemplate::new(vec![&registers]))
        });
        let first = Device::new("COM0".into(), vec![&id, &first]);
        ssdt(
            maker,
            vec![&first, &Device::new("COM1".into(), vec![&id, &second])],
        )
    };
    assert_eq!(
        console(&[ports(MELLANOX)], 0xa2d6),
        Console::Pl011(0x200_0000)
    );
    assert_eq!(console(&[ports(OTHER)], 0xa2d6), Console::None);

    let by_maker = [ssdt(MELLANOX, vec![])];
    assert_eq!(console(&by_maker, 0xa2d6), Console::Pl011(0x100_0000));
    let id = name("_HID", &"MLNXBF04");
    let by_device = [ssdt(OTHER, vec![&Device::new("BFFW".into(), vec![&id])])];
    assert_eq!(console(&by_device, 0xa2dc), Console::Pl011(0x1301_0000));
    assert_eq!(console(&by_device, 0x1017), Console::None);

    let mut spcr = [b"SPCR", &[0; 76][..]].concat();
    (spcr[36], spcr[47]) = (3, 9);
    assert_eq!(
        console(&[ports(MELLANOX), spcr], 0xa2d6),
        Console::Pl011(0x900_0000)
    );
}

#[test]
fn the_dsdt_is_found_by_either_pointer() {
    let mut fadt = [b"FACP", &[0; 272][..]].concat();
    fadt[41] = 1;
    assert_eq!(dsdt_address(&fadt), Some(0x100));
    fadt[144] = 1;
    assert_eq!(dsdt_address(&fadt), Some(1 << 32));
    assert_eq!(dsdt_address(&fadt[..116]), Some(0x100));
    assert_eq!(dsdt_address(&iort(true)), None);
}
