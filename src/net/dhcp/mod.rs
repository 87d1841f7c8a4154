//! An IPv4 address by DHCP.

mod client;
mod lease;
mod message;
#[cfg(test)]
mod tests;

use core::net::{Ipv4Addr, SocketAddr};
use core::time::Duration;

pub(super) use client::Client;
use client::Step;
pub use lease::Lease;

use super::Interface;
use crate::platform::Platform;
use crate::task::until;
use crate::{Driver, Error, Mac};

pub(super) const SERVER_PORT: u16 = 67;
pub(super) const CLIENT_PORT: u16 = 68;

impl<D: Driver> Interface<'_, D> {
    /// Polls until DHCP has a lease, and gives the card its address. Without DHCP it ends at once.
    ///
    /// After [`Error::Timeout`] the interface goes on asking while it is polled, and this may be
    /// called again. RDMA can use the address only once this has succeeded.
    pub async fn wait_for_address(&self, patience: Duration) -> Result<(), Error> {
        let Some(client) = &self.dhcp else {
            return Ok(());
        };
        let leased = until(self.nic().platform(), |after| {
            let address = self.poll().map(|()| self.ipv4()).transpose();
            let waiting_for = client.borrow().awaited();
            address.or((after >= patience).then_some(Err(Error::Timeout { waiting_for, after })))
        });
        let ip = leased.await?;
        self.sources
            .add_leased(self.nic(), &self.settings, ip)
            .await
    }

    /// The DHCP lease, as it was last renewed.
    pub fn lease(&self) -> Option<Lease> {
        self.dhcp.as_ref()?.borrow().lease()
    }

    /// Does what the client's timer calls for.
    pub(super) fn keep_lease(&self) -> Result<(), Error> {
        let Some(client) = &self.dhcp else {
            return Ok(());
        };
        let entropy = || self.nic().platform().entropy();
        let step = client.borrow_mut().poll(self.now(), entropy)?;
        match step {
            Some(Step::Send { request, only_to }) => {
                let (next_hop, server) = only_to.unwrap_or((Mac::BROADCAST, Ipv4Addr::BROADCAST));
                let ends = [(request.own, CLIENT_PORT), (server, SERVER_PORT)];
                let ends = ends.map(SocketAddr::from);
                self.send(|frame| self.writer.datagram(frame, next_hop, ends, &request.emit()));
            }
            Some(Step::Probe(ip)) => self.probe(ip),
            Some(Step::Announce(ip)) => self.announce_ipv4(ip),
            None => {}
        }
        Ok(())
    }
}
