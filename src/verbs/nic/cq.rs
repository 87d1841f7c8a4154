//! Creating, resizing and destroying completion queues.

use core::mem;

use super::Nic;
use super::job::{Job, NewPages, Progress};
use super::reclaim::{free_cq, free_if_refused};
use crate::dma::Shared;
use crate::platform::BusAddress;
use crate::sizing::footprint::RECORD;
use crate::sizing::{self, CqGeometry, CqRequest};
use crate::verbs::backend::{CqFormat, Driver};
use crate::verbs::queue::{Completion, Cq, CqRing, CqState, InUse, UntypedCq};
use crate::verbs::types::{CqError, Error, Refused};

/// A resize that the card is being asked for.
pub(super) struct Resize {
    cq: Shared<CqState>,
    to: CqGeometry,
    ring: BusAddress,
}

impl<D: Driver> Nic<D> {
    /// Creates a CQ for pairs to share.
    #[doc(alias = "ibv_create_cq")]
    pub fn create_cq<const N: usize>(
        &self,
        request: CqRequest,
    ) -> impl Future<Output = Result<Cq<D, N>, Error>> {
        self.create(async move |job| self.make_cq(job, request, N).await.map(Cq::new))
    }

    pub(super) async fn make_cq(
        &self,
        job: &mut Job<D>,
        request: CqRequest,
        buffer_bytes: usize,
    ) -> Result<UntypedCq<D>, Error> {
        let (mapping, geometry) = (self.mapping(), sizing::cq_ring(self.limits(), request)?);
        let (pairs, registry) = (request.pairs as usize, self.registry.clone());
        let mut state = CqState::new(mapping, geometry, pairs, buffer_bytes, registry)?;
        let record = mapping.bus(job.pages.rest.insert(mapping.lend(RECORD)?).start());
        let ring = job.pages.cq_ring.insert(self.blank_ring(geometry)?);
        let ring = mapping.bus(ring.pages.start());
        let page = job.pages.settle(self.driver.create_doorbells().await)?;
        job.doorbells = Some(page);
        let doorbells = self.driver.map_doorbells(page)?;
        let created = self.driver.create_cq(geometry, ring, record, page).await;
        let number = job.pages.settle(created)?;

        job.doorbells = None;
        let NewPages { cq_ring, rest } = mem::take(&mut job.pages);
        let (ring, record) = cq_ring.zip(rest).expect("both were put there above");
        let fresh = state.get_mut().expect("nothing shares it yet");
        (fresh.number, fresh.doorbells) = (number, page);
        self.registry.add_cq(&state);
        Ok(UntypedCq::new(ring, record, doorbells, state, &self.driver))
    }

    fn blank_ring(&self, geometry: CqGeometry) -> Result<CqRing, Error> {
        Ok(CqRing::new(
            self.mapping(),
            geometry,
            self.driver.cq_format().blank(),
        )?)
    }

    /// Gives a CQ room for `entries`, which must cover what its pairs have reserved. No completion is
    /// lost, and the CQ can be polled meanwhile. If it fails, the CQ is as it was.
    ///
    /// The next poll frees the old ring, and must come before another resize. If the future is dropped
    /// midway, the CQ ends up at either size, which [`Cq::geometry`] then gives.
    #[doc(alias = "ibv_resize_cq")]
    pub fn resize_cq<'a, const N: usize>(
        &'a self,
        cq: &Cq<D, N>,
        entries: u32,
    ) -> impl Future<Output = Result<CqGeometry, Error>> + use<'a, D, N> {
        let cq = InUse::new(&cq.untyped.state);
        async move {
            let mut job = self.turn().await?;
            self.resize(&mut job, &cq, CqRequest::new(entries)).await
        }
    }

    pub(super) async fn resize(
        &self,
        job: &mut Job<D>,
        cq: &Shared<CqState>,
        request: CqRequest,
    ) -> Result<CqGeometry, Error> {
        self.check(cq.epoch)?;
        let old = cq.control.lock().geometry;
        let new = sizing::cq_ring(self.limits(), request.entry_size(old.entry_size))?;
        if new.ring_entries == old.ring_entries {
            return Ok(old);
        }
        if !self.limits().resizes_cqs() {
            return Err(Error::Unsupported("the card cannot resize a CQ"));
        }
        begin_resize(cq, new)?;
        let next =
            (self.blank_ring(new)).inspect_err(|&error| settle_resize(cq, new, Err(error)))?;
        job.resize = Some(Resize {
            cq: cq.clone(),
            to: new,
            ring: self.mapping().bus(next.pages.start()),
        });
        // The poll may come to the card's mark in the old ring before the command has returned.
        cq.control.lock().next_ring = Some(next);
        self.end_resize(job).await.map(|()| new)
    }

    pub(super) async fn end_resize(&self, job: &mut Job<D>) -> Result<(), Error> {
        let Some(Resize { cq, to, ring }) = &job.resize else {
            return Ok(());
        };
        let command = self.driver.resize_cq(cq.number, *to, *ring);
        let resized = job.progress.step(command).await;
        settle_resize(cq, *to, resized);
        job.resize = None;
        resized
    }

    /// Destroys a CQ whose pairs have been destroyed. `each` gets what they still had in flight. It
    /// runs within this call's turn, so it must not wait for another control call.
    #[doc(alias = "ibv_destroy_cq")]
    pub fn destroy_cq<const N: usize>(
        &self,
        cq: Cq<D, N>,
        each: impl FnMut(Completion<N>),
    ) -> impl Future<Output = Result<(), Refused<Cq<D, N>>>> {
        self.destroy(cq.untyped, |cq| cq.drain(each), free_cq, Cq::new)
    }

    /// Takes an empty CQ off the card. It can be called again after a failure.
    pub(super) async fn remove_cq(
        &self,
        cq: &mut UntypedCq<D>,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        if !self.is_current(cq.state.epoch)? {
            return Ok(());
        }
        if !cq.is_destroyed {
            progress
                .step(self.driver.destroy_cq(cq.state.number))
                .await?;
            cq.is_destroyed = true;
            // Its number may be reused from here on, so no pair may be created on it.
            cq.state.fail(CqError::Stale);
            self.events.catch_up(|_| false);
            self.registry.remove_cq(&cq.state);
        }
        (progress.step(self.driver.destroy_doorbells(cq.state.doorbells))).await
    }
}

/// Holds the CQ's reservations to what both rings have room for, and keeps other resizes out.
fn begin_resize(cq: &CqState, new: CqGeometry) -> Result<(), Error> {
    let mut control = cq.control.lock();
    control.fault.map_or(Ok(()), Err)?;
    if control.resizing || control.next_ring.is_some() {
        return Err(Error::Busy(
            "the CQ's last resize has not ended, or it has not been polled since",
        ));
    }
    Error::check_range(
        "the CQ's capacity",
        new.capacity,
        control.reserved,
        u32::MAX,
    )?;
    (control.limit, control.resizing) = (control.limit.min(new.capacity), true);
    Ok(())
}

fn settle_resize(cq: &CqState, new: CqGeometry, resized: Result<(), Error>) {
    let mut control = cq.control.lock();
    match resized {
        Ok(()) => control.geometry = new,
        Err(error) if error.left_card_unchanged() => {
            free_if_refused(error, control.next_ring.take().map(|ring| ring.pages));
        }
        // Either ring may be in use, so the smaller capacity stays the limit.
        Err(_) => return,
    }
    (control.limit, control.resizing) = (control.geometry.capacity, false);
}
