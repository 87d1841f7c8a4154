//! Tables of kinds that QEMU does not make, laid out by ACPI 6.5, and what users type.

use bluebell_handoff::{Action, Console, Handoff, Iommu, Processors, Reboot, Sbdf};

fn table(name: &[u8; 4], len: usize, fields: &[(usize, &[u8])]) -> Vec<u8> {
    let mut table = vec![0; len];
    table[..4].copy_from_slice(name);
    for (at, bytes) in fields {
        table[*at..][..bytes.len()].copy_from_slice(bytes);
    }
    table
}

/// Reads the table, and every beginning of it, none of which may panic.
fn read(table: &[u8]) -> Handoff {
    let read = |len| {
        let mut machine = Handoff::new(1, 0);
        machine.read_table(&table[..len]);
        machine
    };
    (0..table.len()).for_each(|len| _ = read(len));
    read(table.len())
}

const ADDRESS: u64 = 0x40_0123_4000;
const AT: &[u8] = &ADDRESS.to_le_bytes();

#[test]
fn each_segments_window_is_kept() {
    let fields = [(44, AT), (55, &[0x7f]), (60, AT), (68, &[3, 0, 0x80, 0xff])];
    let windows = read(&table(b"MCFG", 76, &fields)).pci_windows;
    let found = Vec::from_iter(
        windows[..3]
            .iter()
            .map(|w| (w.base, w.segment, w.first_bus, w.last_bus)),
    );
    assert_eq!(
        found,
        [
            (ADDRESS, 0, 0, 0x7f),
            (ADDRESS, 3, 0x80, 0xff),
            (0, 0, 0, 0)
        ]
    );
}

#[test]
fn each_kind_of_console_is_known() {
    for (interface, space, access, console) in [
        (0x00, 1, 1, Console::Port(ADDRESS)),
        (0x12, 0, 1, Console::Bytes(ADDRESS)),
        (0x12, 0, 3, Console::Words(ADDRESS)),
        (0x0e, 0, 3, Console::Pl011(ADDRESS)),
        (0x10, 0, 3, Console::None),
    ] {
        let fields = [
            (36, &[interface][..]),
            (40, &[space, 8, 0, access]),
            (44, AT),
        ];
        assert_eq!(read(&table(b"SPCR", 80, &fields)).console, console);
    }
}

#[test]
fn each_way_to_restart_is_known() {
    let reboot = |fields: &[(usize, &[u8])]| read(&table(b"FACP", 276, fields)).reboot;
    assert_eq!(reboot(&[]), Reboot::Unknown);
    assert_eq!(reboot(&[(129, &[1])]), Reboot::SecureMonitor);
    assert_eq!(reboot(&[(129, &[3])]), Reboot::Hypervisor);
    let register = [
        (113, &[4][..]),
        (116, &[1]),
        (120, &[0xf9, 0x0c]),
        (128, &[6]),
    ];
    assert_eq!(reboot(&register), Reboot::Port(0xcf9, 6));
}

#[test]
fn a_unit_that_amd_lists_twice_is_one() {
    let fields = [
        (48, &[0x10, 0, 24, 0][..]),
        (56, AT),
        (72, &[0x11, 0, 40, 0]),
        (80, AT),
    ];
    let units = read(&table(b"IVRS", 112, &fields)).iommus;
    assert_eq!(units[..2], [Iommu::Amd(ADDRESS), Iommu::None]);
}

#[test]
fn an_older_smmu_and_a_root_complex_that_is_not_coherent_are_found() {
    let fields = [
        (40, &[48][..]),
        (48, &[3, 60, 0]),
        (64, AT),
        (108, &[2, 36, 0]),
    ];
    let machine = read(&table(b"IORT", 144, &fields));
    assert_eq!(
        (machine.iommus[0], machine.is_coherent),
        (Iommu::SmmuV2(ADDRESS), false)
    );
}

fn others(first: u64, thread_bits: u64, entries: &[Vec<u8>]) -> Vec<u64> {
    let table = [table(b"APIC", 44, &[]), entries.concat()].concat();
    read(&table);
    let mut machine = Handoff::new(1, 0);
    machine.processors = Processors::new(first, thread_bits);
    machine.read_table(&table);
    machine.processors.others().to_vec()
}

fn apic(id: u8, flags: u8) -> Vec<u8> {
    vec![0, 8, 0, id, flags, 0, 0, 0]
}

fn x2apic(id: u32, flags: u8) -> Vec<u8> {
    table(&[9, 16, 0, 0], 16, &[(4, &id.to_le_bytes()), (8, &[flags])])
}

#[test]
fn each_enabled_processor_of_a_pc_is_found_once() {
    let (disabled, enabled, online_capable) = (0, 1, 2);
    let io_apic = table(&[1, 12, 0, 0], 12, &[(4, &[enabled])]);
    let entries = [
        apic(2, enabled),
        apic(0, enabled),
        apic(4, disabled),
        apic(6, online_capable),
        apic(0xff, enabled),
        io_apic,
        x2apic(0, enabled),
        x2apic(0x100, enabled),
        x2apic(0x102, online_capable),
        x2apic(u32::MAX, enabled),
    ];
    assert_eq!(others(2, 0, &entries), [0, 0x100]);
}

#[test]
fn physical_cores_come_before_second_threads() {
    let entries = Vec::from_iter((0..6).map(|id| apic(id, 1)));
    assert_eq!(others(0, 1, &entries), [2, 4, 1, 3, 5]);
    assert_eq!(others(3, 1, &entries), [1, 5, 0, 2, 4]);

    // With more threads than can be used, no physical core is lost.
    let entries = Vec::from_iter((0..512).map(|id| x2apic(id, 1)));
    let cores = Vec::from_iter((2..512).step_by(2));
    assert_eq!(others(0, 1, &entries), cores);
}

#[test]
fn arms_processors_are_found_by_affinity_in_each_length_of_entry() {
    let gicc = |len: u8, mpidr: u64, flags: u8| {
        let fields = [(12, &[flags][..]), (68, &mpidr.to_le_bytes())];
        table(&[0x0b, len, 0, 0], len.into(), &fields)
    };
    let entries = [
        gicc(76, 0, 1),
        gicc(80, 0x8100_0100, 1),
        gicc(80, 0x200, 8),
        gicc(82, 0x1_0000_0001, 1),
    ];
    assert_eq!(others(0, 0, &entries), [0x100, 0x1_0000_0001]);
}

#[test]
fn an_entry_of_no_length_ends_the_list_of_processors() {
    assert_eq!(others(0, 0, &[apic(1, 1), vec![0, 0], apic(2, 1)]), [1]);
}

/// For each step: where it is, how wide, and what it makes of a register of all ones.
fn steps(machine: &Handoff, action: Action, count: u32) -> Vec<(u64, u8, u32)> {
    let steps = machine.watchdog.steps(action);
    Vec::from_iter(steps.map(|step| {
        let old = if step.preserves { u32::MAX } else { 0 };
        (step.address, step.bytes, step.applied_to(old, count))
    }))
}

#[test]
fn a_table_of_watchdog_actions_is_followed_only_if_all_of_it_can_be() {
    let with = |changes: &[(usize, &[u8])]| {
        let fields: &[(usize, &[u8])] = &[
            (
                48,
                &[0x58, 2, 0, 0, 0xff, 3, 0, 0, 4, 0, 0, 0, 1, 0, 0, 0, 4],
            ),
            // Run: clear bit 11 of a port, and keep the rest.
            (68, &[0x09, 0x82, 0, 0, 1, 16, 11, 2, 0x68, 4]),
            (88, &[1]),
            // Reset: write 0x57 to a byte of memory.
            (92, &[0x01, 0x02, 0, 0, 0, 8, 0, 1, 0x01, 0x10]),
            (108, &[0x57, 0, 0, 0, 0xff]),
            // The countdown goes in ten bits, from bit 16.
            (116, &[0x06, 0x03, 0, 0, 0, 32, 16, 3, 0x04, 0x10]),
            (136, &[0xff, 3]),
            // Stop, which we never do, in PCI configuration space.
            (140, &[0x0b, 0x02, 0, 0, 2, 8, 0, 1, 0x40]),
        ];
        read(&table(b"WDAT", 164, &[fields, changes].concat()))
    };
    let machine = with(&[]);
    let counts = [1, 20, 9999].map(|seconds| machine.watchdog.count_for(seconds).unwrap());
    assert_eq!(counts, [(4, 2), (33, 19), (1023, 614)]);
    let feed = (0x1001, 1, 0x57);
    assert_eq!(
        steps(&machine, Action::Start, 33),
        [(0x1004, 4, 33 << 16), feed, (0x468, 2, !0x800)]
    );
    assert_eq!(steps(&machine, Action::Feed, 33), [feed]);

    // Disabled; no period; no way to feed it; a register that is unreachable, or misaligned.
    for change in [
        (60, &[0][..]),
        (48, &[0, 0]),
        (92, &[0x04]),
        (96, &[2]),
        (124, &[5]),
    ] {
        assert_eq!(with(&[change]).watchdog.count_for(20), None, "{change:?}");
    }
}

#[test]
fn arms_generic_watchdog_is_found_past_the_secure_one() {
    let fields = [
        (88, &[2, 0, 0, 0, 104][..]),
        (104, &[1, 28, 0, 0, 0, 0x10, 0, 0, 0, 0, 0, 0, 0, 0x20]),
        (128, &[4]),
        (132, &[1, 28, 0, 0, 0, 0x30, 0, 0, 0, 0, 0, 0, 0, 0x40]),
    ];
    let table = table(b"GTDT", 160, &fields);
    let machine = read(&table);
    assert_eq!(
        steps(&machine, Action::Start, 7),
        [(0x4008, 4, 7), (0x4000, 4, 1)]
    );
    assert_eq!(steps(&machine, Action::Feed, 7), [(0x3000, 4, 0)]);
    let times = [200_000_000, 1_000_000_000].map(|rate| {
        let mut machine = Handoff::new(rate, 0);
        machine.read_table(&table);
        machine.watchdog.count_for(20).unwrap()
    });
    assert_eq!(times, [(2_000_000_000, 20), (u32::MAX, 8)]);
}

#[test]
fn addresses_are_read_as_people_write_them() {
    let card = |text: &str| text.parse::<Sbdf>().ok().map(|card| card.to_string());
    assert_eq!(card(" 3B:00.1 ").unwrap(), "0000:3b:00.1");
    assert_eq!(card("0002:3:1f.7").unwrap(), "0002:03:1f.7");
    assert_eq!(
        ["03:20.0", "03:00.8", "100:00.0", "03:00", ""].map(card),
        [const { None }; 5]
    );

    let console = |text: &str| text.parse::<Console>().ok();
    assert_eq!(console("IO:0X2F8"), Some(Console::Port(0x2f8)));
    assert_eq!(
        console("pl011:0x13010000"),
        Some(Console::Pl011(0x1301_0000))
    );
    assert_eq!(
        ["io:0x10000", "mmio32:0x1001", "io:760", "com1"].map(console),
        [None; 4]
    );
}
