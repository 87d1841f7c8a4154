//! Creating queue pairs, halving until they fit, and destroying them.

use super::Nic;
use super::job::{Job, Progress};
use super::object::Kind;
use super::reclaim::free_cq;
use crate::dma::Shared;
use crate::log::log;
use crate::sizing::{CqRequest, Grant, Request, Transport, Tried, footprint};
use crate::verbs::backend::{BlueFlamePage, CqFormat, Driver, PairSpec};
use crate::verbs::memory::Domain;
use crate::verbs::queue::{
    Completion, Cq, CqHandle, CqReservation, CqState, Link, Pair, PairTracker, Producer, SendRules,
    SrqTracker, StopCause, UntypedCq, UntypedLink, UntypedPair,
};
use crate::verbs::types::{CreateError, Error, PairState, PairType, Refused, SrqNumber};

/// A request for a pair, at one of the depths that halving tries.
pub(super) struct PairAttempt<'a> {
    pub(super) transport: Transport,
    pub(super) domain: &'a Domain,
    pub(super) request: Request,
    pub(super) tried: Tried,
    /// The port of QP1.
    pub(super) port: u8,
    pub(super) srq: Option<(SrqNumber, &'a Shared<SrqTracker>)>,
}

impl<'a> PairAttempt<'a> {
    pub(super) fn first(transport: Transport, domain: &'a Domain, request: Request) -> Self {
        Self {
            transport,
            domain,
            request,
            tried: Tried::first(&request),
            port: 1,
            srq: None,
        }
    }

    /// Goes on to the next depth, if a smaller one can cure `error`.
    fn halve(&mut self, error: Error) -> Result<(), CreateError> {
        let is_curable = match error {
            Error::Sizing(refusal) => refusal.is_curable(),
            _ => error.sizing_cause().is_some(),
        };
        let tried = self.tried;
        self.tried = tried
            .halved()
            .filter(|_| is_curable)
            .ok_or(CreateError { tried, error })?;
        log!(
            debug,
            "depth {} refused, trying {}: {}",
            tried.last(),
            self.tried.last(),
            error
        );
        Ok(())
    }
}

impl<D: Driver> Nic<D> {
    /// Creates a pair with a CQ of its own, halving the send depth until both fit the card's limits
    /// and the static memory, and the card accepts them. A failed attempt keeps nothing.
    #[doc(alias = "ibv_create_qp")]
    pub async fn create_link<T: PairType, const N: usize>(
        &self,
        _: T,
        domain: &Domain,
        request: Request,
    ) -> Result<(Link<D, T, N>, Grant), CreateError> {
        let link = self
            .fit_link(PairAttempt::first(T::TRANSPORT, domain, request), N)
            .await?;
        let grant = link.pair.spec.grant;
        Ok((link.typed(), grant))
    }

    /// Creates a pair on a shared CQ, halving its send depth as [`Self::create_link`] does, and also
    /// until the CQ has room. The CQ can be polled meanwhile.
    #[doc(alias = "ibv_create_qp")]
    pub fn create_pair<'a, T: PairType, const N: usize>(
        &'a self,
        _: T,
        domain: &'a Domain,
        cq: &Cq<D, N>,
        request: Request,
    ) -> impl Future<Output = Result<(Pair<D, T, N>, Grant), CreateError>> + use<'a, D, T, N> {
        let cq = cq.handle();
        async move { self.create_pair_on_handle(domain, &cq, request).await }
    }

    /// Like [`Self::create_pair`], on a CQ that another core may own.
    pub(crate) async fn create_pair_on_handle<T: PairType, const N: usize>(
        &self,
        domain: &Domain,
        cq: &CqHandle<N>,
        request: Request,
    ) -> Result<(Pair<D, T, N>, Grant), CreateError> {
        let attempt = PairAttempt::first(T::TRANSPORT, domain, request);
        let pair = self.fit_pair(attempt, &cq.0).await?;
        let grant = pair.spec.grant;
        Ok((Pair::new(pair), grant))
    }

    async fn fit_link(
        &self,
        mut attempt: PairAttempt<'_>,
        buffer_bytes: usize,
    ) -> Result<UntypedLink<D>, CreateError> {
        loop {
            let make = async |job: &mut _| self.make_link(job, &attempt, buffer_bytes).await;
            match self.create(make).await {
                Ok(link) => return Ok(link),
                Err(error) => attempt.halve(error)?,
            }
        }
    }

    pub(super) async fn fit_pair(
        &self,
        mut attempt: PairAttempt<'_>,
        cq: &Shared<CqState>,
    ) -> Result<UntypedPair<D>, CreateError> {
        loop {
            match (self.create(async |job| self.make_pair(job, &attempt, cq).await)).await {
                Ok(pair) => return Ok(pair),
                Err(error) => attempt.halve(error)?,
            }
        }
    }

    pub(super) async fn make_link(
        &self,
        job: &mut Job<D>,
        attempt: &PairAttempt<'_>,
        buffer_bytes: usize,
    ) -> Result<UntypedLink<D>, Error> {
        let PairAttempt { request, tried, .. } = *attempt;
        self.check(attempt.domain.epoch)?;
        Grant::size(self.limits(), attempt.transport, request, tried, None)?;
        let own = CqRequest::own(&request.depth(tried.last()));
        let cq = self.make_cq(job, own, buffer_bytes).await?;
        let state = cq.put(&mut job.object).state.clone();
        Ok(UntypedLink {
            pair: self.make_pair(job, attempt, &state).await?,
            cq: UntypedCq::take(&mut job.object),
        })
    }

    async fn make_pair(
        &self,
        job: &mut Job<D>,
        attempt: &PairAttempt<'_>,
        cq: &Shared<CqState>,
    ) -> Result<UntypedPair<D>, Error> {
        let PairAttempt {
            domain, request, ..
        } = *attempt;
        let (mut spec, mut reservation) = self.size_pair(attempt, cq)?;
        let mut doorbells = self.driver.map_doorbells(cq.doorbells)?;
        let mut tracker = PairTracker::new(self.mapping(), &spec.grant)?;
        let ring_bytes = footprint::pair_ring_bytes(&spec.grant.send, &spec.grant.recv);
        job.pages.rest = Some(self.mapping().lend(ring_bytes)?);

        let mut blueflame = None;
        if request.blueflame
            && let Some((own, register)) = self.create_blueflame(job).await?
        {
            (spec.doorbells, doorbells, blueflame) = (register.page, own, Some(register));
        }
        let number = self.create_initialised(job, &spec).await?;
        if attempt.transport == Transport::Management {
            self.grow_cq(job, (cq, &mut reservation), (&mut spec, number), request)
                .await;
        }

        (job.pair, job.doorbells) = (None, None);
        let rings = job.pages.rest.take().expect("they were put there above");
        let (reserved, fresh) = (
            spec.grant.reserved,
            tracker.get_mut().expect("nothing shares it yet"),
        );
        (fresh.number, fresh.reserved) = (number, reserved.total());
        (fresh.context, fresh.table_index) = (request.context, spec.table_index.index);
        match self.driver.cq_format().pair_tag(&spec, number) {
            Some(tag) => fresh.pair_tag = tag,
            None => fresh.is_anonymous = true,
        }
        fresh.srq = attempt.srq.map(|(_, receives)| receives.clone());
        fresh.srq.iter().for_each(|srq| srq.users.add());
        reservation.attach(tracker.clone());

        let (send, recv) = self.driver.encoders(&spec, number, &rings);
        Ok(UntypedPair {
            send: Producer::new(send, &tracker.send, reserved.send),
            recv: Producer::new(recv, &tracker.recv, reserved.recv),
            doorbells,
            blueflame,
            epoch: self.epoch(),
            tracker,
            spec,
            rules: SendRules::new(self.driver.attributes(), request.signal_all),
            endpoint: self.new_endpoint(number),
            state: PairState::Init,
            rings: Some(rings),
            cq: cq.clone(),
            domain: domain.join(),
        })
    }

    /// Works out the grant at the attempt's depth, and reserves its share of the CQ.
    fn size_pair<'a>(
        &self,
        attempt: &PairAttempt<'_>,
        cq: &'a CqState,
    ) -> Result<(PairSpec, CqReservation<'a>), Error> {
        let PairAttempt {
            transport,
            domain,
            request,
            tried,
            port,
            srq,
        } = *attempt;
        self.check(domain.epoch)?;
        self.check(cq.epoch)?;
        let static_key = domain.static_key()?;

        let mut control = cq.control.lock();
        control.fault.map_or(Ok(()), Err)?;
        let shared = (control.geometry, control.unreserved());
        let grant = Grant::size(self.limits(), transport, request, tried, Some(shared))?;
        let is_free = |number| !self.registry.has_pair(number);
        let suits = |index| self.driver.can_use_index(index, &is_free);
        let reservation = cq.reserve(&mut control, grant.reserved.total(), suits)?;
        let spec = PairSpec {
            transport,
            grant,
            signal_all: request.signal_all,
            scatters: request.scatter_to_cqe
                && srq.is_none()
                && matches!(transport, Transport::Rc | Transport::Uc),
            domain: domain.number,
            static_key,
            cq: cq.number,
            doorbells: cq.doorbells,
            table_index: reservation.table_index,
            srq: srq.map(|(number, _)| number),
            port,
        };
        Ok((spec, reservation))
    }

    /// A doorbell page with BlueFlame, if the card and the board have it.
    async fn create_blueflame(
        &self,
        job: &mut Job<D>,
    ) -> Result<Option<BlueFlamePage<D::Doorbells>>, Error> {
        let Some(bytes) = self.driver.attributes().blueflame_bytes else {
            return Ok(None);
        };
        let page = self.driver.create_doorbells().await?;
        job.doorbells = Some(page);
        let mapped = self.driver.map_blueflame(page, bytes).ok();
        if mapped.is_none() {
            (job.progress.step(self.driver.destroy_doorbells(page))).await?;
            job.doorbells = None;
        }
        Ok(mapped)
    }

    /// Destroys a pair. Its CQ's next polls return what it had in flight, flushed unless it had
    /// already ended, and then free its reservation.
    #[doc(alias = "ibv_destroy_qp")]
    pub fn destroy_pair<T: PairType, const N: usize>(
        &self,
        pair: Pair<D, T, N>,
    ) -> impl Future<Output = Result<(), Refused<Pair<D, T, N>>>> {
        self.destroy(pair.untyped, |_| {}, drop, Pair::new)
    }

    /// Destroys a pair and its CQ. `each` gets what was still in flight, as with [`Self::destroy_cq`].
    #[doc(alias = "ibv_destroy_qp")]
    pub fn destroy_link<T: PairType, const N: usize>(
        &self,
        link: Link<D, T, N>,
        each: impl FnMut(Completion<N>),
    ) -> impl Future<Output = Result<(), Refused<Link<D, T, N>>>> {
        self.destroy(
            link.untyped(),
            |cq| cq.drain(each),
            |link| free_cq(link.cq),
            UntypedLink::typed,
        )
    }

    /// Takes a pair off the card. It can be called again after a failure.
    pub(super) async fn remove_pair(
        &self,
        pair: &mut UntypedPair<D>,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        if !self.is_current(pair.epoch)? {
            return Ok(());
        }
        if pair.rings.is_some() {
            self.stop(pair, progress).await?;
            self.destroy_pair_and_rings(pair, progress).await?;
            pair.cq.report(&pair.tracker, StopCause::Destroyed);
            pair.domain.leave();
            if let Some(srq) = &pair.tracker.srq {
                srq.users.remove();
            }
        }
        if let Some(page) = pair.blueflame.as_ref().map(|blueflame| blueflame.page) {
            progress.step(self.driver.destroy_doorbells(page)).await?;
            pair.blueflame = None;
        }
        Ok(())
    }
}
