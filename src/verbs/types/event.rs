//! What the card reports apart from completions.

use super::{CqError, CqNumber, PairNumber, SrqNumber, Status};

/// Something that happened to the card, from [`Nic::poll_event`](crate::Nic::poll_event).
#[doc(alias = "ibv_async_event")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum Event {
    /// A port's link came up or went down.
    #[non_exhaustive]
    Link {
        /// The port, counting from 1.
        port: u8,
        /// Whether it is up now.
        is_up: bool,
    },
    /// A pair went into the error state, with no completion to say why.
    #[non_exhaustive]
    PairFailed {
        /// The pair.
        pair: PairNumber,
        /// `RemoteAccess` or `RemoteInvalidRequest` if it refused a peer's request, and otherwise
        /// `LocalOperation`.
        cause: Status,
    },
    /// A CQ failed. Its poll returns the same error.
    #[non_exhaustive]
    CqFailed {
        /// The CQ.
        cq: CqNumber,
        /// Why.
        error: CqError,
    },
    /// A shared receive queue failed, and its pairs receive nothing more. Destroy them, and then it.
    #[non_exhaustive]
    SrqFailed {
        /// The queue.
        srq: SrqNumber,
    },
    /// The card has failed, and every command now says how. Close it and open it again.
    CardFailed,
    /// The card's firmware asked for more pages, and was told that there are none.
    #[non_exhaustive]
    PagesRefused {
        /// The static memory that it asked for.
        bytes: u64,
    },
    /// Events came faster than they were polled, and the oldest were dropped.
    #[non_exhaustive]
    Lost {
        /// How many.
        count: u32,
    },
}
