//! What a whole request costs the SRP target, on a RAM disk and a null card.
//!
//! Every poll of `srp::serve` is measured, from the one that finds a lap's commands to the one that
//! posts their answers. The next lap's first poll reaps those. Between polls the initiator plays the
//! card's part, and checks every descriptor and answer.

mod board;
mod initiator;
mod login;
mod null_queues;

use core::fmt;
use core::net::Ipv4Addr;
use core::pin::pin;
use core::task::Poll;

use bluebell::{ConnectX, Error, MIB, Memory, Nic, Request, block_on, cm, net, poll_once, srp};

use self::board::CountingBoard;
use self::initiator::Initiator;
use self::login::Logins;
use crate::Meter;
use crate::null_card::Firmware;
use crate::null_mlx4::ConnectX3;
use crate::null_mlx5::ConnectX5;

/// The initiator has the target's own address, which spares the null card ARP.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const DISK_BYTES: usize = 4 * MIB;
const BLOCK_BYTES: u32 = 512;
/// The appliance's default.
const QUEUE_DEPTH: u32 = 64;
const CONNECTIONS: u32 = 16;

#[derive(Clone, Copy, PartialEq)]
enum Workload {
    Read,
    /// The target fetches the data with an RDMA READ.
    Write,
    /// The data comes inside the command, and the target copies it.
    ImmediateWrite,
}

#[derive(Clone, Copy)]
enum Family {
    Mlx5,
    Mlx4,
}

/// One workload on one family. It displays as its provider, workload and API, between tabs.
#[derive(Clone, Copy)]
pub struct StorageCase {
    family: Family,
    workload: Workload,
    /// The commands that arrive together.
    depth: u64,
    /// Further connections, which send nothing.
    idle: u32,
}

impl StorageCase {
    const DEPTH: u64 = 32;

    /// Every case.
    pub fn all() -> impl Iterator<Item = Self> {
        let shapes = [
            (Workload::Read, Self::DEPTH, 0),
            (Workload::Read, Self::DEPTH, 100),
            (Workload::Read, 1, 0),
            (Workload::Write, Self::DEPTH, 0),
            (Workload::Write, Self::DEPTH, 100),
            (Workload::ImmediateWrite, Self::DEPTH, 0),
        ];
        [Family::Mlx5, Family::Mlx4]
            .into_iter()
            .flat_map(move |family| {
                shapes.map(|(workload, depth, idle)| Self {
                    family,
                    workload,
                    depth,
                    idle,
                })
            })
    }

    /// Measures at least that many requests. Returns how many, and the doorbells that they rang.
    pub fn run(
        self,
        memory: Memory,
        least: u64,
        meter: &mut impl Meter,
    ) -> Result<(u64, u64), Error> {
        match self.family {
            Family::Mlx5 => self.run_on::<ConnectX5>(memory, least, meter),
            Family::Mlx4 => self.run_on::<ConnectX3>(memory, least, meter),
        }
    }

    fn run_on<F: Firmware>(
        self,
        memory: Memory,
        least: u64,
        meter: &mut impl Meter,
    ) -> Result<(u64, u64), Error> {
        let block = memory.block(DISK_BYTES)?;
        let disk_start = block.as_ptr().expose_provenance();
        let board = CountingBoard::<F>::new(memory)?;
        let nic = block_on(Nic::<ConnectX<_>>::open(board, memory))?;
        let domain = block_on(nic.create_domain())?;
        let address = net::Settings::new(ADDRESS, 24);
        let interface = block_on(net::Interface::open(&nic, &domain, address))?;
        let manager = block_on(cm::Manager::open(&interface, &domain))?;
        let mut logins = Logins::new(&nic, interface.source().version(), disk_start)?;
        let disk = block_on(srp::RamDisk::new(&nic, &domain, block, BLOCK_BYTES))?;

        let settings = srp::Settings::new()
            .request(Request::new())
            .queue_depth(QUEUE_DEPTH)
            .connections(CONNECTIONS + self.idle);
        let mut target = pin!(srp::serve(&manager, &domain, &disk, settings));
        let mut turn = || {
            if let Poll::Ready(error) = poll_once(target.as_mut()) {
                panic!("the target stopped: {error}");
            }
        };
        for _ in 0..self.idle {
            logins.log_in(&mut turn)?;
        }
        let mut initiator = Initiator::new(logins.log_in(&mut turn)?, disk_start, &mut turn);

        // This one warms the caches, and leaves its answers to be reaped.
        initiator.lap(self.workload, self.depth, &mut turn);
        let (laps, before) = (least.div_ceil(self.depth), board::doorbells());
        for _ in 0..laps {
            initiator.lap(self.workload, self.depth, &mut || meter.measure(&mut turn));
        }
        Ok((laps * self.depth, board::doorbells() - before))
    }
}

impl fmt::Display for StorageCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let provider = match self.family {
            Family::Mlx5 => ConnectX5::PROVIDER,
            Family::Mlx4 => ConnectX3::PROVIDER,
        };
        let workload = match self.workload {
            Workload::Read => "srp_read4k",
            Workload::Write => "srp_write4k",
            Workload::ImmediateWrite => "srp_write4k_immediate",
        };
        write!(f, "{provider}\t{workload}")?;
        if self.depth != Self::DEPTH {
            write!(f, "/depth={}", self.depth)?;
        }
        if self.idle > 0 {
            write!(f, "/idle={}", self.idle)?;
        }
        f.write_str("\tbluebell_target")
    }
}
