//! A poll group: the connections that one core serves, through one CQ and one queue on each disk.

use super::abort_board::{AbortWatcher, WideAbort};
use super::buffers::{MESSAGE_BYTES, RequestIndex};
use super::connection::HostConnection;
use super::disks::{DiskIndex, OpenDisk, OpenDisks};
use super::mailbox::{ControlMessage, GroupMailbox, GroupReply};
use super::protocol::Protocol;
use super::schedule::{ConnectionIndex, ConnectionQueue, RequestIds};
use super::turn::Turn;
use crate::block::DiskQueue;
use crate::dma::Shared;
use crate::{Array, Cq, Driver, Error, Kind, Nic, Status};

/// What the connections of a group share.
pub(super) struct GroupResources<Q> {
    pub(super) disks: OpenDisks<Q>,
    pub(super) aborts: AbortWatcher,
    /// The messages that have been decoded.
    pub(super) commands: u64,
}

/// Tells the control core when the group is dropped, so that it does not wait for a reply.
struct MailboxGuard<D: Driver, P: Protocol>(Shared<GroupMailbox<D, P>>);

impl<D: Driver, P: Protocol> Drop for MailboxGuard<D, P> {
    fn drop(&mut self) {
        self.0.hang_up();
    }
}

pub(super) struct IoGroup<D: Driver, P: Protocol, Q> {
    /// It is dropped first, since a disk may be writing from a connection's buffers.
    resources: GroupResources<Q>,
    cq: Cq<D, MESSAGE_BYTES>,
    connections: Array<Option<HostConnection<D, P>>>,
    /// How many of those places are taken.
    connection_count: u32,
    /// The connections that have something to do. No other is looked at.
    ready: ConnectionQueue,
    mailbox: MailboxGuard<D, P>,
}

impl<D: Driver, P: Protocol, Q: DiskQueue> IoGroup<D, P, Q> {
    pub(super) fn new(
        cq: Cq<D, MESSAGE_BYTES>,
        connections: Array<Option<HostConnection<D, P>>>,
        disks: OpenDisks<Q>,
        mailbox: Shared<GroupMailbox<D, P>>,
        aborts: AbortWatcher,
    ) -> Self {
        Self {
            cq,
            connections,
            connection_count: 0,
            ready: ConnectionQueue::new(),
            resources: GroupResources {
                disks,
                aborts,
                commands: 0,
            },
            mailbox: MailboxGuard(mailbox),
        }
    }

    #[inline]
    pub(super) fn poll(&mut self) -> Turn {
        if self.mailbox.0.is_hung_up() {
            return Turn::Stopped;
        }
        match self.mailbox.0.message.is_full() {
            true => self.turn_with_message(),
            false => self.turn(),
        }
    }

    pub(super) fn commands(&self) -> u64 {
        self.resources.commands
    }

    /// The reply comes after the turn, when the message has had its whole effect.
    #[cold]
    #[inline(never)]
    fn turn_with_message(&mut self) -> Turn {
        if let Some((index, message)) = self.mailbox.0.message.take() {
            let reply = self.obey(index, message);
            self.turn();
            self.mailbox.0.reply.put(reply);
        }
        // The control core is waiting for the reply, and may be this very core.
        Turn::Idle
    }

    #[inline(never)]
    fn turn(&mut self) -> Turn {
        // In this order an abort reaches every message that arrived before it was announced.
        let is_announced = self.resources.aborts.has_announcement();
        if self.connection_count > 0 {
            self.poll_cq();
        }
        if is_announced && let Some(abort) = self.resources.aborts.take_announcement() {
            self.apply(abort, None);
        }
        self.poll_disks(|_| true);
        if self.ready.is_empty() {
            return Turn::Idle;
        }
        // A connection that is left with more to do joins the queue again, for the next turn.
        for _ in 0..self.ready.len() {
            if let Some(index) = self.ready.pop() {
                self.serve(index);
            }
        }
        self.poll_disks(|disk| disk.has_new_operations);
        self.mailbox.0.publish_commands(self.resources.commands);
        Turn::Busy
    }

    /// Nothing is posted meanwhile, so this always comes to the CQ's end.
    #[inline(never)]
    fn poll_cq(&mut self) {
        let (connections, ready) = (&mut *self.connections, &mut self.ready);
        let polled = self.cq.poll(
            #[inline(always)]
            |done| {
                let (id, kind, status, bytes) =
                    (done.id(), done.kind(), done.status(), done.bytes());
                drop(done);
                let (index, request) = RequestIds::split(id);
                if kind == Kind::Send && request == RequestIndex::UNREPORTED {
                    if status != Status::Success {
                        Self::on_unreported_failure(connections, index, status);
                    }
                    return;
                }
                let Some(Some(connection)) = connections.get_mut(index.get()) else {
                    return;
                };
                ready.push(index);
                if status != Status::Success {
                    connection.on_failure(status);
                }
                match kind {
                    Kind::Send => connection.on_send_completion(request, &mut self.resources),
                    Kind::Recv => connection.on_message(request, bytes),
                    // It carries no message, and the protocol refuses an empty one.
                    Kind::RecvWrite => connection.on_message(request, 0),
                }
            },
        );
        if let Err(error) = polled {
            self.mailbox.0.failure.put(error.into());
        }
    }

    /// Its answer fails too, and has its connection served. Only this one knows the cause.
    #[cold]
    fn on_unreported_failure(
        connections: &mut [Option<HostConnection<D, P>>],
        index: ConnectionIndex,
        status: Status,
    ) {
        if let Some(Some(connection)) = connections.get_mut(index.get()) {
            connection.on_failure(status);
        }
    }

    #[inline(always)]
    fn poll_disks(&mut self, is_due: impl Fn(&OpenDisk<Q>) -> bool) {
        for (index, disk) in self.resources.disks.iter_mut() {
            if is_due(disk) {
                Self::poll_disk((index, disk), &mut self.connections, &mut self.ready);
            }
        }
    }

    #[inline(always)]
    fn poll_disk(
        (disk_index, disk): (DiskIndex, &mut OpenDisk<Q>),
        connections: &mut [Option<HostConnection<D, P>>],
        ready: &mut ConnectionQueue,
    ) {
        disk.has_new_operations = false;
        disk.queue.poll(
            #[inline(always)]
            |id, result| {
                let (index, request) = RequestIds::split(id);
                if let Some(Some(connection)) = connections.get_mut(index.get()) {
                    connection.on_disk_completion(request, result);
                    ready.push(index);
                }
            },
        );

        if !disk.waiting.is_empty() {
            Self::retry_reservations((disk_index, disk), connections, ready);
        }
    }

    /// Another queue's operation may have made the room, so there is no event to wait for.
    #[inline(never)]
    fn retry_reservations(
        (disk_index, disk): (DiskIndex, &mut OpenDisk<Q>),
        connections: &mut [Option<HostConnection<D, P>>],
        ready: &mut ConnectionQueue,
    ) {
        while let Some(index) = disk.waiting.first() {
            let connection = connections[index.get()].as_mut();
            let Some(connection) = connection.filter(|it| it.is_waiting_for(disk_index)) else {
                disk.waiting.pop();
                continue;
            };
            if !connection.retry_reservation(disk_index, &mut disk.queue) {
                break;
            }
            disk.waiting.pop();
            disk.waiting.push(index);
            ready.push(index);
        }
    }

    /// One connection's share of the turn.
    fn serve(&mut self, index: ConnectionIndex) {
        while let Some(connection) = &mut self.connections[index.get()] {
            if let Some(abort) = connection.take_turn(&mut self.resources) {
                self.apply(abort, Some(index));
                continue;
            }
            if connection.has_work() {
                self.ready.push(index);
            }
            if !connection.is_open() {
                connection.release_arrivals(&self.resources.aborts);
                self.mailbox.0.report(index, connection.status());
            }
            return;
        }
    }

    /// Applies an abort to every connection but the one that it came from.
    #[cold]
    fn apply(&mut self, abort: WideAbort, origin: Option<ConnectionIndex>) {
        for connection in self.connections.iter_mut().flatten() {
            if Some(connection.index()) != origin {
                connection.abort_for_another(abort, &self.resources.aborts);
                self.ready.push(connection.index());
            }
        }
        self.resources.aborts.acknowledge();
    }

    fn obey(&mut self, index: ConnectionIndex, message: ControlMessage<D, P>) -> GroupReply<D> {
        self.ready.push(index);
        let place = &mut self.connections[index.get()];
        match (message, place.as_mut()) {
            (ControlMessage::Adopt(connection), _) => {
                let connection = place.insert(connection);
                self.connection_count += 1;
                self.mailbox.0.report(index, connection.status());
                connection.post_first_receives();
            }
            (ControlMessage::Probe, Some(connection)) => connection.probe(),
            (ControlMessage::Wake, Some(connection)) => connection.wake_held(),
            (ControlMessage::Close(how), Some(connection)) => connection.disconnect(how),
            (ControlMessage::ReturnPair, Some(connection)) => {
                return (connection.take_pair()).map_or(GroupReply::Done, GroupReply::Pair);
            }
            (ControlMessage::PairDestroyed, Some(connection)) => connection.on_pair_destroyed(),
            (ControlMessage::Remove, _) => {
                let buffers = place.take().map(HostConnection::into_buffers);
                self.connection_count -= u32::from(buffers.is_some());
                return buffers.map_or(GroupReply::Done, GroupReply::Buffers);
            }
            (_, None) => {}
        }
        GroupReply::Done
    }

    /// Destroys the CQ, which the card refuses while the target runs or any connection is left.
    pub(super) async fn destroy(self, nic: &Nic<D>) -> Result<(), Error> {
        Ok(nic.destroy_cq(self.cq, drop).await?)
    }
}
