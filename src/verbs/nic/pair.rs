//! Creating queue pairs, halving until they fit, and destroying them.

use core::sync::atomic::Ordering::Relaxed;

use super::Nic;
use super::reclaim::{free_cq, free_if_refused};
use crate::dma::{Lent, Shared};
use crate::log::log;
use crate::sizing::{CqRequest, Grant, Request, Transport, Tried, footprint};
use crate::verbs::backend::{BlueFlamePage, CqFormat, Driver, PairSpec, Transition};
use crate::verbs::memory::Domain;
use crate::verbs::queue::{
    Completion, Cq, CqHandle, CqReservation, CqState, Link, Pair, PairTracker, Producer, SendRules,
    SrqTracker, StopCause, UntypedLink, UntypedPair,
};
use crate::verbs::types::{
    CreateError, Error, PairNumber, PairState, PairType, Refused, SrqNumber,
};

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
            match self.attempt_link(&attempt, buffer_bytes).await {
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
            match self.attempt_pair(&attempt, cq).await {
                Ok(pair) => return Ok(pair),
                Err(error) => attempt.halve(error)?,
            }
        }
    }

    pub(super) async fn attempt_link(
        &self,
        attempt: &PairAttempt<'_>,
        buffer_bytes: usize,
    ) -> Result<UntypedLink<D>, Error> {
        let PairAttempt { request, tried, .. } = *attempt;
        self.check(attempt.domain.epoch)?;
        Grant::size(self.limits(), attempt.transport, request, tried, None)?;
        let own = CqRequest::own(&request.depth(tried.last()));
        let mut cq = self.create_untyped_cq(own, buffer_bytes).await?;
        match self.attempt_pair(attempt, &cq.state).await {
            Ok(pair) => Ok(UntypedLink { pair, cq }),
            Err(error) => {
                self.remove_cq(&mut cq).await?;
                free_cq(cq);
                Err(error)
            }
        }
    }

    async fn attempt_pair(
        &self,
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
        let rings = self.mapping().lend(ring_bytes)?;

        let mut blueflame = None;
        if request.blueflame {
            match self.create_blueflame().await {
                Ok(Some((own, register))) => {
                    (spec.doorbells, doorbells, blueflame) = (register.page, own, Some(register))
                }
                Ok(None) => {}
                Err(error) => return Err(free_if_refused(error, [rings])),
            }
        }
        let number = match self.create_initialised(&spec, &rings).await? {
            Ok(number) => number,
            Err(error) => {
                let error = free_if_refused(error, [rings]);
                if blueflame.is_some() && error.left_card_unchanged() {
                    self.driver.destroy_doorbells(spec.doorbells).await?;
                }
                return Err(error);
            }
        };
        if attempt.transport == Transport::Management {
            self.grow_cq((cq, &mut reservation), (&mut spec, number), request)
                .await;
        }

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

    /// Creates a pair on the card, in the init state. The outer error says that a half-made pair
    /// could not be destroyed, so that the card still knows of `rings`.
    async fn create_initialised(
        &self,
        spec: &PairSpec,
        rings: &Lent,
    ) -> Result<Result<PairNumber, Error>, Error> {
        let created = self.create_with_unused_number(spec, rings).await?;
        if let Ok(number) = created
            && let Err(error) = self
                .driver
                .modify_pair(spec, number, Transition::Init(rings))
                .await
        {
            self.driver.destroy_pair(spec, number).await?;
            return Ok(Err(error));
        }
        Ok(created)
    }

    /// A doorbell page with BlueFlame, if the card and the board have it.
    async fn create_blueflame(&self) -> Result<Option<BlueFlamePage<D::Doorbells>>, Error> {
        let Some(bytes) = self.driver.attributes().blueflame_bytes else {
            return Ok(None);
        };
        let page = self.driver.create_doorbells().await?;
        let mapped = self.driver.map_blueflame(page, bytes).ok();
        if mapped.is_none() {
            self.driver.destroy_doorbells(page).await?;
        }
        Ok(mapped)
    }

    /// Destroys a pair. Its CQ's next polls return what it had in flight, flushed unless it had
    /// already ended, and then free its reservation.
    #[doc(alias = "ibv_destroy_qp")]
    pub async fn destroy_pair<T: PairType, const N: usize>(
        &self,
        mut pair: Pair<D, T, N>,
    ) -> Result<(), Refused<Pair<D, T, N>>> {
        self.remove_pair(&mut pair.untyped)
            .await
            .map_err(|error| Refused::new(error, pair))
    }

    /// Destroys a pair and its CQ. `each` gets what was still in flight.
    #[doc(alias = "ibv_destroy_qp")]
    pub async fn destroy_link<T: PairType, const N: usize>(
        &self,
        mut link: Link<D, T, N>,
        each: impl FnMut(Completion<N>),
    ) -> Result<(), Refused<Link<D, T, N>>> {
        let removed = async {
            self.remove_pair(&mut link.pair.untyped).await?;
            self.empty_and_remove_cq(&mut link.cq, each).await
        };
        if let Err(error) = removed.await {
            return Err(Refused::new(error, link));
        }
        free_cq(link.cq.untyped);
        Ok(())
    }

    /// Takes a pair off the card. It can be called again after a failure.
    pub(super) async fn remove_pair(&self, pair: &mut UntypedPair<D>) -> Result<(), Error> {
        if !self.is_current(pair.epoch)? {
            return Ok(());
        }
        if pair.rings.is_some() {
            self.stop(pair).await?;
            self.destroy_pair_and_rings(pair).await?;
            pair.cq.report(&pair.tracker, StopCause::Destroyed);
            pair.domain.leave();
            if let Some(srq) = &pair.tracker.srq {
                srq.users.remove();
            }
        }
        // Taken first, as the rings are, and only once the card has no pair on its page.
        if pair.tracker.destroyed.load(Relaxed)
            && let Some(blueflame) = pair.blueflame.take()
            && let Err(error) = self.driver.destroy_doorbells(blueflame.page).await
        {
            pair.blueflame = Some(blueflame).filter(|_| error.left_card_unchanged());
            return Err(error);
        }
        Ok(())
    }
}
