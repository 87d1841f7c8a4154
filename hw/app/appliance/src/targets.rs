//! The two storage targets, each with the disks that its allow-list entitles it to.

use core::future::pending;

use bluebell::block::Disk;
use bluebell::nvmf::GroupPlan;
use bluebell::platform::Platform;
use bluebell::{Array, Domain, Driver, Memory, cm, nvmf, srp};
use heapless::Vec;

use crate::budget::halvings;
use crate::cores::{Group, Groups};
use crate::disks::{AnyDisk, DiskList, Disks};
use crate::failure::During;
use crate::{Failure, MOST_ALLOWED, Settings};

const SERVE_SRP: &str = "serve SRP";
const SERVE_NVME: &str = "serve NVMe";

/// What the targets borrow for as long as they run.
pub(crate) struct Exports<'a, 'd, P: Platform> {
    settings: &'a Settings,
    srp_disks: DiskList<'a, 'd, P>,
    nvme_disks: DiskList<'a, 'd, P>,
    hosts: Vec<&'a str, MOST_ALLOWED>,
}

impl<'a, 'd, P: Platform> Exports<'a, 'd, P> {
    pub(crate) fn new(settings: &'a Settings, disks: &'a Disks<'d, P>) -> Self {
        let nvme = settings.running_nvme();
        Self {
            settings,
            srp_disks: disks.list(settings.srp_reach()),
            nvme_disks: disks.list(settings.nvme_reach()),
            hosts: nvme.map(|nvme| nvme.host_names()).unwrap_or_default(),
        }
    }

    /// Has each running target listen.
    pub(crate) fn listen<'t, D: Driver>(
        &'t self,
        manager: &'t cm::Manager<'t, D>,
        domain: &'t Domain,
        cores: u32,
    ) -> Result<Targets<'t, D, AnyDisk<'a, 'd, P>>, Failure> {
        let (nic, settings) = (manager.nic(), self.settings);
        let free_bytes = nic.memory().free_bytes() as u64;
        let halvings = halvings(nic.limits(), settings, cores, free_bytes);
        if halvings > 0 {
            log!(
                info,
                "SRP and NVMe share the memory, so their send depths are halved {} times",
                halvings
            );
        }
        let srp = settings.running_srp().map(|srp| {
            let target = srp.sized_target(cores, halvings);
            srp::Target::new(manager, domain, &*self.srp_disks, target)
        });
        let srp = srp.transpose().during(SERVE_SRP)?;
        let nvme = settings.running_nvme().map(|nvme| {
            let target = nvme.sized_target(&self.hosts, cores, halvings);
            nvmf::Target::new(manager, domain, &*self.nvme_disks, target)
        });
        let nvme = nvme.transpose().during(SERVE_NVME)?;
        Ok(Targets { srp, nvme })
    }
}

pub(crate) struct Targets<'t, D: Driver, B> {
    pub(crate) srp: Option<srp::Target<'t, 't, D, B>>,
    pub(crate) nvme: Option<nvmf::Target<'t, 't, D, B>>,
}

impl<'t, D: Driver, B: Disk> Targets<'t, D, B> {
    /// Makes each core's poll groups.
    pub(crate) async fn add_groups(
        &mut self,
        memory: Memory,
        settings: &Settings,
        cores: u32,
    ) -> Result<Array<Option<Groups<'t, D, B>>>, Failure> {
        const STEP: &str = "set the cores' poll groups aside";
        let srp_cores = settings.srp.cores(cores);
        let nvme_cores = settings.nvme.as_ref().map_or(0, |nvme| nvme.cores(cores));
        let mut all = memory.array(cores as usize, |_| None).during(STEP)?;
        for (core, place) in (0..).zip(all.iter_mut()) {
            let srp = self.srp.as_mut().filter(|_| core < srp_cores);
            let nvme = self.nvme.as_mut().filter(|_| core < nvme_cores);
            let count = |plan: Option<GroupPlan>| plan.map_or(0, |plan| plan.groups as usize);
            let of_srp = count(srp.as_ref().map(|target| target.group_plan()));
            let of_nvme = count(nvme.as_ref().map(|target| target.group_plan()));
            let groups = place.insert(memory.array(of_srp + of_nvme, |_| None).during(STEP)?);
            if let Some(target) = srp {
                for place in &mut groups[..of_srp] {
                    let group = target.add_poll_group(target.group_plan().connections);
                    *place = Some(Group::Srp(group.await.during(SERVE_SRP)?));
                }
            }
            if let Some(target) = nvme {
                for place in &mut groups[of_srp..] {
                    let group = target.add_poll_group(target.group_plan().connections);
                    *place = Some(Group::Nvme(group.await.during(SERVE_NVME)?));
                }
            }
        }
        Ok(all)
    }
}

pub(crate) async fn run_srp<'t, D: Driver>(
    target: Option<srp::Target<'t, 't, D, impl Disk>>,
    memory: Memory,
) -> Result<(), Failure> {
    match target {
        Some(target) => {
            let run = memory.pin(|| target.run()).during(SERVE_SRP)?;
            Err(run.await).during(SERVE_SRP)
        }
        None => pending().await,
    }
}

pub(crate) async fn run_nvme<'t, D: Driver>(
    target: Option<nvmf::Target<'t, 't, D, impl Disk>>,
    memory: Memory,
) -> Result<(), Failure> {
    match target {
        Some(target) => {
            let run = memory.pin(|| target.run()).during(SERVE_NVME)?;
            Err(run.await).during(SERVE_NVME)
        }
        None => pending().await,
    }
}
