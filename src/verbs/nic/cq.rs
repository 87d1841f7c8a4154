//! Creating, resizing and destroying completion queues.

use super::Nic;
use super::reclaim::{free_cq, free_if_refused};
use crate::sizing::footprint::RECORD;
use crate::sizing::{self, CqGeometry, CqRequest};
use crate::verbs::backend::{CqFormat, Driver};
use crate::verbs::queue::{Completion, Cq, CqRing, CqState, InUse, UntypedCq};
use crate::verbs::types::{CqError, Error, Refused};

impl<D: Driver> Nic<D> {
    /// Creates a CQ for pairs to share.
    #[doc(alias = "ibv_create_cq")]
    pub async fn create_cq<const N: usize>(&self, request: CqRequest) -> Result<Cq<D, N>, Error> {
        self.create_untyped_cq(request, N).await.map(Cq::new)
    }

    pub(super) async fn create_untyped_cq(
        &self,
        request: CqRequest,
        buffer_bytes: usize,
    ) -> Result<UntypedCq<D>, Error> {
        let (mapping, geometry) = (self.mapping(), sizing::cq_ring(self.limits(), request)?);
        let (pairs, registry) = (request.pairs as usize, self.registry.clone());
        let mut state = CqState::new(mapping, geometry, pairs, buffer_bytes, registry)?;
        let record = mapping.lend(RECORD)?;
        let ring = match self.blank_ring(geometry) {
            Ok(ring) => ring,
            Err(error) => return Err(free_if_refused(error, [record])),
        };
        let page = match self.driver.create_doorbells().await {
            Ok(page) => page,
            Err(error) => return Err(free_if_refused(error, [ring.pages, record])),
        };

        let created = async {
            let doorbells = self.driver.map_doorbells(page)?;
            let [ring, record] = [&ring.pages, &record].map(|pages| mapping.bus(pages.start()));
            let number = self.driver.create_cq(geometry, ring, record, page).await?;
            Ok((doorbells, number))
        };
        match created.await {
            Ok((doorbells, number)) => {
                let fresh = state.get_mut().expect("nothing shares it yet");
                (fresh.number, fresh.doorbells) = (number, page);
                self.registry.add_cq(&state);
                Ok(UntypedCq::new(ring, record, doorbells, state, &self.driver))
            }
            Err(error) => {
                let error = free_if_refused(error, [ring.pages, record]);
                self.driver.destroy_doorbells(page).await.and(Err(error))
            }
        }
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
    /// midway, the CQ goes on working but cannot be resized again.
    #[doc(alias = "ibv_resize_cq")]
    pub fn resize_cq<'a, const N: usize>(
        &'a self,
        cq: &Cq<D, N>,
        entries: u32,
    ) -> impl Future<Output = Result<CqGeometry, Error>> + use<'a, D, N> {
        let cq = InUse::new(&cq.untyped.state);
        async move { self.resize(&cq, CqRequest::new(entries)).await }
    }

    pub(super) async fn resize(
        &self,
        cq: &CqState,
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
        let resized = async {
            let ring = self.blank_ring(new)?;
            let start = self.mapping().bus(ring.pages.start());
            // The poll may come to the card's mark in the old ring before the command has returned.
            cq.control.lock().next_ring = Some(ring);
            self.driver.resize_cq(cq.number, new, start).await
        };
        let resized = resized.await;

        let mut control = cq.control.lock();
        match resized {
            Ok(()) => control.geometry = new,
            Err(error) if error.left_card_unchanged() => {
                free_if_refused(error, control.next_ring.take().map(|ring| ring.pages));
            }
            // Either ring may be in use, so the smaller capacity stays the limit.
            Err(error) => return Err(error),
        }
        (control.limit, control.resizing) = (control.geometry.capacity, false);
        resized.map(|()| new)
    }

    /// Destroys a CQ whose pairs have been destroyed. `each` gets what they still had in flight.
    #[doc(alias = "ibv_destroy_cq")]
    pub async fn destroy_cq<const N: usize>(
        &self,
        mut cq: Cq<D, N>,
        each: impl FnMut(Completion<N>),
    ) -> Result<(), Refused<Cq<D, N>>> {
        if let Err(error) = self.empty_and_remove_cq(&mut cq, each).await {
            return Err(Refused::new(error, cq));
        }
        free_cq(cq.untyped);
        Ok(())
    }

    /// Gives `each` all that is left in a CQ and takes it off the card, unless it is still in use.
    pub(super) async fn empty_and_remove_cq<const N: usize>(
        &self,
        cq: &mut Cq<D, N>,
        mut each: impl FnMut(Completion<N>),
    ) -> Result<(), Error> {
        if self.is_current(cq.untyped.state.epoch)? && cq.untyped.is_in_use() {
            return Err(Error::Busy(
                "the CQ still has queue pairs or an SRQ, or an operation on it is under way",
            ));
        }
        // A pair destroyed on another core may not have said so yet.
        cq.untyped.state.alert();
        while let Ok(1..) = cq.poll(&mut each) {}
        self.remove_cq(&mut cq.untyped).await
    }

    /// Takes an empty CQ off the card. It can be called again after a failure.
    pub(super) async fn remove_cq(&self, cq: &mut UntypedCq<D>) -> Result<(), Error> {
        if !self.is_current(cq.state.epoch)? {
            return Ok(());
        }
        if !cq.is_destroyed {
            self.driver.destroy_cq(cq.state.number).await?;
            cq.is_destroyed = true;
            // Its number may be reused from here on, so no pair may be created on it.
            cq.state.fail(CqError::Stale);
            self.events.catch_up(|_| false);
            self.registry.remove_cq(&cq.state);
        }
        self.driver.destroy_doorbells(cq.state.doorbells).await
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
