//! What a poll reports.

use core::mem;

use crate::dma::{Buffer, Pool};
use crate::verbs::memory::Returned;
use crate::verbs::types::{Error, Kind, Operation, Outcome, PairNumber, Status};

/// The end of one request. Every request has exactly one, signalled or not, in the order posted.
#[doc(alias("ibv_wc", "CQE"))]
#[derive(Debug)]
pub struct Completion<const N: usize> {
    pub(super) id: u64,
    pub(super) pair: PairNumber,
    pub(super) context: u64,
    pub(super) outcome: Outcome,
    /// It means nothing for a receive.
    pub(super) operation: Operation,
    pub(super) memory: Returned<N>,
}

impl<const N: usize> Completion<N> {
    /// The id that the request was posted with.
    #[doc(alias = "wr_id")]
    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The pair that it was posted on. No other pair of the card gets that number until all of this
    /// one's completions have been polled.
    #[doc(alias = "qp_num")]
    #[inline(always)]
    pub fn pair(&self) -> PairNumber {
        self.pair
    }

    /// That pair's [context](crate::Request::context).
    #[inline(always)]
    pub fn context(&self) -> u64 {
        self.context
    }

    /// Which kind of request it was.
    #[inline(always)]
    pub fn kind(&self) -> Kind {
        self.outcome.kind
    }

    /// What a request of the send queue was to do, whether or not it succeeded. A receive has none.
    #[doc(alias = "ibv_wc_opcode")]
    #[inline(always)]
    pub fn operation(&self) -> Option<Operation> {
        (self.kind() == Kind::Send).then_some(self.operation)
    }

    /// How it ended.
    #[inline(always)]
    pub fn status(&self) -> Status {
        self.outcome.status
    }

    /// Whether it succeeded.
    #[inline(always)]
    pub fn is_ok(&self) -> bool {
        matches!(self.outcome.status, Status::Success)
    }

    /// Its status for `?`: anything but success is [`Error::Failed`].
    #[inline(always)]
    pub fn check(&self) -> Result<(), Error> {
        match self.outcome.status {
            Status::Success => Ok(()),
            status => Err(Error::Failed(status)),
        }
    }

    /// The bytes received, or for [`Kind::RecvWrite`] the bytes written. It is 0 for a send or a
    /// failure. For [`Kind::Recv`] it is never more than the receive was posted with.
    #[doc(alias = "byte_len")]
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.outcome.len
    }

    /// The immediate data that came with the message.
    #[doc(alias = "imm_data")]
    #[inline(always)]
    pub fn immediate(&self) -> Option<u32> {
        self.outcome.immediate
    }

    /// The pair that sent a datagram. It means nothing for other completions.
    #[doc(alias = "src_qp")]
    #[inline(always)]
    pub fn sender(&self) -> PairNumber {
        self.outcome.sender
    }

    /// Whether the sender marked the message as solicited. A ConnectX-3 does not say.
    #[inline(always)]
    pub fn solicited(&self) -> Option<bool> {
        self.outcome.solicited
    }

    /// The vendor's detail on a failure, for a bug report.
    #[doc(alias = "vendor_err")]
    pub fn vendor_syndrome(&self) -> u8 {
        self.outcome.vendor_syndrome
    }

    /// The memory that the request took.
    #[inline(always)]
    pub fn into_memory(self) -> Returned<N> {
        self.memory
    }

    /// The buffer that the request took. A list is dropped: to keep one, use [`Self::into_memory`].
    #[inline(always)]
    pub fn into_buffer(self) -> Option<Buffer<N>> {
        self.memory.into_buffer()
    }

    /// Takes the request's memory out, and leaves the rest to be read.
    #[inline(always)]
    pub fn take_memory(&mut self) -> Returned<N> {
        mem::replace(&mut self.memory, Returned::Nothing)
    }

    /// Takes the request's buffer out, and leaves the rest to be read. A list stays.
    ///
    /// Of a [larger buffer](Buffer::large_part) this shows only the first `N` bytes: use
    /// [`Self::take_buffer_of`].
    #[inline(always)]
    pub fn take_buffer(&mut self) -> Option<Buffer<N>> {
        match self.memory {
            Returned::Buffer(_) => self.take_memory().into_buffer(),
            Returned::Nothing | Returned::List(_) => None,
        }
    }

    /// Takes the request's buffer out, at its full size, if it is one of this pool's.
    #[inline(always)]
    pub fn take_buffer_of<const M: usize>(&mut self, pool: &Pool<Buffer<M>>) -> Option<Buffer<M>> {
        let claimed = pool.claim(self.take_buffer()?);
        claimed
            .map_err(|other| self.memory = Returned::Buffer(other))
            .ok()
    }
}
