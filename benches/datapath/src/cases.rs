//! The list of what is measured.

use core::fmt;

use bluebell::{ConnectX, Driver, Error, Memory, block_on};

use crate::bench::Bench;
use crate::null_card::{Firmware, NullCard};
use crate::null_mlx4::ConnectX3;
use crate::null_mlx5::ConnectX5;
use crate::{Meter, teardown};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Traffic {
    Write,
    WriteBatch,
    WriteArray,
    WriteTransfers,
    WriteShortArray,
    SendInline,
    Recv,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Phase {
    Gathering,
    Posting,
    Reaping,
}

/// How the library is used: where the requests' memory comes from, and through which driver.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Api {
    LocalPool,
    Pool,
    /// Like `LocalPool`, with larger buffers than the CQ was made for.
    LargeBuffers,
    Raw,
    Region,
    /// Like `LocalPool`, through the driver of both families.
    ConnectX,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    /// One pair of the peer's depth.
    Standard,
    /// One pair of this depth.
    Depth(u32),
    /// This many shallow pairs on one CQ, which take turns.
    Pairs(u16),
}

type Workload = (&'static str, Traffic, Phase);

const THE_PEERS: [Workload; 6] = [
    ("write1", Traffic::Write, Phase::Posting),
    ("write32", Traffic::WriteBatch, Phase::Posting),
    ("send_inline1", Traffic::SendInline, Phase::Posting),
    ("recv32", Traffic::Recv, Phase::Posting),
    ("poll16", Traffic::Recv, Phase::Reaping),
    ("poll16_send", Traffic::Write, Phase::Reaping),
];
const REAP32: Workload = ("reap_write32", Traffic::WriteBatch, Phase::Reaping);
const POLL_DESTROYED: Workload = ("poll_destroyed", Traffic::Recv, Phase::Reaping);
const OTHER_STYLES: [(Workload, Api); 8] = [
    (
        ("write4_array", Traffic::WriteShortArray, Phase::Posting),
        Api::LocalPool,
    ),
    (
        ("write32_array", Traffic::WriteArray, Phase::Posting),
        Api::LocalPool,
    ),
    (
        ("write32_transfers", Traffic::WriteTransfers, Phase::Posting),
        Api::LocalPool,
    ),
    (
        (
            "gather32_transfers",
            Traffic::WriteTransfers,
            Phase::Gathering,
        ),
        Api::LocalPool,
    ),
    (
        ("write32_plain_pool", Traffic::WriteBatch, Phase::Posting),
        Api::Pool,
    ),
    (
        ("poll16_plain_pool", Traffic::Recv, Phase::Reaping),
        Api::Pool,
    ),
    (
        ("recv32_large", Traffic::Recv, Phase::Posting),
        Api::LargeBuffers,
    ),
    (
        ("poll16_large", Traffic::Recv, Phase::Reaping),
        Api::LargeBuffers,
    ),
];

/// One workload on one family. It displays as its provider, workload and API, between tabs.
#[derive(Clone, Copy)]
pub struct Case {
    provider: &'static str,
    workload: &'static str,
    pub(crate) traffic: Traffic,
    pub(crate) measured: Phase,
    pub(crate) api: Api,
    pub(crate) shape: Shape,
    run: fn(Self, Memory, u64, &mut dyn Meter) -> Result<u64, Error>,
}

impl Case {
    /// The peer's workloads through the safe API, and the reaping of a batch.
    #[inline]
    pub fn basic() -> impl Iterator<Item = Self> {
        Self::all().filter(|case| {
            let is_safe = case.api == Api::LocalPool && case.traffic != Traffic::WriteArray;
            is_safe && case.shape == Shape::Standard
        })
    }

    /// Every case. It is inline so that only a program that calls it compiles the workloads.
    #[inline]
    pub fn all() -> impl Iterator<Item = Self> {
        Self::on::<ConnectX5>().chain(Self::on::<ConnectX3>())
    }

    fn on<F: Firmware>() -> impl Iterator<Item = Self> {
        let case = |(workload, traffic, measured), api, shape| Self {
            provider: F::PROVIDER,
            workload,
            traffic,
            measured,
            api,
            shape,
            run: match api {
                Api::ConnectX => run::<F, ConnectX<NullCard<F>>>,
                _ => run::<F, F::Driver>,
            },
        };
        let standard = (THE_PEERS.into_iter().chain([REAP32]))
            .flat_map(|workload| {
                [Api::LocalPool, Api::Raw, Api::Region, Api::ConnectX].map(|api| (workload, api))
            })
            // Inline data comes from no region.
            .filter(|&((_, traffic, _), api)| (traffic, api) != (Traffic::SendInline, Api::Region))
            .chain(OTHER_STYLES)
            .map(move |(workload, api)| case(workload, api, Shape::Standard));
        let shapes = [
            Shape::Depth(64),
            Shape::Depth(F::GREATEST_DEPTH),
            Shape::Pairs(1),
            Shape::Pairs(32),
            Shape::Pairs(1024),
        ];
        let scaled = move |shape| THE_PEERS.map(|workload| case(workload, Api::LocalPool, shape));
        let teardown = [32, 1024].map(|pairs| Self {
            run: run_teardown::<F>,
            ..case(POLL_DESTROYED, Api::Pool, Shape::Pairs(pairs))
        });
        standard
            .chain(shapes.into_iter().flat_map(scaled))
            .chain(teardown)
    }

    /// Opens a null card, measures at least that many posts or completions, or a fixed number of
    /// teardowns, and returns how many.
    pub fn run(self, memory: Memory, least: u64, meter: &mut dyn Meter) -> Result<u64, Error> {
        (self.run)(self, memory, least, meter)
    }
}

fn run<F: Firmware, D: Driver<Platform = NullCard<F>>>(
    case: Case,
    memory: Memory,
    least: u64,
    meter: &mut dyn Meter,
) -> Result<u64, Error> {
    struct Unmetered;
    impl Meter for Unmetered {
        fn measure(&mut self, phase: &mut dyn FnMut()) {
            phase();
        }
    }

    let mut bench = block_on(Bench::<F, D>::new(case, memory))?;
    // This one warms the caches.
    let each = bench.lap(&mut Unmetered);
    Ok((0..least.div_ceil(each)).map(|_| bench.lap(meter)).sum())
}

fn run_teardown<F: Firmware>(
    case: Case,
    memory: Memory,
    _: u64,
    meter: &mut dyn Meter,
) -> Result<u64, Error> {
    let Shape::Pairs(pairs) = case.shape else {
        unreachable!("it is listed with a number of pairs")
    };
    teardown::run::<F>(pairs, memory, meter)
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\t{}", self.provider, self.workload)?;
        match self.shape {
            Shape::Standard => {}
            Shape::Depth(depth) => write!(f, "/depth={depth}")?,
            Shape::Pairs(pairs) => write!(f, "/pairs={pairs}")?,
        }
        f.write_str(match self.api {
            Api::LocalPool | Api::Pool | Api::LargeBuffers => "\tbluebell",
            Api::Raw => "\tbluebell_raw",
            Api::Region => "\tbluebell_region",
            Api::ConnectX => "\tbluebell_connectx",
        })
    }
}
