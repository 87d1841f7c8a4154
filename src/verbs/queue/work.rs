//! Work requests, as the caller builds them.

use core::marker::PhantomData;

use crate::dma::Buffer;
use crate::verbs::memory::{Data, Returned};
use crate::verbs::types::{
    Connected, Destination, Ethernet, Flags, Operation, PairType, Qp1, Rc, Remote, RemoteKey, Ud,
    WorkHeader,
};

/// A request for the send queue of a pair of type `T`.
///
/// Every operation has this one type, so a batch may mix them. Where the compiler can see which
/// it is, the others cost nothing.
#[doc(alias("ibv_send_wr", "WR", "WQE"))]
#[derive(Debug)]
#[must_use = "a request does nothing until it is posted"]
pub struct Work<'a, T: PairType, const N: usize> {
    pub(super) id: u64,
    pub(super) header: WorkHeader<'a>,
    pub(super) data: Data<'a, N>,
    pair: PhantomData<T>,
}

impl<'a, T: PairType, const N: usize> Work<'a, T, N> {
    #[inline(always)]
    fn new(header: WorkHeader<'a>, data: Data<'a, N>) -> Self {
        Self {
            id: 0,
            header,
            data,
            pair: PhantomData,
        }
    }

    /// Whether it names a buffer, and has no flags.
    #[inline(always)]
    pub(super) fn is_plain(&self) -> bool {
        self.data.is_part_of_buffer() && self.header.flags == Flags::NONE
    }

    /// The same [plain](Self::is_plain) request, with all that is known of it said again in constants.
    #[inline(always)]
    pub(super) fn known_as(mut self, operation: Operation) -> Self {
        let remote = Remote {
            address: self.header.remote_address,
            key: self.header.remote_key,
        };
        self.header = WorkHeader {
            destination: self.header.destination,
            ..WorkHeader::at(operation, remote)
        };
        self.data.known_as_buffer();
        self
    }

    /// Sets the number that comes back with the completion. It is 0 otherwise.
    #[doc(alias = "wr_id")]
    #[inline(always)]
    pub fn id(mut self, id: u64) -> Self {
        self.id = id;
        self
    }

    /// Adds 32 bits that arrive in the peer's completion. A WRITE then uses up one of the peer's
    /// receives. A READ or an atomic cannot carry them, and its post fails.
    #[doc(alias("IBV_WR_SEND_WITH_IMM", "IBV_WR_RDMA_WRITE_WITH_IMM"))]
    #[inline(always)]
    pub fn immediate(mut self, value: u32) -> Self {
        self.header.immediate = value;
        self.header.flags = self.header.flags.with(Flags::IMMEDIATE);
        self
    }

    /// Asks for a CQ entry as soon as this request is done, though it is not the last of its batch.
    #[doc(alias = "IBV_SEND_SIGNALED")]
    #[inline(always)]
    pub fn signalled(mut self) -> Self {
        self.header.flags = self.header.flags.with(Flags::SIGNALLED);
        self
    }

    /// Holds this request back until the READs and atomics before it are done.
    #[doc(alias = "IBV_SEND_FENCE")]
    #[inline(always)]
    pub fn fenced(mut self) -> Self {
        self.header.flags = self.header.flags.with(Flags::FENCED);
        self
    }

    /// Marks the message as one that the peer should wake up for.
    #[doc(alias = "IBV_SEND_SOLICITED")]
    #[inline(always)]
    pub fn solicited(mut self) -> Self {
        self.header.flags = self.header.flags.with(Flags::SOLICITED);
        self
    }

    /// Gives the memory back unposted.
    pub fn into_memory(self) -> Returned<N> {
        self.data.into_memory()
    }
}

impl<'a, T: Connected, const N: usize> Work<'a, T, N> {
    /// Sends `data` to the peer's next receive.
    #[doc(alias = "IBV_WR_SEND")]
    #[inline(always)]
    pub fn send(data: impl Into<Data<'a, N>>) -> Self {
        Self::new(WorkHeader::SEND, data.into())
    }

    /// Sends bytes that the post copies into the descriptor, so that the card need not fetch them.
    #[doc(alias = "IBV_SEND_INLINE")]
    #[inline(always)]
    pub fn send_inline(bytes: &'a [u8]) -> Self {
        Self::new(WorkHeader::SEND, Data::inline(bytes))
    }

    /// Writes `data` into the peer's memory.
    #[doc(alias = "IBV_WR_RDMA_WRITE")]
    #[inline(always)]
    pub fn write(data: impl Into<Data<'a, N>>, to: Remote) -> Self {
        Self::new(WorkHeader::at(Operation::Write, to), data.into())
    }

    /// Writes bytes that the post copies into the descriptor.
    #[doc(alias = "IBV_SEND_INLINE")]
    #[inline(always)]
    pub fn write_inline(bytes: &'a [u8], to: Remote) -> Self {
        Self::new(WorkHeader::at(Operation::Write, to), Data::inline(bytes))
    }
}

impl<'a, const N: usize> Work<'a, Rc, N> {
    /// Makes a SEND invalidate one of the peer's keys as it arrives, which spares the peer a request
    /// of its own. If the peer does not allow that for this key, the connection fails.
    ///
    /// On any other operation, or with [immediate data](Self::immediate), the post fails.
    #[doc(alias("IBV_WR_SEND_WITH_INV", "invalidate_rkey"))]
    #[inline(always)]
    pub fn invalidate(mut self, key: RemoteKey) -> Self {
        self.header.immediate = key.0;
        self.header.flags = self.header.flags.with(Flags::INVALIDATE);
        self
    }

    /// Fills `data` from the peer's memory. A list may have at most 30 parts here.
    #[doc(alias = "IBV_WR_RDMA_READ")]
    #[inline(always)]
    pub fn read(data: impl Into<Data<'a, N>>, from: Remote) -> Self {
        Self::new(WorkHeader::at(Operation::Read, from), data.into())
    }

    /// Adds to an aligned word of the peer's. Its former value comes back in the first 8 bytes of
    /// `result`, in this CPU's byte order.
    #[doc(alias = "IBV_WR_ATOMIC_FETCH_AND_ADD")]
    #[inline(always)]
    pub fn fetch_add(result: Buffer<N>, at: Remote, add: u64) -> Self {
        Self::atomic(
            WorkHeader {
                swap_or_add: add,
                ..WorkHeader::at(Operation::FetchAdd, at)
            },
            result,
        )
    }

    /// Sets an aligned word of the peer's to `swap` if it equals `compare`. Its former value comes
    /// back as for [`Self::fetch_add`].
    #[doc(alias = "IBV_WR_ATOMIC_CMP_AND_SWP")]
    #[inline(always)]
    pub fn compare_swap(result: Buffer<N>, at: Remote, compare: u64, swap: u64) -> Self {
        Self::atomic(
            WorkHeader {
                swap_or_add: swap,
                compare,
                ..WorkHeader::at(Operation::CompareSwap, at)
            },
            result,
        )
    }

    #[inline(always)]
    fn atomic(header: WorkHeader<'a>, result: Buffer<N>) -> Self {
        Self::new(header, result.part(0..size_of::<u64>()))
    }
}

impl<'a, const N: usize> Work<'a, Ud, N> {
    /// Sends `data`, of at most one MTU, as a datagram.
    #[inline(always)]
    pub fn send_to(data: impl Into<Data<'a, N>>, to: &'a Destination) -> Self {
        Self::new(WorkHeader::send_to(to), data.into())
    }

    /// Sends a datagram whose bytes the post copies into the descriptor.
    #[inline(always)]
    pub fn send_inline_to(bytes: &'a [u8], to: &'a Destination) -> Self {
        Self::new(WorkHeader::send_to(to), Data::inline(bytes))
    }
}

impl<'a, const N: usize> Work<'a, Qp1, N> {
    /// Sends a management datagram: the first `len` bytes, a multiple of four.
    pub(crate) fn datagram(buffer: Buffer<N>, len: usize, to: &'a Destination) -> Self {
        Self::new(WorkHeader::send_to(to), buffer.part(0..len))
    }
}

impl<const N: usize> Work<'_, Ethernet, N> {
    /// Sends the first `len` bytes as a frame, padded with zeros to Ethernet's least.
    pub(crate) fn frame(mut buffer: Buffer<N>, len: usize) -> Self {
        const LEAST: usize = 60;
        buffer[len.min(LEAST)..LEAST].fill(0);
        Self::new(WorkHeader::SEND, buffer.part(0..len.max(LEAST)))
    }
}

/// Room for one incoming message. On a UD pair the payload starts after [`Ud::HEADER_BYTES`].
#[doc(alias = "ibv_recv_wr")]
#[derive(Debug)]
#[must_use = "a request does nothing until it is posted"]
pub struct Recv<'a, const N: usize> {
    pub(super) id: u64,
    pub(super) data: Data<'a, N>,
}

impl<'a, const N: usize> Recv<'a, N> {
    /// Receives into `data`.
    #[inline(always)]
    pub fn new(data: impl Into<Data<'a, N>>) -> Self {
        Self {
            id: 0,
            data: data.into(),
        }
    }

    /// Sets the number that comes back with the completion. It is 0 otherwise.
    #[inline(always)]
    pub fn id(mut self, id: u64) -> Self {
        self.id = id;
        self
    }

    /// Gives the memory back unposted.
    pub fn into_memory(self) -> Returned<N> {
        self.data.into_memory()
    }
}
