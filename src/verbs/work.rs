//! Requests, as the caller builds them.

use core::marker::PhantomData;

use super::public::{Connected, Data, Destination, PairType, Rc, Remote, Returned, Ud};
use crate::Buffer;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operation<'a> {
    Send,
    SendTo(&'a Destination),
    Write(Remote),
    Read(Remote),
    CompareSwap { at: Remote, compare: u64, swap: u64 },
    FetchAdd { at: Remote, add: u64 },
}

/// All of a request but its id and its data.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Control<'a> {
    pub(crate) operation: Operation<'a>,
    pub(crate) immediate: Option<u32>,
    pub(crate) signalled: bool,
    pub(crate) fenced: bool,
    pub(crate) solicited: bool,
}

impl<'a> Control<'a> {
    #[inline(always)]
    pub(crate) const fn new(operation: Operation<'a>) -> Self {
        Self {
            operation,
            immediate: None,
            signalled: false,
            fenced: false,
            solicited: false,
        }
    }

    #[inline(always)]
    pub(super) const fn is_atomic(&self) -> bool {
        matches!(
            self.operation,
            Operation::CompareSwap { .. } | Operation::FetchAdd { .. }
        )
    }

    /// Whether data flows towards us.
    #[inline(always)]
    pub(super) const fn fetches(&self) -> bool {
        self.is_atomic() || matches!(self.operation, Operation::Read(_))
    }
}

/// A request for the send queue of a pair of type `T`.
///
/// Every operation has this one type, so a batch may mix them. Where the compiler can see which
/// it is, the others cost nothing.
#[derive(Debug)]
#[must_use = "a request does nothing until it is posted"]
pub struct Work<'a, T: PairType, const N: usize> {
    pub(super) id: u64,
    pub(super) control: Control<'a>,
    pub(super) data: Data<'a, N>,
    pub(super) inline: Option<&'a [u8]>,
    pair: PhantomData<T>,
}

impl<'a, T: PairType, const N: usize> Work<'a, T, N> {
    #[inline(always)]
    fn new(operation: Operation<'a>, data: Data<'a, N>, inline: Option<&'a [u8]>) -> Self {
        Self {
            id: 0,
            control: Control::new(operation),
            data,
            inline,
            pair: PhantomData,
        }
    }

    /// Sets the number that comes back with the completion. It is 0 otherwise.
    #[inline(always)]
    pub fn id(mut self, id: u64) -> Self {
        self.id = id;
        self
    }

    /// Adds 32 bits that arrive in the peer's completion. A WRITE then uses up one of the peer's
    /// receives. A READ or an atomic cannot carry them, and its post fails.
    #[inline(always)]
    pub fn immediate(mut self, value: u32) -> Self {
        self.control.immediate = Some(value);
        self
    }

    /// Asks for a CQ entry as soon as this request is done, though it is not the last of its batch.
    #[inline(always)]
    pub fn signalled(mut self) -> Self {
        self.control.signalled = true;
        self
    }

    /// Holds this request back until the READs and atomics before it are done.
    #[inline(always)]
    pub fn fenced(mut self) -> Self {
        self.control.fenced = true;
        self
    }

    /// Marks the message as one that the peer should wake up for.
    #[inline(always)]
    pub fn solicited(mut self) -> Self {
        self.control.solicited = true;
        self
    }

    /// Gives the memory back unposted.
    pub fn into_memory(self) -> Returned<N> {
        self.data.into_memory()
    }
}

impl<'a, T: Connected, const N: usize> Work<'a, T, N> {
    /// Sends `data` to the peer's next receive.
    #[inline(always)]
    pub fn send(data: impl Into<Data<'a, N>>) -> Self {
        Self::new(Operation::Send, data.into(), None)
    }

    /// Sends bytes that the post copies into the descriptor, so that the card need not fetch them.
    #[inline(always)]
    pub fn send_inline(bytes: &'a [u8]) -> Self {
        Self::new(Operation::Send, Data::none(), Some(bytes))
    }

    /// Writes `data` into the peer's memory.
    #[inline(always)]
    pub fn write(data: impl Into<Data<'a, N>>, to: Remote) -> Self {
        Self::new(Operation::Write(to), data.into(), None)
    }

    /// Writes bytes that the post copies into the descriptor.
    #[inline(always)]
    pub fn write_inline(bytes: &'a [u8], to: Remote) -> Self {
        Self::new(Operation::Write(to), Data::none(), Some(bytes))
    }
}

impl<'a, const N: usize> Work<'a, Rc, N> {
    /// Fills `data` from the peer's memory. A list may have at most 30 parts here.
    #[inline(always)]
    pub fn read(data: impl Into<Data<'a, N>>, from: Remote) -> Self {
        Self::new(Operation::Read(from), data.into(), None)
    }

    /// Adds to an aligned word of the peer's. Its former value comes back in the first 8 bytes of
    /// `result`, in this CPU's byte order.
    #[inline(always)]
    pub fn fetch_add(result: Buffer<N>, at: Remote, add: u64) -> Self {
        Self::atomic(Operation::FetchAdd { at, add }, result)
    }

    /// Sets an aligned word of the peer's to `swap` if it equals `compare`. Its former value comes
    /// back as for [`Self::fetch_add`].
    #[inline(always)]
    pub fn compare_swap(result: Buffer<N>, at: Remote, compare: u64, swap: u64) -> Self {
        Self::atomic(Operation::CompareSwap { at, compare, swap }, result)
    }

    #[inline(always)]
    fn atomic(operation: Operation<'static>, result: Buffer<N>) -> Self {
        Self::new(operation, result.part(0..size_of::<u64>()), None)
    }
}

impl<'a, const N: usize> Work<'a, Ud, N> {
    /// Sends `data`, of at most one MTU, as a datagram.
    #[inline(always)]
    pub fn send_to(data: impl Into<Data<'a, N>>, to: &'a Destination) -> Self {
        Self::new(Operation::SendTo(to), data.into(), None)
    }

    /// Sends a datagram whose bytes the post copies into the descriptor.
    #[inline(always)]
    pub fn send_inline_to(bytes: &'a [u8], to: &'a Destination) -> Self {
        Self::new(Operation::SendTo(to), Data::none(), Some(bytes))
    }
}

/// Room for one incoming message. On a UD pair the payload starts after [`Ud::HEADER_BYTES`].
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
