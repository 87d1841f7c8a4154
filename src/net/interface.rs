//! A port with its addresses, and the raw queue that answers for them.

use core::cell::{Cell, RefCell};
use core::mem;
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use core::time::Duration;

use super::addresses::{Addresses, Network};
use super::groups::Membership;
use super::holdings::Holdings;
use super::inbox::{Inboxes, MOST_SOCKETS};
use super::message_queue::MessageQueue;
use super::neighbours::Neighbours;
use super::sources::Sources;
use super::wire::FrameWriter;
use super::{Settings, dhcp, socket};
use crate::platform::Platform;
use crate::sizing::{self, Limits, Refusal, Request, Transport, footprint};
use crate::verbs::types::Ethernet;
use crate::{Buffer, Domain, Driver, Error, Mtu, Nic, Pool, Source, Work};

/// Any frame that the port lets in fits, since a longer one would stop the queue.
pub(super) const FRAME: usize = Settings::MOST_MTU as usize + 64;
/// The interface has room for 32 of its own, whatever the sockets send.
const SENDS: u32 = 32 + (MOST_SOCKETS * socket::SENDS) as u32;
/// On mlx5 the receive ring must fill a page, though far fewer receives are posted.
pub(super) const REQUEST: Request = Request::new().depth(SENDS).recv_depth(256).exact();
const RECEIVES: u32 = 46;
const BUFFERS: u32 = RECEIVES + 16;

/// The static memory, in bytes, that an [`Interface`] takes, or why such a card cannot have one.
/// Each socket takes [`SOCKET_MEMORY`](super::SOCKET_MEMORY) more.
pub const fn static_memory(limits: Limits) -> Result<u64, Refusal> {
    match sizing::attempt(limits, Transport::Ethernet, REQUEST, None) {
        Ok(grant) => {
            Ok(footprint::link_and_pool(limits, &grant, BUFFERS, FRAME) + Neighbours::MEMORY)
        }
        Err(refusal) => Err(refusal),
    }
}

/// An IPv4 address on a port, an IPv6 address, or both. While it is polled it answers ARP, neighbour
/// solicitations and ping, and keeps its DHCP lease. It finds peers, and has UDP sockets.
///
/// It belongs to one core, and a port has at most one. Dropping it leaves its memory taken until the
/// card is closed: use [`Self::close`].
pub struct Interface<'a, D: Driver> {
    nic: &'a Nic<D>,
    pub(super) settings: Settings,
    pub(super) sources: Sources,
    pub(super) writer: FrameWriter,
    pub(super) frames: RefCell<MessageQueue<D, Ethernet, FRAME>>,
    pub(super) neighbours: RefCell<Neighbours>,
    pub(super) membership: RefCell<Membership>,
    pub(super) inboxes: RefCell<Inboxes>,
    pub(super) dhcp: Option<RefCell<dhcp::Client>>,
    /// No conflict over an address is reported before this.
    pub(super) next_conflict: Cell<Duration>,
    /// The port has one QP1.
    pub(crate) has_manager: Cell<bool>,
}

impl<'a, D: Driver> Interface<'a, D> {
    /// Sets the port up, gives the card the static addresses, and announces them. The link may be down.
    /// With DHCP, call [`Self::wait_for_address`] next.
    ///
    /// If the future is dropped midway, what it had taken is given back, as by a call of the [`Nic`].
    pub async fn open(nic: &'a Nic<D>, domain: &Domain, settings: Settings) -> Result<Self, Error> {
        settings.check()?;
        let pool = nic.memory().buffers(BUFFERS as usize)?;
        let neighbours = Neighbours::new(nic.memory())?;
        let mut holdings = nic.guard(Holdings::none());
        let taken = holdings.take(nic, domain, &settings).await;
        match taken {
            Ok(mtu) => Self::start(nic, settings.mtu(mtu), &mut holdings, pool, neighbours),
            Err(error) => holdings.give_back(nic).await.and(Err(error)),
        }
    }

    /// Empties `holdings`. It is never inlined, so that its copies of the interface are not on the stack
    /// while the card is given commands.
    #[inline(never)]
    fn start(
        nic: &'a Nic<D>,
        settings: Settings,
        holdings: &mut Holdings<D>,
        pool: Pool<Buffer<FRAME>>,
        neighbours: Neighbours,
    ) -> Result<Self, Error> {
        let Holdings { sources, link, .. } = mem::replace(holdings, Holdings::none());
        let link = link.expect("it was taken without an error");
        let (mac, marks) = (sources.first().mac(), settings.marks);
        let client = || RefCell::new(dhcp::Client::new(mac, settings.wanted));
        let interface = Self {
            nic,
            settings,
            sources,
            writer: FrameWriter { mac, marks },
            frames: RefCell::new(MessageQueue::new(link, pool, RECEIVES)),
            neighbours: RefCell::new(neighbours),
            membership: RefCell::default(),
            inboxes: RefCell::default(),
            dhcp: settings.uses_dhcp.then(client),
            next_conflict: Cell::default(),
            has_manager: Cell::new(false),
        };
        if let Err(error) = interface.receive() {
            *holdings = interface.into_holdings();
            return Err(error);
        }
        interface.announce();
        Ok(interface)
    }

    fn into_holdings(self) -> Holdings<D> {
        Holdings {
            sources: self.sources,
            link: Some(self.frames.into_inner().into_link()),
            port: Some(self.settings.marks.port),
        }
    }

    /// Takes the addresses and the queue off the card. The port keeps its MTU and flow control, and a
    /// DHCP server keeps the lease for us. If the card refuses, they stay taken until it is closed.
    pub fn close(self) -> impl Future<Output = Result<(), Error>> {
        let nic = self.nic;
        let mut holdings = nic.guard(self.into_holdings());
        async move { holdings.give_back(nic).await }
    }

    /// The card's handle on the IPv4 address, or failing that on the IPv6 one. An interface that has
    /// neither, since it is waiting for a lease, gives the port's link-local GID.
    pub fn source(&self) -> &Source {
        self.sources.first()
    }

    /// The IPv4 address. With DHCP there is one only while there is a lease.
    pub fn ipv4(&self) -> Option<Ipv4Addr> {
        match self.addresses().ipv4?.own() {
            IpAddr::V4(ip) => Some(ip),
            IpAddr::V6(_) => None,
        }
    }

    /// The IPv6 address of the settings.
    pub fn ipv6(&self) -> Option<Ipv6Addr> {
        self.settings.ipv6.map(|(ip, _)| ip)
    }

    /// The address in `fe80::/64` that an interface with IPv6 makes from its MAC address.
    pub fn link_local(&self) -> Option<Ipv6Addr> {
        self.settings.ipv6.map(|_| self.writer.mac.link_local())
    }

    pub(super) fn ipv6_addresses(&self) -> impl Iterator<Item = Ipv6Addr> {
        self.link_local().into_iter().chain(self.ipv6())
    }

    pub(super) fn addresses(&self) -> Addresses {
        let (settings, mac) = (&self.settings, self.writer.mac);
        Addresses {
            ipv4: (settings.static_ipv4()).or_else(|| Some(self.lease()?.network())),
            ipv6: settings.static_ipv6(),
            link_local: settings.ipv6.map(|_| Network::link_local(mac)),
        }
    }

    /// Asks the card whether the link is up. Changes arrive as [`Event::Link`](crate::Event::Link).
    pub async fn is_up(&self) -> Result<bool, Error> {
        Ok(self.nic.port(self.settings.marks.port).await?.is_up)
    }

    /// Waits as [`Nic::wait_for_link`] does, and then announces the addresses.
    pub async fn wait_for_link(&self, patience: Duration) -> Result<(), Error> {
        let port = self.settings.marks.port;
        self.nic.wait_for_link(port, patience).await?;
        self.announce();
        Ok(())
    }

    /// Answers the frames that have come, queues datagrams for their sockets, and keeps the DHCP
    /// lease. It never waits. After an error, such as [`Error::AddressLost`], close the interface.
    pub fn poll(&self) -> Result<(), Error> {
        self.receive()?;
        self.send_due_report();
        self.keep_lease()
    }

    /// Sends the frame that `write` makes. If there is no room it is lost, as on the wire.
    pub(super) fn send(&self, write: impl FnOnce(&mut [u8]) -> usize) {
        let mut frames = self.frames.borrow_mut();
        let mut outbox = frames.outbox();
        if let Some(mut frame) = outbox.buffer() {
            let len = write(&mut frame[..]);
            outbox.send(Work::frame(frame, len));
        }
    }

    pub(crate) fn nic(&self) -> &'a Nic<D> {
        self.nic
    }

    pub(crate) fn uses_dhcp(&self) -> bool {
        self.dhcp.is_some()
    }

    /// The largest RDMA payload that the link carries, over either family.
    pub(crate) fn mtu(&self) -> Mtu {
        Mtu::on_link(self.settings.mtu)
    }

    pub(crate) fn now(&self) -> Duration {
        self.nic.platform().now()
    }
}

impl<D: Driver> core::fmt::Debug for Interface<'_, D> {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        f.debug_tuple("Interface").field(&self.settings).finish()
    }
}
