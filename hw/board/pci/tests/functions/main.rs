//! Listing, claiming and resetting the functions of a server.

mod machine;

use std::time::Duration;

use bluebell::platform::{Bar, PciAddress, Reset};
use bluebell_pci::{BoardError, Claims, FunctionInfo, MOST_CLAIMS};
use machine::*;

const HOST_BRIDGE: &str = "00:00.0";
const ROOT_PORT: &str = "00:01.0";
const SWITCH: [&str; 3] = ["01:00.0", "02:00.0", "02:01.0"];
/// The two ports of a ConnectX-5, and an NVMe drive, behind the switch.
const PORTS: [&str; 2] = ["03:00.0", "03:00.1"];
const DRIVE: &str = "04:00.0";
/// It has the first port's routing id, in another segment.
const CONNECTX_3: &str = "1:03:00.0";

const RUNNING: u32 = MEMORY_SPACE | BUS_MASTER;

fn drive() -> Function {
    Function::endpoint(0x144d, 0xa808, 0x01_08_02)
        .bar(0, BAR_64, 0x9000_0000, 0x4000)
        .bar(2, BAR_IO, 0x1004, 4)
        .bar(5, BAR_32, 0x9000_4000, 0x100)
}

fn server() -> Machine {
    let port = |base| {
        Function::endpoint(0x15b3, 0x1017, 0x02_00_00)
            .multi_function()
            .bar(0, BAR_64, base, 32 << 20)
    };
    let connectx_3 = Function::endpoint(0x15b3, 0x1003, 0x02_00_00)
        .bar(0, BAR_64, 0xa000_0000, 1 << 20)
        .bar(2, BAR_64, 0x40_0000_0000, 8 << 30);
    let functions = [
        (HOST_BRIDGE, Function::endpoint(0x8086, 0x29c0, 0x06_00_00)),
        (ROOT_PORT, Function::bridge(1, 4)),
        (SWITCH[0], Function::bridge(2, 4)),
        (SWITCH[1], Function::bridge(3, 3)),
        (SWITCH[2], Function::bridge(4, 4)),
        (PORTS[0], port(0x38_0000_0000)),
        (PORTS[1], port(0x38_0200_0000)),
        (DRIVE, drive()),
        (CONNECTX_3, connectx_3),
    ];
    Machine::new(functions.map(|(address, function)| (at(address), function)))
}

#[test]
fn each_function_is_listed_once_and_none_is_written_to() {
    let machine = server();
    let listed = Vec::from_iter(FunctionInfo::all(&machine));
    let addresses = listed.iter().map(|info| info.address);
    assert!(addresses.eq(machine.functions.borrow().keys().copied()));
    let drive = listed.iter().find(|info| info.class == 0x01_08_02).unwrap();
    assert_eq!(
        (drive.address, drive.vendor_id, drive.device_id),
        (at(DRIVE), 0x144d, 0xa808)
    );
    assert!(machine.written.borrow().is_empty());
}

#[test]
fn each_function_has_its_own_bars() {
    let (machine, claims) = (server(), Claims::new());
    let bars = |address| {
        let claim = claims.claim(&machine, at(address)).unwrap();
        let bars = (0..=u8::MAX).map(|index| (index, claim.bar(Bar(index))));
        Vec::from_iter(bars.filter(|(_, range)| !range.is_empty()))
    };
    assert_eq!(bars(PORTS[0]), [(0, 0x38_0000_0000..0x38_0200_0000)]);
    assert_eq!(bars(PORTS[1]), [(0, 0x38_0200_0000..0x38_0400_0000)]);
    assert_eq!(
        bars(DRIVE),
        [(0, 0x9000_0000..0x9000_4000), (5, 0x9000_4000..0x9000_4100)]
    );
    assert_eq!(
        bars(CONNECTX_3),
        [
            (0, 0xa000_0000..0xa010_0000),
            (2, 0x40_0000_0000..0x42_0000_0000)
        ]
    );
}

#[test]
fn a_claim_stops_the_function_opens_its_bridges_and_touches_nothing_else() {
    let (machine, claims) = (server(), Claims::new());
    claims.claim(&machine, at(PORTS[1])).unwrap();
    assert_eq!(machine.get(PORTS[1]).command(), MEMORY_SPACE);
    assert_eq!(
        machine.get(PORTS[1]).settings(),
        server().get(PORTS[1]).settings()
    );
    for bridge in [ROOT_PORT, SWITCH[0], SWITCH[1]] {
        assert_eq!(machine.get(bridge).command(), RUNNING);
    }
    let touched = [ROOT_PORT, SWITCH[0], SWITCH[1], PORTS[1]];
    assert_eq!(machine.written.take(), touched.map(at).into());
}

#[test]
fn a_refused_claim_names_its_cause_and_writes_nothing() {
    let (machine, claims) = (server(), Claims::new());
    claims.claim(&machine, at(DRIVE)).unwrap();
    machine.written.take();
    let no_such_device = PciAddress {
        device: 32,
        ..at(DRIVE)
    };
    for (address, error) in [
        (at(DRIVE), BoardError::Taken as fn(_) -> _),
        // The drive answers there too.
        (at("04:00.3"), BoardError::NoFunctionAt),
        (no_such_device, BoardError::NoFunctionAt),
        (at("05:00.0"), BoardError::NoFunctionAt),
        (at(ROOT_PORT), BoardError::Bridge),
        (at(HOST_BRIDGE), BoardError::Bridge),
    ] {
        let refusal = claims.claim(&machine, address).unwrap_err();
        assert_eq!(refusal, error(address));
        assert!(refusal.to_string().contains(&address.to_string()));
    }
    let machine = machine.not_coherent();
    let refusal = claims.claim(&machine, at(PORTS[0])).unwrap_err();
    assert_eq!(refusal, BoardError::NotCoherent);
    assert!(machine.written.borrow().is_empty());
}

#[test]
fn a_bar_with_no_address_is_left_out_and_a_function_with_no_other_is_refused() {
    let machine = server();
    machine.change(DRIVE, |it| *it = drive().bar(5, BAR_32, 0, 0x100));
    let claims = Claims::new();
    let claim = claims.claim(&machine, at(DRIVE)).unwrap();
    assert_eq!([0, 5].map(|bar| claim.bar(Bar(bar)).len()), [0x4000, 0]);

    machine.change(DRIVE, |it| *it = it.clone().bar(0, BAR_64, 0, 0x4000));
    let (claims, command) = (Claims::new(), machine.get(DRIVE).command());
    assert_ne!(command, 0);
    for _ in 0..2 {
        let refusal = claims.claim(&machine, at(DRIVE)).unwrap_err();
        assert_eq!(refusal, BoardError::NoRegisters(at(DRIVE)));
        assert_eq!(machine.get(DRIVE).command(), command);
    }
}

#[test]
fn one_claim_too_many_is_refused() {
    let address = |index: usize| at(&format!("{:x}:{:x}.0", index / 32, index % 32));
    let machine = Machine::new((0..=MOST_CLAIMS).map(|index| (address(index), drive())));
    let claims = Claims::new();
    for index in 0..MOST_CLAIMS {
        claims.claim(&machine, address(index)).unwrap();
    }
    let refusal = claims.claim(&machine, address(MOST_CLAIMS)).unwrap_err();
    assert_eq!(refusal, BoardError::TooManyClaims);
    assert!(!machine.written.borrow().contains(&address(MOST_CLAIMS)));
}

#[test]
fn a_reset_restores_one_function_and_touches_no_other() {
    let (machine, claims) = (server(), Claims::new());
    let all = [PORTS[0], PORTS[1], DRIVE, CONNECTX_3];
    let claimed = all.map(|address| claims.claim(&machine, at(address)).unwrap());
    machine.change(DRIVE, |it| it.reset_takes = Duration::from_secs(3));
    // As after a failure of its firmware.
    machine.change(PORTS[1], Function::lose_configuration);

    for round in 1..=2 {
        for (address, claim) in all.into_iter().zip(&claimed) {
            machine.written.take();
            let how = match address {
                CONNECTX_3 => Reset::Chip(&|| machine.reset_chip(CONNECTX_3)),
                _ => Reset::FunctionLevel,
            };
            claim.reset(&machine, how).unwrap();
            let function = machine.get(address);
            assert_eq!((function.resets, function.command()), (round, RUNNING));
            assert_eq!(function.settings(), server().get(address).settings());
            assert_eq!(machine.written.take(), [at(address)].into());
        }
    }
}

#[test]
fn a_chip_is_not_reset_under_another_claimed_function() {
    let (machine, claims) = (server(), Claims::new());
    let first = claims.claim(&machine, at(PORTS[0])).unwrap();
    let how = Reset::Chip(&|| machine.reset_chip(PORTS[0]));
    first.reset(&machine, how).unwrap();
    claims.claim(&machine, at(PORTS[1])).unwrap();
    let error = first.reset(&machine, how).unwrap_err();
    assert!(error.0.contains("another function"), "{error}");
    assert_eq!(machine.get(PORTS[0]).resets, 1);
}

#[test]
fn a_reset_that_fails_says_why_and_leaves_dma_off() {
    let mut never_returns = drive();
    never_returns.reset_takes = Duration::MAX;
    for (function, cause) in [
        (drive().with(0x34, 0, 0), "no PCI Express capability"),
        (drive().with(EXPRESS + 4, 0, 0), "no function-level reset"),
        (never_returns, "did not return"),
    ] {
        let (machine, claims) = (Machine::new([(at(DRIVE), function)]), Claims::new());
        let claim = claims.claim(&machine, at(DRIVE)).unwrap();
        let error = claim.reset(&machine, Reset::FunctionLevel).unwrap_err();
        assert!(error.0.contains(cause), "{error}");
        assert_eq!(machine.get(DRIVE).command() & BUS_MASTER, 0);
    }
}

#[test]
fn a_function_that_has_left_the_bus_is_not_waited_for() {
    let (machine, claims) = (server(), Claims::new());
    let claim = claims.claim(&machine, at(DRIVE)).unwrap();
    machine.functions.borrow_mut().remove(&at(DRIVE));
    let error = claim.reset(&machine, Reset::FunctionLevel).unwrap_err();
    assert!(error.0.contains("does not answer"), "{error}");
    assert_eq!(machine.now.get(), Duration::ZERO);
}

#[test]
fn the_end_of_a_firmware_stops_each_claimed_function_and_no_other() {
    let (machine, claims) = (server(), Claims::new());
    let claimed = [PORTS[1], DRIVE, CONNECTX_3];
    for address in claimed {
        let claim = claims.claim(&machine, at(address)).unwrap();
        claim.reset(&machine, Reset::FunctionLevel).unwrap();
    }
    machine.written.take();
    claims.stop_all_dma(&machine);
    for address in claimed {
        assert_eq!(machine.get(address).command(), MEMORY_SPACE);
    }
    assert_eq!(machine.written.take(), claimed.map(at).into());
}
