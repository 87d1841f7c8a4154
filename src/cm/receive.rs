//! What each message does to the table: new, repeated, late or for nobody.

use core::net::Ipv4Addr;
use core::time::Duration;

use super::MOST_CONNECTIONS;
use super::table::{End, Entry, Key, Phase, Table};
use super::wire::{Body, CommId, Message, Reject, Request, Subject, Terms, Timeout, reason};
use crate::{Gid, Mac};

/// How long a request may wait for its listener, and the most that we wait for a slow peer's.
const DECISION_TIME: Timeout = Timeout(24);
/// Bounds on how long we wait for a peer, whatever it says of itself: 17 ms and 8.6 s.
const RESPONSE_TIMES: [Timeout; 2] = [Timeout(12), Timeout(21)];
/// How long a peer gets to end an older connection, before our reply is sent again: 67 ms.
const STALE_PAUSE: Timeout = Timeout(14);

/// A message, and how it came.
pub(super) struct Arrival {
    pub(super) message: Message,
    /// The packet's own source address.
    pub(super) source: Ipv4Addr,
    /// The way back to it, if that is known.
    pub(super) next_hop: Option<Mac>,
    pub(super) now: Duration,
    pub(super) entropy: u64,
}

impl Table {
    /// Returns the answer, if it is one that no connection needs to remember.
    pub(super) fn receive(&mut self, arrival: &Arrival) -> Option<Message> {
        let Message {
            transaction,
            from,
            to,
            body,
        } = arrival.message;
        let key = self.addressee(arrival);
        let own_id = key.map_or(to, |key| self[key].own_id);
        let answer = match (body, key) {
            (Body::Request(request), None) => self.admit(arrival, &request).err().map(|reason| {
                Body::Reject(match reason {
                    reason::INVALID_MTU => Reject::wanting(self.own.mtu),
                    _ => Reject::new(Subject::Request, reason),
                })
            }),
            (_, Some(key)) => self.advance(key, arrival),
            (Body::Reply(..), None) => Some(Body::Reject(Reject::new(
                Subject::Reply,
                reason::INVALID_COMM_ID,
            ))),
            // Our answer was lost, and we have since forgotten the connection.
            (Body::Disconnect(_), None) => Some(Body::Disconnected),
            (_, None) => None,
        };
        answer.map(|body| Message {
            transaction,
            from: own_id,
            to: from,
            body,
        })
    }

    fn find(&self, source: Ipv4Addr, is_it: impl Fn(&Entry) -> bool) -> Option<Key> {
        let is_it = |entry: &Entry| {
            entry.phase != Phase::Free && *entry.peer.ip() == source && is_it(entry)
        };
        self.entries.iter().position(is_it).map(Key)
    }

    /// Only the peer's own address can speak for its end of a connection.
    fn addressee(
        &self,
        Arrival {
            message, source, ..
        }: &Arrival,
    ) -> Option<Key> {
        let is_caller = |entry: &Entry| entry.port.is_some() && entry.peer_id == message.from;
        match message.body {
            Body::Request(Request { terms, .. }) => self.find(*source, |entry| {
                let known = (entry.peer_guid, entry.peer_pair, entry.peer_psn);
                is_caller(entry) && known == (terms.guid, terms.pair, terms.psn)
            }),
            // A caller that gives up may not have heard our id.
            Body::Reject(_) if message.to == CommId(0) => {
                self.find(*source, |entry| is_caller(entry) && !entry.has_ended())
            }
            _ => {
                let key = Key(message.to.0 as usize % MOST_CONNECTIONS);
                let entry = &self[key];
                let is_peer = entry.peer_id == message.from || entry.phase == Phase::RequestSent;
                let is_live = entry.phase != Phase::Free && entry.own_id == message.to;
                (is_live && is_peer && entry.peer.ip() == source).then_some(key)
            }
        }
    }

    /// Fails with the reason for a rejection.
    fn admit(&mut self, arrival: &Arrival, request: &Request) -> Result<(), u16> {
        let (source, terms) = (arrival.source, request.terms);

        let is_served = |[_, own]: &[core::net::SocketAddrV4; 2]| {
            *own.ip() == self.own.ip && self.listening.contains(&own.port())
        };
        let [mut peer, own] = request
            .sockets
            .filter(is_served)
            .ok_or(reason::INVALID_SERVICE_ID)?;
        peer.set_ip(source);
        if !request.is_reliable {
            return Err(reason::INVALID_TRANSPORT_TYPE);
        }
        if request.gids != [source, self.own.ip].map(Gid::from) {
            return Err(reason::INVALID_GID);
        }
        if request.mtu.is_none_or(|mtu| mtu > self.own.mtu) {
            return Err(reason::INVALID_MTU);
        }

        let had_stale = self.end_stale(arrival, &terms);
        let port = Some(own.port());
        let key = self.claim(peer, port, arrival.entropy);
        let key = key.ok_or(match had_stale {
            // That one's place will soon be free, and this reason invites another try.
            true => reason::STALE_CONNECTION,
            false => reason::NO_RESOURCES,
        })?;
        let entry = &mut self[key];
        (entry.peer_id, entry.transaction) = (arrival.message.from, arrival.message.transaction);
        (entry.peer_guid, entry.peer_pair, entry.peer_psn) = (terms.guid, terms.pair, terms.psn);
        let [least, most] = RESPONSE_TIMES;
        entry.patience = (
            request.response_timeouts[0].clamp(least, most),
            request.most_repeats,
        );
        self.keep(key, &arrival.message);
        self.enter(
            key,
            Phase::RequestReceived,
            Some(arrival.now + DECISION_TIME.duration()),
        );
        self.backlog.push(key).map_err(|_| reason::NO_RESOURCES)
    }

    /// A peer that uses an id or a pair again has lost the connection that had it, as after a reset.
    /// Returns whether there was one.
    fn end_stale(&mut self, arrival: &Arrival, terms: &Terms) -> bool {
        let find = |table: &Self, is_it: &dyn Fn(&Entry) -> bool| {
            table.find(arrival.source, |entry| {
                entry.peer_guid == terms.guid && is_it(entry)
            })
        };
        let same_id = find(self, &|entry| {
            entry.peer_id == arrival.message.from && !entry.has_ended()
        });
        if let Some(old) = same_id {
            // In silence, since a rejection would now be taken for the new connection's.
            self.end(old, End::Disconnected, arrival.now);
        }
        let same_pair = find(self, &|entry| {
            entry.peer_pair == terms.pair && entry.is_connected()
        });
        if let Some(old) = same_pair {
            self.close(old, arrival.now);
        }
        same_id.or(same_pair).is_some()
    }

    fn advance(&mut self, key: Key, arrival: &Arrival) -> Option<Body> {
        let (Arrival { message, now, .. }, is_caller) = (arrival, self[key].port.is_none());
        match (message.body, self[key].phase) {
            // The peer has not heard our last message.
            (Body::Request(_), Phase::ReplySent) => self.repeat(key),
            (Body::Reply(..), Phase::Established) if is_caller => self.repeat(key),
            (Body::Request(_) | Body::Reply(..), Phase::TimeWait(End::RejectedByUs)) => {
                self.repeat(key)
            }
            (Body::Request(_), Phase::RequestReceived) => {
                return Some(Body::Wait(Subject::Request, DECISION_TIME));
            }
            (Body::Reply(..), Phase::ReplyReceived) => {
                return Some(Body::Wait(Subject::Reply, DECISION_TIME));
            }
            (Body::Request(_), Phase::DisconnectSent | Phase::TimeWait(_)) => {
                return Some(Body::Reject(Reject::new(
                    Subject::Request,
                    reason::STALE_CONNECTION,
                )));
            }

            (Body::Reply(terms, _), Phase::RequestSent) => {
                self.end_stale(arrival, &terms);
                let entry = &mut self[key];
                (entry.peer_id, entry.peer_guid, entry.peer_pair) =
                    (message.from, terms.guid, terms.pair);
                self.keep(key, message);
                self.enter(key, Phase::ReplyReceived, None);
            }
            (Body::Ready, Phase::ReplySent) => match arrival.next_hop.zip(self[key].next_hop) {
                Some((current, given)) if current != given => self.close_moved(key, *now),
                _ => self.enter(key, Phase::Established, None),
            },
            (Body::Wait(Subject::Request, time), phase @ Phase::RequestSent)
            | (Body::Wait(Subject::Reply, time), phase @ Phase::ReplySent)
                if !self[key].is_extended =>
            {
                let longer = time.min(DECISION_TIME).duration() + self[key].patience.0.duration();
                self.enter(key, phase, Some(*now + longer));
                self[key].is_extended = true;
            }

            (Body::Disconnect(pair), _) if pair != self[key].own_pair => {}
            (Body::Disconnect(_), Phase::TimeWait(_)) => return Some(Body::Disconnected),
            (
                Body::Disconnect(_),
                Phase::ReplyReceived
                | Phase::ReplySent
                | Phase::Established
                | Phase::DisconnectSent,
            ) => {
                self.end(key, End::Disconnected, *now);
                return Some(Body::Disconnected);
            }
            (Body::Disconnected, Phase::DisconnectSent) => self.end(key, End::Disconnected, *now),
            (Body::Reject(_), Phase::TimeWait(_)) => {}
            // Linux now ends its older connection to our pair's number, and waits on for a reply.
            (Body::Reject(reject), Phase::ReplySent)
                if (reject.subject, reject.reason)
                    == (Subject::Reply, reason::STALE_CONNECTION) =>
            {
                self.hasten(key, *now + STALE_PAUSE.duration())
            }
            (Body::Reject(_), _) => {
                self.keep(key, message);
                self.end(key, End::RejectedByPeer, *now);
            }
            _ => {}
        }
        None
    }
}
