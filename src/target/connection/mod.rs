//! One host's connection, as its poll group sees it.
//!
//! Each receive buffer has one request, which lives from the message's arrival to the completion of
//! its answer. An event names a request and wakes it, and the connection's next turn moves it on.
//!
//! A host gets a credit back only after a receive has been posted again, so it cannot overrun the
//! receive queue.

mod abort;
mod events;
mod list;
mod pair;
mod plain;
mod rare_steps;
mod request;
mod steps;
mod transfer;
mod turn;

use core::net::IpAddr;

use self::list::RequestList;
pub(super) use self::pair::HostPair;
use self::pair::HostQueuePair;
pub(super) use self::request::IoRequest;
use self::steps::RequestContext;
use super::abort_board::InitiatorIndex;
use super::buffers::{Buffers, RequestIndex};
use super::mailbox::ConnectionStatus;
use super::protocol::{Disconnect, HostMemory, Protocol};
use super::schedule::ConnectionIndex;
use crate::block::MOST_DISKS;
use crate::log::log;
use crate::{Array, Data, Driver, PostError, Region, Status, Work};

/// Who is at the other end.
#[derive(Clone, Copy)]
pub(super) struct HostIdentity {
    pub(super) address: IpAddr,
    /// The name that it logged in with. One initiator may have several connections.
    pub(super) initiator: u128,
}

/// A send that belongs to no request.
#[derive(Clone, Copy)]
enum OwnSend {
    Probe,
    /// The notice of a disconnection, which is in its buffer.
    Notice,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ConnectionStage {
    Open,
    /// It is closed, and has a notice for the host.
    Notifying,
    Closed,
    PairDestroyed,
}

pub(super) struct HostConnection<D: Driver, P: Protocol> {
    address: IpAddr,
    stage: ConnectionStage,
    context: RequestContext<D, P>,
    own_send: Option<OwnSend>,
    requests: Array<IoRequest<P::Command>>,

    /// Messages that have not been decoded, oldest first.
    arrivals: RequestList,
    /// How many of them came before another connection's abort, which waits for each.
    aborted_arrivals: u32,
    /// The set of disks whose commands those aborts end.
    aborted_disks: u32,
    /// Requests that an event has woken.
    runnable: RequestList,
    // One list for each kind of `Wait` that no single event ends.
    waiting_for_order: RequestList,
    waiting_for_disk: [RequestList; MOST_DISKS],
    waiting_to_send: RequestList,
    waiting_for_turn: RequestList,
    waiting_for_wake: RequestList,
}

impl<D: Driver, P: Protocol> HostConnection<D, P> {
    /// `region` has [`Buffers::bytes`] for the `requests`, and `pair` a receive for each.
    pub(super) fn new(
        (index, host, initiator, protocol): (ConnectionIndex, HostIdentity, InitiatorIndex, P),
        pair: HostPair<D>,
        region: Region,
        requests: Array<IoRequest<P::Command>>,
    ) -> Self {
        Self {
            address: host.address,
            stage: ConnectionStage::Open,
            context: RequestContext {
                initiator,
                protocol,
                pair: HostQueuePair::new(pair, index),
                buffers: Buffers::new(region),
                credits_owed: 0,
                started: 0,
                barriers: 0,
                awaited: 0,
            },
            own_send: None,
            requests,
            arrivals: RequestList::EMPTY,
            aborted_arrivals: 0,
            aborted_disks: 0,
            runnable: RequestList::EMPTY,
            waiting_for_order: RequestList::EMPTY,
            waiting_for_disk: [RequestList::EMPTY; _],
            waiting_to_send: RequestList::EMPTY,
            waiting_for_turn: RequestList::EMPTY,
            waiting_for_wake: RequestList::EMPTY,
        }
    }

    pub(super) fn index(&self) -> ConnectionIndex {
        self.context.pair.ids.index()
    }

    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.stage == ConnectionStage::Open
    }

    /// The card learns of them at the end of its first turn.
    pub(super) fn post_first_receives(&mut self) {
        let RequestContext { pair, buffers, .. } = &mut self.context;
        let mut requests = (0..self.requests.len() as u16).map(RequestIndex);
        // That turn closes it if one is refused.
        requests.all(|index| pair.receive(index, buffers.spans(index).0));
    }

    /// Rings the doorbell for all that the turn has posted.
    #[inline(always)]
    fn end_turn(&mut self) {
        if self.own_send.is_some() && self.context.pair.has_room() {
            self.post_own_send();
        }
        if let Err(cause) = self.context.pair.end_turn() {
            self.on_post_failure(cause);
        }
    }

    #[cold]
    #[inline(never)]
    fn post_own_send(&mut self) {
        let work = match self.own_send.take() {
            Some(OwnSend::Probe) => Work::write(Data::none(), HostMemory::EMPTY.at),
            Some(OwnSend::Notice) => Work::send(self.context.buffers.notice()),
            None => return,
        };
        // The turn's end reports a failure.
        self.context.pair.send(RequestIndex::NONE, work);
    }

    #[cold]
    #[inline(never)]
    fn on_post_failure(&mut self, cause: PostError) {
        log!(warn, "{}: a post failed: {}", P::NAME, cause);
        self.close("a post failed");
    }

    /// Has the commands that the protocol holds resume.
    pub(super) fn wake_held(&mut self) {
        (self.runnable).append(&mut self.requests, &mut self.waiting_for_wake);
    }

    /// Has an idle connection write no bytes to its host, which fails the pair if the host has vanished.
    pub(super) fn probe(&mut self) {
        if self.is_open() && !self.context.pair.is_sending() {
            self.own_send = Some(OwnSend::Probe);
        }
    }

    /// One of its work requests has failed, and so has its pair.
    #[cold]
    pub(super) fn on_failure(&mut self, status: Status) {
        if self.is_open() {
            log!(warn, "{}: a request ended as {}", P::NAME, status);
            self.close("its pair failed");
        }
    }

    /// Takes no more messages, and aborts every request. The control core does the rest.
    #[cold]
    fn close(&mut self, why: &'static str) {
        if !self.is_open() {
            return;
        }
        let (name, host) = (P::NAME, self.address);
        log!(info, "{}: channel from {} closed: {}", name, host, why);
        (self.stage, self.own_send) = (ConnectionStage::Closed, None);
        while self.arrivals.pop(&mut self.requests).is_some() {}
        self.abort_all();
    }

    /// Closes it, and sends the host any notice.
    #[cold]
    pub(super) fn disconnect(&mut self, Disconnect { why, notice }: Disconnect) {
        let notice = notice.filter(|_| self.is_open());
        self.close(why);
        if let Some(notice) = notice {
            self.context.buffers.store_notice(&notice);
            (self.stage, self.own_send) = (ConnectionStage::Notifying, Some(OwnSend::Notice));
        }
    }

    /// Only a closed connection gives its pair up.
    pub(super) fn take_pair(&mut self) -> Option<HostPair<D>> {
        debug_assert!(!self.is_open());
        (self.stage, self.own_send) = (ConnectionStage::Closed, None);
        self.context.pair.take()
    }

    pub(super) fn on_pair_destroyed(&mut self) {
        self.stage = ConnectionStage::PairDestroyed;
    }

    /// Its status after a turn.
    pub(super) fn status(&self) -> ConnectionStatus {
        let is_sending = self.context.pair.is_sending() || self.own_send.is_some();
        match self.stage {
            ConnectionStage::Open => ConnectionStatus::Open,
            ConnectionStage::Notifying if is_sending => ConnectionStatus::Notifying,
            ConnectionStage::PairDestroyed if !is_sending && self.context.started == 0 => {
                ConnectionStatus::Drained
            }
            _ => ConnectionStatus::Closed,
        }
    }

    pub(super) fn into_buffers(self) -> Region {
        self.context.buffers.region.into_inner()
    }
}
