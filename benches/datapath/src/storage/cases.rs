//! The cases, and their names.

use core::fmt;

use bluebell::KIB;

use super::{RAM_DISK_BYTES, SSD_BYTES};
use crate::null_card::Firmware;
use crate::null_mlx4::ConnectX3;
use crate::null_mlx5::ConnectX5;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Family {
    Mlx5,
    Mlx4,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Protocol {
    Nvmf,
    Srp,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Workload {
    Read,
    /// The target fetches the data with an RDMA READ.
    Write,
    /// The data comes inside the command, and the target copies it.
    InlineWrite,
    LargeRead,
    /// The others are on the RAM disk.
    SsdRead,
}

impl Workload {
    pub(super) fn is_read(self) -> bool {
        !matches!(self, Self::Write | Self::InlineWrite)
    }

    pub(super) fn data_bytes(self) -> usize {
        match self {
            Self::LargeRead => 128 * KIB,
            _ => 4 * KIB,
        }
    }

    pub(super) fn disk_bytes(self) -> usize {
        match self {
            Self::SsdRead => SSD_BYTES,
            _ => RAM_DISK_BYTES,
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// The commands that arrive together on each busy connection.
    pub(super) depth: u16,
    pub(super) busy: u16,
    /// Further connections, which send nothing.
    pub(super) idle: u16,
}

const USUAL: Shape = Shape {
    depth: 32,
    busy: 1,
    idle: 0,
};
const LONE: Shape = Shape { depth: 1, ..USUAL };
/// With the busy one, that is the most that a target takes.
const IDLE: Shape = Shape { idle: 255, ..USUAL };
const BUSY: Shape = Shape { busy: 64, ..USUAL };
const BUSY_LONE: Shape = Shape { depth: 1, ..BUSY };

/// One workload of one protocol on one family. It displays as its provider, workload and API, between
/// tabs.
#[derive(Clone, Copy)]
pub struct StorageCase {
    pub(super) family: Family,
    pub(super) protocol: Protocol,
    pub(super) workload: Workload,
    pub(super) shape: Shape,
}

impl StorageCase {
    /// Every case.
    pub fn all() -> impl Iterator<Item = Self> {
        const LOADS: [(Workload, Shape); 13] = [
            (Workload::Read, USUAL),
            (Workload::Read, LONE),
            (Workload::Read, IDLE),
            (Workload::Read, BUSY),
            (Workload::Read, BUSY_LONE),
            (Workload::LargeRead, USUAL),
            (Workload::SsdRead, USUAL),
            (Workload::SsdRead, LONE),
            (Workload::Write, USUAL),
            (Workload::Write, LONE),
            (Workload::Write, IDLE),
            (Workload::Write, BUSY),
            (Workload::InlineWrite, USUAL),
        ];
        let of_protocol = |family, protocol| {
            LOADS.map(|(workload, shape)| Self {
                family,
                protocol,
                workload,
                shape,
            })
        };
        let of_family =
            move |family| [Protocol::Nvmf, Protocol::Srp].map(|it| of_protocol(family, it));
        ([Family::Mlx5, Family::Mlx4].into_iter().flat_map(of_family)).flatten()
    }

    /// The cases that are also timed on two threads.
    pub fn threaded() -> impl Iterator<Item = Self> {
        Self::all().filter(|case| {
            let is_usual = case.has_one_connection() && case.shape.depth == USUAL.depth;
            let is_small = !matches!(case.workload, Workload::LargeRead | Workload::SsdRead);
            (case.family, case.protocol) == (Family::Mlx5, Protocol::Nvmf) && is_usual && is_small
        })
    }

    /// All but NVMe's admin queue, which is one of the idle ones if there are any.
    pub(super) fn io_connections(&self) -> u16 {
        let admin_queues = u16::from(self.protocol == Protocol::Nvmf);
        self.shape.busy + self.shape.idle.saturating_sub(admin_queues)
    }

    /// Whether `cargo xtask test` counts it. Many connections take long to set up, so one workload
    /// stands for the others there.
    pub fn is_standard(&self) -> bool {
        let (family, protocol, workload) = (self.family, self.protocol, self.workload);
        self.has_one_connection()
            || (family, protocol, workload) == (Family::Mlx5, Protocol::Nvmf, Workload::Read)
    }

    /// Whether one connection carries I/O, and none is idle.
    pub fn has_one_connection(&self) -> bool {
        self.shape.busy + self.shape.idle == 1
    }
}

impl fmt::Display for StorageCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let provider = match self.family {
            Family::Mlx5 => ConnectX5::PROVIDER,
            Family::Mlx4 => ConnectX3::PROVIDER,
        };
        let (protocol, inline_write) = match self.protocol {
            Protocol::Nvmf => ("nvmf", "write4k_in_capsule"),
            Protocol::Srp => ("srp", "write4k_immediate"),
        };
        let workload = match self.workload {
            Workload::Read => "read4k",
            Workload::Write => "write4k",
            Workload::InlineWrite => inline_write,
            Workload::LargeRead => "read128k",
            Workload::SsdRead => "read4k_ssd",
        };
        write!(f, "{provider}\t{protocol}_{workload}")?;
        for (name, figure, usual) in [
            ("idle", self.shape.idle, USUAL.idle),
            ("busy", self.shape.busy, USUAL.busy),
            ("depth", self.shape.depth, USUAL.depth),
        ] {
            if figure != usual {
                write!(f, "/{name}={figure}")?;
            }
        }
        f.write_str("\tbluebell_target")
    }
}
