//! Creating and destroying shared receive queues, and the pairs that use them.

use super::Nic;
use super::job::{Job, Progress};
use super::pair::PairAttempt;
use crate::dma::Shared;
use crate::sizing::{Grant, Request};
use crate::verbs::backend::{Driver, RecvRing, SrqSpec};
use crate::verbs::memory::Domain;
use crate::verbs::queue::{
    Cq, CqState, InUse, Pair, PairTracker, Srq, SrqTracker, StopCause, UntypedSrq,
};
use crate::verbs::types::{CreateError, Error, Event, PairType, Refused};

/// What mlx4's fields can express.
const MOST_ENTRIES: u32 = 1 << 15;
const MOST_UNITS: u32 = 32;

impl<D: Driver> Nic<D> {
    /// Creates a shared receive queue for `depth` receives of `sge` parts each. It takes the place
    /// of one pair on `cq`, and `depth` of its entries.
    #[doc(alias = "ibv_create_srq")]
    pub fn create_srq<'a, const N: usize>(
        &'a self,
        domain: &'a Domain,
        cq: &Cq<D, N>,
        depth: u32,
        sge: u32,
    ) -> impl Future<Output = Result<Srq<D, N>, Error>> + use<'a, D, N> {
        let cq = InUse::new(&cq.untyped.state);
        self.create(async move |job| {
            let srq = self.make_srq(job, domain, &cq, depth, sge).await;
            srq.map(Srq::new)
        })
    }

    async fn make_srq(
        &self,
        job: &mut Job<D>,
        domain: &Domain,
        cq: &Shared<CqState>,
        depth: u32,
        sge: u32,
    ) -> Result<UntypedSrq<D>, Error> {
        self.check(domain.epoch)?;
        self.check(cq.epoch)?;
        // One entry is always spare, and each starts with a link that is as long as a segment.
        let card = self.driver.attributes();
        let [most_depth, most_sge] = [
            card.most_srq_entries.min(MOST_ENTRIES),
            card.most_srq_units.min(MOST_UNITS),
        ]
        .map(|most| most.saturating_sub(1));
        Error::check_range("the SRQ's depth", depth, 1, most_depth)?;
        Error::check_range("the SRQ's number of SGEs", sge, 1, most_sge)?;
        let reservation = {
            let mut control = cq.control.lock();
            control.fault.map_or(Ok(()), Err)?;
            Error::check_range("the SRQ's share of its CQ", depth, 1, control.unreserved())?;
            cq.reserve(&mut control, depth, |_| true)?
        };
        let spec = SrqSpec {
            entries: (depth + 1).next_power_of_two(),
            units: (sge + 1).next_power_of_two(),
            domain: domain.number,
            static_key: domain.static_key()?,
        };
        let doorbells = self.driver.map_doorbells(cq.doorbells)?;
        let tracker = SrqTracker::new(self.memory(), spec.entries)?;
        let index = reservation.table_index.index;
        let table_entry = PairTracker::of_srq(self.mapping(), tracker.clone(), depth, index)?;
        let pages = job.pages.rest.insert(self.mapping().lend(spec.bytes())?);
        let ring = D::RecvRing::shared(&spec, pages);
        let created = self.driver.create_srq(&spec, pages).await;
        let number = job.pages.settle(created)?;
        reservation.attach(table_entry.clone());
        Ok(UntypedSrq {
            ring,
            posted: 0,
            depth,
            sge: spec.units - 1,
            tracker,
            doorbells,
            epoch: self.epoch(),
            number,
            table_entry,
            pages: job.pages.rest.take(),
            cq: cq.clone(),
            domain: domain.join(),
        })
    }

    /// Like [`Self::create_pair`], on the CQ of `srq`, whose receives the pair takes. It has none
    /// of its own, and no message comes in its CQ entry, whatever `request` says.
    #[doc(alias = "ibv_create_qp")]
    pub fn create_pair_on<'a, T: PairType, const N: usize>(
        &'a self,
        _: T,
        domain: &'a Domain,
        srq: &Srq<D, N>,
        request: Request,
    ) -> impl Future<Output = Result<(Pair<D, T, N>, Grant), CreateError>> + use<'a, D, T, N> {
        let srq = &srq.untyped;
        let (cq, number, tracker) = (InUse::new(&srq.cq), srq.number, InUse::new(&srq.tracker));
        async move {
            let mut attempt = PairAttempt::first(T::TRANSPORT, domain, request.recv_depth(0));
            attempt.srq = Some((number, &tracker));
            let pair = self.fit_pair(attempt, &cq).await?;
            let grant = pair.spec.grant;
            Ok((Pair::new(pair), grant))
        }
    }

    /// Destroys a shared receive queue whose pairs have been destroyed. Its CQ's next polls return
    /// the receives that are left, flushed and with pair number 0.
    #[doc(alias = "ibv_destroy_srq")]
    pub fn destroy_srq<const N: usize>(
        &self,
        srq: Srq<D, N>,
    ) -> impl Future<Output = Result<(), Refused<Srq<D, N>>>> {
        self.destroy(srq.untyped, |_| {}, drop, Srq::new)
    }

    pub(super) async fn remove_srq(
        &self,
        srq: &mut UntypedSrq<D>,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        if !self.is_current(srq.epoch)? {
            return Ok(());
        }
        if srq.tracker.users.any() {
            return Err(Error::Busy("the SRQ still has queue pairs"));
        }
        self.destroy_srq_and_ring(srq, progress).await?;
        self.events
            .catch_up(|event| *event == Event::SrqFailed { srq: srq.number });
        srq.cq.report(&srq.table_entry, StopCause::Destroyed);
        srq.domain.leave();
        Ok(())
    }
}
