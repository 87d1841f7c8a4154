//! UDP sockets, for a management plane.

use core::cell::RefCell;
use core::fmt;
use core::net::{IpAddr, SocketAddr};

use super::inbox::INBOX_BYTES;
use super::interface::FRAME;
use super::resolve::{RESOLVE_TIMEOUT, awaited_answer};
use super::{Interface, dhcp, wire};
use crate::platform::Platform;
use crate::sizing::footprint::{self, PAGE};
use crate::task::until;
use crate::{Buffer, Driver, Error, Pool, Work};

/// Each socket sends from buffers of its own, so it cannot use up another's, or the interface's.
pub(super) const SENDS: usize = 4;
const ROCE_PORT: u16 = 4791;
/// IANA's dynamic ports run from here to the last.
const FIRST_EPHEMERAL: u16 = 0xc000;

/// The static memory, in bytes, that a [`UdpSocket`] takes while it is bound.
pub const SOCKET_MEMORY: u64 =
    (INBOX_BYTES + footprint::pool_bytes(SENDS, FRAME).next_multiple_of(PAGE)) as u64;

/// A UDP port on all of an [`Interface`]'s addresses. Dropping it frees the port and its memory.
///
/// Each call that sends or receives polls the interface, and fails if that does.
pub struct UdpSocket<'a, D: Driver> {
    interface: &'a Interface<'a, D>,
    port: u16,
    buffers: RefCell<Pool<Buffer<FRAME>>>,
}

/// Why a datagram cannot go yet.
enum Delay {
    Unresolved,
    NoRoom,
}

fn check_port(port: u16) -> Result<(), Error> {
    match port {
        0 => Err(Error::Invalid("a datagram cannot be sent to UDP port 0")),
        ROCE_PORT => Err(Error::Invalid("UDP port 4791 is RoCE's")),
        _ => Ok(()),
    }
}

impl<D: Driver> Interface<'_, D> {
    /// A socket on this UDP port, or for 0 on a free one from 49152 up. An interface has at most 8,
    /// and each takes [`SOCKET_MEMORY`].
    pub fn bind(&self, port: u16) -> Result<UdpSocket<'_, D>, Error> {
        let mut inboxes = self.inboxes.borrow_mut();
        let port = match port {
            0 => {
                let mut port = self.nic().platform().entropy() as u16 | FIRST_EPHEMERAL;
                while inboxes.of(port).is_some() {
                    port = port.wrapping_add(1) | FIRST_EPHEMERAL;
                }
                port
            }
            dhcp::CLIENT_PORT if self.uses_dhcp() => {
                return Err(Error::Busy("UDP port 68 is the DHCP client's"));
            }
            port => port,
        };
        check_port(port)?;
        let memory = self.nic().memory();
        let buffers = RefCell::new(memory.buffers(SENDS)?);
        inboxes.open(memory, port)?;
        Ok(UdpSocket {
            interface: self,
            port,
            buffers,
        })
    }
}

impl<D: Driver> UdpSocket<'_, D> {
    /// The port that it is bound to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The most bytes in a datagram to this peer: the MTU less 28, or less 48 over IPv6.
    pub fn most_bytes(&self, to: impl Into<IpAddr>) -> usize {
        wire::most_udp_bytes(self.interface.settings.mtu, to.into().to_canonical())
    }

    /// How many datagrams were dropped because 32 KiB of others were still unread. It wraps at 2³².
    pub fn dropped(&self) -> u32 {
        let mut inboxes = self.interface.inboxes.borrow_mut();
        inboxes.of(self.port).map_or(0, |inbox| inbox.dropped)
    }

    /// Sends one datagram, and never waits.
    ///
    /// [`Error::Busy`] says that it was not sent, and that a later call may succeed: the next hop's MAC
    /// address is being asked for, the card still has the last four datagrams, or DHCP has no lease yet.
    pub fn send_to(&self, payload: &[u8], to: impl Into<SocketAddr>) -> Result<(), Error> {
        match self.try_send(payload, to.into())? {
            None => Ok(()),
            Some(Delay::Unresolved) => Err(Error::Busy("the next hop has yet to be resolved")),
            Some(Delay::NoRoom) => Err(Error::Busy("the socket's send queue is full")),
        }
    }

    /// As [`Self::send_to`], but waits up to 5 s for the next hop's MAC address and for room.
    pub async fn send(&self, payload: &[u8], to: impl Into<SocketAddr>) -> Result<(), Error> {
        let to = to.into();
        until(self.interface.nic().platform(), |after| {
            let waiting_for = match self.try_send(payload, to) {
                Ok(Some(Delay::Unresolved)) => awaited_answer(to.ip()),
                Ok(Some(Delay::NoRoom)) => "room in the socket's send queue",
                ended => return Some(ended.map(drop)),
            };
            (after >= RESOLVE_TIMEOUT).then_some(Err(Error::Timeout { waiting_for, after }))
        })
        .await
    }

    fn try_send(&self, payload: &[u8], to: SocketAddr) -> Result<Option<Delay>, Error> {
        let (interface, peer) = (self.interface, to.ip().to_canonical());
        check_port(to.port())?;
        let (len, most) = (payload.len() as u64, self.most_bytes(peer) as u64);
        Error::check_range("a datagram's length at this MTU", len, 0, most)?;
        interface.poll()?;
        let network = interface.network_for(peer)?;
        let from = SocketAddr::new(network.own(), self.port);
        // A switch sends no frame back to the port that it came from.
        if peer == network.own() {
            if let Some(inbox) = interface.inboxes.borrow_mut().of(to.port()) {
                inbox.push(from, payload);
            }
            return Ok(None);
        }
        let Some(next_hop) = interface.find_next_hop(&network, peer)? else {
            return Ok(Some(Delay::Unresolved));
        };
        let Some(mut frame) = self.buffers.borrow_mut().get() else {
            return Ok(Some(Delay::NoRoom));
        };
        let ends = [from, SocketAddr::new(peer, to.port())];
        let len = (interface.writer).datagram(&mut frame[..], next_hop, ends, payload);
        let mut frames = interface.frames.borrow_mut();
        let is_sent = frames.outbox().send(Work::frame(frame, len));
        Ok((!is_sent).then_some(Delay::NoRoom))
    }

    /// Copies the oldest datagram into `buffer`, and gives the bytes copied and the sender. It never
    /// waits. What does not fit in `buffer` is lost.
    pub fn recv_from(&self, buffer: &mut [u8]) -> Result<Option<(usize, SocketAddr)>, Error> {
        self.interface.poll()?;
        let mut inboxes = self.interface.inboxes.borrow_mut();
        let oldest = inboxes.of(self.port).and_then(|inbox| inbox.pop());
        Ok(oldest.map(|(from, payload)| {
            let len = payload.len().min(buffer.len());
            buffer[..len].copy_from_slice(&payload[..len]);
            (len, from)
        }))
    }

    /// As [`Self::recv_from`], but waits for a datagram. Dropping the future loses none.
    pub async fn recv(&self, buffer: &mut [u8]) -> Result<(usize, SocketAddr), Error> {
        until(self.interface.nic().platform(), |_| {
            self.recv_from(buffer).transpose()
        })
        .await
    }
}

impl<D: Driver> Drop for UdpSocket<'_, D> {
    fn drop(&mut self) {
        self.interface.inboxes.borrow_mut().close(self.port);
    }
}

impl<D: Driver> fmt::Debug for UdpSocket<'_, D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UdpSocket").field(&self.port).finish()
    }
}
