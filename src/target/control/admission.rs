//! Admitting a host: finding its connection a place, making it, and handing it to a poll group.

use core::fmt;
use core::net::IpAddr;
use core::time::Duration;

use defmt::Display2Format;

use super::{ConnectionRecord, Control, Location};
use crate::log::log;
use crate::sizing::Tried;
use crate::target::abort_board::InitiatorIndex;
use crate::target::buffers::Buffers;
use crate::target::connection::{HostConnection, HostIdentity, HostPair, IoRequest};
use crate::target::mailbox::ControlMessage;
use crate::target::policy::Denial;
use crate::target::protocol::{Disconnect, Protocol};
use crate::target::schedule::IndexSet;
use crate::{Access, Array, Driver, Error, Region, cm, yield_now};

/// How long a login waits for closing connections, whose requests the disk may still have.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

/// A host whose login the protocol has found sound.
#[derive(Clone, Copy)]
pub(in crate::target) struct Applicant {
    pub(in crate::target) host: HostIdentity,
    /// The messages that it may have outstanding, up to the policy's.
    pub(in crate::target) credits: u32,
    /// It is not one that only manages others, as an NVMe admin queue does.
    pub(in crate::target) carries_io: bool,
    /// The protocol keeps its commands behind those of the initiator's closing connections by a
    /// fence. Otherwise the login waits for those connections to end.
    pub(in crate::target) has_fence: bool,
    /// If the login replaces the initiator's older connections, how those end.
    pub(in crate::target) replaces_older: Option<Disconnect>,
}

/// All that a connection needs, before its host is told.
pub(in crate::target) struct Admitted<D: Driver, P: Protocol> {
    /// Whether the initiator had other connections open.
    pub(in crate::target) had_older: bool,
    host: HostIdentity,
    carries_io: bool,
    /// Its place in the control core's table.
    pub(in crate::target) place: usize,
    location: Location,
    pair: HostPair<D>,
    region: Region,
    requests: Array<IoRequest<P::Command>>,
}

/// Why a login went no further.
pub(in crate::target) enum AdmissionError {
    Denied(Denial),
    /// The card or a poll group has failed, and so has the target.
    Fatal(Error),
}

impl AdmissionError {
    /// What a failure to create part of a connection means.
    fn of_creation<P: Protocol>(error: impl Into<Error>) -> Self {
        match error.into() {
            error @ (Error::CardFailed { .. }
            | Error::Timeout { .. }
            | Error::Stale
            | Error::OtherCard) => Self::Fatal(error),
            error => {
                log!(warn, "{}: a channel could not be made: {}", P::NAME, error);
                Self::Denied(Denial::InsufficientResources)
            }
        }
    }
}

impl From<Denial> for AdmissionError {
    fn from(denial: Denial) -> Self {
        Self::Denied(denial)
    }
}

impl From<Error> for AdmissionError {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

impl<'a, D: Driver, P: Protocol> Control<'a, D, P> {
    /// Whether this address may log in at all. Ask before anything that it sent is acted on.
    pub(in crate::target) fn allows(&self, host: IpAddr) -> Result<(), Denial> {
        let mut owners = self.incarnations.iter().filter_map(|disk| disk.owner());
        (self.policy).allows(host, owners.find(|&owner| owner != host))
    }

    /// Makes room for a connection, and creates its buffers and its pair.
    pub(in crate::target) async fn admit(
        &mut self,
        applicant: Applicant,
    ) -> Result<Admitted<D, P>, AdmissionError> {
        let admitted = self.try_to_admit(applicant).await;
        if let Err(AdmissionError::Denied(_)) = admitted {
            // A host that vanished while idle would otherwise keep its place for good.
            self.probe_all().await?;
        }
        admitted
    }

    async fn try_to_admit(
        &mut self,
        applicant: Applicant,
    ) -> Result<Admitted<D, P>, AdmissionError> {
        let Applicant {
            host,
            credits,
            carries_io,
            ..
        } = applicant;
        self.close_disconnected().await?;
        let had_older = self.close_replaced(applicant).await?;
        // What a reconnect replaces is closed by now, and so does not count against it.
        let is_held =
            |it: &&ConnectionRecord<'a, D>| it.host.address == host.address && self.is_open(it);
        let (held, share) = (
            self.connections().filter(is_held).count(),
            self.policy.host_share(),
        );
        if share < self.policy.connections && held >= share as usize {
            return Err(Denial::HostLimit.into());
        }
        let (place, location) = self.wait_for_place(applicant).await?;

        // The buffers come first, since only the send queue can make do with less memory.
        let nic = self.nic();
        let requests = nic.memory().array(credits as usize, |_| IoRequest::idle());
        let requests = requests.map_err(AdmissionError::of_creation::<P>)?;
        let block = nic.memory().block(Buffers::bytes(credits));
        let block = block.map_err(AdmissionError::of_creation::<P>)?;
        let region = nic.register(self.domain, block, Access::LOCAL).await;
        let region = region.map_err(AdmissionError::of_creation::<P>)?;
        match self.create_pair(host, location).await {
            Ok(pair) => Ok(Admitted {
                had_older,
                host,
                carries_io,
                place,
                location,
                pair,
                region,
                requests,
            }),
            Err(error) => {
                self.free(region).await?;
                Err(AdmissionError::of_creation::<P>(error))
            }
        }
    }

    /// Returns whether the initiator had any connection open.
    async fn close_replaced(&self, applicant: Applicant) -> Result<bool, Error> {
        let mut had_older = false;
        for older in self.connections() {
            if older.host.initiator == applicant.host.initiator && self.is_open(older) {
                had_older = true;
                if let Some(how) = applicant.replaces_older {
                    self.close(older.location, how).await?;
                }
            }
        }
        Ok(had_older)
    }

    /// Without a fence, the initiator's closed connections end first, so that a write from before a reconnect cannot
    /// land on one from after it.
    async fn wait_for_place(
        &mut self,
        applicant: Applicant,
    ) -> Result<(usize, Location), AdmissionError> {
        let Applicant {
            host, has_fence, ..
        } = applicant;
        let deadline = self.now() + LOGIN_TIMEOUT;
        loop {
            let free = self.free_place(&applicant);
            let must_end = |it: &ConnectionRecord<'a, D>| {
                let could_overtake = !has_fence && it.host.initiator == host.initiator;
                !self.is_open(it) && (could_overtake || free.is_none())
            };
            if !self.connections().any(must_end) {
                return Ok(free.ok_or(Denial::ConnectionLimit)?);
            }
            if self.now() > deadline {
                return Err(Denial::InsufficientResources.into());
            }
            self.tear_down_closed().await?;
            yield_now().await;
        }
    }

    /// Creates a pair on its group's CQ, halving its send depth until it fits.
    async fn create_pair(
        &self,
        host: HostIdentity,
        location: Location,
    ) -> Result<HostPair<D>, Error> {
        let (name, group) = (P::NAME, self.group(location));
        let request = self.policy.pair().cq_share(group.cq_share);
        let created = self
            .nic()
            .create_pair_on_handle(self.domain, &group.cq, request);
        match created.await {
            Ok((pair, grant)) => {
                log!(
                    info,
                    "{}: login from {}: depths tried {}; granted {}",
                    name,
                    host.address,
                    Display2Format(&Depths(grant.tried)),
                    grant.reserved.send,
                );
                Ok(pair)
            }
            Err(failure) => {
                log!(
                    info,
                    "{}: login from {}: depths tried {}; granted none",
                    name,
                    host.address,
                    Display2Format(&Depths(failure.tried)),
                );
                Err(failure.error)
            }
        }
    }

    /// Connects the pair, hands the connection to its group, and accepts the login with
    /// `private_data`. The host is told last, so its first command finds the group ready.
    pub(in crate::target) async fn accept(
        &mut self,
        incoming: cm::Incoming<'a, D>,
        mut admitted: Admitted<D, P>,
        protocol: P,
        private_data: &[u8],
    ) -> Result<(), Error> {
        let offer = (cm::Offer::new(private_data).access(Access::LOCAL))
            // A host that posts no receive would otherwise keep a disk's leases for good.
            .with_bounded_rnr_retries();
        let connected = incoming.connect(&mut admitted.pair, offer).await;

        // Even a pair that failed to connect has a place in the group's CQ, which the group frees.
        let Admitted { host, location, .. } = admitted;
        let initiator = self.index_of(host);
        let adopt = ControlMessage::Adopt(HostConnection::new(
            (location.index, host, initiator, protocol),
            admitted.pair,
            admitted.region,
            admitted.requests,
        ));
        self.call(location, adopt).await?;

        let failed = |failure: cm::Failure| {
            log!(
                warn,
                "{}: a login could not be accepted: {}",
                P::NAME,
                failure
            );
            "its login failed"
        };
        // A reply that is dropped rejects the login.
        let session = match connected {
            Ok(pending) if self.claim_disks(host.address) => pending.reply().map_err(failed),
            Ok(_) => Err("another address has just become the disk's owner"),
            Err(failure) => Err(failed(failure)),
        };
        let complaint = session.as_ref().err().copied();
        self.connections[admitted.place] = Some(ConnectionRecord {
            host,
            initiator,
            location,
            sequence: self.accepted,
            carries_io: admitted.carries_io,
            session: session.ok(),
            has_pair: true,
        });
        self.accepted += 1;
        match complaint {
            Some(why) => self.close(location, Disconnect::without_notice(why)).await,
            None => Ok(()),
        }
    }

    /// The index that the initiator's other connections have, or else one that no connection has.
    fn index_of(&self, host: HostIdentity) -> InitiatorIndex {
        let sibling = self
            .connections()
            .find(|it| it.host.initiator == host.initiator);
        sibling.map(|it| it.initiator).unwrap_or_else(|| {
            let taken = IndexSet::from_iter(self.connections().map(|it| it.initiator.0));
            InitiatorIndex((taken.first_absent()).expect("there is an index for every connection"))
        })
    }

    /// Makes `host` the owner of each volatile disk that has none. Returns whether it may still use
    /// the disks, which it may not if it has lost a race with a login to another target.
    fn claim_disks(&self, host: IpAddr) -> bool {
        let is_first = (self.incarnations.iter()).fold(false, |any, disk| any | disk.claim(host));
        if is_first && self.policy.allowed.is_none() {
            log!(
                info,
                "{}: the disk now belongs to {}, as there is no allow-list ({}.allow)",
                P::NAME,
                host,
                P::NAME,
            );
        }
        self.allows(host).is_ok()
    }

    async fn probe_all(&self) -> Result<(), Error> {
        for connection in self.connections() {
            if connection.session_is(cm::State::Established) {
                self.call(connection.location, ControlMessage::Probe)
                    .await?;
            }
        }
        Ok(())
    }
}

/// The depths tried, as a list.
struct Depths(Tried);

impl fmt::Display for Depths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for depth in self.0.depths() {
            write!(f, "{separator}{depth}")?;
            separator = ", ";
        }
        Ok(())
    }
}
