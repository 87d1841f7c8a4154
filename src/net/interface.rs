//! A port with an address, and the raw queue that answers for it.

use core::cell::{Cell, RefCell};
use core::net::{IpAddr, Ipv4Addr};
use core::time::Duration;

use super::Settings;
use super::neighbours::Neighbours;
use super::wire::{self, FrameWriter, Host, Packet};
use crate::counters::Incident;
use crate::log::log;
use crate::net::message_queue::MessageQueue;
use crate::platform::Platform;
use crate::sizing::{self, Limits, Refusal, Request, Transport, footprint};
use crate::task::until;
use crate::verbs::types::Ethernet;
use crate::{Domain, Driver, Error, Mac, Mtu, Nic, Route, Source, Work};

/// Any frame that the port lets in fits, since a longer one would stop the queue.
const FRAME: usize = Settings::MOST_MTU as usize + 64;
/// On mlx5 the receive ring must fill a page, though far fewer receives are posted.
const REQUEST: Request = Request::new().depth(32).recv_depth(256).exact();
const RECEIVES: u32 = 48;
const BUFFERS: u32 = RECEIVES + 16;
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(5);
const REPORT_CONFLICT_EVERY: Duration = Duration::from_secs(60);

/// The static memory, in bytes, that an [`Interface`] takes, or why such a card cannot have one.
pub const fn static_memory(limits: Limits) -> Result<u64, Refusal> {
    match sizing::attempt(limits, Transport::Ethernet, REQUEST, None) {
        Ok(grant) => Ok(footprint::link_and_pool(limits, &grant, BUFFERS, FRAME)),
        Err(refusal) => Err(refusal),
    }
}

/// An IPv4 address on a port. It answers ARP and ICMP echo while it is polled, and finds peers.
///
/// It belongs to one core, and a port has at most one. Dropping it leaves its memory taken until the
/// card is closed: use [`Self::close`].
pub struct Interface<'a, D: Driver> {
    nic: &'a Nic<D>,
    settings: Settings,
    source: Source,
    writer: FrameWriter,
    frames: RefCell<MessageQueue<D, Ethernet, FRAME>>,
    neighbours: RefCell<Neighbours>,
    /// No conflict over the address is reported before this.
    next_conflict: Cell<Duration>,
    /// The port has one QP1.
    pub(crate) has_manager: Cell<bool>,
}

impl<'a, D: Driver> Interface<'a, D> {
    /// Sets the port up, gives the card the address, and announces it. The link may be down.
    ///
    /// If the future is dropped midway, the port can have no interface until the card is closed.
    pub async fn open(nic: &'a Nic<D>, domain: &Domain, settings: Settings) -> Result<Self, Error> {
        settings.check()?;
        let pool = nic.memory().buffers(BUFFERS as usize)?;
        let source = nic.add_address(settings.address).await?;
        let link = match nic.create_ethernet(domain, &source, REQUEST).await {
            Ok(link) => link,
            Err(error) => {
                return nic
                    .remove_address(source)
                    .await
                    .map_err(Error::from)
                    .and(Err(error));
            }
        };
        let mut interface = Self {
            nic,
            settings,
            writer: FrameWriter {
                own: Host {
                    mac: source.mac(),
                    ip: settings.ip,
                },
                address: settings.address,
            },
            source,
            frames: RefCell::new(MessageQueue::new(link, pool, RECEIVES)),
            neighbours: RefCell::default(),
            next_conflict: Cell::default(),
            has_manager: Cell::new(false),
        };
        match interface.start().await {
            Ok(()) => Ok(interface),
            Err(error) => interface.close().await.and(Err(error)),
        }
    }

    async fn start(&mut self) -> Result<(), Error> {
        let port = self.settings.address.port;
        self.settings.mtu = self.nic.ask_for_link_mtu(port, self.settings.mtu).await?;
        self.nic.hold_link_mtu(port, true)?;
        if let Some(flow) = self.settings.flow_control {
            self.nic.set_flow_control(port, flow).await?;
        }
        self.poll()?;
        self.announce();
        Ok(())
    }

    /// Takes the address and the queue off the card. The port keeps its MTU and flow control.
    /// If the card refuses, they stay taken until it is closed.
    pub async fn close(self) -> Result<(), Error> {
        self.frames.into_inner().close(self.nic).await?;
        self.nic.hold_link_mtu(self.settings.address.port, false)?;
        Ok(self.nic.remove_address(self.source).await?)
    }

    /// The card's handle on the address.
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// Asks the card whether the link is up. Changes arrive as [`Event::Link`](crate::Event::Link).
    pub async fn is_up(&self) -> Result<bool, Error> {
        Ok(self.nic.port(self.settings.address.port).await?.is_up)
    }

    /// Waits as [`Nic::wait_for_link`] does, and then announces the address.
    pub async fn wait_for_link(&self, patience: Duration) -> Result<(), Error> {
        let port = self.settings.address.port;
        self.nic.wait_for_link(port, patience).await?;
        self.announce();
        Ok(())
    }

    /// Tells the link's hosts where the address is, and asks whether another has it too. Do so when
    /// the link comes up.
    pub fn announce(&self) {
        // Linux answers for its own address only if the asker gives none, as RFC 5227's probe does.
        let ip = self.settings.ip;
        self.send_arp_request(ip, Ipv4Addr::UNSPECIFIED);
        self.send_arp_request(ip, ip);
    }

    /// Answers the frames that have come. It never waits. After an error, close the interface.
    pub fn poll(&self) -> Result<(), Error> {
        let (settings, writer) = (&self.settings, &self.writer);
        self.frames.borrow_mut().poll(|outbox, mut frame, len| {
            let reply = match wire::parse(&frame[..len], settings.address.vlan) {
                // Our own broadcasts may come back.
                Some(Packet::Arp { sender, .. }) if sender.mac == writer.own.mac => None,
                Some(Packet::Arp { sender, .. }) if sender.ip == settings.ip => {
                    self.report_conflict(sender.mac);
                    None
                }
                Some(Packet::Arp {
                    is_request,
                    sender,
                    target,
                }) => {
                    let is_for_us = target == settings.ip;
                    if settings.is_on_link(sender.ip) && settings.is_host(sender.ip) {
                        self.neighbours
                            .borrow_mut()
                            .learn(sender, is_for_us, self.now());
                    }
                    (is_request && is_for_us).then(|| writer.arp_reply(&mut frame[..], sender))
                }
                Some(Packet::Echo {
                    sender,
                    target,
                    traffic_class,
                    message,
                }) => {
                    let fits = message.len() + crate::ip::HEADER_BYTES <= settings.mtu as usize;
                    (target == settings.ip && settings.is_host(sender.ip) && fits)
                        .then(|| writer.echo_reply(&mut frame[..], sender, traffic_class, message))
                }
                None => None,
            };
            let Some(len) = reply else { return Some(frame) };
            outbox.send(Work::frame(frame, len));
            None
        })
    }

    fn report_conflict(&self, mac: Mac) {
        let now = self.now();
        if now >= self.next_conflict.get() {
            self.next_conflict.set(now + REPORT_CONFLICT_EVERY);
            self.source.epoch.tally().count(Incident::AddressConflict);
            log!(
                warn,
                "another host has our address {}: its MAC is {}",
                self.settings.ip,
                mac
            );
        }
    }

    /// The way to a peer, by ARP for it or for the gateway. It polls while it waits, for up to 5 s.
    #[doc(alias("rdma_resolve_addr", "rdma_resolve_route"))]
    pub async fn resolve(&self, peer: impl Into<IpAddr>) -> Result<Route, Error> {
        let peer = ipv4(peer.into())?;
        until(self.nic.platform(), |after| {
            let timeout = Error::Timeout {
                waiting_for: "an ARP reply",
                after,
            };
            let route = self.poll().and_then(|()| self.look_up(peer)).transpose();
            route.or((after >= RESOLVE_TIMEOUT).then_some(Err(timeout)))
        })
        .await
    }

    /// The way to a peer if it is known. It asks if it is not, or was learnt long ago.
    pub(crate) fn look_up(&self, peer: Ipv4Addr) -> Result<Option<Route>, Error> {
        let next_hop = self.settings.next_hop(peer)?;
        let (mac, should_ask) = match next_hop == self.settings.ip {
            true => (Some(self.source.mac()), false),
            false => self.neighbours.borrow_mut().look_up(next_hop, self.now()),
        };
        if should_ask {
            self.send_arp_request(next_hop, self.settings.ip);
        }
        mac.map(|mac| self.source.route(peer, mac)).transpose()
    }

    /// Where frames for a neighbour, or for a peer behind the gateway, were last said to go.
    pub(crate) fn known_next_hop(&self, peer: Ipv4Addr) -> Option<Mac> {
        let next_hop = self.settings.next_hop(peer).ok()?;
        self.neighbours.borrow().known(next_hop)
    }

    /// A message to the peer went unheard, so its next hop may have moved without a word.
    pub(crate) fn refresh_next_hop(&self, peer: Ipv4Addr) {
        if let Ok(next_hop) = self.settings.next_hop(peer) {
            self.neighbours
                .borrow_mut()
                .mark_stale(next_hop, self.now());
        }
    }

    fn send_arp_request(&self, ip: Ipv4Addr, asker: Ipv4Addr) {
        let mut frames = self.frames.borrow_mut();
        let mut outbox = frames.outbox();
        if let Some(mut frame) = outbox.buffer() {
            let mut writer = self.writer;
            writer.own.ip = asker;
            let len = writer.arp_request(&mut frame[..], ip);
            outbox.send(Work::frame(frame, len));
        }
    }

    pub(crate) fn nic(&self) -> &'a Nic<D> {
        self.nic
    }

    pub(crate) fn ip(&self) -> Ipv4Addr {
        self.settings.ip
    }

    /// The largest RDMA payload that the link carries.
    pub(crate) fn mtu(&self) -> Mtu {
        Mtu::on_link(self.settings.mtu)
    }

    pub(crate) fn now(&self) -> Duration {
        self.nic.platform().now()
    }
}

pub(crate) fn ipv4(ip: IpAddr) -> Result<Ipv4Addr, Error> {
    match ip.to_canonical() {
        IpAddr::V4(ip) => Ok(ip),
        IpAddr::V6(_) => Err(Error::Unsupported("an interface has only an IPv4 address")),
    }
}

impl<D: Driver> core::fmt::Debug for Interface<'_, D> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_tuple("Interface").field(&self.settings).finish()
    }
}
