//! The way from one of our addresses to a peer.

use core::net::IpAddr;

use heapless::Vec;

use super::{Address, Error, Gid, Mac, PairNumber, QKey, RoceVersion};
use crate::dma::Epoch;
use crate::ip;

/// The most multicast addresses that a raw pair receives.
pub(crate) const MOST_GROUPS: usize = 4;

/// An address that the card has been given, by [`Nic::add_address`](crate::Nic::add_address).
#[doc(alias("ibv_gid_entry", "sgid_index"))]
#[derive(Debug)]
pub struct Source {
    pub(crate) epoch: Epoch,
    pub(crate) index: u8,
    /// Tells it from the other addresses that have had that index.
    pub(crate) generation: u32,
    pub(crate) address: Address,
    pub(crate) mac: Mac,
}

impl Source {
    /// The address, as a peer names it.
    pub const fn gid(&self) -> Gid {
        self.address.gid
    }

    /// The port's Ethernet address. Frames to it loop back inside the card.
    pub const fn mac(&self) -> Mac {
        self.mac
    }

    /// The version of RoCE that it speaks.
    pub fn version(&self) -> RoceVersion {
        if self.address.is_v1() {
            RoceVersion::V1
        } else {
            RoceVersion::V2
        }
    }

    /// The multicast addresses that a host with this address must hear: broadcast, all IPv6 nodes,
    /// and where neighbours ask for the port's link-local address and for this one.
    pub(crate) fn groups(&self) -> Vec<Mac, MOST_GROUPS> {
        let solicited = |address| Mac::of_group(ip::solicited_node(address));
        let mut groups = Vec::from_array([
            Mac::BROADCAST,
            Mac::of_group(ip::ALL_NODES),
            solicited(self.mac.link_local()),
        ]);
        if let IpAddr::V6(address) = self.gid().ip()
            && !groups.contains(&solicited(address))
        {
            groups.extend([solicited(address)]);
        }
        groups
    }

    /// The way from here to `peer`, whose frames go to `next_hop`: the peer itself, or a router.
    #[doc(alias = "ibv_create_ah")]
    pub fn route(&self, peer: impl Into<Gid>, next_hop: Mac) -> Result<Route, Error> {
        let peer = peer.into();
        if peer.ip().is_ipv4() != self.gid().ip().is_ipv4() {
            return Err(Error::Invalid(
                "a route cannot join an IPv4 address and an IPv6 one",
            ));
        }
        Ok(Route {
            epoch: self.epoch,
            source_index: self.index,
            generation: self.generation,
            source_mac: self.mac,
            local: self.address,
            peer,
            next_hop,
        })
    }
}

/// The way from a local address to a peer. It is refused once the address has been removed, or its
/// card closed.
#[doc(alias("ibv_ah", "ibv_ah_attr"))]
#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub(crate) epoch: Epoch,
    pub(crate) source_index: u8,
    pub(crate) generation: u32,
    pub(crate) source_mac: Mac,
    pub(crate) local: Address,
    pub(crate) peer: Gid,
    pub(crate) next_hop: Mac,
}

impl Route {
    /// The UDP source port of a flow. Both ends work out the same one, and switches spread flows
    /// over their links by it.
    pub(crate) fn udp_source_port(local: PairNumber, remote: PairNumber) -> u16 {
        const DYNAMIC_PORTS: u16 = 0xc000;
        let product = u64::from(local.get()) * u64::from(remote.get());
        DYNAMIC_PORTS | (product ^ product >> 14 ^ product >> 28 ^ product >> 42) as u16
    }
}

/// Where a datagram goes.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    pub(crate) route: Route,
    pub(crate) pair: PairNumber,
    pub(crate) qkey: QKey,
}

impl Destination {
    /// The UD pair with this number and key, at the end of `route`.
    pub const fn new(route: Route, pair: PairNumber, qkey: QKey) -> Self {
        Self { route, pair, qkey }
    }
}
