//! What a lab is made of, and how each guest is set up in it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bluebell_model::{Family, Fault, Profile};
use bluebell_plan::lab::speaks_v2;

use crate::appliance::Blueprint;
use crate::setup::guest::System;
use crate::ssd::Ssd;

const VFIO_MODULES: [&str; 2] = ["vfio_iommu_type1", "vfio_pci"];

/// One of the two Linux guests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// At 192.0.2.2.
    Guest,
    /// At 192.0.2.1, with Soft-RoCE.
    Peer,
}

impl Side {
    /// The guest, and then the peer.
    pub const BOTH: [Self; 2] = [Self::Guest, Self::Peer];

    /// The one across the wire.
    pub fn other(self) -> Self {
        Self::BOTH[1 - self as usize]
    }

    /// Its host name.
    pub fn name(self) -> &'static str {
        ["guest", "peer"][self as usize]
    }

    /// The last byte of its addresses.
    pub(super) fn host(self) -> u8 {
        [2, 1][self as usize]
    }
}

/// What drives a guest's adapter.
pub(super) struct Driver {
    /// In the order in which they can be removed.
    modules: &'static str,
    device: &'static str,
    /// The newest version that it speaks.
    roce: &'static str,
}

impl Driver {
    pub(super) const SOFT_ROCE: Self = Self {
        modules: "rdma_rxe",
        device: "rxe0",
        roce: "v2",
    };

    pub(super) fn of(profile: &Profile) -> Self {
        let (modules, device) = match profile.family() {
            Family::Mlx4 => ("mlx4_ib mlx4_en mlx4_core", "mlx4_0"),
            _ => ("mlx5_ib mlx5_core", "mlx5_0"),
        };
        let roce = if speaks_v2(profile) { "v2" } else { "v1" };
        Self {
            modules,
            device,
            roce,
        }
    }
}

/// What to boot.
#[derive(Default)]
pub struct Plan<'a> {
    /// The guest's card. With none it has Soft-RoCE, like its peer.
    pub card: Option<&'a Profile>,
    /// What is to go wrong with that card.
    pub faults: &'a [Fault],
    /// Where to record its wire.
    pub pcap: Option<&'a Path>,
    /// Whether there is a second guest.
    pub peer: bool,
    /// What is at the far end of the wire, in the peer's place.
    pub appliance: Option<&'a Blueprint<'a>>,
    /// Another on the same wire, which the guest is not told of.
    pub second_appliance: Option<&'a Blueprint<'a>>,
    /// The guest's own drives.
    pub ssds: &'a [Ssd],
    /// Leaves `rdma-up` to the guest's script.
    pub no_driver: bool,
    /// Puts the guest's card behind an IOMMU, and binds it to vfio-pci and not to its driver.
    pub vfio: bool,
    /// Has the guest wait for the card at each register write, so that it cannot outrun the model.
    pub no_posted_writes: bool,
    /// How many processors each guest has beside its first. Linux makes an I/O queue for each.
    pub extra_processors: u16,
    /// Makes each of the guest's instructions last one nanosecond of its clock.
    pub counts_instructions: bool,
    /// Debian packages, beside the usual ones.
    pub packages: &'a [&'a str],
    /// Kernel modules, beside the usual ones.
    pub modules: &'a [&'a str],
    /// Files and folders to put in the scripts' working folder.
    pub copies: &'a [PathBuf],
    /// Files to put on the path.
    pub programs: &'a [PathBuf],
}

impl Plan<'_> {
    pub(super) fn system(&self) -> Result<System> {
        let (mut packages, mut modules) = (self.packages.to_vec(), self.modules.to_vec());
        if let Some(Blueprint { service, .. }) = self.appliance {
            packages.extend(service.packages);
            modules.extend(service.modules);
        }
        modules.extend(VFIO_MODULES.iter().filter(|_| self.vfio));
        System::provide(&packages, &modules)
    }

    /// The first script of the guest on this side, which names it and brings its adapter up.
    pub(super) fn first_script(&self, side: Side, driver: Driver) -> String {
        let (name, here, there) = (side.name(), side.host(), side.other().host());
        let Driver {
            modules,
            device,
            roce,
        } = driver;
        let network = match self.appliance {
            Some(plan) => plan.service.environment.clone(),
            None => format!("ADDRESS=192.0.2.{here} OTHER=192.0.2.{there} PREFIX=24"),
        };
        let bring_up = match side {
            Side::Guest if self.vfio => "vfio-up",
            Side::Guest if self.no_driver => "",
            _ => "rdma-up",
        };
        let id = format!("b10ebe11-0000-4000-8000-{here:012}");
        format!(
            "hostname {name}
            mkdir -p /etc/nvme
            echo {id} >/etc/nvme/hostid
            echo nqn.2014-08.org.nvmexpress:uuid:{id} >/etc/nvme/hostnqn
            cat >/run/environment <<'END'
export RDMA_DRIVER='{modules}' RDMA_DEVICE={device} ROCE={roce} {network}
END
            {bring_up}"
        )
    }
}
