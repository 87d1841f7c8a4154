//! What an interface has on the card while it is being opened or closed. The futures hold this and not
//! the interface, which keeps them small.

use super::Settings;
use super::interface::{FRAME, REQUEST};
use super::sources::Sources;
use crate::verbs::Discard;
use crate::verbs::types::Ethernet;
use crate::{Domain, Driver, Error, Link, Nic};

pub(super) struct Holdings<D: Driver> {
    pub(super) sources: Sources,
    pub(super) link: Option<Link<D, Ethernet, FRAME>>,
    /// The port whose MTU is held.
    pub(super) port: Option<u8>,
}

impl<D: Driver> Holdings<D> {
    pub(super) fn none() -> Self {
        Self {
            sources: Sources::default(),
            link: None,
            port: None,
        }
    }

    /// Returns the MTU that holds. If it fails, what it took so far is here.
    pub(super) async fn take(
        &mut self,
        nic: &Nic<D>,
        domain: &Domain,
        settings: &Settings,
    ) -> Result<u32, Error> {
        self.sources.add_fixed(nic, settings).await?;
        let (port, source) = (settings.marks.port, self.sources.for_queue());
        self.link = Some(nic.create_ethernet(domain, source, REQUEST).await?);
        let mtu = nic.ask_for_link_mtu(port, settings.mtu).await?;
        nic.hold_link_mtu(port, true)?;
        self.port = Some(port);
        if let Some(flow) = settings.flow_control {
            nic.set_flow_control(port, flow).await?;
        }
        Ok(mtu)
    }

    fn release_mtu(&mut self, nic: &Nic<D>) -> Result<(), Error> {
        (self.port.take()).map_or(Ok(()), |port| nic.hold_link_mtu(port, false))
    }

    pub(super) async fn give_back(&mut self, nic: &Nic<D>) -> Result<(), Error> {
        self.release_mtu(nic)?;
        if let Some(link) = self.link.take() {
            nic.destroy_link(link, drop).await?;
        }
        self.sources.remove(nic).await
    }
}

impl<D: Driver> Discard<D> for Holdings<D> {
    fn discard(mut self, nic: &Nic<D>) {
        // It fails only for a port that the card lacks, and this one was held.
        let _ = self.release_mtu(nic);
        if let Some(link) = self.link {
            link.discard(nic);
        }
        self.sources.discard(nic);
    }
}
