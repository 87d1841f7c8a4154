//! Creating, resizing and destroying completion queues.

use super::untyped::UntypedCq;
use super::{Nic, after_failure};
use crate::dma::{Lent, Pages, Shared};
use crate::sizing::footprint::RECORD;
use crate::sizing::{self, CqGeometry, CqRequest};
use crate::verbs::backend::{Collector, CqFormat};
use crate::verbs::cq::{CqState, CqUse, Ring};
use crate::{Completion, Cq, CqError, Driver, Error, MemoryError, Refused};

/// The memory of a CQ that the card does not have yet.
struct Draft {
    geometry: CqGeometry,
    state: Shared<CqState>,
    ring: Ring,
    record: Lent,
}

impl Draft {
    #[inline(never)]
    fn discard(self, error: Error) -> Error {
        after_failure(error, [self.ring.pages, self.record])
    }
}

impl<D: Driver> Nic<D> {
    /// Creates a CQ for pairs to share.
    pub async fn create_cq<const N: usize>(&self, request: CqRequest) -> Result<Cq<D, N>, Error> {
        self.create_untyped_cq(request).await.map(Cq::typed)
    }

    pub(super) async fn create_untyped_cq(
        &self,
        request: CqRequest,
    ) -> Result<UntypedCq<D>, Error> {
        let mut new = self.draft_cq(request)?;
        let page = match self.driver.create_doorbells().await {
            Ok(page) => page,
            Err(error) => return Err(new.discard(error)),
        };
        let error = match self.driver.map_doorbells(page) {
            Ok(doorbells) => {
                let (ring, record) = (&new.ring.pages, &new.record);
                match self
                    .driver
                    .create_cq(new.geometry, ring, record, page)
                    .await
                {
                    Ok(number) => {
                        let fresh = new.state.get_mut().expect("nothing shares it yet");
                        (fresh.number, fresh.doorbells) = (number, page);
                        self.driver.inbox().watch(&new.state);
                        return Ok(Cq::new(
                            new.ring,
                            new.record,
                            doorbells,
                            new.state,
                            &self.driver,
                        ));
                    }
                    Err(error) => error,
                }
            }
            Err(error) => error,
        };
        let error = new.discard(error);
        self.driver.destroy_doorbells(page).await?;
        Err(error)
    }

    #[inline(never)]
    fn draft_cq(&self, request: CqRequest) -> Result<Draft, Error> {
        let (memory, geometry) = (self.memory(), sizing::cq_ring(self.limits(), request)?);
        let state = CqState::new(
            memory,
            geometry,
            request.pairs as usize,
            self.registry.clone(),
        )?;
        let record = Pages::new(memory, RECORD)?;
        Ok(Draft {
            geometry,
            state,
            ring: self.blank_ring(geometry)?,
            record: record.lend(),
        })
    }

    fn blank_ring(&self, geometry: CqGeometry) -> Result<Ring, MemoryError> {
        Ring::new(self.memory(), geometry, self.driver.cq_format().blank())
    }

    /// Gives a CQ room for `entries`, which must cover what its pairs have reserved. No completion is
    /// lost, and the CQ can be polled meanwhile. If it fails, the CQ is as it was.
    ///
    /// The next poll frees the old ring, and must come before another resize. If the future is dropped
    /// midway, the CQ goes on working but cannot be resized again.
    pub fn resize_cq<'a, const N: usize>(
        &'a self,
        cq: &Cq<D, N>,
        entries: u32,
    ) -> impl Future<Output = Result<CqGeometry, Error>> + use<'a, D, N> {
        let cq = CqUse::new(&cq.state);
        async move { self.resize(&cq, CqRequest::new(entries)).await }
    }

    pub(super) async fn resize(&self, cq: &CqUse, request: CqRequest) -> Result<CqGeometry, Error> {
        self.check(cq.epoch)?;
        let old = cq.room.lock().geometry;
        let request = request.entry_size(old.entry_size);
        let new = sizing::cq_ring(self.limits(), request)?;
        if new.ring_entries == old.ring_entries {
            return Ok(old);
        }
        if !self.limits().resizes_cqs() {
            return Err(Error::Unsupported("the card cannot resize a CQ"));
        }
        let ring = self.blank_ring(new)?;
        let start = self.driver.host().mapping.bus(ring.pages.start());
        begin_resize(cq, new, ring)?;

        let resized = self.driver.resize_cq(cq.number, new, start).await;
        let mut room = cq.room.lock();
        match resized {
            Ok(()) => room.geometry = new,
            Err(error) if error.left_card_unchanged() => {
                after_failure(error, room.next_ring.take().map(|ring| ring.pages));
            }
            // Either ring may be in use, so the smaller capacity stays the limit.
            Err(error) => return Err(error),
        }
        (room.limit, room.resizing) = (room.geometry.capacity, false);
        resized.map(|()| new)
    }

    /// Destroys a CQ whose pairs have been destroyed. `each` gets what they still had in flight.
    pub async fn destroy_cq<const N: usize>(
        &self,
        mut cq: Cq<D, N>,
        each: impl FnMut(Completion<N>),
    ) -> Result<(), Refused<Cq<D, N>>> {
        let mut destroyed = self.empty_cq(&mut cq, each);
        if destroyed.is_ok() {
            destroyed = self.retire_cq(cq.untyped()).await;
        }
        if let Err(error) = destroyed {
            return Err(Refused::new(error, cq));
        }
        // SAFETY: it has just been destroyed.
        unsafe { cq.free() };
        Ok(())
    }

    /// Gives `each` all that is left in a CQ, unless something still relies on it.
    pub(super) fn empty_cq<const N: usize>(
        &self,
        cq: &mut Cq<D, N>,
        mut each: impl FnMut(Completion<N>),
    ) -> Result<(), Error> {
        if self.is_current(cq.state.epoch)? && cq.untyped().is_in_use() {
            return Err(Error::Busy(
                "the CQ still has queue pairs, or is being resized",
            ));
        }
        // A pair destroyed on another core may not have said so yet.
        cq.state.alert();
        while let Ok(1..) = cq.poll_slowly(&mut each) {}
        Ok(())
    }

    /// Takes an empty CQ off the card. It can be called again after a failure.
    pub(super) async fn retire_cq(&self, cq: &mut UntypedCq<D>) -> Result<(), Error> {
        if !self.is_current(cq.state.epoch)? {
            return Ok(());
        }
        if !cq.destroyed {
            self.driver.destroy_cq(cq.number()).await?;
            cq.destroyed = true;
            // Its number may be reused from here on, so no pair may be created on it.
            cq.state.fail(CqError::Stale);
            // Its last events must not be taken for those of the next CQ with its number.
            self.driver.collector().collect();
            self.driver.inbox().forget(&cq.state);
        }
        self.driver.destroy_doorbells(cq.state.doorbells).await
    }
}

/// Leaves the new ring where the poll will find it, since it may come to the card's mark before the
/// command has returned.
fn begin_resize(cq: &CqState, new: CqGeometry, ring: Ring) -> Result<(), Error> {
    let mut room = cq.room.lock();
    let allowed = match room.fault {
        Some(fault) => Err(fault.into()),
        None if room.resizing || room.next_ring.is_some() => Err(Error::Busy(
            "the CQ's last resize has not ended, or it has not been polled since",
        )),
        None => Error::check_range("the CQ's capacity", new.capacity, room.reserved, u32::MAX),
    };
    if allowed.is_ok() {
        (room.limit, room.resizing, room.next_ring) =
            (room.limit.min(new.capacity), true, Some(ring));
    } else {
        // SAFETY: the card never heard of it.
        drop(unsafe { ring.pages.reclaim() });
    }
    allowed
}
