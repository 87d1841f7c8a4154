//! What a whole request costs a storage target, on a null card and a RAM disk or a null drive.
//!
//! Every poll of `serve` is measured, from the one that finds a lap's commands to the one that posts
//! their answers. The next lap's first poll reaps those. Between polls the benchmark plays the host,
//! the card and the drive, and checks every descriptor, command and answer.

mod board;
mod cases;
mod command;
mod initiator;
mod login;
mod null_drive;
mod null_pair;
mod null_queues;
mod nvmf;
mod registers;
mod rig;
mod srp;
mod two_groups;

use core::net::Ipv4Addr;
use core::pin::{Pin, pin};
use core::task::Poll;
use core::{fmt, slice};

use bluebell::block::ssd::{Ssd, SsdError};
use bluebell::{Error, MIB, Memory, poll_once};

use self::cases::Protocol;
pub use self::cases::StorageCase;
use self::initiator::Initiator;
use self::null_drive::NullDrive;
use self::null_queues::NullQueues;
use self::rig::Rig;
pub use self::two_groups::{Worker, with_two_groups};
use crate::Meter;

/// The host has the target's own address, which spares the null card ARP.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const RAM_DISK_BYTES: usize = 8 * MIB;
const SSD_BYTES: usize = 1 << 40;
const BLOCK_BYTES: usize = 512;
/// A busy appliance runs its control path once in so many turns.
const CONTROL_PERIOD: u32 = 32;

/// Some requests, and what passed between the target and its devices for them. It displays as those
/// three figures for one request, between tabs.
#[derive(Clone, Copy, Default)]
pub struct Traffic {
    /// How many were measured.
    pub requests: u64,
    doorbells: u64,
    cq_entries: u64,
    drive_doorbells: u64,
}

impl fmt::Display for Traffic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [doorbells, cq_entries, drive_doorbells] =
            [self.doorbells, self.cq_entries, self.drive_doorbells]
                .map(|all| all as f64 / self.requests as f64);
        write!(f, "{doorbells}\t{cq_entries}\t{drive_doorbells}")
    }
}

#[inline(always)]
fn poll_target(target: Pin<&mut impl Future<Output = Error>>) {
    if let Poll::Ready(error) = poll_once(target) {
        panic!("the target stopped: {error}");
    }
}

impl StorageCase {
    /// Starts a target, and measures at least that many requests.
    ///
    /// It is generic so that only a program that calls it compiles the targets.
    pub fn run(
        self,
        memory: Memory,
        least: u64,
        meter: &mut impl Meter,
    ) -> Result<Traffic, SsdError> {
        let mut traffic = Traffic::default();
        Rig::with(self, memory, |rig, qp1| {
            let (manager, domain, disks) = (rig.manager, rig.domain, rig.disks);
            let mut measure = |turn: &mut dyn FnMut()| self.measure((rig, qp1), turn, least, meter);
            traffic = match self.protocol {
                Protocol::Nvmf => {
                    let settings = rig.nvmf_settings();
                    let target = pin!(bluebell::nvmf::serve(manager, domain, disks, settings));
                    measure(&mut turn_of(target, rig.drive))
                }
                Protocol::Srp => {
                    let settings = rig.srp_settings();
                    let target = pin!(bluebell::srp::serve(manager, domain, disks, settings));
                    measure(&mut turn_of(target, rig.drive))
                }
            }?;
            Ok(())
        })?;
        Ok(traffic)
    }

    fn measure(
        self,
        (rig, qp1): (&Rig<'_>, &mut NullQueues),
        turn: &mut dyn FnMut(),
        least: u64,
        meter: &mut dyn Meter,
    ) -> Result<Traffic, Error> {
        let (connections, memory) = (self.io_connections(), rig.manager.nic().memory());
        // The target makes its poll group.
        (0..login::MOST_TURNS).for_each(|_| turn());
        let mut queues = rig.newest_group(u32::from(connections) + 1)?;
        let volume = rig.log_in((qp1, slice::from_mut(&mut queues)), connections, turn);
        let load = (self.workload, self.shape);
        let mut initiator = Initiator::new((queues, volume), load, (rig.disk_start, 0), memory)?;

        let drive = rig.drive.map(Ssd::platform);
        let play_drive = || drive.into_iter().for_each(NullDrive::run_reads);
        let totals = |queues: &NullQueues| {
            let drive_doorbells = drive.map_or(0, NullDrive::doorbells);
            [queues.doorbells(), queues.cq_entries(), drive_doorbells]
        };
        // This lap warms the caches, and leaves its answers to be reaped.
        let unmeasured = initiator.run(1, &mut || {
            turn();
            play_drive();
        });
        let before = totals(&initiator.queues);
        let requests = initiator.run(least, &mut || {
            meter.measure(turn);
            play_drive();
        });
        let after = totals(&initiator.queues);
        assert!(drive.is_none_or(|drive| drive.reads() == unmeasured + requests));
        Ok(Traffic {
            requests,
            doorbells: after[0] - before[0],
            cq_entries: after[1] - before[1],
            drive_doorbells: after[2] - before[2],
        })
    }
}

/// What is measured: a poll of the target, and now and then one of its drive's control path.
fn turn_of(
    mut target: Pin<&mut impl Future<Output = Error>>,
    drive: Option<&Ssd<NullDrive>>,
) -> impl FnMut() {
    let mut turns = 0;
    move || {
        poll_target(target.as_mut());
        if let Some(drive) = drive {
            turns = (turns + 1) % CONTROL_PERIOD;
            if turns == 0 {
                drive.poll();
            }
        }
    }
}
