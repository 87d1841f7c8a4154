//! The program on the target's machine, which serves its disks through each life of its card.

use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use bluebell::block::{Disk, DiskCounters, DiskError, DiskInfo, Health, Mixed, RamDisk};
use bluebell::{Access, Domain, Error, MIB, Memory, Nic, cm, net, nvmf, race, yield_now};
use bluebell_sim::Board;

use crate::Card;
use crate::io_thread::IoThread;
use crate::lan::TARGET_IP;
use crate::panel::Panel;
use crate::staged_disk::{Medium, STAGE_BYTES, STAGES, StagedDisk, StagedQueue};
use crate::station::dual_stack;

pub const RAM_BYTES: usize = 4 * MIB;

type AnyDisk<'a> = Mixed<Drive<'a>, &'a RamDisk>;

/// What has a place in the list of disks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Staged,
    /// With this block size.
    Ram(u32),
    Missing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    OneCore,
    /// Two poll groups, each on a thread of its own.
    IoThreads,
}

#[derive(Clone, Copy)]
pub struct Setup {
    pub places: &'static [Place],
    pub layout: Layout,
    pub settings: nvmf::Settings<'static>,
}

/// What a staged disk says of itself.
#[derive(Default)]
pub struct Report {
    /// Changes its information, when the target next starts.
    pub amend: Option<fn(&mut DiskInfo)>,
    pub health: Health,
    pub health_error: Option<DiskError>,
    pub health_is_stalled: bool,
    pub counters: DiskCounters,
}

/// The test's side of a staged disk.
pub struct Device {
    pub medium: Arc<Mutex<Medium>>,
    pub report: Mutex<Report>,
}

struct Drive<'a>(StagedDisk, &'a Mutex<Report>);

impl Disk for Drive<'_> {
    type Queue<'a>
        = StagedQueue<'a>
    where
        Self: 'a;

    fn info(&self) -> DiskInfo {
        let (mut info, amend) = (self.0.info(), self.1.lock().unwrap().amend);
        amend.inspect(|amend| amend(&mut info));
        info
    }

    fn poll_health(&self) -> Poll<Result<Health, DiskError>> {
        let report = self.1.lock().unwrap();
        match report.health_is_stalled {
            true => Poll::Pending,
            false => Poll::Ready(report.health_error.map_or(Ok(report.health), Err)),
        }
    }

    fn counters(&self) -> DiskCounters {
        self.1.lock().unwrap().counters
    }

    fn open_queue(&self) -> Result<StagedQueue<'_>, Error> {
        self.0.open_queue()
    }
}

/// `devices` has one for each place.
pub(super) async fn program(
    (mut board, memory): (Board, Memory),
    setup: Setup,
    devices: Rc<[Device]>,
    panel: Rc<Panel>,
) {
    let mut ram: Option<RamDisk> = None;
    loop {
        let nic = Nic::<Card>::open(board, memory).await.unwrap();
        let domain = nic.create_domain().await.unwrap();
        if let Some(lost) = ram.take_if(|_| panel.loses_the_disk.take()) {
            lost.into_block(&nic).await.unwrap();
        }
        match (&mut ram, setup.places.last()) {
            (Some(disk), _) => disk.renew(&nic, &domain).await.unwrap(),
            (None, Some(&Place::Ram(block_size))) => {
                let block = memory.block(RAM_BYTES).unwrap();
                let disk = RamDisk::new(&nic, &domain, block, block_size).await;
                ram = Some(disk.unwrap());
            }
            (None, _) => {}
        }
        {
            let address = dual_stack(TARGET_IP);
            let interface = net::Interface::open(&nic, &domain, address).await.unwrap();
            let manager = cm::Manager::open(&interface, &domain).await.unwrap();
            let mut disks = Vec::new();
            for (place, device) in setup.places.iter().zip(&*devices) {
                disks.push(match place {
                    Place::Staged => {
                        let block = memory.block(STAGES * STAGE_BYTES).unwrap();
                        let staging = nic.register(&domain, block, Access::LOCAL).await.unwrap();
                        let disk = StagedDisk::new(staging, device.medium.clone());
                        Some(Mixed::First(Drive(disk, &device.report)))
                    }
                    Place::Ram(_) => ram.as_ref().map(Mixed::Second),
                    Place::Missing => None,
                });
            }
            let target = serve(&manager, &domain, &disks, setup);
            panel.serve_until_reset(&nic, target).await;
        }
        board = panel.reset(nic).await;
    }
}

async fn serve(
    manager: &cm::Manager<'_, Card>,
    domain: &Domain,
    disks: &[Option<AnyDisk<'_>>],
    setup: Setup,
) -> Error {
    if setup.layout == Layout::OneCore {
        return nvmf::serve(manager, domain, disks, setup.settings).await;
    }
    let each = setup.settings.connections_per_host(16).host_share();
    let mut target = nvmf::Target::new(manager, domain, disks, setup.settings).unwrap();
    let mut threads = Vec::new();
    for _ in 0..2 {
        let mut group = target.add_poll_group(each).await.unwrap();
        threads.push(IoThread::start(move || {
            group.poll() != bluebell::nvmf::Turn::Stopped
        }));
    }
    let pace = async {
        loop {
            threads.iter().for_each(IoThread::next_turn);
            yield_now().await;
        }
    };
    race(pace, target.run()).await
}
