//! The connections, their states and their timers. It knows no card and no clock.
//!
//! Each connection keeps the last message that it sent, to send again when it is not answered or is
//! asked for again, and the last that it received for its owner to read.

use core::net::{Ipv4Addr, SocketAddrV4};
use core::time::Duration;

use heapless::Vec;

use super::MOST_CONNECTIONS;
use super::wire::{Body, CommId, MAD_BYTES, Mad, Message, Reject, Subject, Timeout, reason};
use crate::{Block, Mac, Mtu, PairNumber, Psn};

pub(super) const MOST_LISTENERS: usize = 16;
pub(super) const MESSAGE_BYTES: usize = 2 * MAD_BYTES * MOST_CONNECTIONS;
/// When the table is full, only so many of the requests that wait for one listener keep their places.
const FAIR_BACKLOG: usize = 32;
/// How long a closed connection is remembered, so that its late messages are not taken for new.
const TIME_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Free,
    RequestSent,
    ReplyReceived,
    /// A listener has it, or will be given it.
    RequestReceived,
    ReplySent,
    Established,
    DisconnectSent,
    TimeWait(End),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum End {
    /// The rejection is the last message received.
    RejectedByPeer,
    /// The rejection is the last message sent.
    RejectedByUs,
    TimedOut,
    Disconnected,
}

/// A place in the table, which stays the same connection's for as long as that is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Key(pub(super) usize);

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) phase: Phase,
    /// A handle exists.
    pub(super) is_held: bool,
    pub(super) peer: SocketAddrV4,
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
    pub(super) patience: (Timeout, u8),
    pub(super) deadline: Option<Duration>,
    /// The READs and atomics that we may have outstanding.
    pub(super) read_depth: u8,
    /// The peer has asked for more time in this phase. It is given that once, as in Linux.
    pub(super) is_extended: bool,
    /// Where our pair sends, once it is connected. A card cannot change that.
    pub(super) next_hop: Option<Mac>,
    /// It was closed because the peer is no longer there.
    pub(super) has_moved: bool,
    /// The last message has been sent before.
    is_repeated: bool,
    repeats_left: u8,
    must_send: bool,
}

impl Entry {
    const FREE: Self = Self {
        phase: Phase::Free,
        is_held: false,
        peer: SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0),
        port: None,
        own_id: CommId(0),
        peer_id: CommId(0),
        peer_guid: 0,
        own_pair: PairNumber::new(0),
        peer_pair: PairNumber::new(0),
        peer_psn: Psn::new(0),
        transaction: 0,
        patience: (Timeout(0), 0),
        deadline: None,
        read_depth: 0,
        is_extended: false,
        next_hop: None,
        has_moved: false,
        is_repeated: false,
        repeats_left: 0,
        must_send: false,
    };

    /// Our pair has been connected to the peer's, and neither end has left.
    pub(super) fn is_connected(&self) -> bool {
        matches!(self.phase, Phase::ReplySent | Phase::Established)
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self.phase, Phase::Free | Phase::TimeWait(_))
    }
}

/// A message that is due.
pub(super) struct Outgoing<'a> {
    pub(super) peer: Ipv4Addr,
    /// A message that completes a connection may go only where that connection's data will.
    pub(super) only_via: Option<Mac>,
    pub(super) is_repeated: bool,
    pub(super) mad: &'a Mad,
}

/// What became of an [`Outgoing`].
pub(super) enum Dispatch {
    Done,
    Later,
    /// The way to the peer is not the one that it must take.
    Moved,
}

/// Who we are.
#[derive(Clone, Copy)]
pub(super) struct Identity {
    pub(super) ip: Ipv4Addr,
    pub(super) guid: u64,
    pub(super) mtu: Mtu,
}

pub(super) struct Table {
    pub(super) own: Identity,
    pub(super) entries: [Entry; MOST_CONNECTIONS],
    pub(super) listening: Vec<u16, MOST_LISTENERS>,
    /// Requests that no listener has been given yet, oldest first.
    pub(super) backlog: Vec<Key, MOST_CONNECTIONS>,
    messages: Block,
    /// Nothing needs sending, and no deadline passes, before this.
    next_duty: Duration,
    /// Counts the changes of any connection's phase, and wraps.
    pub(super) changes: u32,
}

impl Table {
    /// `messages` has [`MESSAGE_BYTES`].
    pub(super) fn new(own: Identity, messages: Block) -> Self {
        Self {
            own,
            entries: [Entry::FREE; MOST_CONNECTIONS],
            listening: Vec::new(),
            backlog: Vec::new(),
            messages,
            next_duty: Duration::MAX,
            changes: 0,
        }
    }

    /// The message last sent, and the one last received.
    fn messages(&mut self, key: Key) -> &mut [Mad; 2] {
        &mut self.messages.as_chunks_mut().0.as_chunks_mut().0[key.0]
    }

    pub(super) fn keep(&mut self, key: Key, message: &Message) {
        message.emit(&mut self.messages(key)[1]);
    }

    pub(super) fn kept(&mut self, key: Key) -> Option<Body> {
        Some(Message::parse(&self.messages(key)[1])?.body)
    }

    /// A free place, or else that of the connection that closed longest ago.
    fn unused(&self) -> Option<Key> {
        let places = self
            .entries
            .iter()
            .enumerate()
            .filter(|(_, entry)| !entry.is_held && entry.has_ended());
        let (index, _) = places.min_by_key(|(_, entry)| entry.deadline)?;
        Some(Key(index))
    }

    /// The newest request of a listener that has let too many wait, unless `port`'s has too. Its
    /// caller will ask again.
    fn surplus(&self, port: Option<u16>) -> Option<Key> {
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
        peer: SocketAddrV4,
        port: Option<u16>,
        entropy: u64,
    ) -> Option<Key> {
        let key = self.unused().or_else(|| self.surplus(port))?;
        self.enter(key, Phase::Free, None);
        // Hard to guess, and never zero.
        let id = (entropy as u32 | 1 << 31) / MOST_CONNECTIONS as u32 * MOST_CONNECTIONS as u32;
        self[key] = Entry {
            peer,
            port,
            own_id: CommId(id + key.0 as u32),
            transaction: entropy,
            ..Entry::FREE
        };
        Some(key)
    }

    pub(super) fn enter(&mut self, key: Key, phase: Phase, deadline: Option<Duration>) {
        let entry = &mut self[key];
        (entry.phase, entry.deadline, entry.must_send) = (phase, deadline, false);
        entry.is_extended = false;
        self.changes = self.changes.wrapping_add(1);
        self.next_duty = self.next_duty.min(deadline.unwrap_or(Duration::MAX));
        self.backlog.retain(|&waiting| waiting != key);
    }

    pub(super) fn end(&mut self, key: Key, end: End, now: Duration) {
        self.enter(key, Phase::TimeWait(end), Some(now + TIME_WAIT));
    }

    /// Sends a message once, and again only if [`Self::repeat`] asks.
    pub(super) fn send(&mut self, key: Key, body: Body) {
        let Entry {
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

    pub(super) fn repeat(&mut self, key: Key) {
        (self[key].must_send, self[key].is_repeated) = (true, true);
        self.next_duty = Duration::ZERO;
    }

    /// Sends a message until the phase changes, or patience runs out.
    pub(super) fn ask(&mut self, key: Key, phase: Phase, body: Body, now: Duration) {
        let (timeout, repeats) = self[key].patience;
        self.enter(key, phase, Some(now + timeout.duration()));
        self[key].repeats_left = repeats;
        self.send(key, body);
    }

    /// Brings the next repeat forward.
    pub(super) fn hasten(&mut self, key: Key, due: Duration) {
        self[key].deadline = self[key].deadline.min(Some(due));
        self.next_duty = self.next_duty.min(due);
    }

    pub(super) fn reject(&mut self, key: Key, reject: Reject, now: Duration) {
        self.end(key, End::RejectedByUs, now);
        self.send(key, Body::Reject(reject));
    }

    fn timeout(&self) -> Body {
        let detail = self.own.guid.to_be_bytes();
        Body::Reject(Reject {
            detail,
            ..Reject::new(Subject::Other, reason::TIMEOUT)
        })
    }

    /// Starts to close a connection, in whatever way suits how far it has got.
    pub(super) fn close(&mut self, key: Key, now: Duration) {
        match self[key].phase {
            Phase::RequestSent => {
                self.end(key, End::TimedOut, now);
                self.send(key, self.timeout());
            }
            Phase::RequestReceived => self.reject(
                key,
                Reject::new(Subject::Request, reason::NO_RESOURCES),
                now,
            ),
            Phase::ReplyReceived => {
                self.reject(key, Reject::new(Subject::Reply, reason::NO_RESOURCES), now)
            }
            Phase::ReplySent | Phase::Established => {
                // A request of our own needs a transaction of our own.
                self[key].transaction = !self[key].transaction;
                self.ask(
                    key,
                    Phase::DisconnectSent,
                    Body::Disconnect(self[key].peer_pair),
                    now,
                );
            }
            Phase::Free | Phase::DisconnectSent | Phase::TimeWait(_) => {}
        }
    }

    /// Closes a connection whose pair sends to where the peer no longer is.
    pub(super) fn close_moved(&mut self, key: Key, now: Duration) {
        self[key].has_moved = true;
        self.close(key, now);
    }

    /// Runs the timers, and gives `send` each message that is due.
    pub(super) fn run(&mut self, now: Duration, mut send: impl FnMut(Outgoing<'_>) -> Dispatch) {
        if now < self.next_duty {
            return;
        }
        let mut next_duty = Duration::MAX;
        for key in (0..MOST_CONNECTIONS).map(Key) {
            if self[key].deadline.is_some_and(|deadline| deadline <= now) {
                self.expire(key, now);
            }
            if self[key].must_send {
                let entry = &self[key];
                match send(Outgoing {
                    peer: *entry.peer.ip(),
                    only_via: entry.next_hop.filter(|_| entry.is_connected()),
                    is_repeated: entry.is_repeated,
                    mad: &self.messages(key)[0],
                }) {
                    Dispatch::Done => self[key].must_send = false,
                    Dispatch::Later => {}
                    Dispatch::Moved => self.close_moved(key, now),
                }
            }
            let due = match self[key].must_send {
                true => Some(now),
                false => self[key].deadline,
            };
            next_duty = next_duty.min(due.unwrap_or(Duration::MAX));
        }
        self.next_duty = next_duty;
    }

    fn expire(&mut self, key: Key, now: Duration) {
        let entry = &mut self[key];
        match entry.phase {
            Phase::RequestSent | Phase::ReplySent | Phase::DisconnectSent
                if entry.repeats_left > 0 =>
            {
                entry.repeats_left -= 1;
                entry.deadline = Some(now + entry.patience.0.duration());
                self.repeat(key);
            }
            Phase::DisconnectSent => self.end(key, End::TimedOut, now),
            // Its owner may still ask how it ended.
            Phase::TimeWait(_) if entry.is_held => {
                self.enter(key, self[key].phase, Some(now + TIME_WAIT))
            }
            Phase::TimeWait(_) => self.enter(key, Phase::Free, None),
            _ => {
                self.end(key, End::TimedOut, now);
                self.send(key, self.timeout());
            }
        }
    }
}

impl core::ops::Index<Key> for Table {
    type Output = Entry;

    fn index(&self, key: Key) -> &Entry {
        &self.entries[key.0]
    }
}

impl core::ops::IndexMut<Key> for Table {
    fn index_mut(&mut self, key: Key) -> &mut Entry {
        &mut self.entries[key.0]
    }
}
