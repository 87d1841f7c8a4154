//! What a poll reports.

use core::fmt;

use super::public::{Error, PairNumber, Returned};
use crate::Buffer;

/// How a request ended. Anything but success puts an RC pair in the error state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum Status {
    /// It was carried out.
    Success,
    /// The pair failed or was stopped first. A send may still have reached the peer.
    Flushed,
    /// The message was longer than the receive, or than the card allows.
    LocalLength,
    /// The card could not make sense of the request.
    LocalOperation,
    /// The local memory is not in the pair's protection domain.
    LocalProtection,
    /// A peer's WRITE with immediate data named memory that it may not write.
    LocalAccess,
    /// The peer answered something that was not asked.
    BadResponse,
    /// The peer found the request invalid: too long for its receive, misaligned, or not allowed.
    RemoteInvalidRequest,
    /// The peer refused the key, the range or the right.
    RemoteAccess,
    /// The peer failed while carrying the request out.
    RemoteOperation,
    /// The peer gave up on a message.
    RemoteAborted,
    /// The peer did not answer.
    RetriesExceeded,
    /// The peer had no receive posted.
    RnrRetriesExceeded,
    /// A syndrome that this driver does not know.
    Other(u8),
}

impl Status {
    /// Both families use these syndromes.
    pub(crate) const fn from_syndrome(syndrome: u8) -> Self {
        match syndrome {
            0x01 => Self::LocalLength,
            0x02 => Self::LocalOperation,
            0x04 => Self::LocalProtection,
            0x05 => Self::Flushed,
            0x10 => Self::BadResponse,
            0x11 => Self::LocalAccess,
            0x12 => Self::RemoteInvalidRequest,
            0x13 => Self::RemoteAccess,
            0x14 => Self::RemoteOperation,
            0x15 => Self::RetriesExceeded,
            0x16 => Self::RnrRetriesExceeded,
            0x22 => Self::RemoteAborted,
            other => Self::Other(other),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// Which kind of request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum Kind {
    /// A request of the send queue, whatever its operation.
    Send,
    /// A receive. If it succeeded, it holds a message.
    Recv,
    /// A receive that a WRITE with immediate data used up. Its own memory is untouched.
    RecvWrite,
}

/// What the card says of one request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outcome {
    pub(crate) kind: Kind,
    pub(crate) status: Status,
    pub(crate) len: usize,
    pub(crate) immediate: Option<u32>,
    pub(crate) sender: PairNumber,
    pub(crate) solicited: Option<bool>,
    pub(crate) vendor_syndrome: u8,
}

impl Outcome {
    #[inline(always)]
    pub(crate) const fn new(kind: Kind, status: Status) -> Self {
        let sender = PairNumber::new(0);
        Self {
            kind,
            status,
            len: 0,
            immediate: None,
            sender,
            solicited: None,
            vendor_syndrome: 0,
        }
    }
}

/// The end of one request. Every request has exactly one, signalled or not, in the order posted.
#[derive(Debug)]
pub struct Completion<const N: usize> {
    pub(super) id: u64,
    pub(super) pair: PairNumber,
    pub(super) context: u64,
    pub(super) outcome: Outcome,
    pub(super) memory: Returned<N>,
}

impl<const N: usize> Completion<N> {
    /// The id that the request was posted with.
    #[inline(always)]
    pub fn id(&self) -> u64 {
        self.id
    }

    /// The pair that it was posted on. No other pair of the card gets that number until all of this
    /// one's completions have been polled.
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
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.outcome.len
    }

    /// The immediate data that came with the message.
    #[inline(always)]
    pub fn immediate(&self) -> Option<u32> {
        self.outcome.immediate
    }

    /// The pair that sent a datagram. It means nothing for other completions.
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
}
