//! QP1, and the carrying of messages between it and the table.

use core::cell::{RefCell, RefMut};
use core::fmt;
use core::net::IpAddr;

use super::datagram;
use super::receive::Arrival;
use super::table::{ConnectionTable, LocalPort, Outgoing, SendOutcome};
use super::wire::{MAD_BYTES, Message};
use crate::locals::Finally;
use crate::net::Interface;
use crate::net::message_queue::{MessageQueue, Outbox};
use crate::platform::Platform;
use crate::sizing::{self, Family, Limits, Management, Refusal, Request, Transport, footprint};
use crate::task::until;
use crate::verbs::Discard;
use crate::verbs::types::Qp1;
use crate::{Destination, Domain, Driver, Error, Mtu, Nic, PairNumber, QKey, Ud, Work};

const REQUEST: Request = Request::management().exact();
/// For the pair that sends RoCE v2 in QP1's name on a ConnectX-3 Pro.
const SECOND_SENDER: Request = REQUEST.depth(32).recv_depth(0);

/// Any datagram fits, since a longer one than its buffer would let any host stop the queue.
const DATAGRAM: usize = Ud::HEADER_BYTES + Mtu::Bytes4096.bytes() as usize;
const QP1: PairNumber = PairNumber::new(1);

/// One for each receive, and enough for most of the sends. An answer takes the buffer of an earlier
/// message, and any other send that finds none goes at the next poll.
const fn buffer_count(request: Request, receives: u32) -> u32 {
    receives.saturating_add(request.depth - request.depth / 4)
}

/// The static memory, in bytes, that [`Manager::open`] takes, or why such a card cannot have one.
/// On mlx4 it takes a little less with RoCE v1.
pub const fn static_memory(limits: Limits) -> Result<u64, Refusal> {
    let second = match (
        limits.family(),
        sizing::attempt(limits, Transport::Management, SECOND_SENDER, None),
    ) {
        (Family::Mlx4, Ok(grant)) => {
            sizing::static_memory(limits, &grant) - sizing::card_memory(limits)
        }
        _ => 0,
    };
    match (
        sizing::attempt(limits, Transport::Management, REQUEST, None),
        sizing::management(limits, false, REQUEST),
    ) {
        (Ok(grant), Ok(Management { cq, final_cq, .. })) => {
            let resized = if final_cq.ring_bytes > cq.ring_bytes {
                final_cq.ring_bytes
            } else {
                0
            };
            let buffers = buffer_count(REQUEST, grant.recv.usable_depth);
            let link = footprint::link_and_pool(limits, &grant, buffers, DATAGRAM);
            Ok(link + second + resized as u64 + ConnectionTable::BYTES as u64)
        }
        (Err(refusal), _) | (_, Err(refusal)) => Err(refusal),
    }
}

/// The connection manager of one interface.
///
/// Dropping it leaves its memory taken until the card is closed: use [`Self::close`].
#[doc(alias("rdma_event_channel", "rdma_cm"))]
pub struct Manager<'a, D: Driver> {
    pub(crate) interface: &'a Interface<'a, D>,
    sizing: Management,
    datagrams: RefCell<MessageQueue<D, Qp1, DATAGRAM>>,
    table: RefCell<ConnectionTable>,
}

impl<'a, D: Driver> Manager<'a, D> {
    /// Creates QP1 and its CQ, for 128 messages on their way out and 512 on their way in. A
    /// ConnectX-3 Pro sends RoCE v2 from a second pair, which holds 32 or more.
    ///
    /// If the future is dropped midway, what it had taken is given back, as by a call of the [`Nic`].
    #[doc(alias = "rdma_create_event_channel")]
    pub fn open(
        interface: &'a Interface<'a, D>,
        domain: &Domain,
    ) -> impl Future<Output = Result<Self, Error>> {
        Self::open_for(interface, domain, REQUEST)
    }

    /// Like [`Self::open`], with the depths of `request`, which is never halved. Each receive that is
    /// granted takes a buffer of 4 KiB.
    pub async fn open_for(
        interface: &'a Interface<'a, D>,
        domain: &Domain,
        request: Request,
    ) -> Result<Self, Error> {
        Error::check_range("QP1's receive depth", request.recv_depth, 1, u32::MAX)?;
        let (nic, source) = (interface.nic(), interface.source());
        let receives = sizing::recv_ring(nic.limits(), request)?.usable_depth;
        let pool = nic
            .memory()
            .buffers(buffer_count(request, receives) as usize)?;
        let own = LocalPort {
            // The port's EUI-64, which is the node GUID that Linux gives a RoCE device.
            guid: source.mac().link_local().to_bits() as u64,
            mtu: interface.mtu(),
        };
        let table = RefCell::new(ConnectionTable::new(own, nic.memory())?);
        if interface.has_manager.replace(true) {
            return Err(Error::Busy(
                "the interface has a connection manager already",
            ));
        }
        let mut is_created = Finally::new(false, |is| interface.has_manager.set(*is));
        let (link, sizing) = nic.create_management(domain, source, request).await?;
        *is_created = true;
        is_created.run();
        let manager = nic.guard(Self {
            interface,
            sizing,
            datagrams: RefCell::new(MessageQueue::new(link, pool, receives)),
            table,
        });
        let second = nic
            .create_second_sender(domain, source, SECOND_SENDER)
            .await;
        let started = second.and_then(|second| {
            if let Some(link) = second {
                manager.datagrams.borrow_mut().send_through(link);
            }
            manager.poll()
        });
        match started {
            Ok(()) => Ok(manager.keep()),
            Err(error) => manager.keep().close().await.and(Err(error)),
        }
    }

    /// Destroys QP1. A disconnection that is still unanswered is sent no more.
    #[doc(alias = "rdma_destroy_event_channel")]
    pub fn close(self) -> impl Future<Output = Result<(), Error>> {
        // What handles have just left to be said still goes out, if the queue works.
        let _ = self.poll();
        self.interface.has_manager.set(false);
        let nic = self.nic();
        let mut links = nic.guard(self.datagrams.into_inner().into_links());
        async move { links.destroy(nic).await }
    }

    /// Whether a peer has yet to answer a disconnection. To have every peer told, drop the sessions
    /// and [poll](Self::poll) until this is false, or for as long as you can wait.
    pub fn is_disconnecting(&self) -> bool {
        self.table().is_disconnecting()
    }

    /// How QP1 and its CQ were sized.
    pub fn sizing(&self) -> Management {
        self.sizing
    }

    /// The card.
    pub fn nic(&self) -> &'a Nic<D> {
        self.interface.nic()
    }

    /// While this stays the same, so does the state of every session.
    #[cfg(any(feature = "nvmf", feature = "srp"))]
    pub(crate) fn state_changes(&self) -> u32 {
        self.table().changes
    }

    /// Polls the interface, answers the messages that have come, and sends again those that are
    /// unanswered. It never waits. After an error, close the manager.
    #[doc(alias = "rdma_get_cm_event")]
    pub fn poll(&self) -> Result<(), Error> {
        self.interface.poll()?;
        let (now, mut table) = (self.interface.now(), self.table());
        let mut datagrams = self.datagrams.borrow_mut();
        datagrams.poll(|outbox, datagram, len| {
            if let Some(([source, target], message)) = self.parse_datagram(&datagram[..len]) {
                let arrival = Arrival {
                    message,
                    source,
                    target,
                    next_hop: self.interface.known_next_hop(source),
                    now,
                    entropy: self.nic().platform().entropy(),
                };
                if let Some(answer) = table.receive(&arrival) {
                    let mut mad = [0; MAD_BYTES];
                    answer.emit(&mut mad);
                    let outgoing = Outgoing {
                        peer: source,
                        only_via: None,
                        is_repeated: false,
                        mad: &mad,
                    };
                    // If it cannot go now, the peer will ask again.
                    self.send(outbox, outgoing);
                }
            }
            Some(datagram)
        })?;
        table.run(now, |outgoing| self.send(&mut datagrams.outbox(), outgoing));
        Ok(())
    }

    /// The source and the destination of a datagram to us, and its message.
    fn parse_datagram(&self, datagram: &[u8]) -> Option<([IpAddr; 2], Message)> {
        let (header, mad) = datagram.split_first_chunk()?;
        // An answer must come from the address that was called.
        let are_served = |&[source, target]: &[IpAddr; 2]| {
            self.interface.own_address_for(source) == Some(target)
        };
        let addresses = datagram::addresses(header, self.interface.source().version(), are_served)?;
        Some((addresses, Message::parse(mad.try_into().ok()?)?))
    }

    fn send(
        &self,
        outbox: &mut Outbox<'_, D, Qp1, DATAGRAM>,
        outgoing: Outgoing<'_>,
    ) -> SendOutcome {
        if outgoing.is_repeated {
            self.interface.refresh_next_hop(outgoing.peer);
        }
        let route = match self.interface.look_up(outgoing.peer) {
            Ok(Some(route)) => route,
            Ok(None) => return SendOutcome::Later,
            Err(_) => return SendOutcome::Done,
        };
        if outgoing.only_via.is_some_and(|mac| mac != route.next_hop) {
            return SendOutcome::Moved;
        }
        let Some(mut buffer) = outbox.buffer() else {
            return SendOutcome::Later;
        };
        buffer[..MAD_BYTES].copy_from_slice(outgoing.mad);
        let to = Destination::new(route, QP1, QKey::MANAGEMENT);
        match outbox.send(Work::datagram(buffer, MAD_BYTES, &to)) {
            true => SendOutcome::Done,
            false => SendOutcome::Later,
        }
    }

    pub(super) fn table(&self) -> RefMut<'_, ConnectionTable> {
        self.table.borrow_mut()
    }

    /// Polls until `check` answers. Each state that it waits in has a deadline in the table.
    pub(super) async fn wait<T>(
        &self,
        mut check: impl FnMut(&mut ConnectionTable) -> Option<T>,
    ) -> Result<T, Error> {
        until(self.nic().platform(), |_| {
            self.poll().map(|()| check(&mut self.table())).transpose()
        })
        .await
    }
}

impl<D: Driver> Discard<D> for Manager<'_, D> {
    fn discard(self, _: &Nic<D>) {
        drop(self.close());
    }
}

impl<D: Driver> fmt::Debug for Manager<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Manager").field(self.interface).finish()
    }
}
