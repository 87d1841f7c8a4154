//! Hosts that come over IPv6, and the target's name on each kind of interface.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use bluebell::block::RamDisk;
use bluebell::net::{Interface, Settings, Subnet};
use bluebell::{MIB, Nic, block_on, cm, nvmf};

use crate::capsule::{Caller, Command, DISCOVERY_NQN, text};
use crate::controller::Controller;
use crate::queue::Failure;
use crate::storage::Card;
use crate::storage::lan::{Family, HOST_IP, Lan, TARGET_IP, pattern};
use crate::storage::station::{Station, ipv6_of, power_on};
use crate::world::*;

const TARGET_V6: SocketAddr = SocketAddr::new(IpAddr::V6(ipv6_of(TARGET_IP)), 4420);
const HOST_V6: Subnet = Subnet::new(IpAddr::V6(ipv6_of(HOST_IP)), 128);

fn is_rejected(lan: &Lan, station: &Station, target: SocketAddr) -> bool {
    match lan.run(Controller::attach((station, target), ALICE)) {
        Ok(_) => false,
        Err(Failure::Rejected(_)) => true,
        Err(other) => panic!("{other:?}"),
    }
}

/// A machine with a RAM disk, on a card whose MAC address ends in `mac`.
fn machine(mac: u8, address: Settings) -> (Station, RamDisk) {
    let station = Station::on(power_on("connectx5", "init_pages", &[], mac), address);
    let nic = station.manager.nic();
    let block = nic.memory().block(MIB).unwrap();
    let disk = block_on(RamDisk::new(nic, station.domain, block, 512));
    (station, disk.unwrap())
}

#[test]
fn discovery_gives_the_address_that_the_host_came_by_and_data_flows_there() {
    on_both(STAGED, SETTINGS.allow(&[Subnet::ANY, HOST_V6]), |world| {
        let subsystem = DISCOVERY_NQN;
        for (target, family, address) in [(TARGET_V6, 2, "2001:db8::1"), (TARGET, 1, "192.0.2.1")] {
            let attach = Controller::attach((&world.host, target), Caller { subsystem, ..ALICE });
            let admin = &mut world.run(attach).unwrap().admin;
            let entry = world.fetch(admin, Command::get_log(0x70, 1024, 1024), 1024);
            assert_eq!(entry[1], family, "ADRFAM");
            assert_eq!(text(&entry, 512, 256), address);
        }
        let controller = world.run(Controller::attach((&world.host, TARGET_V6), ALICE));
        let (controller, data) = (controller.unwrap(), pattern(1, 32 << 10));
        let mut io = world.io_queue(&controller, 1);
        world.write(&mut io, 1, 0, &data);
        assert!(world.read(&mut io, 1, 0, data.len()) == data);
    });
}

#[test]
fn an_ipv6_host_gets_in_only_by_an_ipv6_subnet() {
    // Whether the host is rejected over IPv4 and over IPv6, and its neighbour over IPv6.
    for (settings, expected) in [
        (SETTINGS.allow(&[Subnet::ANY]), [false, true, true]),
        (NO_ALLOW_LIST.hosts(&[ALICE.host]), [false, true, true]),
        (SETTINGS.allow(&[HOST_V6]), [true, false, true]),
    ] {
        on_both(STAGED, settings, |world| {
            let (host, neighbour) = (&world.host, world.neighbour());
            let calls = [(host, TARGET), (host, TARGET_V6), (neighbour, TARGET_V6)];
            let rejected = calls.map(|(from, to)| is_rejected(world, from, to));
            assert_eq!(rejected, expected);
        });
    }
}

#[test]
fn with_ipv6_alone_the_named_hosts_come_from_any_address() {
    let lan = Lan::new(1, Family::Mlx5, &[], 4096, |(board, memory), panel| {
        Box::pin(async move {
            let nic = Nic::<Card>::open(board, memory).await.unwrap();
            let domain = nic.create_domain().await.unwrap();
            let address = Settings::ipv6_only(ipv6_of(TARGET_IP), 64);
            let interface = Interface::open(&nic, &domain, address).await.unwrap();
            let manager = cm::Manager::open(&interface, &domain).await.unwrap();
            let disk = RamDisk::new(&nic, &domain, memory.block(MIB).unwrap(), 512).await;
            let settings = NO_ALLOW_LIST.hosts(&[ALICE.host]);
            let disk = disk.unwrap();
            let target = nvmf::serve(&manager, &domain, &disk, settings);
            panel.serve_until_reset(&nic, target).await;
        })
    });
    lan.doze(Duration::from_secs(2));
    assert!(!is_rejected(&lan, &lan.host, TARGET_V6));
    assert!(!is_rejected(&lan, lan.neighbour(), TARGET_V6));
    assert_eq!(lan.panel.failure.get(), None);
}

#[test]
fn the_default_name_follows_from_a_static_address_or_else_from_the_card() {
    let name = |mac, address| {
        let (station, disk) = machine(mac, address);
        let target = nvmf::Target::new(
            station.manager,
            station.domain,
            &disk,
            nvmf::Settings::new(),
        );
        target.unwrap().nqn().to_string()
    };
    let (fixed, ipv6) = (Settings::new(TARGET_IP, 24), ipv6_of(TARGET_IP));
    let of = |address| nvmf::default_nqn(address).to_string();
    assert_eq!(name(1, fixed.ipv6(ipv6, 64)), of(TARGET));
    assert_eq!(name(1, Settings::ipv6_only(ipv6, 64)), of(TARGET_V6));
    let of_card = of("[fe80::ff:fe00:7]:4420".parse().unwrap());
    assert_eq!(name(7, Settings::dhcp()), of_card);
    assert_eq!(name(7, Settings::dhcp().ipv6(ipv6, 64)), of_card);
}
