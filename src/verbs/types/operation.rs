//! What a send request asks for. Each family has its own way to encode it in a descriptor (WQE).

use super::{Destination, LocalKey, Remote, RemoteKey};

/// What a request of the send queue does.
#[doc(alias("ibv_wr_opcode", "ibv_wc_opcode"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum Operation {
    /// A SEND, or a datagram.
    Send,
    /// An RDMA WRITE.
    Write,
    /// An RDMA READ.
    Read,
    /// An atomic compare-and-swap.
    CompareSwap,
    /// An atomic fetch-and-add.
    FetchAdd,
}

impl Operation {
    #[inline(always)]
    pub(crate) const fn is_atomic(self) -> bool {
        matches!(self, Self::CompareSwap | Self::FetchAdd)
    }

    /// Whether data flows from the peer to us.
    #[inline(always)]
    pub(crate) const fn fetches(self) -> bool {
        matches!(self, Self::Read | Self::CompareSwap | Self::FetchAdd)
    }
}

/// What a request asks for besides its operation. The bits are our own, and no card's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Flags(u8);

impl Flags {
    pub(crate) const NONE: Self = Self(0);
    pub(crate) const IMMEDIATE: Self = Self(1);
    pub(crate) const SIGNALLED: Self = Self(2);
    pub(crate) const SOLICITED: Self = Self(4);
    pub(crate) const FENCED: Self = Self(8);
    pub(crate) const INVALIDATE: Self = Self(16);

    #[inline(always)]
    pub(crate) const fn has(self, flag: Self) -> bool {
        self.0 & flag.0 != 0
    }

    #[inline(always)]
    pub(crate) const fn with(self, flags: Self) -> Self {
        Self(self.0 | flags.0)
    }
}

/// All of a send request but its id and its data.
///
/// Every operation has the same fields, and leaves those that it does not use at zero. So a request
/// that the compiler cannot see into is still cheap to encode.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WorkHeader<'a> {
    pub(crate) operation: Operation,
    pub(crate) flags: Flags,
    /// Or the key to invalidate, which has the same place in a descriptor.
    pub(crate) immediate: u32,
    /// A [`Remote`] without its padding, around which a move would be cut into slow pieces.
    pub(crate) remote_address: u64,
    pub(crate) remote_key: RemoteKey,
    pub(crate) swap_or_add: u64,
    pub(crate) compare: u64,
    pub(crate) destination: Option<&'a Destination>,
}

impl<'a> WorkHeader<'a> {
    pub(crate) const SEND: Self = Self::at(
        Operation::Send,
        Remote {
            address: 0,
            key: RemoteKey(0),
        },
    );

    /// An operation on the peer's memory.
    #[inline(always)]
    pub(crate) const fn at(operation: Operation, remote: Remote) -> Self {
        Self {
            operation,
            flags: Flags::NONE,
            immediate: 0,
            remote_address: remote.address,
            remote_key: remote.key,
            swap_or_add: 0,
            compare: 0,
            destination: None,
        }
    }

    #[inline(always)]
    pub(crate) const fn send_to(destination: &'a Destination) -> Self {
        Self {
            destination: Some(destination),
            ..Self::SEND
        }
    }
}

/// One scatter/gather entry. It is never empty: the card would take a length of 0 for 2 GiB.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Segment {
    pub(crate) address: u64,
    pub(crate) len: u32,
    /// Absent for static memory, whose key is the queue's.
    pub(crate) key: Option<LocalKey>,
}

/// A request's data, as a descriptor carries it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Payload<'a> {
    Segments(&'a [Segment]),
    Inline(&'a [u8]),
}
