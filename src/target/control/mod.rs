//! The control core's side of a target: its poll groups, and which connection is where.
//!
//! Logins and teardowns run one at a time. The groups go on serving whatever they wait for.

mod admission;
mod one_core;
mod placement;
mod teardown;

use core::cell::Cell;
use core::time::Duration;

use heapless::Vec;

pub(super) use self::admission::{AdmissionError, Applicant};
use super::abort_board::{AbortBoard, AbortWatcher, InitiatorIndex};
use super::buffers::MESSAGE_BYTES;
use super::connection::{HostConnection, HostIdentity};
use super::disks::DiskList;
use super::footprint::{
    CONTROL_ENTRY_BYTES, Footprint, GROUP_BYTES, GROUP_ENTRY_BYTES, GroupPlan, Spread,
};
use super::group::IoGroup;
use super::mailbox::{ConnectionStatus, ControlMessage, GroupMailbox, GroupReply};
use super::policy::Policy;
use super::protocol::{Disconnect, Protocol};
use super::schedule::ConnectionIndex;
use crate::block::{Disk, Incarnation, MOST_DISKS};
use crate::dma::Shared;
use crate::platform::Platform;
use crate::sizing::Tried;
use crate::verbs::CqHandle;
use crate::{Array, Cq, Domain, Driver, Error, Nic, cm, race, yield_now};

const MOST_GROUPS: usize = super::MOST_POLL_GROUPS as usize;

const GROUP_DROPPED: Error = Error::Invalid("a poll group was dropped while its target ran");

/// A protocol's work on the control core. An error ends the target.
pub(super) trait Service<'a, D: Driver> {
    type Protocol: Protocol;

    /// Accepts or rejects one request to connect.
    async fn log_in(
        &mut self,
        control: &mut Control<'a, D, Self::Protocol>,
        incoming: cm::Incoming<'a, D>,
    ) -> Result<(), Error>;

    /// Does what needs a clock or concerns several connections. It is called between logins, often.
    async fn supervise(&mut self, _control: &Control<'a, D, Self::Protocol>) -> Result<(), Error> {
        Ok(())
    }
}

/// The control core's side of a poll group.
struct GroupRecord<D: Driver, P: Protocol> {
    mailbox: Shared<GroupMailbox<D, P>>,
    cq: CqHandle<MESSAGE_BYTES>,
    /// The most connections that it holds.
    capacity: u32,
    cq_share: u32,
}

impl<D: Driver, P: Protocol> Drop for GroupRecord<D, P> {
    fn drop(&mut self) {
        self.mailbox.hang_up();
    }
}

/// Where a connection is served.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Location {
    group: usize,
    index: ConnectionIndex,
}

/// The control core's side of a connection.
struct ConnectionRecord<'a, D: Driver> {
    host: HostIdentity,
    initiator: InitiatorIndex,
    location: Location,
    /// How many connections the target had accepted before this one.
    sequence: u64,
    carries_io: bool,
    /// Dropping it tells the host that the connection is over.
    session: Option<cm::Session<'a, D>>,
    has_pair: bool,
}

pub(super) struct Control<'a, D: Driver, P: Protocol> {
    manager: &'a cm::Manager<'a, D>,
    listener: cm::Listener<'a, D>,
    domain: &'a Domain,
    policy: Policy<'a>,
    /// Those of the disks that are volatile.
    incarnations: Vec<&'a Incarnation, MOST_DISKS>,
    /// The send depth at which every connection fits in the memory that was free at the start.
    depth: Tried,
    /// The fewest poll groups whose CQs can hold every connection at that depth.
    least_groups: u32,
    group_plan: GroupPlan,
    aborts: Shared<AbortBoard>,
    groups: Array<Option<GroupRecord<D, P>>>,
    group_count: usize,
    connections: Array<Option<ConnectionRecord<'a, D>>>,
    accepted: u64,
    /// The manager's count of changes, when the sessions were last looked at.
    session_changes: u32,
}

impl<'a, D: Driver, P: Protocol> Control<'a, D, P> {
    /// Starts to listen on `port`.
    pub(super) fn new(
        manager: &'a cm::Manager<'a, D>,
        domain: &'a Domain,
        port: u16,
        policy: Policy<'a>,
        disks: &DiskList<'a, impl Disk>,
    ) -> Result<Self, Error> {
        // `Footprint` counts on these.
        const { assert!(size_of::<Option<HostConnection<D, P>>>() <= GROUP_ENTRY_BYTES) };
        const { assert!(size_of::<Option<ConnectionRecord<'a, D>>>() <= CONTROL_ENTRY_BYTES) };
        const { assert!(size_of::<IoGroup<D, P, ()>>() <= GROUP_BYTES) };
        const { assert!(size_of::<[Option<GroupRecord<D, P>>; MOST_GROUPS]>() <= 4096) };

        let (limits, memory) = (manager.nic().limits(), manager.nic().memory());
        let footprint = Footprint::within::<P>(limits, &policy, memory.free_bytes() as u64)?;
        Ok(Self {
            manager,
            listener: manager.listen(port)?,
            domain,
            policy,
            incarnations: (disks.iter().filter_map(|(_, disk)| disk.incarnation())).collect(),
            depth: footprint.tried,
            least_groups: footprint.groups,
            group_plan: footprint.plan,
            aborts: Shared::new(memory, AbortBoard::new())?,
            groups: memory.array(MOST_GROUPS, |_| None)?,
            group_count: 0,
            connections: memory.array(policy.connections as usize, |_| None)?,
            accepted: 0,
            session_changes: manager.state_changes(),
        })
    }

    /// Makes a poll group for up to `capacity` connections, with a queue on each disk.
    pub(super) async fn add_group<'d, B: Disk>(
        &mut self,
        disks: &DiskList<'d, B>,
        capacity: u32,
    ) -> Result<IoGroup<D, P, B::Queue<'d>>, Error> {
        let most = self.policy.connections;
        Error::check_range("a poll group's connections", capacity, 1, most)?;
        if self.group_count == MOST_GROUPS {
            return Err(Error::exhausted("the number of poll groups", MOST_GROUPS));
        }
        let memory = self.nic().memory();
        let mailbox = Shared::new(memory, GroupMailbox::new())?;
        let connections = memory.array(capacity as usize, |_| None)?;
        let queues = disks.open_queues(memory)?;
        let (cq, cq_share) = self.create_cq(capacity).await?;

        self.groups[self.group_count] = Some(GroupRecord {
            mailbox: mailbox.clone(),
            cq: cq.handle(),
            capacity,
            cq_share,
        });
        self.group_count += 1;
        let aborts = AbortWatcher::new(self.aborts.clone());
        Ok(IoGroup::new(cq, connections, queues, mailbox, aborts))
    }

    /// A CQ for that many connections, and each one's share of it. If the card or the memory refuses
    /// it, it is made for half the send depth.
    async fn create_cq(&self, connections: u32) -> Result<(Cq<D, MESSAGE_BYTES>, u32), Error> {
        let (nic, mut depth) = (self.nic(), self.depth);
        loop {
            let footprint = Footprint::fit::<P>(
                nic.limits(),
                &self.policy,
                Spread::OneGroup(connections),
                depth,
            )?;
            match (nic.create_cq(footprint.cq).await, footprint.tried.halved()) {
                (Err(error), Some(half)) if error.sizing_cause().is_some() => depth = half,
                (created, _) => return Ok((created?, footprint.cq_share)),
            }
        }
    }

    /// Gives `service` each request to connect, and tears down the connections that close. It ends
    /// when the card, the manager or a group fails, after closing every connection that it can.
    pub(super) async fn run(mut self, service: &mut impl Service<'a, D, Protocol = P>) -> Error {
        if self.group_count == 0 {
            return Error::Invalid("the target has no poll group");
        }
        let (manager, failure) = (self.manager, Cell::new(None));
        let keep_polling = async {
            loop {
                if let Err(error) = manager.nic().health().and_then(|()| manager.poll()) {
                    failure.set(failure.get().or(Some(error)));
                }
                yield_now().await;
            }
        };
        let control = async {
            let admit = async {
                loop {
                    if let Some(cause) = failure.get().or_else(|| self.group_failure()) {
                        return Ok(cause);
                    }
                    if self.has_news() {
                        self.tear_down_closed().await?;
                    }
                    if let Some(incoming) = self.listener.incoming() {
                        service.log_in(&mut self, incoming).await?;
                    }
                    service.supervise(&self).await?;
                    yield_now().await;
                }
            };
            let cause = match admit.await {
                Ok(cause) | Err(cause @ GROUP_DROPPED) => cause,
                // The card has failed midway through a connection, which would never end.
                Err(error) => return Err(error),
            };
            failure.set(Some(cause));
            self.close_all().await.map(|()| cause)
        };
        let (Ok(last) | Err(last)) = race(keep_polling, control).await;
        failure.get().unwrap_or(last)
    }

    /// Has the connection in a place resume the commands that its protocol holds.
    pub(super) async fn wake(&self, place: usize) -> Result<(), Error> {
        self.tell(place, ControlMessage::Wake).await
    }

    /// Closes the connection in a place, unless it is closed already.
    pub(super) async fn close_place(&self, place: usize, why: &'static str) -> Result<(), Error> {
        let how = Disconnect::without_notice(why);
        self.tell(place, ControlMessage::Close(how)).await
    }

    fn tell(
        &self,
        place: usize,
        message: ControlMessage<D, P>,
    ) -> impl Future<Output = Result<(), Error>> {
        let connection = self.connections[place]
            .as_ref()
            .filter(|it| self.is_open(it));
        let call = connection.map(|connection| self.call(connection.location, message));
        async move {
            match call {
                Some(call) => call.await.map(drop),
                None => Ok(()),
            }
        }
    }

    fn group_failure(&self) -> Option<Error> {
        self.groups()
            .find_map(|group| match group.mailbox.is_hung_up() {
                true => Some(GROUP_DROPPED),
                false => group.mailbox.failure.take(),
            })
    }

    /// Whether any connection may have closed since the last call. It looks at none of them.
    fn has_news(&mut self) -> bool {
        let changes = self.manager.state_changes();
        let has_changed = core::mem::replace(&mut self.session_changes, changes) != changes;
        (self.groups()).fold(has_changed, |news, group| news | group.mailbox.take_news())
    }

    /// Sends a connection's group a message, and waits for the reply.
    fn call(
        &self,
        location: Location,
        message: ControlMessage<D, P>,
    ) -> impl Future<Output = Result<GroupReply<D>, Error>> {
        let mailbox = &self.group(location).mailbox;
        mailbox.message.put((location.index, message));
        async move {
            loop {
                match mailbox.reply.take() {
                    Some(reply) => return Ok(reply),
                    None if mailbox.is_hung_up() => return Err(GROUP_DROPPED),
                    None => yield_now().await,
                }
            }
        }
    }

    fn groups(&self) -> impl Iterator<Item = &GroupRecord<D, P>> {
        self.groups[..self.group_count].iter().flatten()
    }

    fn group(&self, location: Location) -> &GroupRecord<D, P> {
        let group = self.groups[location.group].as_ref();
        group.expect("a location names a group that was added")
    }

    fn connections(&self) -> impl Iterator<Item = &ConnectionRecord<'a, D>> {
        self.connections.iter().flatten()
    }

    fn status(&self, location: Location) -> ConnectionStatus {
        self.group(location).mailbox.status(location.index)
    }

    fn is_open(&self, connection: &ConnectionRecord<'a, D>) -> bool {
        self.status(connection.location) == ConnectionStatus::Open
    }

    pub(super) fn nic(&self) -> &'a Nic<D> {
        self.manager.nic()
    }

    #[cfg(feature = "nvmf")]
    pub(super) fn card_port(&self) -> u8 {
        self.manager.interface.source().address.port
    }

    pub(super) fn now(&self) -> Duration {
        self.nic().platform().now()
    }
}

impl<D: Driver> ConnectionRecord<'_, D> {
    fn session_is(&self, state: cm::State) -> bool {
        self.session.as_ref().is_some_and(|it| it.state() == state)
    }
}
