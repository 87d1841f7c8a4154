//! The target's program: both protocols on the same disks, through each life of its card.

use std::cell::Cell;
use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bluebell::block::ssd::{self, Namespace, Ssd};
use bluebell::block::{Mixed, RamDisk};
use bluebell::net::Subnet;
use bluebell::{
    ConnectX, Domain, Error, MIB, Memory, Nic, Request, cm, net, nvmf, race, srp, yield_now,
};
use bluebell_sim::Board;
use bluebell_sim::ssd::SsdBoard;

use super::reference::{BLOCK_SIZES, DISK_BYTES};
use crate::node::expected;

pub(super) const TARGET_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
pub(super) const SUBSYSTEM: &str = "nqn.2026-01.org.example:soak";
const PAIR: Request = Request::new().depth(64);
const NVMF: nvmf::Settings = (nvmf::Settings::new().nqn(SUBSYSTEM).allow(&[Subnet::ANY]))
    .request(PAIR)
    .queue_depth(16)
    .connections(8)
    .connections_per_host(8);
const SRP: srp::Settings = (srp::Settings::new().allow(&[Subnet::ANY]))
    .request(PAIR)
    .queue_depth(16)
    .connections(4)
    .connections_per_host(4);
const DRIVE: ssd::Settings = (ssd::Settings::new().queues(2).depth(16))
    .staging(2 * MIB)
    .timeout(Duration::from_millis(400));

type Card = Nic<ConnectX<Board>>;

/// What the simulation and the program share.
#[derive(Default)]
pub(super) struct Panel {
    pub(super) wants_reset: Cell<bool>,
    pub(super) resets: Cell<u64>,
}

struct Disks<'d> {
    namespaces: [Namespace<'d, SsdBoard>; 2],
    ram: RamDisk,
}

pub(super) async fn run(
    (mut board, memory): (Board, Memory),
    (slots, write_back): (Vec<SsdBoard>, usize),
    panel: &Panel,
) -> Result<Infallible> {
    let mut drives = Vec::new();
    for (index, slot) in slots.into_iter().enumerate() {
        let mut drive = Ssd::open(slot, memory).await.map_err(|it| it.error)?;
        drive.start(DRIVE.write_back(index == write_back)).await?;
        drives.push(drive);
    }
    let watch = async {
        loop {
            for drive in &drives {
                drive.poll();
                if let Some(cause) = drive.failure() {
                    bail!("a drive was given up: {cause}");
                }
            }
            yield_now().await;
        }
    };
    let serve = async {
        let (mut disks, mut free_when_closed) = (None, None);
        loop {
            let nic = match Card::open(board, memory).await {
                Ok(nic) => nic,
                Err(refused) => {
                    expected::<()>(Err(refused.error))?;
                    board = refused.value;
                    continue;
                }
            };
            let (disks, domain) = match &mut disks {
                Some(disks) => {
                    let renewed = Disks::renew(disks, &nic).await;
                    (disks, expected(renewed)?)
                }
                // No fault is injected before the first command has been served.
                place => {
                    let domain = nic.create_domain().await?;
                    let made = Disks::new(&drives, &nic, &domain).await?;
                    (place.insert(made), Some(domain))
                }
            };
            if let Some(domain) = domain {
                expected(disks.serve(&nic, &domain, panel).await)?;
            }
            board = nic.close().await.map_err(Error::from)?;
            panel.wants_reset.set(false);
            panel.resets.set(panel.resets.get() + 1);

            let free = memory.free_bytes();
            let lost = free_when_closed.get_or_insert(free).abs_diff(free);
            ensure!(lost == 0, "{lost} bytes of memory never came back");
        }
    };
    race(watch, serve).await
}

impl<'d> Disks<'d> {
    async fn new(drives: &'d [Ssd<SsdBoard>], nic: &Card, domain: &Domain) -> Result<Self> {
        let namespaces = [
            Namespace::new(&drives[0], 1, nic, domain).await?,
            Namespace::new(&drives[1], 1, nic, domain).await?,
        ];
        let block = nic.memory().block(DISK_BYTES)?;
        let ram = RamDisk::new(nic, domain, block, BLOCK_SIZES[2] as u32).await;
        let ram = ram.map_err(Error::from)?;
        Ok(Self { namespaces, ram })
    }

    /// Serves until a reset is wanted or needed.
    async fn serve(&self, nic: &Card, domain: &Domain, panel: &Panel) -> Result<(), Error> {
        let interface =
            net::Interface::open(nic, domain, net::Settings::new(TARGET_IP, 24)).await?;
        let manager = cm::Manager::open(&interface, domain).await?;
        let [first, second] = self.namespaces.each_ref().map(Mixed::First);
        let disks = &[first, second, Mixed::Second(&self.ram)][..];
        let targets = race(
            nvmf::serve(&manager, domain, disks, NVMF),
            srp::serve(&manager, domain, disks, SRP),
        );
        let wait = async {
            while !panel.wants_reset.get() {
                yield_now().await;
            }
            Ok(())
        };
        race(async { Err(targets.await) }, wait).await
    }

    async fn renew(&mut self, nic: &Card) -> Result<Domain, Error> {
        let domain = nic.create_domain().await?;
        for namespace in &mut self.namespaces {
            namespace.renew(nic, &domain).await?;
        }
        self.ram.renew(nic, &domain).await?;
        Ok(domain)
    }
}
