//! Requests, as the caller builds them.

use core::marker::PhantomData;

use super::pair::{Ethernet, Qp1};
use super::public::{Connected, Data, Destination, PairType, Rc, Remote, RemoteKey, Returned, Ud};
use crate::Buffer;

/// Both families number the operations this way, and add one for immediate data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Opcode {
    Write = 0x08,
    Send = 0x0a,
    Read = 0x10,
    CompareSwap = 0x11,
    FetchAdd = 0x12,
}

impl Opcode {
    #[inline(always)]
    pub(crate) const fn is_atomic(self) -> bool {
        self as u8 > Self::Read as u8
    }

    /// Whether data flows towards us.
    #[inline(always)]
    pub(super) const fn fetches(self) -> bool {
        self as u8 >= Self::Read as u8
    }
}

/// The bits of [`Control::flags`]. They are where mlx5 has them, which spares it a translation.
pub(crate) mod flag {
    pub(crate) const IMMEDIATE: u8 = 0x01;
    pub(crate) const SOLICITED: u8 = 0x02;
    pub(crate) const SIGNALLED: u8 = 0x08;
    pub(crate) const FENCED: u8 = 0x80;
}

/// All of a request but its id and its data. It is flat, and what an operation does not use is zero,
/// so that a request which the compiler cannot see into is still cheap to encode.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Control<'a> {
    pub(crate) opcode: Opcode,
    pub(crate) flags: u8,
    pub(crate) immediate: u32,
    /// A [`Remote`] without its padding, around which a move would be cut into slow pieces.
    pub(crate) remote_address: u64,
    pub(crate) remote_key: RemoteKey,
    pub(crate) swap_or_add: u64,
    pub(crate) compare: u64,
    pub(crate) destination: Option<&'a Destination>,
}

impl<'a> Control<'a> {
    const SEND: Self = Self::at(
        Opcode::Send,
        Remote {
            address: 0,
            key: RemoteKey(0),
        },
    );

    #[inline(always)]
    const fn at(opcode: Opcode, remote: Remote) -> Self {
        Self {
            opcode,
            flags: 0,
            immediate: 0,
            remote_address: remote.address,
            remote_key: remote.key,
            swap_or_add: 0,
            compare: 0,
            destination: None,
        }
    }

    #[inline(always)]
    const fn send_to(destination: &'a Destination) -> Self {
        Self {
            destination: Some(destination),
            ..Self::SEND
        }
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
    pair: PhantomData<T>,
}

impl<'a, T: PairType, const N: usize> Work<'a, T, N> {
    #[inline(always)]
    fn new(control: Control<'a>, data: Data<'a, N>) -> Self {
        Self {
            id: 0,
            control,
            data,
            pair: PhantomData,
        }
    }

    /// Says again, in constants, that it is this operation on a buffer, with no flags.
    #[inline(always)]
    pub(super) fn known_as(mut self, opcode: Opcode) -> Self {
        self.data.known_as_buffer();
        self.control.opcode = opcode;
        (self.control.flags, self.control.immediate) = (0, 0);
        (self.control.swap_or_add, self.control.compare) = (0, 0);
        self
    }

    /// A copy to pass to a function, since passing the request itself would keep it in memory. So
    /// would copying it in one piece.
    ///
    /// # Safety
    ///
    /// One of the two is forgotten.
    #[inline(always)]
    pub(super) unsafe fn duplicate(&self) -> Self {
        // SAFETY: the caller's promise.
        Self::new(self.control, unsafe { core::ptr::read(&self.data) }).id(self.id)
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
        self.control.immediate = value;
        self.control.flags |= flag::IMMEDIATE;
        self
    }

    /// Asks for a CQ entry as soon as this request is done, though it is not the last of its batch.
    #[inline(always)]
    pub fn signalled(mut self) -> Self {
        self.control.flags |= flag::SIGNALLED;
        self
    }

    /// Holds this request back until the READs and atomics before it are done.
    #[inline(always)]
    pub fn fenced(mut self) -> Self {
        self.control.flags |= flag::FENCED;
        self
    }

    /// Marks the message as one that the peer should wake up for.
    #[inline(always)]
    pub fn solicited(mut self) -> Self {
        self.control.flags |= flag::SOLICITED;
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
        Self::new(Control::SEND, data.into())
    }

    /// Sends bytes that the post copies into the descriptor, so that the card need not fetch them.
    #[inline(always)]
    pub fn send_inline(bytes: &'a [u8]) -> Self {
        Self::new(Control::SEND, Data::inline(bytes))
    }

    /// Writes `data` into the peer's memory.
    #[inline(always)]
    pub fn write(data: impl Into<Data<'a, N>>, to: Remote) -> Self {
        Self::new(Control::at(Opcode::Write, to), data.into())
    }

    /// Writes bytes that the post copies into the descriptor.
    #[inline(always)]
    pub fn write_inline(bytes: &'a [u8], to: Remote) -> Self {
        Self::new(Control::at(Opcode::Write, to), Data::inline(bytes))
    }
}

impl<'a, const N: usize> Work<'a, Rc, N> {
    /// Fills `data` from the peer's memory. A list may have at most 30 parts here.
    #[inline(always)]
    pub fn read(data: impl Into<Data<'a, N>>, from: Remote) -> Self {
        Self::new(Control::at(Opcode::Read, from), data.into())
    }

    /// Adds to an aligned word of the peer's. Its former value comes back in the first 8 bytes of
    /// `result`, in this CPU's byte order.
    #[inline(always)]
    pub fn fetch_add(result: Buffer<N>, at: Remote, add: u64) -> Self {
        Self::atomic(
            Control {
                swap_or_add: add,
                ..Control::at(Opcode::FetchAdd, at)
            },
            result,
        )
    }

    /// Sets an aligned word of the peer's to `swap` if it equals `compare`. Its former value comes
    /// back as for [`Self::fetch_add`].
    #[inline(always)]
    pub fn compare_swap(result: Buffer<N>, at: Remote, compare: u64, swap: u64) -> Self {
        Self::atomic(
            Control {
                swap_or_add: swap,
                compare,
                ..Control::at(Opcode::CompareSwap, at)
            },
            result,
        )
    }

    #[inline(always)]
    fn atomic(control: Control<'a>, result: Buffer<N>) -> Self {
        Self::new(control, result.part(0..size_of::<u64>()))
    }
}

impl<'a, const N: usize> Work<'a, Ud, N> {
    /// Sends `data`, of at most one MTU, as a datagram.
    #[inline(always)]
    pub fn send_to(data: impl Into<Data<'a, N>>, to: &'a Destination) -> Self {
        Self::new(Control::send_to(to), data.into())
    }

    /// Sends a datagram whose bytes the post copies into the descriptor.
    #[inline(always)]
    pub fn send_inline_to(bytes: &'a [u8], to: &'a Destination) -> Self {
        Self::new(Control::send_to(to), Data::inline(bytes))
    }
}

impl<'a, const N: usize> Work<'a, Qp1, N> {
    /// Sends a management datagram: the first `len` bytes, a multiple of four.
    pub(crate) fn datagram(buffer: Buffer<N>, len: usize, to: &'a Destination) -> Self {
        Self::new(Control::send_to(to), buffer.part(0..len))
    }
}

impl<const N: usize> Work<'_, Ethernet, N> {
    /// Sends the first `len` bytes as a frame, padded with zeros to Ethernet's least.
    pub(crate) fn frame(mut buffer: Buffer<N>, len: usize) -> Self {
        const LEAST: usize = 60;
        buffer[len.min(LEAST)..LEAST].fill(0);
        Self::new(Control::SEND, buffer.part(0..len.max(LEAST)))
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
