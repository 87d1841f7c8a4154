//! The connections, their states and their timers. It knows no card and no clock.
//!
//! Each connection keeps the last message that it sent, to send again when it is not answered or is
//! asked for again, and the last that it received for its owner to read.

use core::net::{IpAddr, Ipv4Addr, SocketAddr};
use core::time::Duration;

use heapless::Vec;

use super::wire::{
    AnsweredMessage, CommId, MAD_BYTES, Mad, Message, MessageBody, Reject, TimeoutExponent,
};
use super::{MOST_CONNECTIONS, Reason};
use crate::sizing::footprint::PAGE;
use crate::{Array, Block, Error, Mac, Memory, Mtu, PairNumber, Psn};

pub(super) const MOST_LISTENERS: usize = 16;
const MESSAGE_BYTES: usize = 2 * MAD_BYTES * MOST_CONNECTIONS;
/// When the table is full, only so many of the requests that wait for one listener keep their places.
const FAIR_BACKLOG: usize = 32;
/// How long a closed connection is remembered, so that its late messages are not taken for new.
const TIME_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CmState {
    Free,
    RequestSent,
    ReplyReceived,
    /// A listener has it, or will be given it.
    RequestReceived,
    ReplySent,
    Established,
    DisconnectSent,
    TimeWait(CloseCause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CloseCause {
    /// The rejection is the last message received.
    RejectedByPeer,
    /// The rejection is the last message sent.
    RejectedByUs,
    TimedOut,
    Disconnected,
}

/// A place in the table, which stays the same connection's for as long as that is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ConnectionKey(u8);

impl ConnectionKey {
    /// The place that an id of ours names, by its low bits.
    pub(super) fn of(id: CommId) -> Self {
        const { assert!(MOST_CONNECTIONS == 1 << u8::BITS) };
        Self(id.0 as u8)
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..=u8::MAX).map(Self)
    }

    pub(super) fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Copy)]
pub(super) struct ConnectionEntry {
    pub(super) state: CmState,
    /// A handle exists.
    pub(super) is_held: bool,
    pub(super) peer: SocketAddr,
    /// The listener's, if the peer connected to us.
    pub(super) port: Option<u16>,
    /// Its low bits are the key.
    pub(super) own_id: CommId,
    pub(super) peer_id: CommId,
    pub(super) peer_guid: u64,
    pub(super) own_pair: PairNumber,
    pub(super) peer_pair: PairNumber,
    /// Of a caller's request. It tells a repeat from a new request with the same id.
    pub(super) peer_psn: Psn,
    pub(super) transaction: u64,
    /// How long the peer takes to answer, and how often a message is sent again.
    pub(super) retry_policy: (TimeoutExponent, u8),
    pub(super) deadline: Option<Duration>,
    /// The READs and atomics that we may have outstanding.
    pub(super) read_depth: u8,
    /// The peer has asked for more time in this state. It is given that once, as in Linux.
    pub(super) is_extended: bool,
    /// Where our pair sends, once it is connected. A card cannot change that.
    pub(super) next_hop: Option<Mac>,
    /// It was closed because the peer is no longer there.
    pub(super) has_moved: bool,
    /// The last message has been sent before.
    is_repeated: bool,
    retries_left: u8,
    must_send: bool,
}

impl ConnectionEntry {
    const FREE: Self = Self {
        state: CmState::Free,
        is_held: false,
        peer: SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), 0),
        port: None,
        own_id: CommId(0),
        peer_id: CommId(0),
        peer_guid: 0,
        own_pair: PairNumber::new(0),
        peer_pair: PairNumber::new(0),
        peer_psn: Psn::new(0),
        transaction: 0,
        retry_policy: (TimeoutExponent(0), 0),
        deadline: None,
        read_depth: 0,
        is_extended: false,
        next_hop: None,
        has_moved: false,
        is_repeated: false,
        retries_left: 0,
        must_send: false,
    };

    /// Our pair has been connected to the peer's, and neither end has left.
    pub(super) fn is_connected(&self) -> bool {
        matches!(self.state, CmState::ReplySent | CmState::Established)
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.state, CmState::Free | CmState::TimeWait(_))
    }
}

/// A message that is due.
pub(super) struct Outgoing<'a> {
    pub(super) peer: IpAddr,
    /// A message that completes a connection may go only where that connection's data will.
    pub(super) only_via: Option<Mac>,
    pub(super) is_repeated: bool,
    pub(super) mad: &'a Mad,
}

/// What became of an [`Outgoing`].
pub(super) enum SendOutcome {
    Done,
    Later,
    /// The way to the peer is not the one that it must take.
    Moved,
}

/// Who we are.
#[derive(Clone, Copy)]
pub(super) struct LocalPort {
    pub(super) guid: u64,
    pub(super) mtu: Mtu,
}

pub(super) struct ConnectionTable {
    pub(super) own: LocalPort,
    entries: Array<ConnectionEntry>,
    pub(super) listening: Vec<u16, MOST_LISTENERS>,
    /// Requests that no listener has been given yet, oldest first.
    pub(super) backlog: Vec<ConnectionKey, MOST_CONNECTIONS>,
    messages: Block,
    /// Nothing needs sending, and no deadline passes, before this.
    next_deadline: Duration,
    /// Counts the changes of any connection's state, and wraps.
    pub(super) changes: u32,
}

impl ConnectionTable {
    /// The static memory that it takes.
    pub(super) const BYTES: usize =
        MESSAGE_BYTES + size_of::<[ConnectionEntry; MOST_CONNECTIONS]>().next_multiple_of(PAGE);

    pub(super) fn new(own: LocalPort, memory: Memory) -> Result<Self, Error> {
        Ok(Self {
            own,
            entries: memory.array(MOST_CONNECTIONS, |_| ConnectionEntry::FREE)?,
            listening: Vec::new(),
            backlog: Vec::new(),
            messages: memory.block(MESSAGE_BYTES)?,
            next_deadline: Duration::MAX,
            changes: 0,
        })
    }

    /// The message last sent, and the one last received.
    fn messages(&mut self, key: ConnectionKey) -> &mut [Mad; 2] {
        &mut self.messages.as_chunks_mut().0.as_chunks_mut().0[key.index()]
    }

    pub(super) fn store_received(&mut self, key: ConnectionKey, message: &Message) {
        message.emit(&mut self.messages(key)[1]);
    }

    pub(super) fn last_received(&mut self, key: ConnectionKey) -> Option<MessageBody> {
        Some(Message::parse(&self.messages(key)[1])?.body)
    }

    /// A free place, or else that of the connection that closed longest ago.
    fn unused(&self) -> Option<ConnectionKey> {
        ConnectionKey::all()
            .filter(|&key| !self[key].is_held && self[key].has_ended())
            .min_by_key(|&key| self[key].deadline)
    }

    /// The newest request of a listener that has let too many wait, unless `port`'s has too. Its
    /// caller will ask again.
    fn evictable_request(&self, port: Option<u16>) -> Option<ConnectionKey> {
        let waiting = |port| {
            self.backlog
                .iter()
                .filter(move |&&key| self[key].port == port)
        };
        if waiting(port).count() >= FAIR_BACKLOG {
            return None;
        }
        let beyond_share = |&port| waiting(Some(port)).skip(FAIR_BACKLOG).last();
        self.listening.iter().find_map(beyond_share).copied()
    }

    /// A place for a connection to `peer`, or from it to the listener on `port`.
    pub(super) fn claim(
        &mut self,
        peer: SocketAddr,
        port: Option<u16>,
        entropy: u64,
    ) -> Option<ConnectionKey> {
        let key = self.unused().or_else(|| self.evictable_request(port))?;
        self.enter(key, CmState::Free, None);
        // Hard to guess, and never zero.
        let id = (entropy as u32 | 1 << 31) & !u32::from(u8::MAX);
        self[key] = ConnectionEntry {
            peer,
            port,
            own_id: CommId(id | u32::from(key.0)),
            transaction: entropy,
            ..ConnectionEntry::FREE
        };
        Some(key)
    }

    pub(super) fn enter(&mut self, key: ConnectionKey, state: CmState, deadline: Option<Duration>) {
        let entry = &mut self[key];
        (entry.state, entry.deadline, entry.must_send) = (state, deadline, false);
        entry.is_extended = false;
        self.changes = self.changes.wrapping_add(1);
        self.next_deadline = self.next_deadline.min(deadline.unwrap_or(Duration::MAX));
        self.backlog.retain(|&waiting| waiting != key);
    }

    pub(super) fn end(&mut self, key: ConnectionKey, end: CloseCause, now: Duration) {
        self.enter(key, CmState::TimeWait(end), Some(now + TIME_WAIT));
    }

    /// Sends a message once, and again only if [`Self::repeat`] asks.
    pub(super) fn send(&mut self, key: ConnectionKey, body: MessageBody) {
        let ConnectionEntry {
            transaction,
            own_id,
            peer_id,
            ..
        } = self[key];
        Message {
            transaction,
            from: own_id,
            to: peer_id,
            body,
        }
        .emit(&mut self.messages(key)[0]);
        self.repeat(key);
        self[key].is_repeated = false;
    }

    pub(super) fn repeat(&mut self, key: ConnectionKey) {
        (self[key].must_send, self[key].is_repeated) = (true, true);
        self.next_deadline = Duration::ZERO;
    }

    /// Sends a message until the state changes, or its retries run out.
    pub(super) fn send_with_retries(
        &mut self,
        key: ConnectionKey,
        state: CmState,
        body: MessageBody,
        now: Duration,
    ) {
        let (timeout, repeats) = self[key].retry_policy;
        self.enter(key, state, Some(now + timeout.duration()));
        self[key].retries_left = repeats;
        self.send(key, body);
    }

    /// Brings the next repeat forward.
    pub(super) fn retry_sooner(&mut self, key: ConnectionKey, due: Duration) {
        self[key].deadline = self[key].deadline.min(Some(due));
        self.next_deadline = self.next_deadline.min(due);
    }

    pub(super) fn reject(&mut self, key: ConnectionKey, reject: Reject, now: Duration) {
        self.end(key, CloseCause::RejectedByUs, now);
        self.send(key, MessageBody::Reject(reject));
    }

    fn timeout(&self) -> MessageBody {
        let detail = self.own.guid.to_be_bytes();
        MessageBody::Reject(Reject {
            detail,
            ..Reject::new(AnsweredMessage::Other, Reason::Timeout)
        })
    }

    /// Starts to close a connection, in whatever way suits how far it has got.
    pub(super) fn close(&mut self, key: ConnectionKey, now: Duration) {
        match self[key].state {
            CmState::RequestSent => {
                self.end(key, CloseCause::TimedOut, now);
                self.send(key, self.timeout());
            }
            CmState::RequestReceived => self.reject(
                key,
                Reject::new(AnsweredMessage::Request, Reason::NoResources),
                now,
            ),
            CmState::ReplyReceived => self.reject(
                key,
                Reject::new(AnsweredMessage::Reply, Reason::NoResources),
                now,
            ),
            CmState::ReplySent | CmState::Established => {
                // A request of our own needs a transaction of our own.
                self[key].transaction = !self[key].transaction;
                self.send_with_retries(
                    key,
                    CmState::DisconnectSent,
                    MessageBody::Disconnect(self[key].peer_pair),
                    now,
                );
            }
            CmState::Free | CmState::DisconnectSent | CmState::TimeWait(_) => {}
        }
    }

    pub(super) fn is_disconnecting(&self) -> bool {
        (self.entries.iter()).any(|entry| entry.state == CmState::DisconnectSent)
    }

    /// Closes a connection whose pair sends to where the peer no longer is.
    pub(super) fn close_moved(&mut self, key: ConnectionKey, now: Duration) {
        self[key].has_moved = true;
        self.close(key, now);
    }

    /// Runs the timers, and gives `send` each message that is due.
    pub(super) fn run(&mut self, now: Duration, mut send: impl FnMut(Outgoing<'_>) -> SendOutcome) {
        if now < self.next_deadline {
            return;
        }
        let mut next_deadline = Duration::MAX;
        for key in ConnectionKey::all() {
            if self[key].deadline.is_some_and(|deadline| deadline <= now) {
                self.expire(key, now);
            }
            if self[key].must_send {
                let entry = &self[key];
                match send(Outgoing {
                    peer: entry.peer.ip(),
                    only_via: entry.next_hop.filter(|_| entry.is_connected()),
                    is_repeated: entry.is_repeated,
                    mad: &self.messages(key)[0],
                }) {
                    SendOutcome::Done => self[key].must_send = false,
                    SendOutcome::Later => {}
                    SendOutcome::Moved => self.close_moved(key, now),
                }
            }
            let due = match self[key].must_send {
                true => Some(now),
                false => self[key].deadline,
            };
            next_deadline = next_deadline.min(due.unwrap_or(Duration::MAX));
        }
        self.next_deadline = next_deadline;
    }

    fn expire(&mut self, key: ConnectionKey, now: Duration) {
        let entry = &mut self[key];
        match entry.state {
            CmState::RequestSent | CmState::ReplySent | CmState::DisconnectSent
                if entry.retries_left > 0 =>
            {
                entry.retries_left -= 1;
                entry.deadline = Some(now + entry.retry_policy.0.duration());
                self.repeat(key);
            }
            CmState::DisconnectSent => self.end(key, CloseCause::TimedOut, now),
            // Its owner may still ask how it ended.
            CmState::TimeWait(_) if entry.is_held => {
                self.enter(key, self[key].state, Some(now + TIME_WAIT))
            }
            CmState::TimeWait(_) => self.enter(key, CmState::Free, None),
            _ => {
                self.end(key, CloseCause::TimedOut, now);
                self.send(key, self.timeout());
            }
        }
    }
}

impl core::ops::Index<ConnectionKey> for ConnectionTable {
    type Output = ConnectionEntry;

    fn index(&self, key: ConnectionKey) -> &ConnectionEntry {
        &self.entries[key.index()]
    }
}

impl core::ops::IndexMut<ConnectionKey> for ConnectionTable {
    fn index_mut(&mut self, key: ConnectionKey) -> &mut ConnectionEntry {
        &mut self.entries[key.index()]
    }
}
