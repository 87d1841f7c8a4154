//! The side that is connected to.

use core::fmt;
use core::net::{IpAddr, SocketAddr};

use super::offer::{Negotiated, padded};
use super::table::{CmState, MOST_LISTENERS};
use super::wire::{
    AnsweredMessage, ConnectRequest, MessageBody, QpParameters, REPLY_DATA, REQUEST_DATA, Reject,
};
use super::{Failure, Manager, Offer, Reason, Session};
use crate::{Driver, Error, Mtu, Pair, Rc};

/// A request has four bits for it, and a VLAN tag three.
const PRIORITY_BITS: u8 = 7;

/// A port that takes requests. Dropping it rejects those that wait, and leaves its sessions alone.
#[doc(alias = "rdma_cm_id")]
pub struct Listener<'a, D: Driver> {
    manager: &'a Manager<'a, D>,
    port: u16,
}

impl<D: Driver> Manager<'_, D> {
    /// Starts taking requests for `port`, over IPv4 and IPv6. There can be 16 listeners, and as many
    /// requests can wait as the manager has room for connections.
    #[doc(alias("rdma_listen", "rdma_bind_addr"))]
    pub fn listen(&self, port: u16) -> Result<Listener<'_, D>, Error> {
        Error::check_range("the port number", port, 1, u16::MAX)?;
        let listening = &mut self.table().listening;
        if listening.contains(&port) {
            return Err(Error::Busy("the port has a listener already"));
        }
        let full = Error::exhausted("the number of listeners", MOST_LISTENERS);
        listening.push(port).map_err(|_| full)?;
        Ok(Listener {
            manager: self,
            port,
        })
    }
}

impl<'a, D: Driver> Listener<'a, D> {
    /// The oldest request that the manager's polls have found. It never waits.
    #[doc(alias = "rdma_get_request")]
    pub fn incoming(&self) -> Option<Incoming<'a, D>> {
        let mut table = self.manager.table();
        let at = table
            .backlog
            .iter()
            .position(|&key| table[key].port == Some(self.port))?;
        let key = table.backlog.remove(at);
        let MessageBody::Request(request) = table.last_received(key)? else {
            return None;
        };
        let mtu = request.mtu?;
        Some(Incoming {
            session: Session::hold(self.manager, &mut table, key),
            request,
            mtu,
        })
    }
}

impl<D: Driver> Drop for Listener<'_, D> {
    fn drop(&mut self) {
        while self.incoming().is_some() {}
        self.manager
            .table()
            .listening
            .retain(|&port| port != self.port);
    }
}

/// A request to connect. It is good for about a minute, and dropping it rejects it.
#[doc(alias = "RDMA_CM_EVENT_CONNECT_REQUEST")]
pub struct Incoming<'a, D: Driver> {
    session: Session<'a, D>,
    request: ConnectRequest,
    mtu: Mtu,
}

impl<'a, D: Driver> Incoming<'a, D> {
    /// The source address of the request's packet, and the port that it gave. Nothing vouches for
    /// either.
    #[doc(alias = "rdma_get_peer_addr")]
    pub fn peer(&self) -> SocketAddr {
        self.session.peer()
    }

    /// Our address that the peer called.
    #[doc(alias = "rdma_get_local_addr")]
    pub fn local_ip(&self) -> IpAddr {
        self.request.gids[1].ip()
    }

    /// What the peer said, padded with zeros.
    pub fn private_data(&self) -> &[u8; REQUEST_DATA] {
        &self.request.private_data
    }

    /// The READs and atomics that the peer answers at once. With 0, post none.
    #[doc(alias = "responder_resources")]
    pub fn read_depth(&self) -> u8 {
        self.request.parameters.responder_resources
    }

    /// Refuses the request, with up to 148 bytes for the peer. With more, it is refused without them.
    #[doc(alias = "rdma_reject")]
    pub fn reject(self, private_data: &[u8]) -> Result<(), Error> {
        let Session { manager, key } = self.session;
        let (private_data, mut table) = (padded(private_data)?, manager.table());
        if table[key].state == CmState::RequestReceived {
            let reject = Reject {
                private_data,
                ..Reject::new(AnsweredMessage::Request, Reason::ConsumerReject)
            };
            table.reject(key, reject, manager.interface.now());
        }
        Ok(())
    }

    /// Connects a new or reset pair to the peer's, and replies. Post its receives first.
    ///
    /// The MTU and the retry count are the peer's, and so is the ACK timeout unless the offer
    /// [has one](Offer::ack_timeout). Neither end has more READs outstanding than the other answers.
    /// After a failure the pair needs a reset. Dropping the future rejects the request.
    #[doc(alias = "rdma_accept")]
    pub async fn accept<const N: usize>(
        self,
        pair: &mut Pair<D, Rc, N>,
        offer: Offer<'_>,
    ) -> Result<Session<'a, D>, Failure> {
        self.connect(pair, offer).await?.reply()
    }

    /// The first half of [`Self::accept`], after which the pair can move to another core before the
    /// peer sends anything.
    pub(crate) async fn connect<const N: usize>(
        self,
        pair: &mut Pair<D, Rc, N>,
        offer: Offer<'_>,
    ) -> Result<PendingReply<'a, D>, Failure> {
        let Self {
            session,
            request,
            mtu,
        } = self;
        let (manager, theirs) = (session.manager, request.parameters);
        let private_data = offer.check()?;
        let mut route = manager.interface.resolve(session.peer().ip()).await?;
        // The caller chose a class and a priority that its network does not drop.
        if route.local.priority == 0 {
            route.local.priority = request.priority & PRIORITY_BITS;
        }
        if route.local.traffic_class == 0 {
            route.local.traffic_class = request.traffic_class;
        }

        let (own, guid) = (pair.endpoint(), manager.table().own.guid);
        let ours = QpParameters {
            responder_resources: own.read_depth.min(theirs.initiator_depth),
            initiator_depth: own.read_depth.min(theirs.responder_resources),
            ..offer.parameters(guid, own)
        };
        let agreed = Negotiated {
            route,
            ours,
            theirs,
            mtu,
            retries: request.retries,
            ack_timeout: request.ack_timeout,
        };
        manager
            .nic()
            .connect(pair, offer.connection(own, &agreed))
            .await?;
        Ok(PendingReply {
            session,
            agreed,
            private_data,
        })
    }
}

/// A request whose pair is connected, and whose peer has yet to be told. Dropping it rejects it.
pub(crate) struct PendingReply<'a, D: Driver> {
    session: Session<'a, D>,
    agreed: Negotiated,
    private_data: [u8; REPLY_DATA],
}

impl<'a, D: Driver> PendingReply<'a, D> {
    /// Tells the peer that its request is accepted.
    #[expect(clippy::result_large_err, reason = "there is no heap to box it in")]
    pub(crate) fn reply(self) -> Result<Session<'a, D>, Failure> {
        let (session, agreed) = (self.session, self.agreed);
        let (manager, key, Negotiated { ours, theirs, .. }) =
            (session.manager, session.key, &agreed);
        {
            let mut table = manager.table();
            session
                .expect(&mut table, CmState::RequestReceived)
                .map_or(Ok(()), Err)?;
            (table[key].own_pair, table[key].read_depth) = (ours.pair, ours.outstanding(theirs));
            table[key].next_hop = Some(agreed.route.next_hop);
            table.send_with_retries(
                key,
                CmState::ReplySent,
                MessageBody::Reply(*ours, self.private_data),
                manager.interface.now(),
            );
        }
        session.finish_handshake()
    }
}

impl<D: Driver> fmt::Debug for Listener<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Listener").field(&self.port).finish()
    }
}

impl<D: Driver> fmt::Debug for Incoming<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Incoming").field(&self.peer()).finish()
    }
}
