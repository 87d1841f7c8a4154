//! What a CQ entry says of a request.

use core::fmt;

use super::PairNumber;

/// The longest message that a card puts in a CQ entry.
pub(crate) const SCATTERED_BYTES: usize = 32;

/// How a request ended. Anything but success puts an RC pair in the error state.
#[doc(alias = "ibv_wc_status")]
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
#[doc(alias = "ibv_wc_opcode")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum Kind {
    /// A request of the send queue, whatever its [operation](crate::Completion::operation).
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
