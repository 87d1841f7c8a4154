//! The program on the target's machine, which serves a disk through each life of its card.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use bluebell::sizing::Limits;
use bluebell::{
    Access, CqRequest, Domain, Driver, Error, MIB, Memory, Nic, block, cm, net, race, srp,
    yield_now,
};
use bluebell_sim::Board;

use crate::staged_disk::{Medium, STAGE_BYTES, STAGES, StagedDisk};
use crate::storage::io_thread::IoThread;
use crate::storage::lan::TARGET_IP;
use crate::storage::station::dual_stack;

pub const DISK_BYTES: usize = 34 * MIB;
pub const PLACES: usize = 5;
pub const SECOND_PORT: u16 = 5556;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disk {
    Ram,
    Staged,
    /// Staged disks in [`PLACES`] places: two persistent with a gap between them, and two volatile.
    Several,
}

/// How the disk is served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    OneCore,
    /// Two poll groups for that many connections each, and each on a thread of its own.
    IoThreads(u32),
    /// A second target serves the same disk at [`SECOND_PORT`].
    TwoTargets,
}

/// What the test and the target's program share.
#[derive(Default)]
pub struct Panel {
    /// Set to have the program drop the target, reset the card, and serve again.
    pub wants_reset: Cell<bool>,
    /// Set as well to have it serve a new, empty RAM disk, as after a power cut.
    pub loses_the_disk: Cell<bool>,
    /// Set to have it drop a poll group that another thread runs.
    pub loses_a_group: Cell<bool>,
    pub limits: Cell<Option<Limits>>,
    /// The free memory just before the target started.
    pub free_at_start: Cell<usize>,
    /// The number that the first poll group's CQ gets.
    pub group_cq: Cell<u32>,
    /// Why the target last stopped. The program then waits for a reset.
    pub failure: Cell<Option<Error>>,
    /// Of the staged disk in each place.
    pub media: [Arc<Mutex<Medium>>; PLACES],
    /// The place that has no disk.
    pub gap: Cell<usize>,
}

pub async fn program<D: Driver<Platform = Board>>(
    (mut board, memory): (Board, Memory),
    (disk, layout, settings): (Disk, Layout, srp::Settings<'static>),
    panel: Rc<Panel>,
) {
    let mut old_disk: Option<srp::RamDisk> = None;
    loop {
        let nic = Nic::<D>::open(board, memory).await.unwrap();
        let domain = nic.create_domain().await.unwrap();
        {
            let address = dual_stack(TARGET_IP);
            let interface = net::Interface::open(&nic, &domain, address).await.unwrap();
            let manager = cm::Manager::open(&interface, &domain).await.unwrap();
            let service = Service {
                manager: &manager,
                domain: &domain,
                layout,
                settings,
                panel: &panel,
            };
            if disk == Disk::Ram {
                if let Some(lost) = old_disk.take_if(|_| panel.loses_the_disk.take()) {
                    lost.into_block(&nic).await.unwrap();
                }
                let disk = match &mut old_disk {
                    Some(disk) => {
                        disk.renew(&nic, &domain).await.unwrap();
                        disk
                    }
                    place => {
                        let block = memory.block(DISK_BYTES).unwrap();
                        let disk = srp::RamDisk::new(&nic, &domain, block, 512).await;
                        place.insert(disk.unwrap())
                    }
                };
                service.until_reset(disk).await;
            } else {
                let mut disks = Vec::new();
                let places = if disk == Disk::Several { PLACES } else { 1 };
                for (place, medium) in panel.media[..places].iter().enumerate() {
                    let block = memory.block(STAGES * STAGE_BYTES).unwrap();
                    let staging = nic.register(&domain, block, Access::LOCAL).await.unwrap();
                    let mut disk = StagedDisk::new(staging, medium.clone());
                    disk.incarnation = (place >= 3).then(block::Incarnation::new);
                    disks.push((place != panel.gap.get()).then_some(disk));
                }
                service.until_reset(&disks[..]).await;
            }
        }
        panel.limits.set(None);
        panel.wants_reset.set(false);
        board = nic.close().await.unwrap();
    }
}

struct Service<'a, D: Driver> {
    manager: &'a cm::Manager<'a, D>,
    domain: &'a Domain,
    layout: Layout,
    settings: srp::Settings<'static>,
    panel: &'a Panel,
}

impl<D: Driver<Platform = Board>> Service<'_, D> {
    async fn until_reset<'d, B: block::Disk<Queue<'d>: Send> + 'd>(
        &self,
        disk: &'d (impl block::Disks<Disk = B> + ?Sized),
    ) {
        let (nic, panel) = (self.manager.nic(), self.panel);
        let probe = async || {
            let cq = nic.create_cq::<0>(CqRequest::new(1)).await.unwrap();
            let number = cq.number().get();
            nic.destroy_cq(cq, drop).await.unwrap();
            number
        };
        // One family gives a number out again at once, and the other counts on.
        let (first, second) = (probe().await, probe().await);
        panel.group_cq.set(second + (second - first));
        panel.free_at_start.set(nic.memory().free_bytes());
        let serve = async {
            panel.failure.set(Some(self.serve(disk).await));
            std::future::pending().await
        };
        let wait = async {
            // Long enough for the target to make its CQs.
            for _ in 0..20 {
                yield_now().await;
            }
            panel.limits.set(Some(nic.limits()));
            while !panel.wants_reset.get() {
                yield_now().await;
            }
        };
        race(serve, wait).await;
    }

    async fn serve<'d, B: block::Disk<Queue<'d>: Send> + 'd>(
        &self,
        disk: &'d (impl block::Disks<Disk = B> + ?Sized),
    ) -> Error {
        let serve = |settings| srp::serve(self.manager, self.domain, disk, settings);
        let each = match self.layout {
            Layout::OneCore => return serve(self.settings).await,
            Layout::TwoTargets => {
                return race(serve(self.settings), serve(self.settings.port(SECOND_PORT))).await;
            }
            Layout::IoThreads(each) => each,
        };
        let mut target = srp::Target::new(self.manager, self.domain, disk, self.settings).unwrap();
        let mut threads = Vec::new();
        for _ in 0..2 {
            let mut group = target.add_poll_group(each).await.unwrap();
            threads.push(IoThread::start(move || {
                group.poll() != bluebell::srp::Turn::Stopped
            }));
        }
        let pace = async {
            loop {
                if self.panel.loses_a_group.take() {
                    threads.pop();
                }
                threads.iter().for_each(IoThread::next_turn);
                yield_now().await;
            }
        };
        race(pace, target.run()).await
    }
}
