//! The card's GIDs for an interface's addresses.

use core::cell::OnceCell;
use core::net::{IpAddr, Ipv4Addr};

use super::Settings;
use crate::verbs::Discard;
use crate::{Driver, Error, Nic, Source};

#[derive(Default)]
pub(super) struct Sources {
    leased: OnceCell<Source>,
    /// IPv4's, IPv6's and the link-local one, as far as there are such. Never empty once added.
    fixed: heapless::Vec<Source, 3>,
}

impl Sources {
    /// Adds those that need no lease. If it fails, some may have been added.
    pub(super) async fn add_fixed<D: Driver>(
        &mut self,
        nic: &Nic<D>,
        settings: &Settings,
    ) -> Result<(), Error> {
        let mut addresses =
            [settings.static_ipv4(), settings.static_ipv6(), None].map(|it| Some(it?.own()));
        // A queue is made for a GID, so with DHCP this one stands in until there is a lease.
        if settings.ipv6.is_some() || settings.uses_dhcp {
            addresses[2] = Some(nic.port(settings.marks.port).await?.mac.link_local().into());
        }
        for ip in addresses.into_iter().flatten() {
            let source = nic.add_address(settings.address(ip)).await?;
            self.fixed.extend([source]);
        }
        Ok(())
    }

    pub(super) async fn add_leased<D: Driver>(
        &self,
        nic: &Nic<D>,
        settings: &Settings,
        ip: Ipv4Addr,
    ) -> Result<(), Error> {
        if self.leased.get().is_none() {
            let source = nic.add_address(settings.address(ip.into())).await?;
            // Another task may have been waiting for the lease too.
            if let Err(second) = self.leased.set(source) {
                nic.remove_address(second).await?;
            }
        }
        Ok(())
    }

    pub(super) fn first(&self) -> &Source {
        self.leased.get().unwrap_or(&self.fixed[0])
    }

    /// The one to make the raw queue for, which then hears that address's solicited-node group.
    pub(super) fn for_queue(&self) -> &Source {
        let ipv6 = self.fixed.iter().find(|it| it.gid().ip().is_ipv6());
        ipv6.unwrap_or(self.first())
    }

    pub(super) fn of(&self, ip: IpAddr) -> Option<&Source> {
        let mut all = self.leased.get().into_iter().chain(&self.fixed);
        all.find(|source| source.gid().ip() == ip)
    }

    fn pop(&mut self) -> Option<Source> {
        self.leased.take().or_else(|| self.fixed.pop())
    }

    pub(super) async fn remove<D: Driver>(&mut self, nic: &Nic<D>) -> Result<(), Error> {
        while let Some(source) = self.pop() {
            nic.remove_address(source).await?;
        }
        Ok(())
    }
}

impl<D: Driver> Discard<D> for Sources {
    fn discard(mut self, nic: &Nic<D>) {
        while let Some(source) = self.pop() {
            source.discard(nic);
        }
    }
}
