//! The types and the states of queue pairs.

use core::fmt;

use super::{Mtu, Psn};
use crate::sizing::Transport;

trait Sealed {}

/// [`Rc`], [`Uc`] or [`Ud`]. It decides which requests a pair accepts.
#[doc(alias = "ibv_qp_type")]
#[expect(private_bounds, reason = "sealed")]
pub trait PairType: Sealed + Copy + Send + Sync + fmt::Debug + 'static {
    /// The same, for the sizing rules.
    const TRANSPORT: Transport;
}

/// A type of pair that has one peer: [`Rc`] or [`Uc`].
pub trait Connected: PairType {}

macro_rules! pair_types {
    ($($(#[$doc:meta])* $visibility:vis $name:ident = $transport:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug)]
        $visibility struct $name;

        impl Sealed for $name {}

        impl PairType for $name {
            const TRANSPORT: Transport = Transport::$transport;
        }
    )*};
}

pair_types! {
    /// A reliable connection: SEND, WRITE, READ and atomics, acknowledged and in order.
    #[doc(alias = "IBV_QPT_RC")]
    pub Rc = Rc;
    /// An unreliable connection: SEND and WRITE, with no acknowledgement.
    #[doc(alias = "IBV_QPT_UC")]
    pub Uc = Uc;
    /// Unreliable datagrams of at most one MTU, to and from any peer.
    #[doc(alias = "IBV_QPT_UD")]
    pub Ud = Ud;
    /// Management datagrams.
    pub(crate) Qp1 = Management;
    /// Whole Ethernet frames.
    pub(crate) Ethernet = Ethernet;
}

impl Connected for Rc {}
impl Connected for Uc {}

impl Ud {
    /// The room that each receive leaves for the packet's IP header, ahead of the payload. It
    /// counts in [`Completion::bytes`](crate::Completion::bytes). An IPv4 header is in its last 20.
    pub const HEADER_BYTES: usize = 40;
}

/// A queue pair's state, by InfiniBand's names.
#[doc(alias = "ibv_qp_state")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub enum PairState {
    /// Nothing can be posted.
    Reset,
    /// Receives can be posted. A new pair is in this state.
    Init,
    /// Packets are accepted, and none are sent.
    ReadyToReceive,
    /// Data moves both ways.
    ReadyToSend,
    /// A send failed on a UC or UD pair. Sends are flushed, and receives go on.
    SendError,
    /// Every request is flushed.
    Error,
}

/// What the card says of a queue pair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, defmt::Format)]
#[non_exhaustive]
pub struct PairStatus {
    /// Its state.
    pub state: PairState,
    /// Entries in its send ring.
    pub send_ring_entries: u32,
    /// Entries in its receive ring.
    pub recv_ring_entries: u32,
    /// The path MTU, once it is connected.
    pub mtu: Option<Mtu>,
    /// The sequence number of the next packet to send.
    pub next_send_psn: Psn,
    /// The sequence number of the next packet expected.
    pub next_recv_psn: Psn,
}
