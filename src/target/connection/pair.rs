//! A connection's queue pair: what it posts in one turn goes under one doorbell.

use core::hint::cold_path;

use crate::target::buffers::{MESSAGE_BYTES, RequestIndex};
use crate::target::schedule::{ConnectionIndex, RequestIds};
use crate::verbs::{BatchingPair, RegionSpan};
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
    /// The sends that have not completed. During a turn, those of its `room` count too.
    in_flight: u32,
    /// The sends that it may yet post in this turn.
    room: u32,
}

impl<D: Driver> HostQueuePair<D> {
    pub(super) fn new(pair: HostPair<D>, connection: ConnectionIndex) -> Self {
        Self {
            depth: pair.grant().reserved.send,
            pair: Some(BatchingPair::new(pair)),
            ids: RequestIds::of(connection),
            in_flight: 0,
            room: 0,
        }
    }

    #[inline]
    pub(super) fn begin_turn(&mut self) {
        self.room = MOST_SENDS.min(self.depth - self.in_flight);
        self.in_flight += self.room;
    }

    /// Whether it takes another send in this turn.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.room > 0
    }

    #[inline]
    pub(super) fn has_room_for_two(&self) -> bool {
        self.room >= 2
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
        self.room -= 1;
        true
    }

    /// Posts the receive of a request's `message`. Returns whether it was posted.
    #[inline(always)]
    pub(super) fn receive(&mut self, request: RequestIndex, message: RegionSpan) -> bool {
        let recv = Recv::new(message.data()).id(self.ids.id_of(request));
        let Some(pair) = &mut self.pair else {
            return self.give_up();
        };
        pair.add_recv(recv) || self.give_up()
    }

    /// There is no more room until the turn's end, when the failure closes the connection.
    #[inline(always)]
    fn give_up(&mut self) -> bool {
        cold_path();
        self.give_room_back();
        false
    }

    #[inline(always)]
    fn give_room_back(&mut self) {
        self.in_flight -= core::mem::take(&mut self.room);
    }

    #[inline]
    pub(super) fn on_completions(&mut self, sends: u32) {
        self.in_flight -= sends;
    }

    /// Rings the doorbell. Only the turn's last send asks for a CQ entry.
    #[inline]
    pub(super) fn end_turn(&mut self) -> Result<(), PostError> {
        self.give_room_back();
        self.pair.as_mut().map_or(Ok(()), BatchingPair::ring)
    }

    pub(super) fn take(&mut self) -> Option<HostPair<D>> {
        self.pair.take().map(BatchingPair::into_pair)
    }
}
