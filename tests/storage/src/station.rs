//! A machine that connects to a target.

use std::net::{Ipv4Addr, Ipv6Addr};

use bluebell::{Domain, MIB, Nic, block_on, cm, net};
use bluebell_sim::{Board, Profile, Sim};

use crate::Card;

/// The IPv6 address of the machine that has this IPv4 one.
pub const fn ipv6_of(ip: Ipv4Addr) -> Ipv6Addr {
    Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, ip.octets()[3] as u16)
}

pub const fn dual_stack(ip: Ipv4Addr) -> net::Settings {
    net::Settings::new(ip, 24).ipv6(ipv6_of(ip), 64)
}

pub struct Station {
    pub sim: Sim,
    pub manager: &'static cm::Manager<'static, Card>,
    pub domain: &'static Domain,
}

impl Station {
    pub fn new(ip: Ipv4Addr) -> Self {
        let card = power_on("connectx5", "init_pages", &[], ip.octets()[3]);
        Self::on(card, dual_stack(ip))
    }

    pub fn on((sim, board): (Sim, Board), address: net::Settings) -> Self {
        let memory = bluebell_sim::memory(64 * MIB).unwrap();
        let nic = keep(block_on(Nic::<Card>::open(board, memory)).unwrap());
        let domain = keep(block_on(nic.create_domain()).unwrap());
        let interface = keep(block_on(net::Interface::open(nic, domain, address)).unwrap());
        let manager = keep(block_on(cm::Manager::open(interface, domain)).unwrap());
        Self {
            sim,
            manager,
            domain,
        }
    }
}

pub fn power_on(
    device: &str,
    firmware_pages: &str,
    limits: &[(&str, &str)],
    host: u8,
) -> (Sim, Board) {
    let mut profile = Profile::load(device).unwrap();
    // Fewer pages than a real card's keep the tests quick.
    profile.set(firmware_pages, "100").unwrap();
    if firmware_pages == "init_pages" {
        profile.set("later_pages", "100").unwrap();
    }
    for (key, value) in limits {
        profile.set(key, value).unwrap();
    }
    let (sim, board) = Sim::new(&profile).unwrap();
    sim.card().set_mac([2, 0, 0, 0, 0, host]);
    sim.card().set_weak_ordering(true);
    (sim, board)
}

fn keep<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}
