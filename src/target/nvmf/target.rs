//! The target's public face.

use core::fmt;
use core::net::{IpAddr, SocketAddr};

use super::namespace::Namespace;
use super::queue::HostQueue;
use super::service::NvmeService;
use super::subsystem::Subsystem;
use super::{GroupPlan, Settings, default_nqn, nqn};
use crate::block::{Disk, Disks};
use crate::dma::Shared;
use crate::log::log;
use crate::net::Interface;
use crate::platform::Platform;
use crate::target::control::Control;
use crate::target::disks::DiskList;
use crate::target::group::IoGroup;
use crate::target::identity::SerialNumber;
use crate::target::turn::Turn;
use crate::{Domain, Driver, Error, Nic, cm};

/// Serves `disks` on this core to the hosts that connect, until the card or the manager fails.
///
/// It fails at once if a disk is not volatile, and the settings name neither
/// [addresses](Settings::allow) nor [hosts](Settings::hosts).
///
/// Poll it as often as you can: each poll serves the I/O that has arrived, and polls the manager. The
/// disks' memory belongs to `domain`. If the card fails or the future is dropped, the target's
/// memory comes back when the card is closed.
pub async fn serve<D: Driver, B: Disks + ?Sized>(
    manager: &cm::Manager<'_, D>,
    domain: &Domain,
    disks: &B,
    settings: Settings<'_>,
) -> Error {
    match Target::new(manager, domain, disks, settings) {
        Ok(target) => {
            let mut service = NvmeService::new(&target.subsystem, &target.disks);
            (target.control.run_on_this_core(&target.disks, &mut service)).await
        }
        Err(error) => error,
    }
}

/// A target whose I/O runs on other cores. It admits the hosts, and hands each one's I/O queues to
/// the [`PollGroup`]s in turn, starting with the group that has the fewest.
///
/// ```
/// use bluebell::block::RamDisk;
/// use bluebell::{Domain, Driver, Error, block_on, cm, nvmf};
///
/// fn serve<D: Driver>(cm: &cm::Manager<'_, D>, domain: &Domain, disk: &RamDisk) -> Result<(), Error> {
///     let mut target = nvmf::Target::new(cm, domain, disk, nvmf::Settings::new().connections(32))?;
///     std::thread::scope(|cores| {
///         for _ in 0..2 {
///             let mut group = block_on(target.add_poll_group(16))?;
///             cores.spawn(move || while group.poll() != nvmf::Turn::Stopped {});
///         }
///         Err(block_on(target.run()))
///     })
/// }
/// ```
pub struct Target<'a, 'd, D: Driver, B> {
    control: Control<'a, D, HostQueue>,
    disks: DiskList<'d, B>,
    subsystem: Shared<Subsystem>,
}

impl<'a, 'd: 'a, D: Driver, B: Disk> Target<'a, 'd, D, B> {
    /// Starts to listen. The disks' memory belongs to `domain`. Other targets may serve the same disks.
    ///
    /// It fails as [`serve`] does.
    pub fn new(
        manager: &'a cm::Manager<'a, D>,
        domain: &'a Domain,
        disks: &'d (impl Disks<Disk = B> + ?Sized),
        settings: Settings<'a>,
    ) -> Result<Self, Error> {
        settings.check()?;
        let settings = match manager.interface.ipv4().is_some() || manager.interface.uses_dhcp() {
            true => settings,
            false => settings.without_ipv4(),
        };
        let (disks, policy) = (DiskList::new(disks)?, settings.policy());
        if policy.allowed.is_none() && !disks.are_all_volatile() {
            return Err(Error::Invalid(
                "only a RAM disk is served with no allow-list: name the hosts with \
                 `nvmf::Settings::allow` or `nvmf::Settings::hosts`",
            ));
        }
        let subsystem = describe(manager, &disks, &settings)?;
        let control = Control::new(manager, domain, settings.port, policy, &disks)?;
        log!(info, "nvme: the subsystem is {}", subsystem.nqn.as_str());
        for namespace in subsystem.namespaces.iter() {
            let (id, blocks) = (namespace.id, namespace.blocks);
            let size = 1u32 << namespace.block_shift;
            log!(
                info,
                "nvme: namespace {} has {} blocks of {} bytes",
                id,
                blocks,
                size
            );
        }
        Ok(Self {
            control,
            disks,
            subsystem,
        })
    }

    /// The subsystem's name, which hosts connect to.
    pub fn nqn(&self) -> &str {
        &self.subsystem.nqn
    }

    /// The poll groups that each of the [`Settings::cores`] needs on this card.
    pub fn group_plan(&self) -> GroupPlan {
        self.control.group_plan()
    }

    /// Makes a poll group for up to that many queues, with a CQ and a queue on each disk.
    ///
    /// A host's queue is rejected when every group is full, so give the groups
    /// [`Settings::connections`] between them.
    pub async fn add_poll_group(&mut self, connections: u32) -> Result<PollGroup<'d, D, B>, Error> {
        let group = self.control.add_group(&self.disks, connections).await?;
        Ok(PollGroup(group))
    }

    /// Admits hosts, runs their timers and tears their queues down, until the card, the manager or a
    /// poll group fails. It polls the manager. Every group must be polled for as long as this runs.
    pub async fn run(self) -> Error {
        let mut service = NvmeService::new(&self.subsystem, &self.disks);
        self.control.run(&mut service).await
    }
}

/// The address that names a target. Adding an IPv6 address does not change it, nor does a new lease.
fn lasting_ip<D: Driver>(interface: &Interface<'_, D>) -> IpAddr {
    match interface.uses_dhcp() {
        true => interface.source().mac().link_local().into(),
        false => interface.source().gid().ip(),
    }
}

fn describe<D: Driver>(
    manager: &cm::Manager<'_, D>,
    disks: &DiskList<'_, impl Disk>,
    settings: &Settings<'_>,
) -> Result<Shared<Subsystem>, Error> {
    let namespaces = disks.iter().map(|(index, disk)| {
        let serial_number = SerialNumber::of(disk, manager, settings.port, index.0.into());
        Namespace::new(index, &disk.info(), serial_number)
    });
    let nqn = match settings.nqn {
        Some(name) => nqn::copy_of(name),
        None => nqn::copy_of(default_nqn(SocketAddr::new(
            lasting_ip(manager.interface),
            settings.port,
        ))),
    };
    let nic = manager.nic();
    let entropy = nic.platform().entropy();
    Subsystem::new(nic.memory(), settings, nqn, namespaces.collect(), entropy)
}

/// The queues of a [`Target`] that one core serves. It can be sent to that core.
pub struct PollGroup<'d, D: Driver, B: Disk + 'd>(IoGroup<D, HostQueue, B::Queue<'d>>);

impl<D: Driver, B: Disk> PollGroup<'_, D, B> {
    /// Serves the I/O that has arrived, and never waits.
    #[inline]
    pub fn poll(&mut self) -> Turn {
        self.0.poll()
    }

    /// The commands that it has taken so far, of every kind.
    pub fn commands(&self) -> u64 {
        self.0.commands()
    }

    /// Frees the group's CQ, once its target has stopped. If this fails, or the group is dropped
    /// instead, its memory comes back when the card is closed.
    pub async fn destroy(self, nic: &Nic<D>) -> Result<(), Error> {
        self.0.destroy(nic).await
    }
}

impl<D: Driver, B> fmt::Debug for Target<'_, '_, D, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Target").field(&self.subsystem.nqn).finish()
    }
}

impl<D: Driver, B: Disk> fmt::Debug for PollGroup<'_, D, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PollGroup").finish_non_exhaustive()
    }
}
