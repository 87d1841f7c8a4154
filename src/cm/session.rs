//! One connection, from its owner's side.

use core::fmt;
use core::net::SocketAddr;

use super::table::{End, Key, Phase, Table};
use super::wire::Body;
use super::{Failure, Manager, Rejection};
use crate::{Driver, Error};

/// How far a connection has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum State {
    /// We have accepted, and the peer has not confirmed yet. Its data may already arrive.
    Connecting,
    /// Both ends are ready.
    Established,
    /// The peer has left, has rejected our reply or never confirmed it, or moved to another MAC
    /// address before the handshake was over. Destroy or reset the pair.
    Closed,
}

/// A connection. Dropping it disconnects: the manager's polls then tell the peer until it answers.
///
/// It does not own the pair. Stop that afterwards, or the peer can go on using it.
pub struct Session<'a, D: Driver> {
    pub(super) manager: &'a Manager<'a, D>,
    pub(super) key: Key,
}

impl<'a, D: Driver> Session<'a, D> {
    pub(super) fn hold(manager: &'a Manager<'a, D>, table: &mut Table, key: Key) -> Self {
        table[key].is_held = true;
        Self { manager, key }
    }

    /// Its state, as of the manager's last poll.
    pub fn state(&self) -> State {
        match self.manager.table()[self.key].phase {
            Phase::Established => State::Established,
            Phase::Free | Phase::DisconnectSent | Phase::TimeWait(_) => State::Closed,
            _ => State::Connecting,
        }
    }

    /// The peer's address, and its port.
    pub fn peer(&self) -> SocketAddr {
        self.manager.table()[self.key].peer.into()
    }

    /// The READs and atomics that the card sends at once, as the two ends agreed. With 0, post none.
    pub fn read_depth(&self) -> u8 {
        self.manager.table()[self.key].read_depth
    }

    /// Disconnects, and waits until the peer has answered or has had its time.
    pub async fn disconnect(self) -> Result<(), Error> {
        self.manager
            .table()
            .close(self.key, self.manager.interface.now());
        let is_over = |table: &mut Table| matches!(table[self.key].phase, Phase::TimeWait(_));
        self.manager
            .wait(|table| is_over(table).then_some(()))
            .await
    }

    /// Sends our last message of the handshake, now that the pair is connected.
    #[expect(clippy::result_large_err, reason = "there is no heap to box it in")]
    pub(super) fn dispatch(self) -> Result<Self, Failure> {
        self.manager.poll()?;
        let has_moved = self.manager.table()[self.key].has_moved;
        if has_moved {
            Err(Failure::Moved)
        } else {
            Ok(self)
        }
    }

    /// Why it is not in `phase` any more, if it is not.
    pub(super) fn expect(&self, table: &mut Table, phase: Phase) -> Option<Failure> {
        match (table[self.key].phase, table.kept(self.key)) {
            (found, _) if found == phase => None,
            (Phase::TimeWait(End::RejectedByPeer), Some(Body::Reject(reject))) => {
                Some(Failure::Rejected(Rejection(reject)))
            }
            (Phase::TimeWait(End::TimedOut), _) => Some(Failure::TimedOut),
            _ => Some(Failure::Disconnected),
        }
    }
}

impl<D: Driver> Drop for Session<'_, D> {
    fn drop(&mut self) {
        let mut table = self.manager.table();
        table.close(self.key, self.manager.interface.now());
        table[self.key].is_held = false;
    }
}

impl<D: Driver> fmt::Debug for Session<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session({}, {:?})", self.peer(), self.state())
    }
}
