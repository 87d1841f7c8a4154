//! An echo service: each message that a client SENDs comes back to it.
//!
//! It is generic over the driver, so the same code runs in the firmware and in the host test.

#![no_std]

use core::convert::Infallible;

use bluebell::cm::{Incoming, Manager, Offer, Session, State};
use bluebell::{Access, Completion, Domain, Driver, Error, Event, Kind, Link, Pair, Rc, Recv};
use bluebell::{Request, Work, yield_now};

/// The port that clients connect to.
pub const PORT: u16 = 7000;
/// The most bytes in a message.
pub const MESSAGE: usize = 4096;

const MOST_CLIENTS: usize = 16;
/// The messages that one client may have under way.
const DEPTH: u32 = 16;

/// Serves until the card fails. A client's failure ends only its own connection.
pub async fn serve<D: Driver>(
    manager: &Manager<'_, D>,
    domain: &Domain,
) -> Result<Infallible, Error> {
    let (nic, listener) = (manager.nic(), manager.listen(PORT)?);
    let mut seats = nic.memory().array(MOST_CLIENTS, |_| None::<Client<D>>)?;
    loop {
        // This answers ARP, ping and the connection manager's messages.
        manager.poll()?;
        if nic.poll_event() == Some(Event::CardFailed) {
            nic.health()?;
        }
        for seat in seats.iter_mut() {
            if let Some(client) = seat.take_if(|client| !client.poll()) {
                nic.destroy_link(client.link, drop).await?;
            }
        }
        if let Some(incoming) = listener.incoming() {
            match seats.iter_mut().find(|seat| seat.is_none()) {
                Some(seat) => *seat = Client::accept(manager, domain, incoming).await?,
                None => incoming.reject(b"too many clients")?,
            }
        }
        yield_now().await;
    }
}

struct Client<'a, D: Driver> {
    /// Dropping it disconnects.
    session: Session<'a, D>,
    /// A queue pair and its completion queue.
    link: Link<D, Rc, MESSAGE>,
}

impl<'a, D: Driver> Client<'a, D> {
    /// `None` if the client gave up meanwhile.
    async fn accept(
        manager: &Manager<'_, D>,
        domain: &Domain,
        incoming: Incoming<'a, D>,
    ) -> Result<Option<Self>, Error> {
        let (nic, request) = (manager.nic(), Request::new().depth(DEPTH).recv_depth(DEPTH));
        let (mut link, _) = nic.create_link(Rc, domain, request).await?;
        // The buffers outlive their pool, whose memory is freed with the last of them.
        let mut buffers = nic.memory().buffers(DEPTH as usize)?;
        let receives = core::iter::from_fn(|| buffers.get()).map(Recv::new);
        link.pair.post_recv(receives)?;

        let offer = Offer::new(&[]).access(Access::LOCAL);
        match incoming.accept(&mut link.pair, offer).await {
            Ok(session) => Ok(Some(Self { session, link })),
            Err(_) => {
                nic.destroy_link(link, drop).await?;
                Ok(None)
            }
        }
    }

    /// Echoes what has come. False once the client has left or failed.
    fn poll(&mut self) -> bool {
        let Link { pair, cq } = &mut self.link;
        let mut is_well = self.session.state() != State::Closed;
        let polled = cq.poll(|done| is_well &= echo(done, pair).is_ok());
        is_well && polled.is_ok()
    }
}

/// Each buffer goes round: it receives a message, is sent back, and waits for another.
fn echo<D: Driver>(
    done: Completion<MESSAGE>,
    pair: &mut Pair<D, Rc, MESSAGE>,
) -> Result<(), Error> {
    done.check()?;
    let (kind, len) = (done.kind(), done.bytes());
    let buffer = done.into_buffer().expect("each request holds a buffer");
    match kind {
        Kind::Recv => pair.post([Work::send(buffer.part(0..len))])?,
        _ => pair.post_recv([Recv::new(buffer)])?,
    };
    Ok(())
}
