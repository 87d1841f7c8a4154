//! An open card that lasts from one input to the next, since bringing one up is slow.

use std::net::Ipv4Addr;

use bluebell::net::{Interface, Settings};
use bluebell::{ConnectX, Domain, Family, Link, MIB, Nic, PairType, Request, block_on};
use bluebell_sim::{Board, Profile, Sim};

pub(crate) type Card = ConnectX<Board>;

/// Of every board, so that a check depends on its inputs alone.
pub(crate) const SEED: u64 = 0;
/// The bytes in a buffer.
pub(crate) const N: usize = 1024;
pub(crate) const OWN_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub(crate) const PEER_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub(crate) const OWN_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub(crate) const PEER_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 2);
/// One of mlx5, one of mlx4, and one that has RoCE v1 alone.
pub(crate) const DEVICES: [&str; 3] = ["connectx5", "connectx3-pro", "connectx3"];

pub(crate) fn keep<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// The device, with fewer pages than a real card demands.
pub(crate) fn profile(device: &str) -> Profile {
    let mut profile = Profile::load(device).unwrap();
    let figures: &[&str] = match Family::of(profile.pci_id().device) {
        Some(Family::Mlx4) => &["fw_pages"],
        _ if device.starts_with("bluefield") => &["init_pages", "later_pages", "host_pages"],
        _ => &["init_pages", "later_pages"],
    };
    for figure in figures {
        profile.set(figure, "8").unwrap();
    }
    profile
}

pub(crate) struct Host {
    pub(crate) nic: Nic<Card>,
    pub(crate) domain: Domain,
    pub(crate) sim: Sim,
}

impl Host {
    pub(crate) fn new(device: &str) -> &'static Self {
        let (sim, board) = Sim::new(&profile(device)).unwrap();
        sim.card().set_mac(OWN_MAC);
        let memory = bluebell_sim::memory(24 * MIB).unwrap();
        let nic = block_on(Nic::open(board.with_seed(SEED), memory)).unwrap();
        let domain = block_on(nic.create_domain()).unwrap();
        keep(Self { nic, domain, sim })
    }

    pub(crate) fn interface(
        &'static self,
        settings: Settings,
    ) -> &'static Interface<'static, Card> {
        keep(block_on(Interface::open(&self.nic, &self.domain, settings)).unwrap())
    }

    pub(crate) fn link<T: PairType>(&self, kind: T) -> Link<Card, T, N> {
        let request = Request::new().depth(8).recv_depth(8);
        let created = self.nic.create_link(kind, &self.domain, request);
        block_on(created).unwrap().0
    }

    /// The frames sent since the last call. No peer may lead the driver into a mistake.
    pub(crate) fn sent(&self) -> Vec<Vec<u8>> {
        let mut card = self.sim.card();
        assert!(card.violations().is_empty(), "{:?}", card.violations());
        card.take_outgoing()
    }
}
