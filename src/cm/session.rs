//! One connection, from its owner's side.

use core::fmt;
use core::net::SocketAddr;

use super::table::{CloseCause, CmState, ConnectionKey, ConnectionTable};
use super::wire::MessageBody;
use super::{Failure, Manager, Rejection};
use crate::{Driver, Error};

/// How far a connection has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
#[doc(alias("RDMA_CM_EVENT_ESTABLISHED", "RDMA_CM_EVENT_DISCONNECTED"))]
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
#[doc(alias = "rdma_cm_id")]
pub struct Session<'a, D: Driver> {
    pub(super) manager: &'a Manager<'a, D>,
    pub(super) key: ConnectionKey,
}

impl<'a, D: Driver> Session<'a, D> {
    pub(super) fn hold(
        manager: &'a Manager<'a, D>,
        table: &mut ConnectionTable,
        key: ConnectionKey,
    ) -> Self {
        table[key].is_held = true;
        Self { manager, key }
    }

    /// Its state, as of the manager's last poll.
    pub fn state(&self) -> State {
        match self.manager.table()[self.key].state {
            CmState::Established => State::Established,
            CmState::Free | CmState::DisconnectSent | CmState::TimeWait(_) => State::Closed,
            _ => State::Connecting,
        }
    }

    /// The peer's address, and its port.
    #[doc(alias("rdma_get_peer_addr", "rdma_get_dst_port"))]
    pub fn peer(&self) -> SocketAddr {
        self.manager.table()[self.key].peer
    }

    /// The READs and atomics that the card sends at once, as the two ends agreed. With 0, post none.
    #[doc(alias = "initiator_depth")]
    pub fn read_depth(&self) -> u8 {
        self.manager.table()[self.key].read_depth
    }

    /// Disconnects, and waits until the peer has answered or has had its time.
    #[doc(alias = "rdma_disconnect")]
    pub async fn disconnect(self) -> Result<(), Error> {
        self.manager
            .table()
            .close(self.key, self.manager.interface.now());
        let is_over =
            |table: &mut ConnectionTable| matches!(table[self.key].state, CmState::TimeWait(_));
        self.manager
            .wait(|table| is_over(table).then_some(()))
            .await
    }

    /// Sends our last message of the handshake, now that the pair is connected.
    #[expect(clippy::result_large_err, reason = "there is no heap to box it in")]
    pub(super) fn finish_handshake(self) -> Result<Self, Failure> {
        self.manager.poll()?;
        let has_moved = self.manager.table()[self.key].has_moved;
        if has_moved {
            Err(Failure::Moved)
        } else {
            Ok(self)
        }
    }

    /// Why it is not in `state` any more, if it is not.
    pub(super) fn expect(&self, table: &mut ConnectionTable, state: CmState) -> Option<Failure> {
        match (table[self.key].state, table.last_received(self.key)) {
            (found, _) if found == state => None,
            (CmState::TimeWait(CloseCause::RejectedByPeer), Some(MessageBody::Reject(reject))) => {
                Some(Failure::Rejected(Rejection(reject)))
            }
            (CmState::TimeWait(CloseCause::TimedOut), _) => Some(Failure::TimedOut),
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
