//! Creating and destroying protection domains.

use core::convert::identity;
use core::sync::atomic::AtomicU32;

use super::Nic;
use super::job::{Job, Progress};
use super::object::Kind;
use crate::dma::Shared;
use crate::verbs::backend::{Driver, KeySpec};
use crate::verbs::memory::Domain;
use crate::verbs::types::{Access, Error, Refused};

impl<D: Driver> Nic<D> {
    /// Creates a protection domain.
    #[doc(alias = "ibv_alloc_pd")]
    pub fn create_domain(&self) -> impl Future<Output = Result<Domain, Error>> {
        self.create(async |job| self.make_domain(job).await)
    }

    async fn make_domain(&self, job: &mut Job<D>) -> Result<Domain, Error> {
        let members = Shared::new(self.memory(), AtomicU32::new(0))?;
        let number = self.driver.create_domain().await?;
        let keyless = Domain {
            epoch: self.epoch(),
            number,
            static_key: None,
            members,
        };
        let domain = keyless.put(&mut job.object);
        let spec = {
            let extent = self.memory().extent();
            KeySpec {
                domain: number,
                access: Access::LOCAL,
                address: extent.addr().get() as u64,
                bus: self.mapping().bus(extent.cast()),
                len: extent.len() as u64,
            }
        };
        domain.static_key = Some(self.driver.create_key(&spec).await?);
        Ok(Domain::take(&mut job.object))
    }

    /// Destroys a domain whose pairs, regions and shared receive queues have all been destroyed. One
    /// that was dropped instead keeps the domain until the card is closed.
    #[doc(alias = "ibv_dealloc_pd")]
    pub fn destroy_domain(
        &self,
        domain: Domain,
    ) -> impl Future<Output = Result<(), Refused<Domain>>> {
        self.destroy(domain, |_| {}, drop, identity)
    }

    pub(super) async fn remove_domain(
        &self,
        domain: &mut Domain,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        if !self.is_current(domain.epoch)? {
            return Ok(());
        }
        if domain.has_members() {
            return Err(Error::Busy("the domain still has queue pairs or regions"));
        }
        if let Some(key) = domain.static_key {
            progress.step(self.driver.destroy_key(key)).await?;
            domain.static_key = None;
        }
        (progress.step(self.driver.destroy_domain(domain.number))).await
    }
}
