//! What a caller asks for.

use super::max;

/// The service that a queue pair gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum Transport {
    /// Reliable connection.
    Rc,
    /// Unreliable connection.
    Uc,
    /// Unreliable datagram.
    Ud,
    /// QP0 and QP1.
    Management,
    /// Raw Ethernet frames. It is sized as UD is.
    Ethernet,
}

/// The operations that a send ring leaves room for. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, defmt::Format)]
#[non_exhaustive]
pub enum Ops {
    /// SEND alone.
    Send,
    /// WRITE and READ too.
    Rdma,
    /// The atomics too.
    Atomic,
}

impl Transport {
    /// Every operation that this transport has.
    pub const fn ops(self) -> Ops {
        match self {
            Self::Rc => Ops::Atomic,
            Self::Uc => Ops::Rdma,
            Self::Ud | Self::Management | Self::Ethernet => Ops::Send,
        }
    }
}

/// The queue pair that a caller would like.
#[doc(alias = "ibv_qp_init_attr")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[must_use]
pub struct Request {
    pub(crate) depth: u32,
    pub(crate) send_sge: u32,
    pub(crate) inline: u32,
    pub(crate) recv_depth: u32,
    pub(crate) recv_sge: u32,
    pub(crate) min_depth: u32,
    pub(crate) signal_all: bool,
    pub(crate) blueflame: bool,
    pub(crate) scatter_to_cqe: bool,
    pub(crate) context: u64,
    /// The most entries that the pair may reserve on a shared CQ.
    pub(crate) cq_share: u32,
    ops: Ops,
}

impl Request {
    /// Halving never goes below this depth.
    const FLOOR: u32 = 16;

    /// Depth 4096, receive depth 128, one SGE each way, no inline data, and every operation that
    /// the transport has.
    pub const fn new() -> Self {
        Self {
            depth: 4096,
            send_sge: 1,
            inline: 0,
            recv_depth: 128,
            recv_sge: 1,
            min_depth: Self::FLOOR,
            signal_all: false,
            blueflame: false,
            scatter_to_cqe: false,
            context: 0,
            cq_share: u32::MAX,
            ops: Ops::Atomic,
        }
    }

    /// What QP0 and QP1 ask for: 128 sends of 2 SGEs, and 512 receives of one.
    pub const fn management() -> Self {
        Self::new().depth(128).send_sge(2).recv_depth(512)
    }

    /// Sends in flight at once. It is halved until it fits.
    #[doc(alias = "max_send_wr")]
    pub const fn depth(self, depth: u32) -> Self {
        Self { depth, ..self }
    }

    /// SGEs in one send. Zero counts as one.
    #[doc(alias = "max_send_sge")]
    pub const fn send_sge(self, count: u32) -> Self {
        Self {
            send_sge: max(count as u64, 1) as u32,
            ..self
        }
    }

    /// Bytes of inline data in one send.
    #[doc(alias = "max_inline_data")]
    pub const fn inline(self, inline: u32) -> Self {
        Self { inline, ..self }
    }

    /// Receives posted at once. Zero means no receive ring.
    #[doc(alias = "max_recv_wr")]
    pub const fn recv_depth(self, recv_depth: u32) -> Self {
        Self { recv_depth, ..self }
    }

    /// SGEs in one receive. Zero counts as one.
    #[doc(alias = "max_recv_sge")]
    pub const fn recv_sge(self, count: u32) -> Self {
        Self {
            recv_sge: max(count as u64, 1) as u32,
            ..self
        }
    }

    /// Leaves room for these operations only, which can make descriptors smaller.
    pub const fn ops(self, ops: Ops) -> Self {
        Self { ops, ..self }
    }

    /// Makes every send ask for a completion.
    #[doc(alias = "sq_sig_all")]
    pub const fn signal_all(self) -> Self {
        Self {
            signal_all: true,
            ..self
        }
    }

    /// Has a post of one small request write its descriptor straight to the card, which saves the
    /// card a read across the bus. The pair takes a doorbell page of its own, and such a post
    /// costs the CPU two store fences. See [`Pair::has_blueflame`](crate::Pair::has_blueflame).
    pub const fn blueflame(self) -> Self {
        Self {
            blueflame: true,
            ..self
        }
    }

    /// Lets an mlx5 card put a message of at most 32 bytes in its CQ entry, which saves it a write
    /// across the bus. The poll copies it out, and may change all of the buffer's first 32 bytes.
    ///
    /// It applies to an RC or UC pair, whose every receive must then be a whole buffer of at least
    /// that size.
    pub const fn scatter_to_cqe(self) -> Self {
        Self {
            scatter_to_cqe: true,
            ..self
        }
    }

    /// A number of the caller's own, which every completion of the pair
    /// [gives back](crate::Completion::context). It is 0 otherwise.
    pub const fn context(self, context: u64) -> Self {
        Self { context, ..self }
    }

    /// Halves the pair until it needs no more than this many entries of a shared CQ, so that the CQ
    /// keeps room for later pairs.
    pub(crate) const fn cq_share(self, cq_share: u32) -> Self {
        Self { cq_share, ..self }
    }

    /// Raises the depth at which halving gives up, from 16.
    pub const fn min_depth(self, depth: u32) -> Self {
        Self {
            min_depth: max(depth as u64, Self::FLOOR as u64) as u32,
            ..self
        }
    }

    /// Turns halving off.
    pub const fn exact(self) -> Self {
        self.min_depth(u32::MAX)
    }

    /// The operations asked for that `transport` has.
    pub(super) const fn ops_on(&self, transport: Transport) -> Ops {
        if (self.ops as u8) < transport.ops() as u8 {
            self.ops
        } else {
            transport.ops()
        }
    }

    /// The CQ entries that the pair cannot do without.
    pub(super) const fn completions(&self) -> u64 {
        self.depth as u64 + self.recv_depth as u64
    }
}

impl Default for Request {
    fn default() -> Self {
        Self::new()
    }
}

/// The size of a CQ's entries. A card gives the nearest that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum EntrySize {
    /// 32 bytes: all CQs of a ConnectX-3 whose firmware does not offer 64.
    Bytes32,
    /// 64 bytes.
    Bytes64,
    /// 128 bytes, which gives each entry a cache line of its own on some Arm cores. Only mlx5 has it.
    Bytes128,
}

impl EntrySize {
    /// The size in bytes.
    pub const fn bytes(self) -> u32 {
        match self {
            Self::Bytes32 => 32,
            Self::Bytes64 => 64,
            Self::Bytes128 => 128,
        }
    }
}

/// The completion queue that a caller would like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[must_use]
pub struct CqRequest {
    pub(crate) entries: u64,
    pub(crate) entry_size: EntrySize,
    pub(crate) pairs: u32,
}

impl CqRequest {
    /// Room for `entries` completions of 64 bytes, shared by up to 256 queue pairs.
    pub const fn new(entries: u32) -> Self {
        Self {
            entries: entries as u64,
            entry_size: EntrySize::Bytes64,
            pairs: 256,
        }
    }

    /// Sets the size of an entry.
    pub const fn entry_size(self, entry_size: EntrySize) -> Self {
        Self { entry_size, ..self }
    }

    /// Sets how many queue pairs may share the CQ. It is rounded up to a power of two.
    pub const fn pairs(self, pairs: u16) -> Self {
        Self {
            pairs: (pairs as u32).next_power_of_two(),
            ..self
        }
    }

    /// The CQ of a pair that has one to itself.
    pub(crate) const fn own(request: &Request) -> Self {
        Self {
            entries: request.completions(),
            ..Self::new(0).pairs(1)
        }
    }
}
