//! The pairs that make a port reachable: one for raw Ethernet frames, and QP1.

use super::Nic;
use super::job::Job;
use super::object::Kind;
use super::pair::PairAttempt;
use crate::dma::Shared;
use crate::log::log;
use crate::sizing::{self};
use crate::sizing::{CqRequest, Family, Management, Request, Resize, Transport};
use crate::verbs::backend::{Driver, PairSpec, Transition};
use crate::verbs::memory::Domain;
use crate::verbs::queue::{CqReservation, CqState, Link, UntypedLink};
use crate::verbs::types::{Error, Ethernet, PairNumber, PairType, QKey, Qp1, RoceVersion, Source};

impl<D: Driver> Nic<D> {
    /// A pair that sends whole frames, and receives those for the port's own address or for
    /// [`Source::groups`].
    pub(crate) async fn create_ethernet<const N: usize>(
        &self,
        domain: &Domain,
        source: &Source,
        request: Request,
    ) -> Result<Link<D, Ethernet, N>, Error> {
        let attempt = PairAttempt::first(Transport::Ethernet, domain, request);
        self.create_special(attempt, source, source.version()).await
    }

    /// QP1, on a CQ that is made for what is requested and then resized for what was granted.
    pub(crate) async fn create_management<const N: usize>(
        &self,
        domain: &Domain,
        source: &Source,
        request: Request,
    ) -> Result<(Link<D, Qp1, N>, Management), Error> {
        let planned = sizing::management(self.limits(), false, request)?;
        let attempt = PairAttempt::first(Transport::Management, domain, request);
        let version = match self.needs_second_sender(source) {
            true => RoceVersion::V1,
            false => source.version(),
        };
        let link = self.create_special(attempt, source, version).await?;
        let final_cq = link.cq.geometry();
        let resize = match planned.resize {
            Resize::Grown if final_cq.ring_entries == planned.cq.ring_entries => Resize::Refused,
            planned => planned,
        };
        Ok((
            link,
            Management {
                resize,
                final_cq,
                ..planned
            },
        ))
    }

    /// On mlx4 a pair sends one version of RoCE. Linux leaves QP1 at v1, where it receives both, so
    /// no card is known to work otherwise.
    fn needs_second_sender(&self, source: &Source) -> bool {
        self.limits().family() == Family::Mlx4 && source.version() == RoceVersion::V2
    }

    /// The pair that sends in QP1's name, if QP1 cannot. `request` has no receives.
    pub(crate) async fn create_second_sender<const N: usize>(
        &self,
        domain: &Domain,
        source: &Source,
        request: Request,
    ) -> Result<Option<Link<D, Qp1, N>>, Error> {
        if !self.needs_second_sender(source) {
            return Ok(None);
        }
        let attempt = PairAttempt::first(Transport::Management, domain, request);
        let link = self
            .create_special(attempt, source, RoceVersion::V2)
            .await?;
        Ok(Some(link))
    }

    async fn create_special<T: PairType, const N: usize>(
        &self,
        mut attempt: PairAttempt<'_>,
        source: &Source,
        version: RoceVersion,
    ) -> Result<Link<D, T, N>, Error> {
        self.check(source.epoch)?;
        attempt.port = source.address.port;
        self.create(async |job| {
            let link = self.make_link(job, &attempt, N).await?.put(&mut job.object);
            let start = Transition::Activate {
                local: link.pair.endpoint,
                port: attempt.port,
                version,
                qkey: QKey::MANAGEMENT,
                groups: &source.groups(),
            };
            self.start(&mut link.pair, start).await?;
            Ok(UntypedLink::take(&mut job.object).typed())
        })
        .await
    }

    /// Rounding grants more than was requested. This makes room for it in the CQ, if the card will,
    /// and otherwise the pair stays held to the room that it has.
    pub(super) async fn grow_cq(
        &self,
        job: &mut Job<D>,
        (cq, reservation): (&Shared<CqState>, &mut CqReservation<'_>),
        (spec, number): (&mut PairSpec, PairNumber),
        request: Request,
    ) {
        let (mut sends, mut recvs) = (request.depth, request.recv_depth);
        let (send, recv) = (spec.grant.send, spec.grant.recv);
        match self.driver.query_pair(spec, number).await {
            Ok(rings) => {
                let missing = send.ring_entries.saturating_sub(rings.send_ring_entries);
                sends = sends.max(send.usable_depth.saturating_sub(missing));
                recvs = recvs.max(recv.usable_depth.min(rings.recv_ring_entries));
            }
            Err(error) => log!(
                debug,
                "QP1's grant is unknown, so its request stands: {}",
                error
            ),
        }
        let grant = &mut spec.grant;
        if sends + recvs <= grant.reserved.total() {
            return;
        }
        match self.resize(job, cq, CqRequest::new(sends + recvs)).await {
            Ok(geometry) => {
                reservation.grow_to(sends + recvs);
                (grant.cq, grant.reserved.send, grant.reserved.recv) = (geometry, sends, recvs);
            }
            Err(error) => log!(debug, "QP1 is held to its first CQ: {}", error),
        }
    }
}
