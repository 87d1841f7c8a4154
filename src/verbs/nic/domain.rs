//! Creating and destroying protection domains.

use core::sync::atomic::AtomicU32;

use super::Nic;
use crate::dma::Shared;
use crate::verbs::backend::{Driver, KeySpec};
use crate::verbs::memory::Domain;
use crate::verbs::types::{Access, Error, Refused};

impl<D: Driver> Nic<D> {
    /// Creates a protection domain.
    #[doc(alias = "ibv_alloc_pd")]
    pub async fn create_domain(&self) -> Result<Domain, Error> {
        let members = Shared::new(self.memory(), AtomicU32::new(0))?;
        let number = self.driver.create_domain().await?;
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
        match self.driver.create_key(&spec).await {
            Ok(key) => Ok(Domain {
                epoch: self.epoch(),
                number,
                static_key: Some(key),
                members,
            }),
            Err(error) => self.driver.destroy_domain(number).await.and(Err(error)),
        }
    }

    /// Destroys a domain whose pairs, regions and shared receive queues have all been destroyed. One
    /// that was dropped instead keeps the domain until the card is closed.
    #[doc(alias = "ibv_dealloc_pd")]
    pub async fn destroy_domain(&self, mut domain: Domain) -> Result<(), Refused<Domain>> {
        let destroyed = async {
            if !self.is_current(domain.epoch)? {
                return Ok(());
            }
            if domain.has_members() {
                return Err(Error::Busy("the domain still has queue pairs or regions"));
            }
            if let Some(key) = domain.static_key {
                self.driver.destroy_key(key).await?;
                domain.static_key = None;
            }
            self.driver.destroy_domain(domain.number).await
        };
        destroyed.await.map_err(|error| Refused::new(error, domain))
    }
}
