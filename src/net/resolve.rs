//! Finding a peer's next hop, and telling the link's hosts where we are.

use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use core::time::Duration;

use super::Interface;
use super::addresses::Network;
use crate::task::until;
use crate::{Driver, Error, Mac, Route};

pub(super) const RESOLVE_TIMEOUT: Duration = Duration::from_secs(5);

/// What a search for this peer's next hop waits for.
pub(super) fn awaited_answer(peer: IpAddr) -> &'static str {
    match peer.to_canonical() {
        IpAddr::V4(_) => "an ARP reply",
        IpAddr::V6(_) => "a neighbour advertisement",
    }
}

impl<D: Driver> Interface<'_, D> {
    /// The way to a peer, by ARP or neighbour discovery for it or for the gateway. It polls while it
    /// waits, for up to 5 s.
    #[doc(alias("rdma_resolve_addr", "rdma_resolve_route"))]
    pub async fn resolve(&self, peer: impl Into<IpAddr>) -> Result<Route, Error> {
        let peer = peer.into();
        until(self.nic().platform(), |after| {
            let waiting_for = awaited_answer(peer);
            let route = self.poll().and_then(|()| self.look_up(peer)).transpose();
            route
                .or((after >= RESOLVE_TIMEOUT)
                    .then_some(Err(Error::Timeout { waiting_for, after })))
        })
        .await
    }

    /// The way to a peer if it is known. It asks if it is not, or was learnt long ago.
    pub(crate) fn look_up(&self, peer: impl Into<IpAddr>) -> Result<Option<Route>, Error> {
        let peer = peer.into().to_canonical();
        let network = self.network_for(peer)?;
        let source = self.sources.of(network.own()).ok_or(Error::Busy(
            "the card lacks the leased address until `wait_for_address` has ended",
        ))?;
        let next_hop = self.find_next_hop(&network, peer)?;
        next_hop.map(|mac| source.route(peer, mac)).transpose()
    }

    /// The address that routes to `peer` start from.
    pub(crate) fn own_address_for(&self, peer: IpAddr) -> Option<IpAddr> {
        let own = self.addresses().facing(peer.to_canonical())?.own();
        self.sources.of(own).map(|_| own)
    }

    /// Where frames for a neighbour, or for a peer behind the gateway, were last said to go.
    pub(crate) fn known_next_hop(&self, peer: impl Into<IpAddr>) -> Option<Mac> {
        self.neighbours.borrow().known(self.next_hop(peer.into())?)
    }

    /// A message to the peer went unheard, so its next hop may have moved without a word.
    pub(crate) fn refresh_next_hop(&self, peer: impl Into<IpAddr>) {
        if let Some(next_hop) = self.next_hop(peer.into()) {
            let mut neighbours = self.neighbours.borrow_mut();
            neighbours.mark_stale(next_hop, self.now());
        }
    }

    fn next_hop(&self, peer: IpAddr) -> Option<IpAddr> {
        let peer = peer.to_canonical();
        self.addresses().facing(peer)?.next_hop(peer).ok()
    }

    pub(super) fn network_for(&self, peer: IpAddr) -> Result<Network, Error> {
        self.addresses().facing(peer).ok_or(match peer {
            IpAddr::V4(_) if self.uses_dhcp() => Error::Busy("the interface has no DHCP lease"),
            IpAddr::V4(_) => Error::Unsupported("the interface has no IPv4 address"),
            IpAddr::V6(_) => Error::Unsupported("the interface has no IPv6 address"),
        })
    }

    /// The MAC address that frames for `peer` go to, as [`Self::look_up`] finds it.
    pub(super) fn find_next_hop(
        &self,
        network: &Network,
        peer: IpAddr,
    ) -> Result<Option<Mac>, Error> {
        let next_hop = network.next_hop(peer)?;
        if next_hop == network.own() {
            return Ok(Some(self.writer.mac));
        }
        let (mac, should_ask) = self.neighbours.borrow_mut().look_up(next_hop, self.now());
        if should_ask {
            // A link-local gateway is asked from the link-local address.
            self.ask(self.network_for(next_hop)?.own(), next_hop);
        }
        Ok(mac)
    }

    fn ask(&self, asker: IpAddr, target: IpAddr) {
        match (asker, target) {
            (IpAddr::V4(asker), IpAddr::V4(target)) => {
                self.send(|frame| self.writer.arp_request(frame, asker, target));
            }
            (IpAddr::V6(asker), IpAddr::V6(target)) => {
                self.send(|frame| self.writer.solicitation(frame, asker, target));
            }
            _ => debug_assert!(false, "a next hop is of its network's family"),
        }
    }

    /// Tells the link's hosts where the addresses are, and asks whether another has one of them too.
    /// A DHCP client that has had no offer asks again at once. Do so when the link comes up.
    pub fn announce(&self) {
        if let Some(client) = &self.dhcp {
            client.borrow_mut().hurry();
        }
        if let Some(ip) = self.ipv4() {
            self.announce_ipv4(ip);
        }
        self.join_groups();
        for ip in self.ipv6_addresses() {
            self.send(|frame| self.writer.solicitation(frame, Ipv6Addr::UNSPECIFIED, ip));
            self.send(|frame| self.writer.advertisement(frame, ip, None));
        }
    }

    pub(super) fn announce_ipv4(&self, ip: Ipv4Addr) {
        self.probe(ip);
        self.send(|frame| self.writer.arp_request(frame, ip, ip));
    }

    /// Linux answers for its own address only if the asker gives none, as RFC 5227's probe does.
    pub(super) fn probe(&self, ip: Ipv4Addr) {
        self.send(|frame| self.writer.arp_request(frame, Ipv4Addr::UNSPECIFIED, ip));
    }
}
