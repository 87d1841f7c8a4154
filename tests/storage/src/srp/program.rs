//! The program on the target's machine, which serves a disk through each life of its card.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use bluebell::{
    Access, CqRequest, Domain, Error, MIB, Memory, Nic, block, cm, net, race, srp, yield_now,
};
use bluebell_sim::Board;

use crate::Card;
use crate::io_thread::IoThread;
use crate::lan::TARGET_IP;
use crate::panel::Panel;
use crate::staged_disk::{Medium, STAGE_BYTES, STAGES, StagedDisk};
use crate::station::dual_stack;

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

/// What only SRP's tests share with the program, beside the [`Panel`].
#[derive(Default)]
pub struct Controls {
    /// Set to have it drop a poll group that another thread runs.
    pub loses_a_group: Cell<bool>,
    /// The number that the first poll group's CQ gets.
    pub group_cq: Cell<u32>,
    /// Of the staged disk in each place.
    pub media: [Arc<Mutex<Medium>>; PLACES],
    /// The place that has no disk.
    pub gap: Cell<usize>,
}

pub(super) async fn program(
    (mut board, memory): (Board, Memory),
    (disk, layout, settings): (Disk, Layout, srp::Settings<'static>),
    controls: Rc<Controls>,
    panel: Rc<Panel>,
) {
    let mut old_disk: Option<srp::RamDisk> = None;
    loop {
        let nic = Nic::<Card>::open(board, memory).await.unwrap();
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
                controls: &controls,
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
                for (place, medium) in controls.media[..places].iter().enumerate() {
                    let block = memory.block(STAGES * STAGE_BYTES).unwrap();
                    let staging = nic.register(&domain, block, Access::LOCAL).await.unwrap();
                    let mut disk = StagedDisk::new(staging, medium.clone());
                    disk.incarnation = (place >= 3).then(block::Incarnation::new);
                    disks.push((place != controls.gap.get()).then_some(disk));
                }
                service.until_reset(&disks[..]).await;
            }
        }
        board = panel.reset(nic).await;
    }
}

struct Service<'a> {
    manager: &'a cm::Manager<'a, Card>,
    domain: &'a Domain,
    layout: Layout,
    settings: srp::Settings<'static>,
    panel: &'a Panel,
    controls: &'a Controls,
}

impl Service<'_> {
    async fn until_reset<'d, B: block::Disk<Queue<'d>: Send> + 'd>(
        &self,
        disk: &'d (impl block::Disks<Disk = B> + ?Sized),
    ) {
        let nic = self.manager.nic();
        let probe = async || {
            let cq = nic.create_cq::<0>(CqRequest::new(1)).await.unwrap();
            let number = cq.number().get();
            nic.destroy_cq(cq, drop).await.unwrap();
            number
        };
        // One family gives a number out again at once, and the other counts on.
        let (first, second) = (probe().await, probe().await);
        self.controls.group_cq.set(second + (second - first));
        self.panel.serve_until_reset(nic, self.serve(disk)).await;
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
                if self.controls.loses_a_group.take() {
                    threads.pop();
                }
                threads.iter().for_each(IoThread::next_turn);
                yield_now().await;
            }
        };
        race(pace, target.run()).await
    }
}
