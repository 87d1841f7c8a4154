//! Giving back all that a job holds: for a call that destroys, that has failed, or that was dropped.
//!
//! Every command here is a [step](super::job::Progress::step), so all of it can be started again.

use super::Nic;
use super::job::Job;
use super::object::{Kind, Object};
use super::reclaim::free_cq;
use crate::verbs::backend::Driver;
use crate::verbs::queue::{UntypedCq, UntypedLink};
use crate::verbs::types::{Error, Refused};

impl<D: Driver> Nic<D> {
    /// After an error, the card may still have what is left in the job.
    pub(super) async fn dismantle(&self, job: &mut Job<D>) -> Result<(), Error> {
        match self.end_resize(job).await {
            Err(error) if !error.left_card_unchanged() => return Err(error),
            // The CQ is whole at either size.
            Ok(()) | Err(_) => {}
        }
        self.remove_new_queue(job).await?;
        if let Some(page) = job.doorbells {
            (job.progress.step(self.driver.destroy_doorbells(page))).await?;
            job.doorbells = None;
        }
        let removed = self.remove_object(job).await;
        // Nobody could ask again, and a request that still names such a view reaches nothing.
        if !matches!(&job.object, Some(Object::View(view)) if !view.key.may_be_on_card()) {
            removed?;
        }
        match job.object.take() {
            Some(Object::Cq(cq) | Object::Link(UntypedLink { cq, .. })) => free_cq(cq),
            Some(Object::Region(region)) => drop(region.into_block(self.platform())),
            Some(Object::View(view)) => view.end(),
            _ => {}
        }
        Ok(())
    }

    /// Takes an object off the card, and gives its handle to `release`. If that is refused, `retype`
    /// makes it the caller's again. `drain` is shown its CQ, if it has one, once nothing more can come.
    ///
    /// The object is destroyed even if the future is dropped before its first poll.
    pub(super) fn destroy<K: Kind<D>, T, U>(
        &self,
        handle: K,
        drain: impl FnOnce(&mut UntypedCq<D>),
        release: impl FnOnce(K) -> T,
        retype: impl FnOnce(K) -> U,
    ) -> impl Future<Output = Result<T, Refused<U>>> {
        let handle = self.guard(handle);
        async move {
            let mut job = match self.turn().await {
                Ok(job) => job,
                Err(error) => return Err(Refused::new(error, retype(handle.keep()))),
            };
            handle.keep().put(&mut job.object);
            let mut removed = self
                .vacate_cq(&mut job)
                .await
                .map(|cq| cq.map_or((), drain));
            if removed.is_ok() {
                removed = self.remove_object(&mut job).await;
            }
            let handle = K::take(&mut job.object);
            match removed {
                Ok(()) => Ok(release(handle)),
                Err(error) => Err(Refused::new(error, retype(handle))),
            }
        }
    }

    /// Destroys a link's pair, and returns the object's CQ if it has one that nothing else uses.
    async fn vacate_cq<'a>(
        &self,
        job: &'a mut Job<D>,
    ) -> Result<Option<&'a mut UntypedCq<D>>, Error> {
        let cq = match &mut job.object {
            Some(Object::Cq(cq)) => cq,
            Some(Object::Link(UntypedLink { pair, cq })) => {
                self.remove_pair(pair, &mut job.progress).await?;
                cq
            }
            _ => return Ok(None),
        };
        match self.is_current(cq.state.epoch)? && cq.is_in_use() {
            true => Err(Error::Busy(
                "the CQ still has queue pairs or an SRQ, or an operation on it is under way",
            )),
            false => Ok(Some(cq)),
        }
    }

    /// Takes the job's object off the card, and leaves its handle in the job.
    async fn remove_object(&self, job: &mut Job<D>) -> Result<(), Error> {
        self.vacate_cq(job).await?;
        let (progress, is_lost) = (&mut job.progress, job.may_have_lost_key);
        match &mut job.object {
            None => Ok(()),
            Some(Object::Domain(domain)) => self.remove_domain(domain, progress).await,
            Some(Object::Region(region)) => self.remove_region(region, is_lost, progress).await,
            Some(Object::View(view)) => self.take_key(&mut view.key, is_lost, progress).await,
            Some(Object::Source(source)) => self.remove_source(source, progress).await,
            Some(Object::Pair(pair)) => self.remove_pair(pair, progress).await,
            Some(Object::Srq(srq)) => self.remove_srq(srq, progress).await,
            Some(Object::Cq(cq) | Object::Link(UntypedLink { cq, .. })) => {
                self.remove_cq(cq, progress).await
            }
        }
    }
}
