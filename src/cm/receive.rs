//! What each message does to the table: new, repeated, late or for nobody.

use core::net::{IpAddr, SocketAddr};
use core::time::Duration;

use super::Reason;
use super::table::{CloseCause, CmState, ConnectionEntry, ConnectionKey, ConnectionTable};
use super::wire::{
    AnsweredMessage, CommId, ConnectRequest, Message, MessageBody, QpParameters, Reject,
    TimeoutExponent,
};
use crate::{Gid, Mac};

/// How long a request may wait for its listener, and the most that we wait for a slow peer's.
const DECISION_TIME: TimeoutExponent = TimeoutExponent(24);
/// Bounds on how long we wait for a peer, whatever it says of itself: 17 ms and 8.6 s.
const RESPONSE_TIMES: [TimeoutExponent; 2] = [TimeoutExponent(12), TimeoutExponent(21)];
/// How long a peer gets to end an older connection, before our reply is sent again: 67 ms.
const STALE_PAUSE: TimeoutExponent = TimeoutExponent(14);

/// A message, and how it came.
pub(super) struct Arrival {
    pub(super) message: Message,
    /// The packet's own source address.
    pub(super) source: IpAddr,
    /// Its destination, which is our address of that family.
    pub(super) target: IpAddr,
    /// The way back to the source, if that is known.
    pub(super) next_hop: Option<Mac>,
    pub(super) now: Duration,
    pub(super) entropy: u64,
}

impl ConnectionTable {
    /// Returns the answer, if it is one that no connection needs to remember.
    pub(super) fn receive(&mut self, arrival: &Arrival) -> Option<Message> {
        let Message {
            transaction,
            from,
            to,
            body,
        } = arrival.message;
        let key = self.connection_for(arrival);
        let own_id = key.map_or(to, |key| self[key].own_id);
        let answer = match (body, key) {
            (MessageBody::Request(request), None) => {
                self.admit(arrival, &request).err().map(|reason| {
                    MessageBody::Reject(match reason {
                        Reason::InvalidMtu => Reject::wanting(self.own.mtu),
                        _ => Reject::new(AnsweredMessage::Request, reason),
                    })
                })
            }
            (_, Some(key)) => self.advance(key, arrival),
            (MessageBody::Reply(..), None) => Some(MessageBody::Reject(Reject::new(
                AnsweredMessage::Reply,
                Reason::InvalidCommunicationId,
            ))),
            // Our answer was lost, and we have since forgotten the connection.
            (MessageBody::Disconnect(_), None) => Some(MessageBody::Disconnected),
            (_, None) => None,
        };
        answer.map(|body| Message {
            transaction,
            from: own_id,
            to: from,
            body,
        })
    }

    fn find(
        &self,
        source: IpAddr,
        is_it: impl Fn(&ConnectionEntry) -> bool,
    ) -> Option<ConnectionKey> {
        let is_it = |entry: &ConnectionEntry| {
            entry.state != CmState::Free && entry.peer.ip() == source && is_it(entry)
        };
        ConnectionKey::all().find(|&key| is_it(&self[key]))
    }

    /// Only the peer's own address can speak for its end of a connection.
    fn connection_for(
        &self,
        Arrival {
            message, source, ..
        }: &Arrival,
    ) -> Option<ConnectionKey> {
        let is_caller =
            |entry: &ConnectionEntry| entry.port.is_some() && entry.peer_id == message.from;
        match message.body {
            MessageBody::Request(ConnectRequest { parameters, .. }) => {
                self.find(*source, |entry| {
                    let known = (entry.peer_guid, entry.peer_pair, entry.peer_psn);
                    is_caller(entry) && known == (parameters.guid, parameters.pair, parameters.psn)
                })
            }
            // A caller that gives up may not have heard our id.
            MessageBody::Reject(_) if message.to == CommId(0) => {
                self.find(*source, |entry| is_caller(entry) && !entry.has_ended())
            }
            _ => {
                let key = ConnectionKey::of(message.to);
                let entry = &self[key];
                let is_peer = entry.peer_id == message.from || entry.state == CmState::RequestSent;
                let is_live = entry.state != CmState::Free && entry.own_id == message.to;
                (is_live && is_peer && entry.peer.ip() == *source).then_some(key)
            }
        }
    }

    /// Fails with the reason for a rejection.
    fn admit(&mut self, arrival: &Arrival, request: &ConnectRequest) -> Result<(), Reason> {
        let (source, target, parameters) = (arrival.source, arrival.target, request.parameters);

        // An IPv6 socket that calls over IPv4 gives our address in its mapped form.
        let is_served = |[_, own]: &[SocketAddr; 2]| {
            own.ip().to_canonical() == target && self.listening.contains(&own.port())
        };
        let [peer, own] = request
            .sockets
            .filter(is_served)
            .ok_or(Reason::InvalidServiceId)?;
        let peer = SocketAddr::new(source, peer.port());
        if !request.is_reliable {
            return Err(Reason::InvalidTransportType);
        }
        if request.gids != [source, target].map(Gid::from) {
            return Err(Reason::InvalidGid);
        }
        if request.mtu.is_none_or(|mtu| mtu > self.own.mtu) {
            return Err(Reason::InvalidMtu);
        }

        let had_stale = self.end_stale(arrival, &parameters);
        let port = Some(own.port());
        let key = self.claim(peer, port, arrival.entropy);
        let key = key.ok_or(match had_stale {
            // That one's place will soon be free, and this reason invites another try.
            true => Reason::StaleConnection,
            false => Reason::NoResources,
        })?;
        let entry = &mut self[key];
        (entry.peer_id, entry.transaction) = (arrival.message.from, arrival.message.transaction);
        (entry.peer_guid, entry.peer_pair, entry.peer_psn) =
            (parameters.guid, parameters.pair, parameters.psn);
        let [least, most] = RESPONSE_TIMES;
        entry.retry_policy = (
            request.response_timeouts[0].clamp(least, most),
            request.max_cm_retries,
        );
        self.store_received(key, &arrival.message);
        self.enter(
            key,
            CmState::RequestReceived,
            Some(arrival.now + DECISION_TIME.duration()),
        );
        self.backlog.push(key).map_err(|_| Reason::NoResources)
    }

    /// A peer that uses an id or a pair again has lost the connection that had it, as after a reset.
    /// Returns whether there was one.
    fn end_stale(&mut self, arrival: &Arrival, parameters: &QpParameters) -> bool {
        let find = |table: &Self, is_it: &dyn Fn(&ConnectionEntry) -> bool| {
            table.find(arrival.source, |entry| {
                entry.peer_guid == parameters.guid && is_it(entry)
            })
        };
        let same_id = find(self, &|entry| {
            entry.peer_id == arrival.message.from && !entry.has_ended()
        });
        if let Some(old) = same_id {
            // In silence, since a rejection would now be taken for the new connection's.
            self.end(old, CloseCause::Disconnected, arrival.now);
        }
        let same_pair = find(self, &|entry| {
            entry.peer_pair == parameters.pair && entry.is_connected()
        });
        if let Some(old) = same_pair {
            self.close(old, arrival.now);
        }
        same_id.or(same_pair).is_some()
    }

    fn advance(&mut self, key: ConnectionKey, arrival: &Arrival) -> Option<MessageBody> {
        let (Arrival { message, now, .. }, is_caller) = (arrival, self[key].port.is_none());
        match (message.body, self[key].state) {
            // The peer has not heard our last message.
            (MessageBody::Request(_), CmState::ReplySent) => self.repeat(key),
            (MessageBody::Reply(..), CmState::Established) if is_caller => self.repeat(key),
            (
                MessageBody::Request(_) | MessageBody::Reply(..),
                CmState::TimeWait(CloseCause::RejectedByUs),
            ) => self.repeat(key),
            (MessageBody::Request(_), CmState::RequestReceived) => {
                return Some(MessageBody::ReceiptAck(
                    AnsweredMessage::Request,
                    DECISION_TIME,
                ));
            }
            (MessageBody::Reply(..), CmState::ReplyReceived) => {
                return Some(MessageBody::ReceiptAck(
                    AnsweredMessage::Reply,
                    DECISION_TIME,
                ));
            }
            (MessageBody::Request(_), CmState::DisconnectSent | CmState::TimeWait(_)) => {
                return Some(MessageBody::Reject(Reject::new(
                    AnsweredMessage::Request,
                    Reason::StaleConnection,
                )));
            }

            (MessageBody::Reply(parameters, _), CmState::RequestSent) => {
                self.end_stale(arrival, &parameters);
                let entry = &mut self[key];
                (entry.peer_id, entry.peer_guid, entry.peer_pair) =
                    (message.from, parameters.guid, parameters.pair);
                self.store_received(key, message);
                self.enter(key, CmState::ReplyReceived, None);
            }
            (MessageBody::ReadyToUse, CmState::ReplySent) => {
                match arrival.next_hop.zip(self[key].next_hop) {
                    Some((current, given)) if current != given => self.close_moved(key, *now),
                    _ => self.enter(key, CmState::Established, None),
                }
            }
            (
                MessageBody::ReceiptAck(AnsweredMessage::Request, time),
                state @ CmState::RequestSent,
            )
            | (MessageBody::ReceiptAck(AnsweredMessage::Reply, time), state @ CmState::ReplySent)
                if !self[key].is_extended =>
            {
                let longer =
                    time.min(DECISION_TIME).duration() + self[key].retry_policy.0.duration();
                self.enter(key, state, Some(*now + longer));
                self[key].is_extended = true;
            }

            (MessageBody::Disconnect(pair), _) if pair != self[key].own_pair => {}
            (MessageBody::Disconnect(_), CmState::TimeWait(_)) => {
                return Some(MessageBody::Disconnected);
            }
            (
                MessageBody::Disconnect(_),
                CmState::ReplyReceived
                | CmState::ReplySent
                | CmState::Established
                | CmState::DisconnectSent,
            ) => {
                self.end(key, CloseCause::Disconnected, *now);
                return Some(MessageBody::Disconnected);
            }
            (MessageBody::Disconnected, CmState::DisconnectSent) => {
                self.end(key, CloseCause::Disconnected, *now)
            }
            (MessageBody::Reject(_), CmState::TimeWait(_)) => {}
            // Linux now ends its older connection to our pair's number, and waits on for a reply.
            (MessageBody::Reject(reject), CmState::ReplySent)
                if (reject.answers, reject.reason)
                    == (AnsweredMessage::Reply, Reason::StaleConnection) =>
            {
                self.retry_sooner(key, *now + STALE_PAUSE.duration())
            }
            (MessageBody::Reject(_), _) => {
                self.store_received(key, message);
                self.end(key, CloseCause::RejectedByPeer, *now);
            }
            _ => {}
        }
        None
    }
}
