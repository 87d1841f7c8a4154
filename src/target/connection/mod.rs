//! One host's connection, as its poll group sees it.
//!
//! Each receive buffer has one request, which lives from the message's arrival to the completion of
//! its answer. An event names a request and wakes it, and the connection's next turn moves it on.
//!
//! A host gets a credit back only after a receive has been posted again, so it cannot overrun the
//! receive queue.

mod abort;
mod list;
mod progress;
mod rare_steps;
mod request;
mod transfer;

use core::net::IpAddr;

use self::list::RequestList;
pub(super) use self::request::IoRequest;
use self::request::{Task, Wait};
use super::abort_board::{InitiatorIndex, WideAbort};
use super::batch::{Batch, HostPair, PlannedSend, SendKind};
use super::buffers::{Buffers, RequestIndex};
use super::group::GroupResources;
use super::mailbox::ConnectionStatus;
use super::protocol::{AbortScope, Disconnect, HostMemory, Protocol, TaskKind};
use super::schedule::ConnectionIndex;
use crate::block::{DiskQueue, MOST_DISKS};
use crate::log::log;
use crate::{Array, Driver, Region, Status};

/// Who is at the other end.
#[derive(Clone, Copy)]
pub(super) struct HostIdentity {
    pub(super) address: IpAddr,
    /// The name that it logged in with. One initiator may have several connections.
    pub(super) initiator: u128,
}

/// Counts a pair's sends, from when they are planned until they complete.
struct SendQueue {
    in_flight: u32,
    depth: u32,
}

impl SendQueue {
    #[inline]
    fn has_room(&self, batch: &Batch) -> bool {
        self.in_flight < self.depth && batch.has_room()
    }

    #[inline]
    fn add(&mut self, batch: &mut Batch, send: PlannedSend) {
        self.in_flight += 1;
        batch.add_send(send);
    }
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
    index: ConnectionIndex,
    address: IpAddr,
    initiator: InitiatorIndex,
    protocol: P,
    stage: ConnectionStage,
    /// Absent once the control core has taken it to be destroyed.
    pair: Option<HostPair<D>>,
    send_queue: SendQueue,
    /// A send that belongs to no request: a probe, or the notice of a disconnection.
    own_send: Option<PlannedSend>,
    buffers: Buffers,
    requests: Array<IoRequest<P::Command>>,
    /// The receives that have been posted again since the last answer.
    credits_owed: u32,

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

    /// The requests that have started and not ended.
    started: u32,
    /// Those of them that later commands must wait for.
    barriers: u32,
    /// The requests that an abort is waiting for.
    awaited: u32,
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
            index,
            address: host.address,
            initiator,
            protocol,
            stage: ConnectionStage::Open,
            send_queue: SendQueue {
                in_flight: 0,
                depth: pair.grant().reserved.send,
            },
            pair: Some(pair),
            own_send: None,
            buffers: Buffers::new(region),
            requests,
            credits_owed: 0,
            arrivals: RequestList::EMPTY,
            aborted_arrivals: 0,
            aborted_disks: 0,
            runnable: RequestList::EMPTY,
            waiting_for_order: RequestList::EMPTY,
            waiting_for_disk: [RequestList::EMPTY; _],
            waiting_to_send: RequestList::EMPTY,
            waiting_for_turn: RequestList::EMPTY,
            waiting_for_wake: RequestList::EMPTY,
            started: 0,
            barriers: 0,
            awaited: 0,
        }
    }

    pub(super) fn index(&self) -> ConnectionIndex {
        self.index
    }

    pub(super) fn is_open(&self) -> bool {
        self.stage == ConnectionStage::Open
    }

    pub(super) fn post_first_receives(&mut self, group: &mut GroupResources<impl DiskQueue>) {
        for index in 0..self.requests.len() as u16 {
            if !group.batch.has_room() {
                self.post(group);
            }
            group.batch.add_receive(RequestIndex(index));
        }
        self.post(group);
    }

    /// A message of `len` bytes has arrived in a request's buffer.
    #[inline]
    pub(super) fn on_message(&mut self, index: RequestIndex, len: usize) {
        if self.is_open() {
            self.requests[index.get()].message_len = len as u32;
            self.arrivals.push(&mut self.requests, index);
        }
    }

    /// Moves on every request that can move, and plans its sends and receives in the group's batch.
    ///
    /// It stops early to return an abort that the group must now apply to its other connections.
    #[inline]
    pub(super) fn advance(
        &mut self,
        group: &mut GroupResources<impl DiskQueue>,
    ) -> Option<WideAbort> {
        (self.runnable).append(&mut self.requests, &mut self.waiting_for_turn);
        loop {
            let (index, was_first_in_line) = if let Some(index) = self.next_waiting(&group.batch) {
                (index, true)
            } else if let Some(index) = self.runnable.pop(&mut self.requests) {
                (index, false)
            } else {
                match self.decode_next(group)? {
                    NewTask::Runnable(index) => (index, false),
                    NewTask::WideAbort(abort) => return Some(abort),
                }
            };
            let list = match self.step(index, was_first_in_line, group) {
                Wait::Event => continue,
                Wait::Nothing => &mut self.runnable,
                Wait::Order => &mut self.waiting_for_order,
                Wait::NextTurn => &mut self.waiting_for_turn,
                Wait::Wake => &mut self.waiting_for_wake,
                Wait::DiskRoom(disk) => {
                    group.disks.get(disk).waiting.push(self.index);
                    &mut self.waiting_for_disk[disk.get()]
                }
                Wait::SendRoom if was_first_in_line => {
                    self.waiting_to_send.push_front(&mut self.requests, index);
                    continue;
                }
                Wait::SendRoom => &mut self.waiting_to_send,
            };
            list.push(&mut self.requests, index);
        }
    }

    /// The oldest request whose wait for the send queue, or for earlier commands, is over.
    #[inline]
    fn next_waiting(&mut self, batch: &Batch) -> Option<RequestIndex> {
        if !self.waiting_to_send.is_empty() && self.send_queue.has_room(batch) {
            return self.waiting_to_send.pop(&mut self.requests);
        }
        let next = self.requests[self.waiting_for_order.first()?.get()]
            .task
            .as_ref()?;
        match next.may_start(self.started, self.barriers) {
            true => self.waiting_for_order.pop(&mut self.requests),
            false => None,
        }
    }

    /// The oldest message, if it can be decoded now. The host can send it as soon as it has the last
    /// answer from the same buffer, so it may have to wait for that answer's completion.
    #[inline]
    fn next_message(&self) -> Option<RequestIndex> {
        let is_free = |index: &RequestIndex| self.requests[index.get()].task.is_none();
        self.arrivals.first().filter(is_free)
    }

    #[inline]
    fn decode_next(&mut self, group: &mut GroupResources<impl DiskQueue>) -> Option<NewTask> {
        let index = self.next_message()?;
        let request = &mut self.requests[index.get()];
        let (buffer, len) = (self.buffers.message(index), request.message_len as usize);
        let kind = match self.protocol.decode(&buffer, len, &mut request.command) {
            Ok(kind) => kind,
            Err(disconnect) => {
                self.disconnect(disconnect);
                return None;
            }
        };
        let mut wide_abort = None;
        if let TaskKind::Abort(Some(scope)) = kind {
            if !matches!(scope, AbortScope::Command(_)) {
                let initiator = self.initiator;
                let abort = *wide_abort.insert(WideAbort { scope, initiator });
                if !group.aborts.try_announce(abort) {
                    // It stays the oldest message, and is decoded again in the next turn.
                    return None;
                }
            }
            self.abort_own(scope, &group.aborts);
        }
        self.arrivals.pop(&mut self.requests);
        group.commands += 1;
        self.requests[index.get()].task = Some(Task::new(kind));
        if self.aborted_arrivals > 0 {
            self.abort_arrival(index, &group.aborts);
        }
        match wide_abort {
            None => Some(NewTask::Runnable(index)),
            Some(abort) => {
                self.runnable.push(&mut self.requests, index);
                Some(NewTask::WideAbort(abort))
            }
        }
    }

    /// Posts the group's batch, which this connection has filled, and rings the doorbell.
    #[inline(never)]
    pub(super) fn post(&mut self, group: &mut GroupResources<impl DiskQueue>) {
        // Once the pair is gone every request has been aborted, and plans nothing.
        let Some(pair) = &mut self.pair else { return };
        let batch = &mut group.batch;
        if let Some(send) = self.own_send.take_if(|_| self.send_queue.has_room(batch)) {
            self.send_queue.add(batch, send);
        }
        if let Err(cause) = batch.post(pair, self.index, self.buffers.handle) {
            log!(warn, "{}: a post failed: {}", P::NAME, cause);
            self.close("a post failed");
            while let Some(index) = group.batch.take_unposted() {
                self.on_send_completion(index, group);
            }
        }
    }

    /// Whether it needs another turn, even if no event comes.
    #[inline]
    pub(super) fn has_work(&self) -> bool {
        let can_send = self.send_queue.in_flight < self.send_queue.depth;
        !self.runnable.is_empty()
            || !self.waiting_for_turn.is_empty()
            || self.next_message().is_some()
            || can_send && (!self.waiting_to_send.is_empty() || self.own_send.is_some())
    }

    /// Has the commands that the protocol holds resume.
    pub(super) fn wake_held(&mut self) {
        (self.runnable).append(&mut self.requests, &mut self.waiting_for_wake);
    }

    /// Has an idle connection write no bytes to its host, which fails the pair if the host has vanished.
    pub(super) fn probe(&mut self) {
        if self.is_open() && self.send_queue.in_flight == 0 {
            self.plan_own_send(SendKind::RdmaWrite, 0);
        }
    }

    fn plan_own_send(&mut self, kind: SendKind, len: u32) {
        self.own_send = Some(PlannedSend {
            request: RequestIndex::NONE,
            kind,
            region: self.buffers.handle,
            offset: Buffers::NOTICE,
            host: HostMemory {
                len,
                ..HostMemory::EMPTY
            },
        });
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
            self.buffers.store(Buffers::NOTICE, &notice);
            self.plan_own_send(SendKind::Message, notice.len as u32);
            self.stage = ConnectionStage::Notifying;
        }
    }

    /// Only a closed connection gives its pair up.
    pub(super) fn take_pair(&mut self) -> Option<HostPair<D>> {
        debug_assert!(!self.is_open());
        (self.stage, self.own_send) = (ConnectionStage::Closed, None);
        self.pair.take()
    }

    pub(super) fn on_pair_destroyed(&mut self) {
        self.stage = ConnectionStage::PairDestroyed;
    }

    /// Its status after a turn.
    pub(super) fn status(&self) -> ConnectionStatus {
        let is_sending = self.send_queue.in_flight > 0 || self.own_send.is_some();
        match self.stage {
            ConnectionStage::Open => ConnectionStatus::Open,
            ConnectionStage::Notifying if is_sending => ConnectionStatus::Notifying,
            ConnectionStage::PairDestroyed if !is_sending && self.started == 0 => {
                ConnectionStatus::Drained
            }
            _ => ConnectionStatus::Closed,
        }
    }

    pub(super) fn into_buffers(self) -> Region {
        self.buffers.region
    }
}

/// What decoding a message led to.
enum NewTask {
    Runnable(RequestIndex),
    WideAbort(WideAbort),
}
