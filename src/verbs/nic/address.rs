//! The card's addresses.

use core::convert::identity;

use super::Nic;
use super::job::Progress;
use super::object::Kind;
use crate::verbs::backend::Driver;
use crate::verbs::queue::MOST_ADDRESSES;
use crate::verbs::types::{Address, Error, Refused, RoceVersion, Source};

impl<D: Driver> Nic<D> {
    /// Gives the card an address to send from and to answer on.
    #[doc(alias = "GID table")]
    pub async fn add_address(&self, address: Address) -> Result<Source, Error> {
        address.check()?;
        self.check_port(address.port)?;
        let mac = self.driver.mac(address.port)?;
        let versions = self.driver.attributes().versions;
        let version = address.version.unwrap_or(versions[0]);
        if !versions.contains(&version) {
            return Err(Error::Unsupported(match version {
                RoceVersion::V1 => "RoCE v1 is driven only on ConnectX-3 and ConnectX-3 Pro",
                RoceVersion::V2 => "the card lacks RoCE v2, which came with ConnectX-3 Pro",
            }));
        }
        let address = address.version(version);
        let mut job = self.turn().await?;
        let index = self.claim_address()?;
        let source = Source {
            epoch: self.epoch(),
            index,
            generation: self.registry.generation(index),
            address,
            mac,
        };
        source.put(&mut job.object);
        let added = self.driver.set_address(index, &address, true).await;
        let source = Source::take(&mut job.object);
        added.inspect_err(|_| self.addresses.lock().set(index.into(), false))?;
        self.use_port(address.port)?;
        Ok(source)
    }

    fn claim_address(&self) -> Result<u8, Error> {
        let most = MOST_ADDRESSES.min(self.driver.attributes().addresses.into());
        let mut taken = self.addresses.lock();
        let index = taken[..most].first_zero().unwrap_or(most);
        Error::check_range("the number of addresses", index as u64 + 1, 0, most as u64)?;
        taken.set(index, true);
        Ok(index as u8)
    }

    /// Takes an address away. Its routes are refused from then on. Reset or destroy the pairs that
    /// were connected from it: the card may give its entry to the next address.
    pub fn remove_address(
        &self,
        source: Source,
    ) -> impl Future<Output = Result<(), Refused<Source>>> {
        self.destroy(source, |_| {}, drop, identity)
    }

    pub(super) async fn remove_source(
        &self,
        source: &Source,
        progress: &mut Progress,
    ) -> Result<(), Error> {
        if self.is_current(source.epoch)? {
            let clear = (self.driver).set_address(source.index, &source.address, false);
            progress.step(clear).await?;
            self.registry.remove_address(source.index);
            self.addresses.lock().set(source.index.into(), false);
        }
        Ok(())
    }
}
