//! The side that connects.

use core::net::SocketAddr;

use super::offer::Negotiated;
use super::table::CmState;
use super::wire::{ConnectRequest, MessageBody, REPLY_DATA, TimeoutExponent};
use super::{Failure, MOST_CONNECTIONS, Manager, Offer, Reason, Session};
use crate::platform::Platform;
use crate::{Driver, Error, Pair, PairState, Rc};

/// About a second, and 16 in all. A slow listener asks for more.
const RESPONSE_TIME: TimeoutExponent = TimeoutExponent(18);
const REPEATS: u8 = 15;
/// The pause before a request that was rejected as stale is made again. It doubles from 17 ms to
/// the response time, for 10 s in all.
const FIRST_STALE_PAUSE: TimeoutExponent = TimeoutExponent(12);
/// About half a second, which is what Linux asks for on Ethernet. With 7 retries a connection then
/// outlasts 4 s of silence, as from a link that flaps or a switch that pauses.
const ACK_TIMEOUT: TimeoutExponent = TimeoutExponent(17);
const FIRST_DYNAMIC_PORT: u16 = 0xc000;

impl<D: Driver> Manager<'_, D> {
    /// Connects a new or reset pair to a listener at an IPv4 or IPv6 address, and returns its private
    /// data. Post the pair's receives first. It polls the manager while it waits, and dropping it
    /// withdraws the request.
    ///
    /// If the peer's link has a smaller MTU, it asks again with that one. It also asks again while
    /// the peer ends an older connection to the pair's number, as it must after our card is reset.
    /// After a rejection or a timeout the pair is as it was.
    #[doc(alias("rdma_connect", "rdma_resolve_addr", "rdma_resolve_route"))]
    pub async fn connect<const N: usize>(
        &self,
        pair: &mut Pair<D, Rc, N>,
        to: impl Into<SocketAddr>,
        offer: Offer<'_>,
    ) -> Result<(Session<'_, D>, [u8; REPLY_DATA]), Failure> {
        let (to, private_data) = (to.into(), offer.check()?);
        if pair.state() != PairState::Init {
            return Err(Error::WrongState(pair.state()).into());
        }
        let peer = SocketAddr::new(to.ip().to_canonical(), to.port());
        let route = self.interface.resolve(peer.ip()).await?;
        let (own, identity) = (pair.endpoint(), self.table().own);
        let mut request = ConnectRequest {
            parameters: offer.parameters(identity.guid, own),
            sockets: None,
            gids: [route.local.gid, route.peer],
            is_reliable: true,
            mtu: None,
            retries: offer.retries,
            ack_timeout: (offer.ack_timeout).map_or(ACK_TIMEOUT, TimeoutExponent::covering),
            response_timeouts: [RESPONSE_TIME; 2],
            max_cm_retries: REPEATS,
            priority: route.local.priority,
            traffic_class: route.local.traffic_class,
            hop_limit: route.local.hop_limit,
            private_data,
        };

        let (mut mtu, mut stale_tries) = (identity.mtu, 0);
        let (session, theirs, reply) = loop {
            request.mtu = Some(mtu);
            let session = self.request(peer, request)?;
            let answer = self.wait(|table| {
                match (table[session.key].state, table.last_received(session.key)) {
                    (CmState::ReplyReceived, Some(MessageBody::Reply(parameters, data))) => {
                        Some(Ok((parameters, data)))
                    }
                    _ => session.expect(table, CmState::RequestSent).map(Err),
                }
            });
            let rejection = match answer.await? {
                Ok((parameters, data)) => break (session, parameters, data),
                Err(Failure::Rejected(rejection)) => rejection,
                Err(failure) => return Err(failure),
            };
            let pause = match rejection.0.wanted_mtu() {
                Some(wanted) if wanted < mtu => {
                    mtu = wanted;
                    continue;
                }
                _ if rejection.cause() == Reason::StaleConnection && stale_tries < REPEATS => {
                    TimeoutExponent(FIRST_STALE_PAUSE.0 + stale_tries).min(RESPONSE_TIME)
                }
                _ => return Err(Failure::Rejected(rejection)),
            };
            stale_tries += 1;
            let end = self.interface.now() + pause.duration();
            self.wait(|_| (self.interface.now() >= end).then_some(()))
                .await?;
        };

        let agreed = Negotiated {
            // The peer may have moved since the request.
            route: self.interface.resolve(peer.ip()).await?,
            ours: request.parameters,
            theirs,
            mtu,
            retries: offer.retries,
            ack_timeout: request.ack_timeout,
        };
        self.nic()
            .connect(pair, offer.connection(own, &agreed))
            .await?;
        self.confirm(session, &agreed, &reply)
    }

    /// Tells the peer that our pair is ready.
    #[inline(never)]
    #[expect(clippy::result_large_err, reason = "there is no heap to box it in")]
    fn confirm<'a>(
        &self,
        session: Session<'a, D>,
        agreed: &Negotiated,
        reply: &[u8; REPLY_DATA],
    ) -> Result<(Session<'a, D>, [u8; REPLY_DATA]), Failure> {
        {
            let mut table = self.table();
            session
                .expect(&mut table, CmState::ReplyReceived)
                .map_or(Ok(()), Err)?;
            table[session.key].read_depth = agreed.ours.outstanding(&agreed.theirs);
            table[session.key].next_hop = Some(agreed.route.next_hop);
            table.enter(session.key, CmState::Established, None);
            table.send(session.key, MessageBody::ReadyToUse);
        }
        Ok((session.finish_handshake()?, *reply))
    }

    fn request(
        &self,
        peer: SocketAddr,
        mut request: ConnectRequest,
    ) -> Result<Session<'_, D>, Error> {
        let mut table = self.table();
        let full = Error::exhausted("the number of connections", MOST_CONNECTIONS);
        let key = table
            .claim(peer, None, self.nic().platform().entropy())
            .ok_or(full)?;
        request.sockets = Some([
            SocketAddr::new(
                request.gids[0].ip(),
                FIRST_DYNAMIC_PORT + key.index() as u16,
            ),
            peer,
        ]);
        (table[key].own_pair, table[key].retry_policy) =
            (request.parameters.pair, (RESPONSE_TIME, REPEATS));
        table.send_with_retries(
            key,
            CmState::RequestSent,
            MessageBody::Request(request),
            self.interface.now(),
        );
        Ok(Session::hold(self, &mut table, key))
    }
}
