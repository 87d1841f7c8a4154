//! What one connection posts in one turn, under one doorbell.

use heapless::Vec;

use super::buffers::{MESSAGE_BYTES, RequestIndex};
use super::protocol::HostMemory;
use super::schedule::ConnectionIndex;
use crate::verbs::RegionHandle;
use crate::{Driver, Pair, PostError, Rc, Recv, Work};

pub(super) type HostPair<D> = Pair<D, Rc, MESSAGE_BYTES>;

/// A connection with more to post gets another turn, after the others have had theirs.
const MOST_SENDS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SendKind {
    RdmaWrite,
    RdmaRead,
    Message,
    /// A message that invalidates the key in [`PlannedSend::host`].
    InvalidatingMessage,
}

/// A work request that is waiting for the end of its connection's turn.
pub(super) struct PlannedSend {
    pub(super) request: RequestIndex,
    pub(super) kind: SendKind,
    pub(super) region: RegionHandle,
    pub(super) offset: usize,
    /// A message has no use for its address.
    pub(super) host: HostMemory,
}

pub(super) struct Batch {
    sends: Vec<PlannedSend, MOST_SENDS>,
    receives: Vec<RequestIndex, MOST_SENDS>,
}

impl Batch {
    pub(super) const fn new() -> Self {
        Self {
            sends: Vec::new(),
            receives: Vec::new(),
        }
    }

    /// Whether it takes one more send and one more receive.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        !self.sends.is_full() && !self.receives.is_full()
    }

    #[inline]
    pub(super) fn add_send(&mut self, send: PlannedSend) {
        let added = self.sends.push(send);
        debug_assert!(added.is_ok());
    }

    #[inline]
    pub(super) fn add_receive(&mut self, request: RequestIndex) {
        let added = self.receives.push(request);
        debug_assert!(added.is_ok());
    }

    /// Posts the receives, and then the sends, whose answers invite the host to use those receives.
    /// Only the last send asks for a CQ entry.
    ///
    /// After a failure the sends that were not posted stay, for [`Self::take_unposted`].
    pub(super) fn post<D: Driver>(
        &mut self,
        pair: &mut HostPair<D>,
        connection: ConnectionIndex,
        buffers: RegionHandle,
    ) -> Result<(), PostError> {
        let receives = self.receives.iter().map(|&request| {
            Recv::new(buffers.part(request.message())).id(connection.id_of(request))
        });
        let received = pair.post_recv(receives).map_err(|rest| rest.cause());
        self.receives.clear();
        received?;

        let sends = self.sends.iter().map(|send| {
            let local = (send.region).part(send.offset..send.offset + send.host.len as usize);
            let work = match send.kind {
                SendKind::RdmaWrite => Work::write(local, send.host.at),
                SendKind::RdmaRead => Work::read(local, send.host.at),
                SendKind::Message => Work::send(local),
                SendKind::InvalidatingMessage => Work::send(local).invalidate(send.host.at.key),
            };
            work.id(connection.id_of(send.request))
        });
        match (pair.post(sends)).map_err(|rest| (rest.posted(), rest.cause())) {
            Ok(()) => {
                self.sends.clear();
                Ok(())
            }
            Err((posted, cause)) => {
                self.sends.drain(..posted);
                Err(cause)
            }
        }
    }

    /// Removes a send that will never complete, and names its request.
    pub(super) fn take_unposted(&mut self) -> Option<RequestIndex> {
        Some(self.sends.pop()?.request)
    }
}
