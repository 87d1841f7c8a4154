//! The two storage targets, each with the disks that its allow-list entitles it to.

use core::future::pending;

use bluebell::platform::Platform;
use bluebell::{Domain, Driver, cm, nvmf, srp};

use crate::budget::halvings;
use crate::disks::Disks;
use crate::failure::During;
use crate::{Failure, Settings};

pub(crate) struct Targets<'a, 'd, D: Driver, P: Platform> {
    manager: &'a cm::Manager<'a, D>,
    domain: &'a Domain,
    disks: &'a Disks<'d, P>,
    settings: &'a Settings,
    /// Of each one's send depth.
    halvings: u32,
}

impl<'a, 'd, D: Driver, P: Platform> Targets<'a, 'd, D, P> {
    pub(crate) fn new(
        manager: &'a cm::Manager<'a, D>,
        domain: &'a Domain,
        disks: &'a Disks<'d, P>,
        settings: &'a Settings,
    ) -> Self {
        let nic = manager.nic();
        let halvings = halvings(nic.limits(), settings, nic.memory().free_bytes() as u64);
        if halvings > 0 {
            log!(
                info,
                "SRP and NVMe share the memory, so their send depths are halved {} times",
                halvings
            );
        }
        Self {
            manager,
            domain,
            disks,
            settings,
            halvings,
        }
    }

    pub(crate) async fn serve_srp(&self) -> Result<(), Failure> {
        let Some(srp) = self.settings.running_srp() else {
            return pending().await;
        };
        let disks = self.disks.list(self.settings.srp_reach());
        let target = srp.target().request(srp.request(self.halvings));
        Err(srp::serve(self.manager, self.domain, &*disks, target).await).during("serve SRP")
    }

    pub(crate) async fn serve_nvme(&self) -> Result<(), Failure> {
        let Some(nvme) = self.settings.running_nvme() else {
            return pending().await;
        };
        let (disks, hosts) = (
            self.disks.list(self.settings.nvme_reach()),
            nvme.host_names(),
        );
        let nqn = nvme.subsystem(&self.settings.network);
        let target = (nvme.target(&hosts).nqn(&nqn)).request(nvme.request(self.halvings));
        Err(nvmf::serve(self.manager, self.domain, &*disks, target).await).during("serve NVMe")
    }
}
