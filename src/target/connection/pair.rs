//! A connection's queue pair: what it posts in one turn goes under one doorbell.

use core::hint::cold_path;

use crate::target::buffers::{MESSAGE_BYTES, RequestIndex};
use crate::target::schedule::{ConnectionIndex, RequestIds};
use crate::verbs::{BatchingPair, RegionHandle};
use crate::{Driver, Pair, PostError, Rc, Recv, Work};

pub(in crate::target) type HostPair<D> = Pair<D, Rc, MESSAGE_BYTES>;
type HostWork = Work<'static, Rc, MESSAGE_BYTES>;

/// A connection with more to post gets another turn, after the others have had theirs.
const MOST_SENDS: u32 = 64;

pub(super) struct HostQueuePair<D: Driver> {
    /// Absent once the control core has taken it to be destroyed.
    pair: Option<BatchingPair<D, Rc, MESSAGE_BYTES>>,
    pub(super) ids: RequestIds,
    depth: u32,
    /// The sends that have been posted and have not completed.
    in_flight: u32,
    /// What that may rise to in this turn.
    limit: u32,
}

impl<D: Driver> HostQueuePair<D> {
    pub(super) fn new(pair: HostPair<D>, connection: ConnectionIndex) -> Self {
        Self {
            depth: pair.grant().reserved.send,
            pair: Some(BatchingPair::new(pair)),
            ids: RequestIds::of(connection),
            in_flight: 0,
            limit: 0,
        }
    }

    #[inline]
    pub(super) fn begin_turn(&mut self) {
        self.limit = self.depth.min(self.in_flight + MOST_SENDS);
    }

    /// Whether it takes another send in this turn.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.in_flight < self.limit
    }

    #[inline]
    pub(super) fn has_room_for_two(&self) -> bool {
        self.in_flight + 1 < self.limit
    }

    /// Whether it will take one in the next turn, even if none completes.
    #[inline]
    pub(super) fn will_have_room(&self) -> bool {
        self.in_flight < self.depth
    }

    #[inline]
    pub(super) fn is_sending(&self) -> bool {
        self.in_flight > 0
    }

    /// It must [have room](Self::has_room). Returns whether the send was posted.
    #[inline(always)]
    pub(super) fn send(&mut self, request: RequestIndex, work: HostWork) -> bool {
        let work = work.id(self.ids.id_of(request));
        let Some(pair) = &mut self.pair else {
            return self.give_up();
        };
        if !pair.add_send(work) {
            return self.give_up();
        }
        self.in_flight += 1;
        true
    }

    /// Posts the receive of a request's message, in `buffers`. Returns whether it was posted.
    #[inline(always)]
    pub(super) fn receive(&mut self, request: RequestIndex, buffers: RegionHandle) -> bool {
        let recv = Recv::new(buffers.part(request.message())).id(self.ids.id_of(request));
        let Some(pair) = &mut self.pair else {
            return self.give_up();
        };
        pair.add_recv(recv) || self.give_up()
    }

    /// There is no more room until the turn's end, when the failure closes the connection.
    #[inline(always)]
    fn give_up(&mut self) -> bool {
        cold_path();
        self.limit = 0;
        false
    }

    #[inline]
    pub(super) fn on_completions(&mut self, sends: u32) {
        self.in_flight -= sends;
    }

    /// Rings the doorbell. Only the turn's last send asks for a CQ entry.
    #[inline]
    pub(super) fn end_turn(&mut self) -> Result<(), PostError> {
        self.pair.as_mut().map_or(Ok(()), BatchingPair::ring)
    }

    pub(super) fn take(&mut self) -> Option<HostPair<D>> {
        self.pair.take().map(BatchingPair::into_pair)
    }
}
